"""A thread for each core, to convert and compress tiles.

The standard library's thread pool would not do, since an interrupt can leave its locks held.
"""

from __future__ import annotations

import os
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from queue import SimpleQueue
from typing import Any, Generic, TypeVar

from h5writerd._concurrency import threads

_In = TypeVar("_In")
_Out = TypeVar("_Out")
_cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class _Job(Generic[_In, _Out]):
    def __init__(self, function: Callable[[_In], _Out], item: _In) -> None:
        self._function = function
        self._item = item
        self._outcome: SimpleQueue[_Out | BaseException] = SimpleQueue()

    def run(self) -> None:
        try:
            self._outcome.put(self._function(self._item))
        except BaseException as error:
            self._outcome.put(error)

    def result(self) -> _Out:
        outcome = self._outcome.get()
        if isinstance(outcome, BaseException):
            raise outcome
        return outcome


_jobs: SimpleQueue[_Job[Any, Any]] = SimpleQueue()
_workers = 0


def _work() -> None:
    while True:
        _jobs.get().run()


def _forget_workers() -> None:
    global _jobs, _workers
    _jobs, _workers = SimpleQueue(), 0


threads.after_fork_in_child(_forget_workers)


def on_all_cores(function: Callable[[_In], _Out], items: Iterable[_In]) -> Iterator[_Out]:
    """As map(), but on all cores, and at most two items for each core ahead of the consumer.

    If no thread can be started, the caller does the work.
    """
    global _workers
    while _workers < _cores and threads.start(_work, "h5writerd-codec", daemon=True):
        _workers += 1
    if not _workers:
        yield from map(function, items)
        return
    ahead: deque[_Job[_In, _Out]] = deque()
    for item in items:
        ahead.append(_Job(function, item))
        _jobs.put(ahead[-1])
        if len(ahead) > 2 * _cores:
            yield ahead.popleft().result()
    while ahead:
        yield ahead.popleft().result()
