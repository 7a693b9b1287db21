"""Our exceptions as OSErrors, which is what a program written for h5py catches."""

from __future__ import annotations

import errno
import functools
from typing import Any

from h5writerd._errors import Error, NoSpace, from_reply
from h5writerd._wire import Json


class FileError(Error, OSError):
    """The base of the classes that are made here. Each also has one kind of Error as a base."""

    kind: type[Error]

    def __reduce__(self) -> tuple[Any, ...]:
        message = self.strerror or str(self)
        return file_error, (self.kind, message, self.errno), {"code": self.code}


@functools.cache
def _combined(kind: type, system: type) -> type[FileError]:
    bases = [base for base in (kind, FileError, system) if base not in (Error, OSError)]
    name = kind.__name__ if system is OSError else system.__name__
    return type(name, tuple(bases), {"kind": kind, "__module__": "h5writerd"})


def file_error(kind: type[Error], message: str, number: int | None = None) -> FileError:
    """An exception of that kind, which is also the OSError that Python has for `number`."""
    arguments = (message,) if number is None else (number, message)
    bases: tuple[type, type] = kind, type(OSError(*arguments))
    return _combined(*bases)(*arguments)


def as_file_error(error: Error, number: int | None = None) -> FileError:
    if isinstance(error, FileError):
        return error
    if number is None and isinstance(error, NoSpace):
        number = errno.ENOSPC
    if number is None and error.code == "busy":
        number = errno.EAGAIN
    converted = file_error(type(error), str(error), number)
    converted.code = error.code
    return converted


def reply_error(reply: Json) -> FileError:
    """The exception for an error message of the daemon."""
    return as_file_error(from_reply(reply), getattr(errno, reply.get("errno", ""), None))
