"""Reads a file past the page cache, for h5py's file-object driver and for bulk reads."""

from __future__ import annotations

import contextlib
import errno
import io
import os
import threading
from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from h5writerd._errors import Corrupt, ignoring_if
from h5writerd._local import system

ByteArray = NDArray[np.uint8]

# O_DIRECT wants offsets, sizes and memory to be multiples of a block, which is one of these.
BLOCKS = (4 << 10, 8 << 10, 16 << 10, 32 << 10, 64 << 10)
WINDOW = 64 << 10  # libhdf5's small reads are served from the latest window
STEP = 4 << 20  # the most that one system call reads

Extent = tuple[int, int]
"""A run of bytes in the file: its offset and size."""


def _address(data: ByteArray) -> int:
    return int(data.ctypes.data)


class Probe:
    """Memory that libhdf5 is asked to read into, and that is never touched."""

    def __init__(self, size: int) -> None:
        self.buffer = np.empty(size, np.uint8)
        self.address = _address(self.buffer)


def _aligned(size: int, block: int, offset: int = 0) -> ByteArray:
    """New memory whose address has the same remainder by `block` as `offset` has."""
    spare = np.empty(size + block, np.uint8)
    start = (offset - _address(spare)) % block
    return spare[start : start + size]


_local = threading.local()


def _scratch() -> memoryview:
    if not hasattr(_local, "scratch"):
        _local.scratch = _aligned(STEP + BLOCKS[-1], BLOCKS[-1]).data
    scratch: memoryview = _local.scratch
    return scratch


def _ignoring_einval() -> ignoring_if:
    return ignoring_if(lambda error: error.errno == errno.EINVAL)


def _open_direct(path: str) -> tuple[io.FileIO, int] | None:
    """The file and the smallest block that it takes, or None if the cache cannot be passed."""
    with _ignoring_einval(), contextlib.ExitStack() as stack:
        if (file := system.open_uncached(path)) is None:
            return None
        stack.enter_context(file)
        for block in BLOCKS:
            with _ignoring_einval():
                system.read_at(file, 0, _aligned(block, BLOCKS[-1], block).data)
                stack.pop_all()
                return file, block
    return None


def _neighbours(extents: Sequence[Extent]) -> Iterator[list[Extent]]:
    """Groups small extents that have only padding between them, so that one read serves many."""
    group: list[Extent] = []
    stop = 0
    for offset, size in extents:
        if group and not (0 <= offset - stop < BLOCKS[0] and offset + size - group[0][0] <= STEP):
            yield group
            group = []
        group.append((offset, size))
        stop = offset + size
    yield group


