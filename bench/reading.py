"""Reading from a cold cache: with stock h5py, and with h5writerd.Reader."""

import time
from functools import partial
from pathlib import Path

import h5py
import numpy as np

import h5writerd
from bench.measure import KIB, MB, MIB, Bench, cached_mib, evict, fio, noise, serve
from bench.report import Report
from bench.speed import chunks_of, write
from bench.writers import Submit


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
        report.ratio(rates, names[0], names[1], 0.95)
    return report


def slices(bench: Bench) -> Report:
    """Random 15 MB slices of an 8 GB file through Reader, beside fio"""
    shape, rows = (bench.size(60, 2), 2048, 16384), 229
    slice_size = rows * shape[2] * 4
    reads = 2 * bench.volume // slice_size
    path, generator, cached = bench.folder / "data", np.random.default_rng(0), []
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
        amount = [f"--bs={slice_size}", f"--io_size={reads * slice_size}", "--norandommap"]
        return fio(path, "read", "--readonly", "--rw=randread", "--randrepeat=0", *amount) / MB

    rates = bench.race({"fio": with_fio, "Reader": with_reader})
    report = Report()
    report.add_rates("Random 15 MB slices", "MB/s", rates)
    report.ratio(rates, "Reader", "fio", 0.8)
    report.at_most("Left in the page cache, MiB", max(cached), 64)
    return report
