"""Requests about a file over one connection. They are answered in order, and never resent."""

from __future__ import annotations

import contextlib
import os
import secrets
import socket
from collections import deque

from h5writerd import _wire as wire
from h5writerd._connection import tcp
from h5writerd._connection.address import Target
from h5writerd._connection.dial import dial
from h5writerd._connection.link import Link, Lost
from h5writerd._errors import Unsupported
from h5writerd._h5py.errors import file_error, reply_error
from h5writerd._wire import Bytes, Json

_GREETING_SECONDS = 60.0


class Stopped(Lost):
    """The daemon has stopped in good order, and applied no request that has no reply."""


class Channel:
    """Its methods raise the daemon's error if it gave one, and otherwise Lost."""

    def __init__(self, target: Target) -> None:
        self.daemon = target
        hello = {
            "op": "hello",
            "version": wire.VERSION,
            "client": secrets.token_hex(8),
            "name": f"{socket.gethostname()}:{os.getpid()}",
            "files": True,
        }
        self._link, welcome = dial(target, 1, hello, _GREETING_SECONDS)
        if "root" not in welcome:
            self.close()
            raise file_error(
                Unsupported,
                f"{target.name} is a daemon of an earlier release, which serves no files for h5py. "
                "Upgrade it",
            )
        self._link.socket.setblocking(False)
        self._serial = 2  # the greeting may have taken two
        self._replies: deque[tuple[Json, Bytes]] = deque()
        self._ending: Json = {}  # the message with which the daemon ended the connection

    def close(self) -> None:
        self._link.socket.close()

    def request_frame(self, body: bytes) -> bytes:
        self._serial += 1
        return wire.message_frame(self._serial, body)

    def write_frame(self, entries: Bytes, payload: Bytes) -> list[Bytes]:
        self._serial += 1
        return [wire.write_header(self._serial, entries, payload), payload]

    def send(self, buffers: list[Bytes]) -> None:
        try:
            self._link.send(buffers, self._while_stalled)
        except Lost:
            with contextlib.suppress(Lost):
                self.check()  # the daemon may have said why it hung up
            raise

    def check(self) -> None:
        """Raises if the connection has ended. It does not wait."""
        self._receive(wait=False)

    def reply(self) -> tuple[Json, Bytes]:
        """Waits for the next reply, and returns it with its payload."""
        while not self._replies:
            if not self._receive(wait=True):
                self._check_peer()
        answer, payload = self._replies.popleft()
        if "error" in answer:
            raise reply_error(answer)
        return answer, payload

    def reply_into(self, payload: memoryview) -> None:
        """Waits for the reply to a read of that size."""
        if self._replies or self._ending or not self._link.receive_into(payload, self._check_peer):
            payload[:] = self.reply()[1]

    def request(self, message: Json) -> Json:
        self.send([self.request_frame(wire.encode(message))])
        return self.reply()[0]

    def _receive(self, *, wait: bool) -> bool:
        replies = [] if self._ending else self._link.receive(wait=wait)
        for serial, answer, payload in replies:
            if serial:
                self._replies.append((answer, payload))
            else:
                self._ending = answer
        if self._ending and not (wait and self._replies):  # an earlier reply still counts
            raise reply_error(self._ending) if "error" in self._ending else Stopped("it stopped")
        return bool(replies)

    def _while_stalled(self, _: Link) -> None:
        self.check()
        self._check_peer()

    def _check_peer(self) -> None:
        if tcp.has_vanished(self._link.socket):
            raise Lost("its machine no longer answers")
