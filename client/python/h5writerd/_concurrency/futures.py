"""A Future whose lock an interrupt cannot leave held."""

from __future__ import annotations

import _thread
import functools
import inspect
import math
import sys
import threading
import time
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

_SLICE_SECONDS = 0.2


def _unlocking(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a method of Future, so that no exception leaves it with the lock held."""

    @functools.wraps(method)
    def call(future: ChunkFuture, *arguments: Any, **options: Any) -> Any:
        try:
            return method(future, *arguments, **options)
        except BaseException:
            future.unlock()
            raise

    return call


def _interruptible(method: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps a method that waits. Windows holds Ctrl-C back until a wait for a lock has ended."""

    @functools.wraps(method)
    def call(future: ChunkFuture, timeout: float | None = None) -> Any:
        deadline = time.monotonic() + (math.inf if timeout is None else timeout)
        with future._condition:
            while not future.done() and (left := deadline - time.monotonic()) > 0:
                future._condition.wait(min(left, _SLICE_SECONDS))
        return method(future, 0)

    return call if sys.platform == "win32" else method


def _call_back(callback: Callable[[Future[int]], object], future: Future[int]) -> None:
    """Exists so that in_callback() can find its frame on the stack."""
    callback(future)


def in_callback() -> bool:
    """Whether the caller is inside the callback of a ChunkFuture.

    It looks at the stack, because an interrupt could leave a flag set.
    """
    frames = traceback.walk_stack(inspect.currentframe())
    return any(frame.f_code is _call_back.__code__ for frame, _ in frames)


class _LazyCondition(_thread.RLock):  # type: ignore[misc]  # it is final only in the stubs
    """A lock that becomes a Condition when somebody waits, which for most futures nobody does.

    A Condition is eight objects. Making them, and collecting garbage among those of a full window,
    would take a quarter of a small submit's time.
    """

    _condition: threading.Condition | None = None

    def wait(self, timeout: float | None = None) -> bool:
        if self._condition is None:
            self._condition = threading.Condition(self)
        return self._condition.wait(timeout)

    def notify_all(self) -> None:
        if self._condition is not None:
            self._condition.notify_all()


class ChunkFuture(Future[int]):
    """Another thread can complete it even if a caller was interrupted in one of its methods."""

    def __init__(self) -> None:
        """As Future's, followed by set_running_or_notify_cancel()."""
        self._condition = _LazyCondition()  # type: ignore[assignment]
        self._state = "RUNNING"
        self._result = self._exception = None
        self._waiters = []
        self._done_callbacks: list[object] = []

    def unlock(self) -> None:
        """Releases the future's lock if an interrupt has left it with this thread."""
        condition: Any = self._condition
        while condition._is_owned():
            condition.release()

    @_unlocking
    def add_done_callback(self, fn: Callable[[Future[int]], object]) -> None:
        super().add_done_callback(functools.partial(_call_back, fn))

    cancel = _unlocking(Future.cancel)
    cancelled = _unlocking(Future.cancelled)
    done = _unlocking(Future.done)
    exception = _unlocking(_interruptible(Future.exception))
    result = _unlocking(_interruptible(Future.result))
    running = _unlocking(Future.running)
