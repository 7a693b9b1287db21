"""One connection, plain or TLS. One thread at a time uses it."""

from __future__ import annotations

import contextlib
import json
import socket
import ssl
import time
import weakref
from collections.abc import Callable
from typing import Any

from h5writerd import _wire as wire
from h5writerd._concurrency import threads
from h5writerd._concurrency.polling import READ, WRITE, poller
from h5writerd._concurrency.signals import from_signal_handler
from h5writerd._wire import Bytes

TICK = 0.2
"""The longest that one wait for the socket lasts, in seconds."""

_BLOCK = 256 << 10
_HEADER_SIZE, _unpack = wire.HEADER.size, wire.HEADER.unpack_from
_GATHER = hasattr(socket.socket, "sendmsg")
_GATHER_LIMIT = 64  # buffers in one call
_NO_SIGPIPE = getattr(socket, "MSG_NOSIGNAL", 0)  # a program may have asked to die of it
_links: weakref.WeakSet[Link] = weakref.WeakSet()

Reply = tuple[int, Any, Bytes]
"""A request's serial, its answer and a payload. The answer is a chunk's number for a commit that
succeeded, and otherwise a JSON message."""


class Lost(ConnectionError):
    """The connection is of no more use. Unlike other OSErrors, it never comes from user code."""


class Link:
    def __init__(self, family: int) -> None:
        self.socket = socket.socket(family)
        self.descriptor = self.socket.fileno()
        self._readable = poller([self.descriptor])
        self._ready = poller([self.descriptor], READ | WRITE)
        self.last_progress = time.monotonic()
        self._inbox = bytearray()
        self._block = memoryview(bytearray(_BLOCK))
        _links.add(self)

    def __del__(self) -> None:
        with contextlib.suppress(AttributeError):  # __init__ could not make a socket
            self.socket.close()

    def abort(self) -> None:
        """Makes every later send fail. What has arrived can still be received."""
        with contextlib.suppress(OSError):
            self.socket.shutdown(socket.SHUT_RDWR)

    def send(self, buffers: list[Bytes], stalled: Callable[[Link], None]) -> None:
        """Sends everything. While the socket is full, calls `stalled` when there is something to
        receive, and after each tick in which nothing moved."""
        if len(buffers) > _GATHER_LIMIT or not _GATHER:
            buffers = _coalesced(buffers)
        left = sum(map(len, buffers))
        while left:
            try:
                if _GATHER:
                    sent = self.socket.sendmsg(buffers, (), _NO_SIGPIPE)
                else:
                    sent = self.socket.send(buffers[0])
            except BlockingIOError:
                pass
            except OSError as error:
                raise _as_lost(error) from None
            else:
                self.last_progress = time.monotonic()
                left -= sent
                if not left:
                    return
                buffers = _unsent(buffers, sent)
            if self._ready.poll(TICK * 1000) != [(self.descriptor, WRITE)]:
                stalled(self)

    def receive(self, *, wait: bool = True) -> list[Reply]:
        """Returns the replies that have arrived whole. With `wait`, it waits up to a tick first."""
        if not wait or self._readable.poll(TICK * 1000):
            self._fill()
        inbox, at = self._inbox, 0
        size = len(inbox)
        replies: list[Reply] = []
        while (body := at + _HEADER_SIZE) <= size:
            magic, check, serial, payload_hash, body_size, payload_size, kind = _unpack(inbox, at)
            if magic != wire.MAGIC or payload_size > wire.READ_LIMIT:
                raise Lost("the peer does not speak the h5writerd protocol")
            end = body + body_size
            if size < end + payload_size:
                break
            payload = inbox[end : end + payload_size] if payload_size else b""
            if wire.checksum(inbox[at + 8 : end]) != check or (
                payload and wire.digest(payload) != payload_hash
            ):
                raise Lost("a reply was damaged on its way")
            if kind == wire.ACK:
                replies.append((serial, int.from_bytes(inbox[body:end], "little"), payload))
            else:
                replies.append((serial, json.loads(inbox[body:end]), payload))
            at = end + payload_size
        del inbox[:at]
        return replies

    def receive_into(self, payload: memoryview, stalled: Callable[[], None]) -> bool:
        """Waits for the next reply, and takes it if its payload has that size, with no copy of the
        bulk. Otherwise it leaves the reply for receive(). Calls `stalled` after each idle tick."""
        inbox = self._inbox
        self._await_inbox(_HEADER_SIZE, stalled)
        magic, check, _, payload_hash, body_size, payload_size, _ = _unpack(inbox)
        if magic != wire.MAGIC or payload_size != len(payload):
            return False
        self._await_inbox(end := _HEADER_SIZE + body_size, stalled)
        is_sound = wire.checksum(inbox[8:end]) == check
        del inbox[:end]
        done = self._take(payload)
        while done < payload_size:
            if self._readable.poll(TICK * 1000):
                done += self._receive_plain(payload[done:])
            else:
                stalled()
        if not is_sound or wire.digest(payload) != payload_hash:
            raise Lost("a reply was damaged on its way")
        return True

    def _await_inbox(self, size: int, stalled: Callable[[], None]) -> None:
        while len(self._inbox) < size:
            if self._readable.poll(TICK * 1000):
                self._fill()
            else:
                stalled()

    def _take(self, into: memoryview) -> int:
        """Moves bytes out of the inbox, and returns how many."""
        size = min(len(into), len(self._inbox))
        with memoryview(self._inbox) as inbox:
            into[:size] = inbox[:size]
        del self._inbox[:size]
        return size

    def _receive_plain(self, into: memoryview) -> int:
        """Receives past the inbox, which is empty."""
        return len(self._receive_bytes(into))

    def _fill(self) -> None:
        self._inbox += self._receive_bytes(self._block)

    def _receive_bytes(self, block: memoryview) -> memoryview:
        try:
            size = self.socket.recv_into(block)
        except BlockingIOError:
            return block[:0]
        except OSError as error:
            raise _as_lost(error) from None
        if not size:
            raise Lost("the connection was closed")
        self.last_progress = time.monotonic()
        return block[:size]


