"""The exceptions. base/error.h says which one each error of the daemon becomes."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

TRANSIENT = ("unavailable", "busy", "limit")
"""The codes of errors that end one connection, although the next may well work."""


class Error(Exception):
    """The base of every exception of this package."""

    code: str | None = None
    """The error's name on the wire, if the daemon sent it."""


class Rejected(Error):
    """The request was refused, and nothing was stored."""


class Conflict(Rejected):
    """The chunk is complete with other bytes, or the store was rolled back meanwhile."""


class Mismatch(Rejected):
    """A name, shape, dtype, value or fingerprint does not suit the store."""


class NoSpace(Rejected):
    """The disk is full. Send the chunk again once there is room."""


class Unsupported(Rejected):
    """The request is beyond what a store can do, or past one of its limits."""


class OutcomeUnknown(Error):
    """The change was sent, but the daemon failed or stayed away before it answered."""


class Unavailable(Error):
    """No daemon answers."""


class Denied(Error):
    """The token or the certificate is wrong."""


class Incomplete(Error):
    """Chunks are missing."""


class Corrupt(Error):
    """The store, or stored bytes, are damaged."""


class NotFound(Mismatch, KeyError):
    """A lookup by name failed. Code written for h5py expects a KeyError."""

    def __str__(self) -> str:
        return Exception.__str__(self)  # KeyError would quote the message


class OutOfRange(Mismatch, IndexError):
    """An index lies outside the dataset. Code written for h5py expects an IndexError."""


class NotReached(Incomplete, IndexError):
    """A row lies past the present end of a growing dataset."""


class NoStore(Unavailable, FileNotFoundError):
    """There is nothing to open read-only. Code written for h5py expects a FileNotFoundError."""


class NoSuchCall(Unsupported, AttributeError):
    """h5py has that method, and a store does not. hasattr() expects an AttributeError."""


class NoSuchOption(Unsupported, TypeError):
    """h5py takes that argument, and a store does not."""


_BY_NAME = {
    kind.__name__: kind
    for kind in (
        Rejected,
        Conflict,
        Mismatch,
        NoSpace,
        Unsupported,
        OutcomeUnknown,
        Unavailable,
        Denied,
        Incomplete,
        Corrupt,
    )
}


@contextlib.contextmanager
def concerning(subject: str) -> Iterator[None]:
    """Puts the name of a dataset or an attribute in front of a complaint about its value."""
    try:
        yield
    except (Mismatch, Unsupported) as error:
        raise type(error)(f"{subject}: {error}") from None


@contextlib.contextmanager
def looking_up() -> Iterator[None]:
    """Makes the daemon's complaint about an unknown name a KeyError too."""
    try:
        yield
    except Mismatch as error:
        if error.code == "not_found":
            raise NotFound(str(error)) from None
        raise


class ignoring_if:
    """As suppress(OSError), for the errors that `is_harmless` accepts.

    It is no generator, since from Python 3.12 on one that swallows an error leaves a cycle of
    references. That holds the frames of all callers, so a file that they drop would stay open.
    """

    def __init__(self, is_harmless: Callable[[OSError], bool]) -> None:
        self._is_harmless = is_harmless

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, OSError) and self._is_harmless(error)


def from_reply(reply: dict[str, Any]) -> Error:
    """The exception for an error message of the daemon."""
    kind = _BY_NAME.get(reply.get("exception", ""), Error)
    error = kind(reply.get("message", reply["error"]))
    error.code = reply["error"]
    return error