class DirectFile:
    """A read-only file. `gather` is thread-safe; the rest is called under h5py's own lock."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._position = 0
        self._window = np.empty(0, np.uint8)
        self._window_offset = 0
        self._probe: int | None = None
        self._probe_offset: int | None = None
        direct = _open_direct(path)
        self._direct = direct is not None
        self._file, self._block = direct or (system.open_cached(path), BLOCKS[0])
        self._window_size = max(WINDOW, 2 * self._block)

    def close(self) -> None:
        self._file.close()

    def gather(self, extents: Sequence[Extent]) -> ByteArray | bytearray:
        """The extents' bytes, end to end."""
        offset, size = extents[0]
        if len(extents) == 1 and size < WINDOW:
            return bytearray(self._read_small(offset, size))
        # The first and last blocks are read in place too, so there is room for them at the ends.
        first = at = offset % self._block
        memory = _aligned(sum(size for _, size in extents) + 2 * self._block, self._block)
        for group in _neighbours(extents):
            start, stop = group[0][0], sum(group[-1])
            size = sum(size for _, size in group)
            if size < stop - start:
                read = self._read_small(start, stop - start)
                parts = [np.asarray(read[offset - start :][:size]) for offset, size in group]
                np.concatenate(parts, out=memory[at : at + size])
            elif (start - at) % self._block:
                self._fill(start, memory[at : at + size])
            else:
                self._read_in_place(start, size, memory.data, at)
            at += size
        return memory[first:at]

    def _read_in_place(self, offset: int, size: int, memory: memoryview, at: int) -> None:
        """Reads to `memory[at:]`, which must be aligned as `offset` is. It spoils what follows, up
        to the end of the block."""
        lead = offset % self._block
        before, needed = bytes(memory[at - lead : at]), lead + size
        blocks = memory[at - lead :][: needed + -needed % self._block]
        for done in range(0, needed, STEP):
            step = blocks[done : done + STEP]
            self._read_blocks(offset - lead + done, step, min(needed - done, STEP))
        memory[at - lead : at] = before

    def locate(self, probe: Probe, read: Callable[[], object]) -> int | None:
        """Learns where some data lies, without reading it.

        `read` must ask libhdf5 to read that data into `probe`. When libhdf5 passes the request on
        to readinto(), we note the offset and read nothing.
        """
        self._probe, self._probe_offset = probe.address, None
        try:
            read()
        finally:
            self._probe = None
        return self._probe_offset

    def seek(self, offset: int, whence: int = os.SEEK_SET) -> int:
        end = os.fstat(self._file.fileno()).st_size if whence == os.SEEK_END else 0
        self._position = end + offset
        return self._position

    def tell(self) -> int:
        return self._position

    def read(self, size: int) -> bytes:
        """h5py knows a file object by this method, but calls `readinto`."""
        data = bytearray(size)
        self.readinto(memoryview(data))
        return bytes(data)

    def readinto(self, buffer: memoryview) -> int:
        out = np.frombuffer(buffer, np.uint8)
        if self._probe is not None and _address(out) == self._probe:
            self._probe_offset = self._position
        elif len(out) <= self._window_size - self._block and self._position >= self._block:
            # The superblock bypasses the window. Bytes that were read along with it could be older
            # than the header that it points to.
            self._fill_from_window(self._position, out)
        else:
            self._fill(self._position, out)
        self._position += len(out)
        return len(out)

    def _fill_from_window(self, offset: int, out: ByteArray) -> None:
        start = offset - self._window_offset
        if start < 0 or start + len(out) > len(self._window):
            start = offset % self._block
            window = _aligned(self._window_size, self._block)
            count = self._read_blocks(offset - start, window.data, start + len(out))
            self._window, self._window_offset = window[:count], offset - start
        out[:] = self._window[start : start + len(out)]

    def _fill(self, offset: int, out: ByteArray) -> None:
        for start in range(0, len(out), STEP):
            self._fill_step(offset + start, out[start : start + STEP])

    def _fill_step(self, offset: int, out: ByteArray) -> None:
        """Reads whole blocks in place if the memory allows, and the rest by way of a copy."""
        head = -offset % self._block
        body = (len(out) - head) // self._block * self._block
        if body < WINDOW or (_address(out) + head) % self._block:
            self._copy(offset, out)
            return
        self._copy(offset, out[:head])
        self._read_blocks(offset + head, out[head : head + body].data, body)
        self._copy(offset + head + body, out[head + body :])

    def _copy(self, offset: int, out: ByteArray) -> None:
        if len(out):
            out.data[:] = self._read_small(offset, len(out))

    def _read_small(self, offset: int, size: int) -> memoryview:
        """At most STEP bytes, which last until this thread's next read."""
        start = offset % self._block
        stop = start + size
        blocks = _scratch()[: stop + -stop % self._block]
        self._read_blocks(offset - start, blocks, stop)
        return blocks[start:stop]

    def _read_blocks(self, offset: int, blocks: memoryview, needed: int) -> int:
        count = system.read_at(self._file, offset, blocks)
        if not self._direct:
            system.drop_pages(self._file, offset, len(blocks))
        if count < needed:
            raise Corrupt(
                f"{self.path}: the file ends before byte {offset + needed}, so it is cut short "
                "or not HDF5. `h5writerctl doctor` says what is left of it."
            )
        return count


def drop_cached_pages(path: str) -> None:
    with io.FileIO(path) as file:
        system.drop_pages(file)
