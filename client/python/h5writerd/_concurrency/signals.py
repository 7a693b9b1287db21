"""Tells the errors of system calls from those that a signal handler raises.

A handler may raise an OSError, such as the TimeoutError of an alarm. That is an interrupt, and it
must reach the caller. Code that catches OSError must not take it for a failure of its own call.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator


def from_signal_handler(error: OSError) -> bool:
    """Whether Python code raised the error. An error of the kernel always has a number."""
    return error.errno is None


@contextlib.contextmanager
def ignoring_system_errors() -> Iterator[None]:
    """As suppress(OSError), but lets an error of a signal handler through."""
    try:
        yield
    except OSError as error:
        if from_signal_handler(error):
            raise
