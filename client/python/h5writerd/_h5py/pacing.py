"""Commits by the clock for a program that never flushes, or else warns of that once."""

from __future__ import annotations

import os
import time

from h5writerd._concurrency import threads
from h5writerd._h5py import open_file
from h5writerd._h5py.interrupts import exclusive
from h5writerd._h5py.open_file import OpenFile
from h5writerd._log import log

WARNING_SECONDS = 60.0

_every: float | None = None
_warns = False
_timer_pid = 0  # the process in which the timer runs; a forked child has none


def configure(every: float | None) -> None:
    global _every, _warns
    _every, _warns = every, every is None
    if open_file.files:
        start_timer()


def note_change(file: OpenFile) -> None:
    global _warns
    now = time.monotonic()
    if file.changed_at is None:
        file.changed_at = now
    elif _warns and now - file.changed_at > WARNING_SECONDS and not file.transactions:
        _warns = False
        log.warning(
            "%s has had changes but no commit for %d s, and a crash would lose them. "
            "Call flush() after each item, or run `python -m h5writerd --every SECONDS`",
            file.place.name,
            now - file.changed_at,
        )


def start_timer() -> None:
    global _timer_pid
    if _every is None or _timer_pid == os.getpid():
        return
    if threads.start(_run_timer, "h5writerd-every", daemon=True):
        _timer_pid = os.getpid()
    else:
        log.warning("no thread can be started, so only flush() and close() will commit")


def _run_timer() -> None:
    while True:
        time.sleep(min(_every or 1.0, 86400.0))
        if _every is not None:
            _commit_all()


@exclusive
def _commit_all() -> None:
    for file in list(open_file.files.values()):
        try:
            if (handle := file.handle()) is not None:
                file.flush(handle)
        except Exception as error:
            file.driver.fail(error)  # for the program's next call to raise
