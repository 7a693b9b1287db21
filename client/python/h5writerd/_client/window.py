"""Submitted chunks: their copies, their futures, and the thread that collects their replies.

The *window* limits the bytes that are submitted and not yet answered. That amount is the weight of
the pipeline's pending requests, so the window keeps no count and no lock of its own.

The *collector* is a thread that runs while chunks are outstanding. It is the one that completes
futures, because Python runs no signal handler in it, so nothing can interrupt it halfway.
"""

from __future__ import annotations

import contextlib
import functools
import threading
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import Future, InvalidStateError

import numpy as np

from h5writerd._arrays.pieces import LazyPieces
from h5writerd._concurrency import threads
from h5writerd._concurrency.futures import ChunkFuture, in_callback
from h5writerd._connection.link import TICK
from h5writerd._connection.request import Commit
from h5writerd._connection.session import Session
from h5writerd._errors import Mismatch
from h5writerd._log import log
from h5writerd._wire import MIB, Piece

WINDOW_BYTES = 256 * MIB
_COPY_BYTES = 4 * MIB  # between two looks for the reply
_LINGER_SECONDS = 0.1  # how long an idle collector waits for more work


class Submitted(Commit):
    future: ChunkFuture
    buffer: memoryview | None = None


class _KeptPieces:
    """Keeps pieces as they are first sent, so that they can be sent again.

    A piece that was made for sending is copied at once, so that the next can reuse its memory.
    Views of the caller's arrays are copied afterwards, while the daemon writes and syncs. That
    stops when the reply comes, so a submit never takes longer than a put.
    """

    def __init__(self, pieces: LazyPieces, get_buffer: Callable[[], memoryview]) -> None:
        self._source = iter(pieces)
        self._are_views = pieces.are_views()
        self._get_buffer = get_buffer
        self._free: memoryview | None = None
        self._kept: list[Piece] = []
        self._copied = 0  # how many of those are ours

    def __iter__(self) -> Iterator[Piece]:
        yield from self._kept
        for piece in self._source:
            self._kept.append(piece)
            del piece  # so that the next can have its memory
            if not self._are_views:
                self.copy_some()
            yield self._kept[-1]

    def are_ours(self) -> bool:
        return self._copied == len(self._kept)

    def copy_some(self) -> None:
        if self._free is None:  # only now has the window made room
            self._free = self._get_buffer()
        done = 0
        while done < _COPY_BYTES and not self.are_ours():
            piece = self._kept[self._copied]
            if not isinstance(piece.payload, bytes):
                size = len(piece.payload)
                copy, self._free = self._free[:size], self._free[size:]
                np.copyto(np.asarray(copy), np.asarray(piece.payload))  # releases the GIL
                self._kept[self._copied] = Piece(*piece[:-1], copy)
                done += size
            self._copied += 1


