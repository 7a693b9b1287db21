"""Huge chunks, millions of chunks, thousands of datasets, and terabytes."""

import gc
import shutil
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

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


def copy_store(path: Path, to: Path) -> Path:
    shutil.copy(path, to)
    shutil.copy(manifest_of(path), manifest_of(to))
    return to


def delete_all(daemon: harness.Daemon) -> float:
    with h5writerd.open(daemon.address()) as store:
        return timed(lambda: store.__delitem__("x"))


def overwrite_all(daemon: harness.Daemon) -> float:
    return timed(lambda: h5writerd.open(daemon.address(), overwrite=True).close())


def trim_all(daemon: harness.Daemon) -> float:
    harness.ctl_json("resume", "--from", 0, "--store", daemon.store)
    return timed(lambda: harness.ctl_json("trim", "--store", daemon.store))


def ten_million(bench: Bench) -> Report:
    """Restarting with 10 million chunks of 64 B, and removing them"""
    count, path = bench.size(10_000_000, 100_000), bench.folder / "data"
    with serve(path) as daemon:  # which ends with a kill
        with h5writerd.open(daemon.address()) as store:
            store.require_dataset("x", (None, 8), np.uint64)
        tenths = submit_listed(daemon, np.arange(count), 64)
    after = restart(path)
    assert after.committed == count
    report = Report()
    add_tenths(report, count, tenths)
    report.at_most(f"Restart after a kill, s, in {number(after.mebibytes)} MiB", after.seconds, 5)
    removals = {"`del`": delete_all, "`overwrite`": overwrite_all, "`trim`": trim_all}
    replays = []
    for name, remove in removals.items():
        with bench.scratch() as folder:
            copy = copy_store(path, folder / "data")
            harness.run("sync", "--file-system", folder)
            with serve(copy) as daemon:
                report.at_most(f"{name} of them all, s", remove(daemon), 2)
            replays.append(restart(copy))
    assert not any(each.committed for each in replays)
    report.at_most("The slowest restart after those, s", max(each.seconds for each in replays), 5)
    return report


def time_each(calls: Iterable[Callable[[], object]]) -> float:
    """The median of their seconds. A publish that falls among them hardly moves it."""
    gc.disable()  # as timeit does: its cost follows all that this process holds
    try:
        return median(timed(call) for call in calls)
    finally:
        gc.enable()


@dataclass
class Datasets:
    """What a number of datasets costs: requests that concern a few of them, and those for all."""

    for_few: dict[str, float]
    for_all: dict[str, float]
    mebibytes: float


def use_datasets(store: h5writerd.Store, count: int) -> tuple[dict[str, float], dict[str, float]]:
    row = np.arange(256, dtype="f4")
    names = [f"layer{n // 50}/x{n % 50}" for n in range(count)]
    some = names[:: count // 100]
    for_all = {}

    def declare(name: str) -> None:
        store.require_dataset(name, (None, *row.shape), row.dtype)

    def add(name: str) -> None:
        declare(name)
        store.put(0, {name: row})

    for_all["Declare them one by one"] = sum(timed(partial(declare, name)) for name in names)
    for_all["`put` to all"] = timed(lambda: store.put(0, dict.fromkeys(names, row)))
    store.flush()
    for_few = {
        "Declare and fill one more": time_each(partial(add, f"more{n}/x") for n in range(100)),
        "`put`": time_each(partial(store.put, 1, {name: row}) for name in some),
        "`put` again": time_each(partial(store.put, 0, {name: row}) for name in some),
        "`append`": time_each(partial(store.append, {some[0]: row}) for _ in some),
        "`store[name]`": time_each(partial(store.__getitem__, name) for name in some),
        "`store[name] = array`": time_each(partial(store.__setitem__, "w", row) for _ in some),
        "`del` of a group": time_each(partial(store.__delitem__, f"more{n}") for n in range(100)),
    }
    flushes = []
    for name in some[:3]:
        store.flush()
        store.put(2, {name: row}, replace=True)
        flushes.append(timed(store.flush))
    for_all["`flush`"] = median(flushes)
    for_all["`status`"] = time_each([store.status] * 3)
    return for_few, for_all


def write_datasets(path: Path, count: int) -> Datasets:
    with serve(path) as daemon:  # which ends with a kill
        with h5writerd.open(daemon.address()) as store:
            for_few, for_all = use_datasets(store, count)
        memory = peak_mib(daemon.pid)
        assert len(harness.ctl_json("stats", "--store", path)["datasets"]) == count + 1
    for_all["Restart after a kill"] = restart(path).seconds
    with h5py.File(path) as file:
        assert all(file[f"layer{n // 50}/x{n % 50}"][0, 255] == 255 for n in range(0, count, 7))
    return Datasets(for_few, for_all, memory)


def many_datasets(bench: Bench) -> Report:
    """50,000 datasets against 5,000"""
    counts, found = bench.size((5000, 50_000), (100, 1000)), []
    for count in counts:
        with bench.scratch() as folder:
            found.append(write_datasets(folder / "data", count))
    tenth, full = found
    report = Report()
    for scope, before, after, limit in (
        ("one dataset", tenth.for_few, full.for_few, 2),
        ("all datasets", tenth.for_all, full.for_all, 12),  # linear, and a fifth for noise
    ):
        ratios = {name: after[name] / before[name] for name in after}
        rows = [
            [name, *map(number, (1000 * before[name], 1000 * after[name], ratio))]
            for name, ratio in ratios.items()
        ]
        report.add_table([f"Work on {scope}", *(f"Of {n:,}, ms" for n in counts), "Ratio"], rows)
        report.at_most(f"The highest ratio for work on {scope}", max(ratios.values()), limit)
    what = f"Memory ÷ that at a tenth of the size, at {number(full.mebibytes)} MiB"
    report.at_most(what, full.mebibytes / tenth.mebibytes, 10)
    return report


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
