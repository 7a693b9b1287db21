"""Requests: what must be kept to send one again, and its outcome."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from h5writerd import _wire as wire
from h5writerd._connection.link import Link
from h5writerd._wire import Bytes, Json, Piece

_CHANGES = frozenset({"open", "define", "whole", "delete", "set_attrs", "drop", "finish", "resize"})


class Request:
    """It is new until the pipeline gives it a serial, then pending, and at last done."""

    serial = 0
    changes = True
    """Whether it may change the store."""
    pieces: Iterable[Piece] = ()
    """Iterated again for each resend. A list is sent with the request in one system call."""
    sent = False
    """It went out on the present connection."""
    maybe_applied = False
    """It went out on a connection that was then lost, so it may have been applied."""
    abandoned = False
    """Its caller was interrupted and has its arrays back, so it is never sent again."""
    weight = 0
    """What it takes of the window of submitted chunks, in bytes."""
    on_done: Callable[[Any], None] | None = None
    """Called with the request, under the session's lock. After an interrupt it is called again."""

    done = False
    reply: Any = None
    payload: Bytes = b""
    error: BaseException | None = None

    def frame(self, floor: int) -> bytes:
        """`floor` is the lowest serial that is pending. The daemon may forget those below it."""
        raise NotImplementedError

    def raise_error(self) -> None:
        if self.error is not None:
            try:
                raise self.error
            finally:
                self.error = None  # a cycle through the traceback would keep the arrays


class Message(Request):
    def __init__(self, message: Json, pieces: Iterable[Piece] | None = None) -> None:
        self._message = message
        # An `open` changes the store only through its options.
        only_looks = message == {"op": "open"} or "readonly" in message
        self.changes = message["op"] in _CHANGES and not only_looks
        self.size = len(wire.encode(message)) + 64  # with room for the fields that frame() adds
        if pieces is not None:
            self.pieces = pieces

    def frame(self, floor: int) -> bytes:
        message = {**self._message, "floor": floor}
        if self.pieces:
            message["upload"] = self.serial
        return wire.message_frame(self.serial, wire.encode(message))


class Commit(Request):
    upload: Upload | None = None
    """Set if the pieces were streamed ahead. Otherwise the serial names the upload."""

    def __init__(self, chunk: int, flags: int, parts: bytes, pieces: Iterable[Piece]) -> None:
        self.chunk = chunk
        self.flags = flags
        self.parts = parts
        self.pieces = pieces

    def frame(self, floor: int) -> bytes:
        if self.upload is not None:
            upload = self.upload.serial
        else:
            upload = self.serial if self.pieces else 0
        return wire.commit_frame(self.serial, upload, floor, self.chunk, self.flags, self.parts)


class Upload(NamedTuple):
    """Pieces streamed ahead of their commit. They are lost with the connection."""

    serial: int
    link: Link | None
