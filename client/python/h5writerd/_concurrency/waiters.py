"""Sleeping until a socket is ready, or until another thread has done what we wait for."""

from __future__ import annotations

import contextlib
import socket
from collections.abc import Callable

from h5writerd._concurrency.polling import READ, poller
from h5writerd._concurrency.signals import ignoring_system_errors

_FALLBACK_SECONDS = 0.005  # how long a thread sleeps if there is no waker for it

Ready = Callable[[], object]


class _Waker:
    """A pair of sockets. A byte sent on one wakes the thread that polls the other."""

    def __init__(self) -> None:
        self.receiver, self.sender = socket.socketpair()
        self.sender.setblocking(False)
        if self.sender.family in (socket.AF_INET, socket.AF_INET6):
            # As on Windows. A byte would wait for the last one's acknowledgement, which is delayed.
            self.sender.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.woken = (self.receiver.fileno(), READ)  # what poll() then returns
        self.watch(None)

    def watch(self, descriptor: int | None) -> None:
        """Makes the poller wait for `descriptor` too, in place of the previous one."""
        others = [] if descriptor is None else [descriptor]
        self.poller, self.watched = poller([self.receiver.fileno(), *others]), descriptor

    def __del__(self) -> None:
        for end in (getattr(self, "receiver", None), getattr(self, "sender", None)):
            if end is not None:  # it is absent if socketpair() failed
                end.close()


class Waiters:
    """The threads that wait for something of one session.

    There is no lock: each step is one operation on a list or a dict. No sleep lasts long, so an
    interrupt that costs a wake-up costs only a short delay.
    """

    def __init__(self) -> None:
        self._asleep: dict[_Waker, Ready] = {}
        self._spare: list[_Waker] = []

    def sleep(self, ready: Ready, seconds: float, descriptor: int | None = None) -> None:
        """Sleeps until `ready` is true, `descriptor` is readable or the time is up.

        It may return sooner, so call it in a loop.
        """
        if (waker := self._take_waker()) is None:
            poller([] if descriptor is None else [descriptor]).poll(_FALLBACK_SECONDS * 1000)
            return
        if waker.watched != descriptor:
            waker.watch(descriptor)
        try:
            self._asleep[waker] = ready  # before we look, so that no change goes unnoticed
            if not ready() and waker.woken in waker.poller.poll(seconds * 1000):
                waker.receiver.recv(64)
        finally:
            self._asleep.pop(waker, None)
        self._spare.append(waker)

    def _take_waker(self) -> _Waker | None:
        """Returns None if the process has run out of descriptors."""
        try:
            return self._spare.pop()
        except IndexError:
            with ignoring_system_errors():
                return _Waker()
        return None

    def wake(self) -> None:
        """Wakes those whose wait is over. Call it after every change that could end one."""
        if self._asleep:
            for waker, ready in self._asleep.copy().items():
                if ready() and self._asleep.pop(waker, None):
                    with contextlib.suppress(BlockingIOError):  # its unread bytes will wake it
                        waker.sender.send(b".")

    def close(self) -> None:
        self._spare.clear()
