"""Submitted chunks: their copies, their futures, and the thread that collects their replies."""

from __future__ import annotations

import threading
from collections import deque
from collections.abc import Iterable, Iterator
from concurrent.futures import Future

import numpy as np

from h5writerd._errors import Mismatch
from h5writerd._peer import log
from h5writerd._request import Commit
from h5writerd._session import Session
from h5writerd._wire import MIB, Piece

WINDOW_BYTES = 256 * MIB
_LINGER_SECONDS = 0.1


class Submitted(Commit):
    future: Future[int]
    size = 0
    buffer: memoryview | None = None


class _Copies:
    """Copies pieces as they are first sent, so that they can be sent again."""

    def __init__(self, pieces: Iterable[Piece], buffer: memoryview) -> None:
        self._source = iter(pieces)
        self._room = buffer
        self._kept: list[Piece] = []

    def __iter__(self) -> Iterator[Piece]:
        yield from self._kept
        for piece in self._source:
            if not isinstance(piece.payload, bytes):
                size = len(piece.payload)
                copy, self._room = self._room[:size], self._room[size:]
                np.copyto(np.asarray(copy), np.asarray(piece.payload))  # releases the GIL
                piece = piece._replace(payload=copy)
            self._kept.append(piece)
            yield piece


class Window:
    def __init__(self, session: Session) -> None:
        self._session = session
        self._lock = threading.Lock()
        self._resolving = threading.RLock()
        self._wanted = threading.Event()
        self._open: set[Submitted] = set()
        self._bytes = 0
        self._spare: list[memoryview] = []
        self._answered: deque[Submitted] = deque()
        self._error: BaseException | None = None
        self._collecting = False

    def submit(self, request: Submitted, size: int) -> Future[int]:
        """`size` is the most that the pieces can hold. If they are a list, they are copies."""
        future: Future[int] = Future()
        request.future = future
        future.set_running_or_notify_cancel()
        request.on_done = self._on_done
        request.size = min(size, WINDOW_BYTES)
        small = isinstance(request.pieces, list)
        self._admit(request)
        try:
            if not small and size <= WINDOW_BYTES:
                request.buffer = self._buffer(size)
                request.pieces = _Copies(request.pieces, request.buffer)
            self._session.start(request, hold=small)
            if size > WINDOW_BYTES:  # too large to copy, so the caller keeps it until the reply
                self._session.wait(lambda: request.done)
        except BaseException as error:
            self._session.forget(request)
            if request in self._open:
                request.error = error
                self._on_done(request, report=False)
                request.done = True
            raise
        if request.done and request.reply is None and isinstance(request.error, Mismatch):
            self.raise_error()  # a value did not convert, which a small chunk says at once too
        self._send_unless_busy()
        return future

    def drain(self) -> None:
        """Waits for what has been submitted so far."""
        with self._lock:
            awaited = list(self._open)
        self._session.send_held()
        self._session.wait_all(awaited)
        self._resolve()
        self._spare.clear()

    def raise_error(self) -> None:
        if self._error is not None:
            with self._lock:
                error, self._error = self._error, None
            if error is not None:
                raise error

    def _admit(self, request: Submitted) -> None:
        while True:
            with self._lock:
                if self._bytes + request.size <= WINDOW_BYTES:
                    self._bytes += request.size
                    self._open.add(request)
                    if not self._collecting:
                        # Not a daemon thread: the interpreter then waits for it at exit, also in
                        # a multiprocessing child, which runs no atexit handlers.
                        threading.Thread(
                            target=self._collect, name="h5writerd-collector", daemon=False
                        ).start()
                        self._collecting = True
                    elif len(self._open) == 1:
                        self._wanted.set()
                    return
            self._session.send_held()
            self._session.wait(lambda: self._bytes + request.size <= WINDOW_BYTES)

    def _buffer(self, size: int) -> memoryview:
        """Reuses the latest buffer, since fresh pages cost more than the copy into them."""
        with self._lock:
            if self._spare and len(self._spare[-1]) == size:
                return self._spare.pop()
            self._spare.clear()
        return np.empty(size, np.uint8).data

    def _send_unless_busy(self) -> None:
        """Small chunks gather while an earlier one is out, whose reply will send them."""
        with self._lock:
            idle = self._nothing_out()
        if idle:
            self._session.send_held()

    def _nothing_out(self) -> bool:
        return self._session.held >= len(self._open)

    def _on_done(self, request: Submitted, *, report: bool = True) -> None:
        with self._lock:
            self._answered.append(request)
            if request.buffer is not None and request.error is None:
                self._spare.append(request.buffer)
            request.pieces, request.buffer = (), None
            if report and request.error is not None:
                if self._error is None:
                    self._error = request.error
                else:
                    log.warning("chunk %d failed too: %s", request.chunk, request.error)
            self._bytes -= request.size
            self._open.discard(request)

    def _resolve(self) -> None:
        """Completes futures. Their callbacks run here, where they are free to use the store."""
        with self._resolving:
            while self._answered:
                request = self._answered.popleft()
                if request.error is None:
                    request.future.set_result(request.reply)
                else:
                    request.future.set_exception(request.error)

    def _collect(self) -> None:
        while True:
            self._session.wait(lambda: self._answered or self._nothing_out())
            self._session.send_held()
            self._resolve()
            self._wanted.clear()
            if self._open or self._answered or self._wanted.wait(_LINGER_SECONDS):
                continue
            with self._lock:
                if not self._open and not self._answered:
                    self._collecting = False
                    return
