"""A mutex, and a way to start threads, that are safe against interrupts."""

from __future__ import annotations

import _thread
import os
import threading
from collections.abc import Callable
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

from h5writerd._errors import Rejected

_Result = TypeVar("_Result")
_START_SECONDS = 10.0  # A thread that runs out of memory as it starts never reports back.


class Mutex:
    """A lock that is held for one call, and is free again however that call ends."""

    def __init__(self, name: str) -> None:
        self._name = name
        self._lock: Any = threading.RLock()  # It is never nested, but it knows its owner.

    def run(
        self, work: Callable[..., _Result], arguments: tuple[object, ...], timeout: float = -1
    ) -> _Result | None:
        """Calls `work` under the lock. Returns None instead if `timeout` passes first."""
        lock = self._lock
        if lock._is_owned():
            raise Rejected(
                f"{self._name}: a signal handler cannot use the store in the middle of another "
                "call. Let the handler set a flag or raise an exception"
            )
        try:
            if lock.acquire(True, timeout):
                result = work(*arguments)
                lock.release()
                return result
        except BaseException:
            # Python runs signal handlers at calls and loops, so the release must be the first call.
            try:  # noqa: SIM105
                lock.release()
            except RuntimeError:
                pass  # the interrupt came before we had the lock, or after we released it
            raise
        return None


def start(target: Callable[[], None], name: str, *, daemon: bool) -> bool:
    """Starts a thread, or returns False if the system has none to give."""
    started: SimpleQueue[bool] = SimpleQueue()

    def launch() -> None:
        try:
            threading.Thread(target=target, name=name, daemon=daemon).start()
        except RuntimeError:
            started.put(False)
        else:
            started.put(True)

    try:
        _thread.start_new_thread(launch, ())  # no signal handler runs in that thread
        return started.get(timeout=_START_SECONDS)
    except (RuntimeError, Empty):
        return False


def after_fork_in_child(function: Callable[[], None]) -> None:
    """Has `function` called in the child of each fork, on systems that can fork."""
    if hasattr(os, "register_at_fork"):
        os.register_at_fork(after_in_child=function)
