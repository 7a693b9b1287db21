"""Tells the errors of system calls from those that a signal handler raises.

A handler may raise an OSError, such as the TimeoutError of an alarm. That is an interrupt, and it
must reach the caller. Code that catches OSError must not take it for a failure of its own call.
"""

from __future__ import annotations


def from_signal_handler(error: OSError) -> bool:
    """Whether Python code raised the error. An error of the kernel always has a number."""
    return error.errno is None


class ignoring_system_errors:
    """As suppress(OSError), but lets an error of a signal handler through.

    It is no generator, since from Python 3.12 on one that swallows an error leaves a cycle of
    references. That holds the frames of all callers, so a file that they drop would stay open.
    """

    def __enter__(self) -> None:
        pass

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> bool:
        return isinstance(error, OSError) and not from_signal_handler(error)
