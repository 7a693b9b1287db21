"""Sleeping until a socket is ready, or until another thread has done what we wait for."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Callable

from h5writerd._concurrency.polling import READ, poller
from h5writerd._concurrency.signals import ignoring_system_errors

_NAP_SECONDS = 0.005  # the sleep of a thread that cannot be woken

Ready = Callable[[], object]


class _Alarm:
    """Wakes one thread that polls."""

    def __init__(self) -> None:
        self.bell, self.button = socket.socketpair()
        self.button.setblocking(False)
        self.ringing = (self.bell.fileno(), READ)
        self.watch(None)

    def watch(self, descriptor: int | None) -> None:
        others = [] if descriptor is None else [descriptor]
        self.poller, self.watched = poller([self.bell.fileno(), *others]), descriptor

    def __del__(self) -> None:
        for end in (getattr(self, "bell", None), getattr(self, "button", None)):
            if end is not None:  # or there were no descriptors to be had
                end.close()


class Waiters:
    """The threads that wait for something of one session.

    There is no lock: each step is one operation on a list or a dict. No sleep lasts long, so an
    interrupt that costs a wake-up costs only a short delay.
    """

    def __init__(self) -> None:
        self._asleep: dict[_Alarm, Ready] = {}
        self._spare: list[_Alarm] = []

    def sleep(self, ready: Ready, seconds: float, descriptor: int | None = None) -> None:
        """Returns once `ready` is true, `descriptor` is readable or the time is up, or sooner."""
        if (alarm := self._take_alarm()) is None:
            poller([] if descriptor is None else [descriptor]).poll(_NAP_SECONDS * 1000)
            return
        if alarm.watched != descriptor:
            alarm.watch(descriptor)
        try:
            self._asleep[alarm] = ready  # before we look, so that no change goes unnoticed
            if not ready() and alarm.ringing in alarm.poller.poll(seconds * 1000):
                alarm.bell.recv(64)
        finally:
            self._asleep.pop(alarm, None)
        self._spare.append(alarm)

    def _take_alarm(self) -> _Alarm | None:
        """None if the process has run out of descriptors."""
        try:
            return self._spare.pop()
        except IndexError:
            with ignoring_system_errors():
                return _Alarm()
        return None

    def wake(self) -> None:
        """Wakes those whose wait is over. Call it after every change that could end one."""
        if self._asleep:
            for alarm, ready in self._asleep.copy().items():
                if ready() and self._asleep.pop(alarm, None):
                    with contextlib.suppress(BlockingIOError):  # it is ringing already
                        alarm.button.send(b".")

    def close(self) -> None:
        self._spare.clear()
