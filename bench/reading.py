"""Reading: with stock h5py, and with h5writerd.Reader."""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import h5writerd
from bench.measure import KIB, MB, MIB, Bench, Chunk, cached_mib, evict, fio, noise, serve
from bench.report import Report
from bench.speed import chunks_of, write
from bench.writers import Submit

# Small rows, as of embeddings: 1.5 KB each, and 6 MB to a chunk.
SMALL_ROWS = (4096, 384)


def make_ours(path: Path, size: int, count: int) -> None:
    with serve(path) as daemon:
        write(Submit(daemon.address(), count, size // 4), chunks_of(size), count)
        daemon.stop()


def make_h5pys(path: Path, size: int, count: int, chunked: bool) -> None:
    step = max(1, 64 * MIB // size)
    rows = noise(step * size).reshape(step, -1)
    with h5py.File(path, "w") as file:
        chunks = (1, size // 4) if chunked else None
        array = file.create_dataset("x", (count, size // 4), "u4", chunks=chunks)
        for first in range(0, count, step):
            array[first : first + step] = rows


def make_small_rows(path: Path, count: int) -> Chunk:
    """Stores that many chunks of small rows, and returns what each of them holds."""
    rows, width = SMALL_ROWS
    chunk = noise(rows * width * 4).reshape(SMALL_ROWS)
    with serve(path) as daemon:
        with h5writerd.open(daemon.address()) as store:
            store.require_dataset("x", (count * rows, width), "u4", rows=rows)
            for index in range(count):
                store.submit(index, x=chunk)
        daemon.stop()
    return chunk


def read_rows(open_file: Callable[[Path], Any], path: Path, chunk: Chunk, reads: int) -> float:
    """Random rows a second, from the open on."""
    started = time.perf_counter()
    with open_file(path) as file:
        array = file["x"]
        for row in np.random.default_rng().integers(len(array), size=reads).tolist():
            found = array[row]
    seconds = time.perf_counter() - started
    assert np.array_equal(found, chunk[row % len(chunk)])
    return reads / seconds


def read_through(path: Path, _: Path) -> float:
    evict(path)
    started = time.perf_counter()
    with h5py.File(path) as file:
        array = file["x"]
        step = 64 * MIB // (4 * array.shape[1])
        size = sum(array[first : first + step].nbytes for first in range(0, len(array), step))
    return float(size / MB / (time.perf_counter() - started))


def read_back(bench: Bench) -> Report:
    """Stock h5py reading our file, and the same array from files of its own"""
    report = Report()
    for label, size in {"64 MiB": 64 * MIB, "1 MiB": MIB, "4 KiB": 4 * KIB}.items():
        count = min(bench.volume // size, 1 << 16)
        names = [f"ours, {label}", f"h5py's chunked, {label}", f"h5py's contiguous, {label}"]
        with bench.scratch() as folder:
            paths = [folder / f"{number}.h5" for number in range(3)]
            make_ours(paths[0], size, count)
            make_h5pys(paths[1], size, count, chunked=True)
            make_h5pys(paths[2], size, count, chunked=False)
            readers = (partial(read_through, path) for path in paths)
            rates = bench.race(dict(zip(names, readers, strict=True)))
        report.add_rates("File, and size of a row", "MB/s", rates)
        report.ratio(rates, names[0], names[1], 0.9)
    add_random_rows(bench, report)
    return report


def add_random_rows(bench: Bench, report: Report) -> None:
    """Random small rows from a warm cache, where the cost of a tile is not lost in the disk's."""
    count, reads = bench.size(64, 4), bench.size(20_000, 500)
    with bench.scratch() as folder:
        paths = {"ours": folder / "ours.h5"}
        chunk = make_small_rows(paths["ours"], count)
        rows, width = chunk.shape
        for name, tile in {"h5py's, 32 to a tile": (32, width), "h5py's contiguous": None}.items():
            paths[name] = folder / f"{len(paths)}.h5"
            with h5py.File(paths[name], "w") as file:
                array = file.create_dataset("x", (count * rows, width), "u4", chunks=tile)
                for first in range(0, len(array), rows):
                    array[first : first + rows] = chunk

        def read(path: Path, _: Path) -> float:
            with path.open("rb") as file:
                while file.read(MIB):
                    pass
            return read_rows(h5py.File, path, chunk, reads)

        rates = bench.race({name: partial(read, path) for name, path in paths.items()})
    report.add_rates("File of 1.5 KB rows", "random rows/s", rates)
    report.ratio(rates, "ours", "h5py's, 32 to a tile", 0.7, "Random 1.5 KB rows: ")


def slices(bench: Bench) -> Report:
    """Random 15 MB slices and 1.5 KB rows through Reader, beside fio"""
    report = Report()
    cached = []
    for add in (add_large_slices, add_small_rows):
        with bench.scratch() as folder:
            cached += add(bench, report, folder / "data")
    report.at_most("Left in the page cache, MiB", max(cached), 64)
    return report


def read_at_random(path: Path, size: int, reads: int) -> float:
    """Reads a second by fio, one at a time."""
    amount = [f"--bs={size}", f"--io_size={reads * size}", "--norandommap", "--randrepeat=0"]
    return fio(path, "read", "--readonly", "--rw=randread", *amount).rate / size


def add_large_slices(bench: Bench, report: Report, path: Path) -> list[float]:
    """Returns the MiB that each run has left in the page cache."""
    shape, rows = (bench.size(60, 2), 2048, 16384), 229
    slice_size = rows * shape[2] * 4
    reads = 2 * bench.volume // slice_size
    generator, cached = np.random.default_rng(0), []
    chunk = noise(shape[1] * shape[2] * 4).reshape(shape[1:])
    with serve(path) as daemon:
        with h5writerd.open(daemon.address()) as store:
            store.require_dataset("x", shape, "u4")
            for index in range(shape[0]):
                store.put(index, x=chunk)
        daemon.stop()

    def with_reader(_: Path) -> float:
        evict(path)
        places = generator.integers((shape[0], shape[1] - rows), size=(reads, 2)).tolist()
        started = time.perf_counter()
        with h5writerd.Reader(path) as reader:
            array = reader["x"]
            for index, first in places:
                found = array[index, first : first + rows]
        seconds = time.perf_counter() - started
        assert np.array_equal(found, chunk[first : first + rows])
        cached.append(cached_mib(path))
        return reads * slice_size / MB / seconds

    def with_fio(_: Path) -> float:
        return read_at_random(path, slice_size, reads) * slice_size / MB

    rates = bench.race({"fio": with_fio, "Reader": with_reader})
    report.add_rates("Random 15 MB slices", "MB/s", rates)
    report.ratio(rates, "Reader", "fio", 0.8, "15 MB slices: ")
    return cached


def add_small_rows(bench: Bench, report: Report, path: Path) -> list[float]:
    """As add_large_slices. fio reads one block, which is the least that a row can cost."""
    chunk, reads = make_small_rows(path, bench.size(256, 4)), bench.size(10_000, 500)
    cached = []

    def with_reader(_: Path) -> float:
        evict(path)
        rate = read_rows(h5writerd.Reader, path, chunk, reads)
        cached.append(cached_mib(path))
        return rate

    rates = bench.race(
        {"fio": lambda _: read_at_random(path, 4 * KIB, reads), "Reader": with_reader}
    )
    report.add_rates("Random 1.5 KB rows", "rows/s", rates)
    report.ratio(rates, "Reader", "fio", 0.7, "1.5 KB rows: ")
    return cached
