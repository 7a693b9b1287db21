"""The h5py programs of scripts/check-salvage, and the search for their rows in a file's bytes.

A row starts with a mark and says whose it is, so it can be recognized wherever it turns up.
"""

import functools
import io
import os
import random
import re
import struct
import zlib
from collections.abc import Iterator
from dataclasses import dataclass

import h5py
import numpy as np

LARGEST_TILE = 4 * 4096
MARK = b"~ROW"
HEAD = struct.Struct("<4s3I")  # the mark, the dataset's number, the row's number, its size
NOISE = np.random.default_rng(0).integers(1, 99, 1 << 16, "<i4").tobytes()
ONE, TWO, MANY = "one dataset", "two datasets", "many groups"


@functools.lru_cache(1 << 13)
def row(dataset: int, number: int, size: int) -> bytes:
    start = 4 * (zlib.crc32(b"%d %d" % (dataset, number)) % (1 << 15))
    return HEAD.pack(MARK, dataset, number, size) + NOISE[start : start + size - HEAD.size]


def identify(content: bytes, at: int = 0) -> tuple[int, int] | None:
    """The dataset and the number of the whole row that starts there."""
    if len(content) < at + HEAD.size:
        return None
    mark, dataset, number, size = HEAD.unpack_from(content, at)
    whole = mark == MARK and size > HEAD.size and content.startswith(row(dataset, number, size), at)
    return (dataset, number) if whole else None


def rows_in(content: bytes) -> set[tuple[int, int]]:
    """The rows that lie in these bytes as they are, or in a whole zlib stream."""
    parts = [content]
    for start in re.finditer(rb"\x78\x5e", content):
        inflater = zlib.decompressobj()
        try:
            plain = inflater.decompress(memoryview(content)[start.start() :][:LARGEST_TILE])
        except zlib.error:
            continue
        parts += [plain] * inflater.eof
    found = (identify(part, mark.start()) for part in parts for mark in re.finditer(MARK, part))
    return {each for each in found if each}


@dataclass(frozen=True)
class Program:
    form: str
    libver: str
    gzip: bool
    size: int  # of a row
    tile_rows: int  # 0 for contiguous data
    grows: bool
    cache: int
    steps: int  # rows, or groups
    varies: bool  # the length of a group's datasets differs from run to run
    evicts: bool  # its cache of metadata overflows between flushes, as in a long run
    traps: bool  # it also deletes datasets, and stores an HDF5 file as bytes

    @classmethod
    def draw(cls, chance: random.Random, form: str, libver: str, gzip: bool) -> "Program":
        tile_rows = chance.choice([1, 4] if gzip else [0, 1, 4])
        return cls(
            form,
            libver,
            gzip,
            size=chance.choice([1024, 3000, 4096]),
            tile_rows=tile_rows,
            grows=tile_rows > 0 and chance.random() < 0.6,
            cache=chance.choice([0, 1 << 18]),
            steps=chance.randrange(30, 60) if form == MANY else chance.randrange(600, 1200),
            varies=chance.random() < 0.5,
            evicts=chance.random() < 0.4,
            traps=chance.random() < 0.3,
        )

    def path_of(self, dataset: int) -> str:
        if self.form == MANY:
            return f"/data/demo_{dataset // 2}/{('obs', 'actions')[dataset % 2]}"
        return ("/x", "/y")[dataset]

    def _create(self, file: h5py.File, dataset: int, rows: int, name: str = "") -> h5py.Dataset:
        width = self.size // 4 // (1 + dataset % 2 * (self.form == MANY or self.varies))
        return file.create_dataset(
            name or self.path_of(dataset),
            (0 if self.grows else rows, width),
            "<i4",
            chunks=(self.tile_rows, width) if self.tile_rows else None,
            maxshape=(None, width) if self.grows else None,
            compression="gzip" if self.gzip else None,
        )

    def _put(self, target: h5py.Dataset, dataset: int, rows: range) -> None:
        if self.grows:
            target.resize(rows.stop, axis=0)
        content = b"".join(row(dataset, i, 4 * target.shape[1]) for i in rows)
        target[rows.start : rows.stop] = np.frombuffer(content, "<i4").reshape(len(rows), -1)

    def _set_traps(self, file: h5py.File) -> None:
        inner = io.BytesIO()
        with h5py.File(inner, "w", libver=self.libver) as stored:
            for i in range(3):
                stored[f"g{i}/v"] = np.full((8, 256), -1 - i, "<i4")
        file["stored"] = np.frombuffer(inner.getvalue(), "u1")
        for i in range(3):
            self._put(self._create(file, 9000 + 2 * i, 20, f"old{i}"), 9000 + 2 * i, range(20))
        file.create_group("kept")
        file.flush()
        for i in range(3):
            del file[f"old{i}"]

    def _work(self, file: h5py.File, run: int, steps: int) -> Iterator[None]:
        """Yields before each step."""
        if self.form == MANY:
            lengths = random.Random(run)
            for group in range(steps):
                yield
                rows = lengths.randrange(8, 24) if self.varies else 16
                for dataset in (2 * group, 2 * group + 1):
                    self._put(self._create(file, dataset, rows), dataset, range(rows))
            return
        targets = [self._create(file, i, self.steps) for i in range(1 + (self.form == TWO))]
        for step in range(steps):
            yield
            for dataset, target in enumerate(targets):
                self._put(target, dataset, range(step, step + 1))

    def write(self, path: str, run: int, steps: int, flushes: range, kill: bool) -> None:
        """In a process of its own, which flushes before the steps in `flushes`."""
        if pid := os.fork():
            assert os.waitpid(pid, 0)[1] == (9 if kill else 0)
            return
        try:
            with h5py.File(path, "w", libver=self.libver, rdcc_nbytes=self.cache) as file:
                if self.evicts:
                    config = file.id.get_mdc_config()
                    config.set_initial_size = 1
                    config.initial_size = config.min_size = config.max_size = 1 << 14
                    file.id.set_mdc_config(config)
                if self.traps:
                    self._set_traps(file)
                for step, _ in enumerate(self._work(file, run, steps + kill)):
                    if step == steps:
                        os.kill(os.getpid(), 9)
                    if step in flushes:
                        file.flush()
            os._exit(0)
        finally:
            os._exit(1)
