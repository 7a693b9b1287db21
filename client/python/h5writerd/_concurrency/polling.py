"""select.poll(), on every system."""

from __future__ import annotations

import select
import time
from collections.abc import Iterable
from typing import Protocol

from h5writerd._concurrency.signals import from_signal_handler

READ, WRITE = getattr(select, "POLLIN", 1), getattr(select, "POLLOUT", 4)


class _SelectPoller:
    """Stands in for select.poll on Windows. Elsewhere select() fails for high descriptors."""

    def __init__(self) -> None:
        self._wanted: dict[int, int] = {}

    def register(self, descriptor: int, events: int) -> None:
        self._wanted[descriptor] = events

    def poll(self, milliseconds: float) -> list[tuple[int, int]]:
        if not self._wanted:  # which Windows refuses
            time.sleep(milliseconds / 1000)
            return []
        reading, writing = (
            [each for each, events in self._wanted.items() if events & kind]
            for kind in (READ, WRITE)
        )
        try:
            reading, writing, _ = select.select(reading, writing, [], milliseconds / 1000)
        except OSError as error:
            if from_signal_handler(error):
                raise
            return []  # another thread has closed one
        return [(each, READ) for each in reading] or [(each, WRITE) for each in writing]


class Poller(Protocol):
    def poll(self, milliseconds: float, /) -> list[tuple[int, int]]: ...


def poller(descriptors: Iterable[int], events: int = READ) -> Poller:
    made = select.poll() if hasattr(select, "poll") else _SelectPoller()
    for descriptor in descriptors:
        made.register(descriptor, events)
    return made