class Window:
    def __init__(self, session: Session, on_error: Callable[[BaseException], None]) -> None:
        self._session = session
        self._pipeline = session.pipeline
        self._on_error = on_error
        self._spare: list[memoryview] = []
        self._errors: deque[BaseException] = deque()  # the first failure, until it is raised
        self._to_do: deque[Callable[[], None]] = deque()  # for the collector, in order
        self._answered: set[ChunkFuture] = set()  # those that it has yet to complete
        self._collector: int | None = None  # its thread's id, set under the session's lock

    def submit(self, request: Submitted, size: int) -> Future[int]:
        """Sends a commit once the window has room, and returns its future.

        `size` is the size of its pieces before compression. Pieces in a list are copies already.
        Others are copied before it returns, so the caller may reuse its arrays afterwards.
        """
        future = request.future = ChunkFuture()
        request.on_done = self._on_done
        request.weight = min(size, WINDOW_BYTES) or 1
        pieces = request.pieces
        try:
            if isinstance(pieces, LazyPieces):
                self._start_large(request, pieces, size)
            else:
                self._session.start(request, hold=True, weight_limit=WINDOW_BYTES)
        except BaseException:
            request.abandoned = True
            raise
        if not self._ensure_collector():
            self._session.wait_all([request])
            self._complete_futures()
        if request.done and request.reply is None and isinstance(request.error, Mismatch):
            self.raise_error()  # a value did not convert; a small chunk raises that at once too
        return future

    def _start_large(self, request: Submitted, pieces: LazyPieces, size: int) -> None:
        session = self._session
        if size > WINDOW_BYTES:  # too large to copy, so the caller keeps it until the reply
            session.start(request, weight_limit=WINDOW_BYTES)
            session.wait_all([request])
            return
        kept = request.pieces = _KeptPieces(pieces, lambda: self._lend_buffer(request, size))
        session.start(request, weight_limit=WINDOW_BYTES)
        while not request.done and not kept.are_ours():
            session.take_turn(self._copy_unless_answered, request, kept)

    def drain(self) -> None:
        """Waits for what has been submitted so far, and for the callbacks of its futures."""
        self._session.wait_all(each for each in self._pipeline.pending() if each.weight)
        self._spare = []
        if not self._to_do and self._collector is None:
            return
        for future in self._answered.copy():
            future.unlock()  # concurrent.futures.wait() may have been interrupted
        marker_ran: list[bool] = []
        while not marker_ran:
            # Once this marker has run, so has all that was queued before it. It is queued again
            # each time, since a caller who does the collector's work may lose it to an interrupt.
            self._to_do.append(lambda: marker_ran.append(True))
            self._session.waiters.wake()
            if self._collector == threading.get_ident() or not self._ensure_collector():
                self._complete_futures()
            self._session.waiters.sleep(lambda: marker_ran, TICK)

    def raise_error(self) -> None:
        """Raises the first failure of a submitted chunk, once. Never in a future's callback,
        whose exceptions are only logged."""
        if self._errors and not in_callback():
            for error in self._errors.copy():  # at most one, and none if another thread took it
                try:
                    raise error
                finally:  # only now, so that an interrupt cannot lose it
                    with contextlib.suppress(ValueError):  # another thread has raised it too
                        self._errors.remove(error)

    # These run under the session's lock.

    def _copy_unless_answered(self, request: Submitted, kept: _KeptPieces) -> None:
        if not request.done:
            kept.copy_some()
        if not kept.are_ours():
            self._pipeline.keep_alive()  # which takes the replies

    def _lend_buffer(self, request: Submitted, size: int) -> memoryview:
        """Reuses the latest buffer, since fresh pages cost more than the copy into them."""
        spare = self._spare
        if spare and len(spare[-1]) != size:
            spare.clear()
        request.buffer = spare.pop() if spare else np.empty(size, np.uint8).data
        return request.buffer

    def _on_done(self, request: Submitted) -> None:
        buffer, request.buffer, request.pieces = request.buffer, None, ()
        if request.error is not None:
            self._on_error(request.error)
            if not self._errors:
                self._errors.append(request.error)
            else:
                log.warning("chunk %d failed too: %s", request.chunk, request.error)
        elif buffer is not None:
            self._spare.append(buffer)
        if not request.abandoned:  # nobody has the future of an abandoned request
            self._answered.add(request.future)
            self._to_do.append(functools.partial(self._complete, request))

    def _become_collector(self) -> bool:
        if self._collector is None:
            self._collector = threading.get_ident()
        return self._collector == threading.get_ident()

    def _retire_if_idle(self) -> bool:
        if self._has_work():
            return False
        self._collector = None
        return True

    # The collector

    def _has_work(self) -> bool:
        return bool(self._to_do or self._pipeline.weight)

    def _should_wake(self) -> bool:
        return self._has_work() or self._pipeline.closed

    def _ensure_collector(self) -> bool:
        """Starts the collector if need be. If it returns False, the caller must do the work."""
        # Not a daemon thread: the interpreter then waits for it at exit, also in a
        # multiprocessing child, which runs no atexit handlers.
        return self._collector is not None or threads.start(
            self._collect, "h5writerd-collector", daemon=False
        )

    def _collect(self) -> None:
        session, pipeline = self._session, self._pipeline
        if not session.take_turn(self._become_collector):
            return  # two were started at once
        try:
            while self._has_work() or not session.take_turn(self._retire_if_idle):
                session.wait(lambda: self._to_do or not pipeline.weight)
                try:
                    self._complete_futures()
                except BaseException:  # such as SystemExit, which a Future lets through
                    log.exception("the callback of a submitted chunk failed")
                if not self._has_work():
                    session.waiters.sleep(self._should_wake, _LINGER_SECONDS)
        except BaseException:
            self._collector = None  # the next call starts another
            raise

    def _complete_futures(self) -> None:
        """Completes futures. Their callbacks run here, where they are free to use the store."""
        while self._to_do:
            try:
                step = self._to_do.popleft()
            except IndexError:  # with no collector, any caller may be here
                break
            step()
        self._session.waiters.wake()

    def _complete(self, request: Submitted) -> None:
        try:
            if request.error is None:
                request.future.set_result(request.reply)
            else:
                request.future.set_exception(request.error)
        except InvalidStateError:
            pass  # an interrupt had it queued twice
        finally:
            self._answered.discard(request.future)
