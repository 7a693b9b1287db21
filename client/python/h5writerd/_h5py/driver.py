"""The file object through which libhdf5 reads and writes. See P1 to P5 in __init__.py.

h5py's h5fd.pyx calls `seek` and then `write` or `readinto`, or `seek` to the end and then `tell`.
After a read has raised, libhdf5 may call again while that exception is still set, and any call of a
C function would then fail. So each callback looks at `failure` before all else.
"""

from __future__ import annotations

import errno
import gc
from collections.abc import Callable
from typing import Any

from h5writerd import _wire as wire
from h5writerd._connection.link import Lost
from h5writerd._errors import Error, OutcomeUnknown, Unavailable
from h5writerd._h5py.block_cache import BlockCache
from h5writerd._h5py.channel import Channel, Stopped
from h5writerd._h5py.errors import FileError, file_error
from h5writerd._h5py.interrupts import uninterrupted
from h5writerd._h5py.last_read import LastRead
from h5writerd._wire import Bytes

_LARGE = 128 << 10  # a read or write of this size passes by the batch and the cache
_BATCH_BYTES = wire.MIB
_BATCH_ENTRY_BYTES = wire.ENTRY_LIMIT * wire.ENTRY.size
_READS_IN_FLIGHT = 3
_LARGEST_SUPERBLOCK = 100
_BAD_SUPERBLOCK = b"\x89HDF\r\n\x1a\n".ljust(_LARGEST_SUPERBLOCK, b"\xff")
_COMMIT = b'{"op":"file_commit"}'
_CLOSE = b'{"op":"file_close","commit":true}'
_DISCARD = b'{"op":"file_close","commit":false}'
_pack_entry = wire.ENTRY.pack