class TlsLink(Link):
    """Encrypts in memory, so that the socket is polled and used as a plain one is."""

    def __init__(self, family: int, context: ssl.SSLContext, host: str) -> None:
        super().__init__(family)
        self._incoming, self._outgoing = ssl.MemoryBIO(), ssl.MemoryBIO()
        self._tls = context.wrap_bio(self._incoming, self._outgoing, server_hostname=host)

    def handshake(self, stalled: Callable[[Link], None]) -> None:
        while True:
            try:
                self._tls.do_handshake()
                return
            except ssl.SSLWantReadError:
                super().send([self._outgoing.read()], stalled)
                if self._readable.poll(TICK * 1000):
                    self._incoming.write(self._receive_bytes(self._block))
                stalled(self)

    def send(self, buffers: list[Bytes], stalled: Callable[[Link], None]) -> None:
        for buffer in _coalesced(buffers):
            rest = memoryview(buffer)
            while rest:
                # A block stays in the core's cache, and the daemon decrypts one beside the next.
                try:
                    rest = rest[self._tls.write(rest[:_BLOCK]) :]
                except ssl.SSLError as error:
                    raise Lost(str(error)) from None
                super().send([self._outgoing.read()], stalled)

    def _receive_plain(self, into: memoryview) -> int:
        self._fill()
        return self._take(into)

    def _fill(self) -> None:
        self._incoming.write(self._receive_bytes(self._block))
        try:
            while plain := self._tls.read(16 << 10):
                self._inbox += plain
        except (ssl.SSLWantReadError, ssl.SSLZeroReturnError):
            pass
        except ssl.SSLError as error:
            raise Lost(str(error)) from None


def _as_lost(error: OSError) -> OSError:
    return error if from_signal_handler(error) else Lost(error.strerror)


def _unsent(buffers: list[Bytes], sent: int) -> list[Bytes]:
    at = 0
    while sent >= len(buffers[at]):
        sent -= len(buffers[at])
        at += 1
    return [memoryview(buffers[at])[sent:], *buffers[at + 1 :]]


def _coalesced(buffers: list[Bytes]) -> list[Bytes]:
    """Joins each run of small buffers."""
    joined: list[Bytes] = []
    run: list[Bytes] = []
    for buffer in buffers:
        if len(buffer) < _BLOCK:
            run.append(buffer)
        else:
            joined += [b"".join(run), buffer]
            run = []
    return [*joined, b"".join(run)]


def _close_inherited() -> None:
    """A child that kept its parent's sockets would keep its claims and its daemon alive."""
    for link in _links:
        link.socket.close()


threads.after_fork_in_child(_close_inherited)
