"""Huge chunks, millions of chunks, thousands of datasets, and terabytes."""

import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import h5py
import numpy as np
from numpy.typing import NDArray

import h5writerd
from bench.measure import (
    KIB,
    MB,
    MIB,
    Bench,
    cached_mib,
    evict,
    peak_mib,
    proc_number,
    serve,
    timed,
)
from bench.report import Report, number
from bench.speed import pipeline
from tests import harness

LISTED = harness.BUILD / "bench" / "listed"
SPARSE_STORE = harness.BUILD / "bench" / "sparse_store"
PEAK = "Daemon's peak memory, MiB"


@dataclass
class Cost:
    seconds: float
    mebibytes: float


@dataclass
class Restart(Cost):
    bytes_read: int
    status_seconds: float
    committed: int


def manifest_of(path: Path) -> Path:
    return path.with_name(f"{path.name}.manifest")


def restart(path: Path) -> Restart:
    """Starts a daemon from a cold cache, asks for its status, and stops it."""
    evict(path)
    evict(manifest_of(path))
    started = time.perf_counter()
    with serve(path) as daemon:
        ready = time.perf_counter()
        bytes_read = proc_number(daemon.pid, "io", "rchar")
        committed = harness.ctl_json("status", "--store", path)["committed"]
        asking = time.perf_counter() - ready
        found = Restart(ready - started, peak_mib(daemon.pid), bytes_read, asking, committed)
        daemon.stop()
    return found


def submit_listed(daemon: harness.Daemon, chunks: NDArray[np.int64], size: int) -> list[float]:
    """Seconds in which the C client commits each tenth of those chunks to the dataset x."""
    numbers = daemon.store.with_name("numbers")
    chunks.astype(np.uint64).tofile(numbers)
    output = harness.run(LISTED, daemon.address(), numbers, size, timeout=3600).stdout
    return [float(seconds) for seconds in output.split()]


def add_tenths(report: Report, count: int, tenths: list[float]) -> None:
    rates = [number(count / 10 / seconds) for seconds in tenths]
    report.add_table(["Tenth", *map(str, range(1, 11))], [["Chunks/s", *rates]])


def with_a_tenth(bench: Bench, size: int, job: Callable[[Path, int, Report], Cost]) -> Report:
    """Runs the job at a tenth of its size too, to see how its cost grows."""
    report = Report()
    with bench.scratch() as folder:
        tenth = job(folder / "data", size // 10, Report())
    with bench.scratch() as folder:
        full = job(folder / "data", size, report)
    report.at_most("Time ÷ that at a tenth of the size", full.seconds / tenth.seconds, 10)
    report.at_most("Memory ÷ that at a tenth of the size", full.mebibytes / tenth.mebibytes, 10)
    return report


def giant_chunk(bench: Bench) -> Report:
    """One 8.4 GB chunk of a (479, 8192, 256000) float32 dataset"""
    shape, path = (479, bench.size(8192, 256), 256000), bench.folder / "data"
    slab = np.random.default_rng(0).random((128, shape[2]), np.float32)
    with serve(path) as daemon, h5writerd.open(daemon.address()) as store:
        store.require_dataset("logits", shape, "f4")
        started = time.perf_counter()
        with store.chunk(475) as chunk:
            for _ in range(shape[1] // len(slab)):
                chunk.write("logits", slab)
        rate = shape[1] * shape[2] * 4 / MB / (time.perf_counter() - started)
        store.flush()
        report = Report()
        report.at_most(f"{PEAK}, at {number(rate)} MB/s", peak_mib(daemon.pid), 100)
        report.at_most("Of the file in the page cache, MiB", cached_mib(path), 64)
    with h5py.File(path) as file:
        assert np.array_equal(file["logits"][475, -len(slab) :], slab)
    return report


def write_many_chunks(path: Path, count: int, report: Report) -> Cost:
    share = count // 10
    with serve(path) as daemon:  # which ends with a kill
        tenths = [pipeline(daemon, first, share) for first in range(0, count, share)]
        writing_peak = peak_mib(daemon.pid)
    after = restart(path)
    assert after.committed == count
    data, peak = count * 4 * KIB, max(writing_peak, after.mebibytes)
    on_disk = path.stat().st_size + manifest_of(path).stat().st_size
    add_tenths(report, count, tenths)
    report.at_least("Last tenth's rate ÷ the first's", tenths[0] / tenths[-1], 0.8)
    report.at_most(PEAK, peak, 256)
    report.at_most("Restart after a kill, s", after.seconds, 5)
    what = f"File and manifest, MiB, for {number(data / MIB)} of data"
    report.at_most(what, on_disk / MIB, 1.1 * data / MIB + 32)
    return Cost(sum(tenths) + after.seconds, peak)


def many_chunks(bench: Bench) -> Report:
    """1.3 million chunks of 4 KiB"""
    return with_a_tenth(bench, bench.size(1_300_000, 20_000), write_many_chunks)


def write_many_datasets(path: Path, count: int, report: Report) -> Cost:
    arrays = {f"layer{n // 50}/x{n % 50}": np.full(256, n, "f4") for n in range(count)}
    chunks = range(4)

    def write(address: str) -> None:
        with h5writerd.open(address) as store:
            for name, array in arrays.items():
                store.require_dataset(name, (len(chunks), *array.shape), array.dtype)
            for index in chunks:
                store.put(index, arrays)

    with serve(path) as daemon:
        cost = Cost(timed(lambda: write(daemon.address())), peak_mib(daemon.pid))
        counted = harness.ctl_json("stats", "--store", path)["datasets"]
        daemon.stop()
    with h5py.File(path) as file:
        present = sum(bool((file[name][:] == array).all()) for name, array in arrays.items())
    report.at_least(f"Datasets that h5py reads, written in {cost.seconds:.1f} s", present, count)
    report.at_least("Datasets in `stats`", len(counted), count)
    report.at_most(PEAK, cost.mebibytes, 256)
    return cost


def many_datasets(bench: Bench) -> Report:
    """5,000 datasets, declared one by one, with four chunks each"""
    return with_a_tenth(bench, bench.size(5000, 200), write_many_datasets)


def restart_terabytes(path: Path, chunks: int, report: Report) -> Cost:
    harness.run(SPARSE_STORE, path, chunks, timeout=3600)
    with serve(path) as daemon, h5writerd.open(daemon.address()) as store:  # ends with a kill
        store.attrs["written"] = True
    after = restart(path)
    size = path.stat().st_size
    with h5py.File(path) as file:
        assert after.committed == chunks
        assert not file["logits"][chunks - 1, -1].any()  # a hole, not the fill value NaN
    report.at_most(f"Restart after a kill, s, at {size / 2**40:.2f} TiB", after.seconds, 2)
    report.at_most("Read by the restart, % of the file", 100 * after.bytes_read / size, 0.01)
    report.at_most("`h5writerctl status`, s", after.status_seconds, 0.1)
    return after


def terabytes(bench: Bench) -> Report:
    """A store past 4 TiB: a real catalog and header over sparse data"""
    return with_a_tenth(bench, bench.size(540, 20), restart_terabytes)
