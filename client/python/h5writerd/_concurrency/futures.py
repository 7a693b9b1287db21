"""A Future whose lock an interrupt cannot leave held."""

from __future__ import annotations

import functools
import inspect
import traceback
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any


def _unlocking(method: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(method)
    def call(future: ChunkFuture, *arguments: Any, **options: Any) -> Any:
        try:
            return method(future, *arguments, **options)
        except BaseException:
            future.unlock()
            raise

    return call


def _call_back(callback: Callable[[Future[int]], object], future: Future[int]) -> None:
    callback(future)


def in_callback() -> bool:
    """Whether a ChunkFuture's callback is calling. A flag would not do: it could be left set."""
    frames = traceback.walk_stack(inspect.currentframe())
    return any(frame.f_code is _call_back.__code__ for frame, _ in frames)


class ChunkFuture(Future[int]):
    """A caller who is interrupted in one of these methods does not lock out the collector."""

    def __init__(self) -> None:
        super().__init__()
        self._state = "RUNNING"  # as by set_running_or_notify_cancel(), which takes longer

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
    exception = _unlocking(Future.exception)
    result = _unlocking(Future.result)
    running = _unlocking(Future.running)