class Driver:
    """The bytes of one open file. Small writes wait here, to be sent with the next request."""

    refused_opens = 0
    """Rises each time that libhdf5 tries to open any of our file objects again (P5)."""

    def __init__(self, name: str, channel: Channel, length: int) -> None:
        self.failure: FileError | None = None
        self.is_open = False  # whether libhdf5 has finished opening it
        self.has_changes = False  # since the last commit
        self._name = name
        self._channel = channel
        self._length = length
        self._position: int | None = None  # between a seek and its read or write
        self._collects = False  # whether the garbage collector was on before that seek
        self._entries = bytearray()
        self._payload = bytearray()
        self._cache = BlockCache()
        self._last_read = LastRead()

    @uninterrupted
    def seek(self, offset: int, whence: int = 0) -> None:
        if whence or self.failure is not None:
            return
        if self._position is not None:
            self._fail_for_missed_call()
            return
        self._collects = gc.isenabled()
        gc.disable()
        self._position = offset

    @uninterrupted
    def tell(self) -> int:
        return self._length

    @uninterrupted
    def write(self, buffer: Any) -> None:
        offset, self._position = self._position, None
        if offset is None:  # it has failed
            return
        try:
            data = memoryview(buffer)
            size = len(data)
            if size >= _LARGE:
                for start, part in self._last_read.changes(offset, data):
                    (self._write_large if len(part) >= _LARGE else self._write_small)(start, part)
            elif size:
                self._last_read.drop(offset, offset + size)
                self._write_small(offset, data)
            if offset + size > self._length:
                self._length = offset + size
        except BaseException as error:
            self.fail(error)
        finally:
            if self._collects:
                gc.enable()

    @uninterrupted
    def readinto(self, buffer: Any) -> None:
        offset, self._position = self._position, None
        if offset is not None:
            try:
                self._read(offset, memoryview(buffer))
            except BaseException as error:
                self.fail(error)
            finally:
                if self._collects:
                    gc.enable()
        if self.failure is not None:
            raise self.failure

    @uninterrupted
    def truncate(self, length: int) -> None:
        if self.failure is not None or length == self._length:
            return
        collects = gc.isenabled()
        gc.disable()
        try:
            if length < self._length:
                self._cache.drop(length, self._length)
                self._last_read.drop(length, self._length)
            self._length = length
            self._add_entry(length, 0)
        except BaseException as error:
            self.fail(error)
        finally:
            if collects:
                gc.enable()

    @uninterrupted
    def flush(self) -> None:
        """Commits nothing, since libhdf5 also calls it when the file is not whole."""

    def commit(self) -> None:
        if self._position is not None:
            self._fail_for_missed_call()
        if self.has_changes:
            self._request(_COMMIT)
            self.has_changes = False

    def close(self, *, commit: bool) -> Channel | None:
        """Returns the connection, if it can be used again."""
        if self._position is not None:
            self._fail_for_missed_call()
        if not commit:
            self._take_batch()
        self._request(_CLOSE if commit else _DISCARD)
        return self._channel if self.failure is None else None

    def check(self) -> None:
        """Notices, without waiting, a connection that has ended."""
        if self.failure is None:
            try:
                self._channel.check()
            except (Lost, FileError) as error:
                self.fail(error)

    def fail(self, cause: BaseException, *, committing: bool = False) -> None:
        """P3. Once the connection has ended, the daemon closes the file at its last commit."""
        if self.failure is not None:
            return
        try:
            self.failure = self._explain(cause, committing)
        finally:
            self._channel.close()

    def _explain(self, cause: BaseException, committing: bool) -> FileError:
        if isinstance(cause, FileError):
            return cause.with_traceback(None)
        state = "The file is at its last commit. Open it again to go on"
        if not isinstance(cause, Lost):
            return file_error(Error, f"{self._name}: {cause!r} arose. {state}", errno.EIO)
        lost = f"{self._name}: the daemon was lost: {cause}"
        if committing and not isinstance(cause, Stopped):
            advice = "The file is at this commit or the one before. Open it again to see which"
            return file_error(OutcomeUnknown, f"{lost}. {advice}", errno.EIO)
        return file_error(Unavailable, f"{lost}. {state}", errno.EIO)

    def _fail_for_missed_call(self) -> None:
        """An exception arose after a seek, before the `try` of its read or write."""
        self._position = None
        self.fail(RuntimeError("an exception inside libhdf5"))
        if self._collects:
            gc.enable()

    def _add_entry(self, offset: int, size: int) -> None:
        self.has_changes = True
        self._entries += _pack_entry(offset, size)
        if len(self._entries) == _BATCH_ENTRY_BYTES or len(self._payload) >= _BATCH_BYTES:
            self._channel.send(self._take_batch())

    def _take_batch(self) -> list[Bytes]:
        if not self._entries:
            return []
        frame = self._channel.write_frame(self._entries, self._payload)
        self._entries, self._payload = bytearray(), bytearray()
        return frame

    def _write_small(self, offset: int, data: memoryview) -> None:
        self._payload += data
        self._add_entry(offset, len(data))
        if self._cache.blocks:
            self._cache.write(offset, data)

    def _write_large(self, offset: int, data: memoryview) -> None:
        self.has_changes = True
        self._cache.drop(offset, offset + len(data))
        while data:
            part = data[: wire.WRITE_LIMIT - offset % wire.WRITE_LIMIT]
            batch = self._take_batch()
            entry = _pack_entry(offset, len(part))
            self._channel.send(batch + self._channel.write_frame(entry, part))
            offset, data = offset + len(part), data[len(part) :]

    def _read(self, offset: int, into: memoryview) -> None:
        if offset == 0 and self.is_open and len(into) <= _LARGEST_SUPERBLOCK:
            # Only an open reads the superblock, or looks for it here.
            Driver.refused_opens += 1
            into[:] = _BAD_SUPERBLOCK[: len(into)]
        elif len(into) >= _LARGE:
            self._fetch(offset, into)
            if offset + len(into) <= self._length:  # or even an equal write would change the file
                self._last_read.keep(offset, into)
        else:
            self._cache.read(offset, into, self._fetch)

    def _fetch(self, offset: int, into: memoryview) -> None:
        size = max(0, min(len(into), self._length - offset))
        into[size:] = bytes(len(into) - size)
        channel, asked, done = self._channel, 0, 0
        while done < size:
            while asked < min(size, done + _READS_IN_FLIGHT * wire.READ_LIMIT):
                step = min(wire.READ_LIMIT, size - asked)
                body = b'{"op":"file_read","offset":%d,"size":%d}' % (offset + asked, step)
                channel.send([*self._take_batch(), channel.request_frame(body)])
                asked += step
            step = min(wire.READ_LIMIT, size - done)
            channel.reply_into(into[done : done + step])
            done += step

    def _request(self, body: bytes) -> None:
        if self.failure is not None:
            return
        sent = False
        try:
            self._channel.send([*self._take_batch(), self._channel.request_frame(body)])
            sent = True
            self._channel.reply()
        except BaseException as error:
            self.fail(error, committing=sent and body is not _DISCARD)


class FileObject:
    """What libhdf5 holds. Nothing else does, so its end tells that libhdf5 has closed the file."""

    def __init__(self, driver: Driver, released: Callable[[], None]) -> None:
        # Bound beforehand, since making a bound method can start the garbage collector.
        self.seek, self.tell = driver.seek, driver.tell
        self.write, self.readinto = driver.write, driver.readinto
        self.truncate, self.flush = driver.truncate, driver.flush
        self._released = released

    @uninterrupted
    def __del__(self) -> None:
        self._released()
