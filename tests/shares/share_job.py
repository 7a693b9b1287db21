"""One job, written either way, and stock h5py as its judge.

Version v belongs to chunk v % TOTAL, and every value follows from v. So bytes that were written for
one chunk can never pass for another's.
"""

import collections
import contextlib
import os
import time

import h5py
import numpy as np

import h5writerd
import ledger

TOTAL = 12
RAMP = np.arange(1 << 16, dtype="i4")  # 256 KiB, which gets tiles of its own


def values(version):
    return RAMP + version * len(RAMP)


def versions(chunks, rounds):
    return [turn * TOTAL + chunk for turn in rounds for chunk in chunks]


class Writer:
    """`put` returns once that version is acknowledged."""

    def opened_at(self):
        return self._opened_at

    def close(self):
        self._target.close()


class ChunkWriter(Writer):
    def __init__(self, path, afresh=False, **options):
        self._target = h5writerd.open(path, overwrite=afresh, **options)
        self._opened_at = time.monotonic()
        self._target.require_dataset("values", (TOTAL, len(RAMP)), "i4", fillvalue=-1)
        self._target.require_dataset("version", (TOTAL,), "i8", fillvalue=-1)

    def put(self, version):
        arrays = {"values": values(version), "version": np.int64(version)}
        self._target.put(version % TOTAL, arrays, replace=version >= TOTAL)

    def publish(self):
        self._target.flush()

    def compact(self, path):
        ledger.compact(self._target, path)


class FileWriter(Writer):
    def __init__(self, path, afresh=False, **options):
        self._target = file = h5writerd.File(path, "w" if afresh else "a", **options)
        self._opened_at = time.monotonic()
        shape = (TOTAL, len(RAMP))
        file.require_dataset("values", shape, "i4", chunks=(1, len(RAMP)), fillvalue=-1)
        file.require_dataset("version", (TOTAL,), "i8", fillvalue=-1)

    def put(self, version):
        self._target["values"][version % TOTAL] = values(version)
        self._target["version"][version % TOTAL] = version
        self._target.flush()


class Producer:
    """A writer on some host. `acknowledged` has the last such version of each chunk."""

    def __init__(self, host, way, after=None, **options):
        self.program = host.start(way, **options)
        self.acknowledged = dict(after.acknowledged) if after else {}
        self._ordered = set(after._ordered) if after else set()
        self._awaited = collections.deque([None])  # the open comes first

    def order(self, versions):
        for version in versions:
            self.program.send("put", version)
            self._ordered.add(version)
            self._awaited.append(version)

    def wait(self, leaving=0):
        """Takes acknowledgements until only so many are outstanding."""
        while len(self._awaited) > leaving:
            self.program.reply()
            if (version := self._awaited.popleft()) is not None:
                self.acknowledged[version % TOTAL] = version

    def write(self, versions):
        self.order(versions)
        self.wait()

    def call(self, method, *arguments):
        self.wait()
        return self.program.call(method, *arguments)

    def keep_busy(self):
        """Commits chunks 0-3 for good, and returns while 4-7 are being replaced."""
        self.write(range(4))
        replacements = versions(range(4, 8), range(10))
        self.order(replacements)
        self.wait(leaving=len(replacements) - 2)

    def take_last_words(self):
        """Takes the acknowledgements that it had passed on when it was killed."""
        with contextlib.suppress(EOFError, ConnectionError):
            self.wait()

    def check(self, held):
        """The file holds each acknowledged version or a later one, and nothing made up."""
        lost = {c: v for c, v in self.acknowledged.items() if held.get(c, -1) < v}
        assert not lost, f"acknowledged {lost}, but the file holds {held}"
        assert set(held.values()) <= self._ordered, f"the file holds {held}, some never sent"


def versions_in(file):
    """The version of each chunk that an open file shows, which must be whole and its own."""
    held = {}
    for chunk, version in enumerate(file["version"][:].tolist()):
        row = file["values"][chunk]
        expected = values(version) if version >= 0 else np.full_like(RAMP, -1)
        assert np.array_equal(row, expected), (
            f"chunk {chunk} should be version {version}, but has bytes of the versions "
            f"{np.unique(row // len(RAMP))[:8].tolist()}"
        )
        if version >= 0:
            assert version % TOTAL == chunk, f"chunk {chunk} has another's version, {version}"
            held[chunk] = version
    return held


def open_with_h5py(path, locking=True):
    return h5py.File(path, "r", locking=locking, rdcc_nbytes=0)


class Reader:
    """Reads through opener(path), anew at each look unless it is to `keep` the file open."""

    def __init__(self, path, opener=open_with_h5py, keep=False):
        self._path, self._opener = path, opener
        self._kept = opener(path) if keep else None

    def look(self):
        if self._kept is None:
            with self._opener(self._path) as file:
                return versions_in(file)
        self._drop_cached_pages()
        return versions_in(self._kept)

    def _drop_cached_pages(self):
        """As any reader of a large file does in time. The cache would hide reused space."""
        descriptor = os.open(self._path, os.O_RDONLY)
        os.posix_fadvise(descriptor, 0, 0, os.POSIX_FADV_DONTNEED)
        os.close(descriptor)


def judge(host):
    """What stock h5py, with its defaults, finds on that host in a file that nobody is writing."""
    reader = host.start(Reader)
    reader.reply()
    return reader.call("look")
