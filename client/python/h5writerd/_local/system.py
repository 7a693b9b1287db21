"""The calls for reading a file that differ between systems.

Linux reads past the page cache with O_DIRECT, and macOS with F_NOCACHE. Windows reads through it.
"""

from __future__ import annotations

import io
import os
import sys
import threading

if sys.platform != "win32":
    import fcntl

_position_lock = threading.Lock()  # only taken on Windows, which cannot fork


def open_uncached(path: str) -> io.FileIO | None:
    """None if the system has no way. EINVAL, now or from a read, means the file system has none."""
    if sys.platform == "win32":
        return None
    elif sys.platform == "darwin":
        file = io.FileIO(path)
        fcntl.fcntl(file, fcntl.F_NOCACHE, 1)
        return file
    else:
        return io.FileIO(path, opener=lambda name, flags: os.open(name, flags | os.O_DIRECT))


def open_cached(path: str) -> io.FileIO:
    """Without reading ahead, since pages that nobody asked for would never be dropped."""
    file = io.FileIO(path)
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_RANDOM)
    return file


def read_at(file: io.FileIO, offset: int, into: memoryview) -> int:
    """Returns how many bytes it read. Threads may share the file."""
    if sys.platform == "win32":
        with _position_lock:
            file.seek(offset)
            return file.readinto(into) or 0
    else:
        return os.preadv(file.fileno(), [into], offset)


def drop_pages(file: io.FileIO, offset: int = 0, size: int = 0) -> None:
    """Takes those bytes out of the page cache, where that can be done. Size 0 is all."""
    if sys.platform == "linux":
        os.posix_fadvise(file.fileno(), offset, size, os.POSIX_FADV_DONTNEED)
