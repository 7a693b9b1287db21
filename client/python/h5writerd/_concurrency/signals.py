"""Tells the errors of system calls from those that a signal handler raises.

A handler may raise an OSError, such as the TimeoutError of an alarm. That is an interrupt, and it
must reach the caller. Code that catches OSError must not take it for a failure of its own call.
"""

from __future__ import annotations

from h5writerd._errors import ignoring_if


def from_signal_handler(error: OSError) -> bool:
    """Whether Python code raised the error. An error of the kernel always has a number."""
    return error.errno is None


def ignoring_system_errors() -> ignoring_if:
    """As suppress(OSError), but lets an error of a signal handler through."""
    return ignoring_if(lambda error: not from_signal_handler(error))
