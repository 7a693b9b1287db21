"""The same h5py code through h5writerd.File, and with plain h5py's flush and fsync."""

import contextlib
import os
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor, wait
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import numpy as np

import h5writerd
from bench.measure import KIB, MB, MIB, PROCESSES, Bench, evict, noise, peak_mib
from bench.report import Rate, Report, number
from bench.speed import chunks_of, in_megabytes
from bench.writers import sync
from tests import harness

OURS, PLAIN = "h5writerd.File", "h5py"
SLAB = 16 * MIB


class Protected:
    def __init__(self, path: Path, **options: Any) -> None:
        self.file: Any = h5writerd.File(path, "a", **options)

    def commit(self) -> None:
        self.file.flush()

    def close(self) -> None:
        self.file.close()


class Plain:
    def __init__(self, path: Path, **options: Any) -> None:
        self.file, self._path = h5py.File(path, "a", **options), path

    def commit(self) -> None:
        self.file.flush()
        os.fsync(self.file.id.get_vfd_handle())

    def close(self) -> None:
        self.file.close()
        sync(self._path)


Kind = type[Protected] | type[Plain]
Job = Callable[[Kind, Path], float]  # returns its rate


def use_runtime_dir(folder: str) -> None:
    os.environ.update(H5WRITERD_RUNTIME_DIR=folder, H5WRITERD_DAEMON=str(harness.DAEMON))


@contextlib.contextmanager
def fresh_process() -> Iterator[tuple[ProcessPoolExecutor, str]]:
    """With the runtime folder of its daemon. Our hooks stay in h5py, and would slow the peer."""
    with tempfile.TemporaryDirectory(prefix="h5w-") as runtime:
        try:
            with ProcessPoolExecutor(1, PROCESSES, use_runtime_dir, (runtime,)) as pool:
                yield pool, runtime
        finally:
            for pid in harness.processes_using(runtime):
                harness.kill(pid)


def race(bench: Bench, job: Job) -> dict[str, Rate]:
    def apart(kind: Kind, folder: Path) -> float:
        with fresh_process() as (pool, _):
            return pool.submit(job, kind, folder / "data").result()

    return bench.race({OURS: partial(apart, Protected), PLAIN: partial(apart, Plain)})


def compare(report: Report, title: str, unit: str, rates: dict[str, Rate], target: float) -> None:
    report.add_rates(title, unit, rates)
    report.at_least(f"{title}: {OURS} ÷ {PLAIN}", rates[OURS].median / rates[PLAIN].median, target)


def write_rows(size: int, count: int, grows: bool, kind: Kind, path: Path) -> float:
    """Rows per second. The close counts, since it does what commits have put off."""
    rows, writer, length = chunks_of(size), kind(path), size // 4
    if grows:
        layout = {"shape": (0, length), "maxshape": (None, length), "chunks": (1, length)}
        array = writer.file.create_dataset("x", dtype="u4", **layout)
    else:
        array = writer.file.create_dataset("x", (count, length), "u4")
    writer.commit()
    started = time.perf_counter()
    for index in range(count):
        if grows:
            array.resize(index + 1, axis=0)
        array[index] = rows[index % len(rows)]
        writer.commit()
    writer.close()
    seconds = time.perf_counter() - started
    with h5py.File(path) as file:
        assert np.array_equal(file["x"][count - 1], rows[(count - 1) % len(rows)])
    return count / seconds


def append(bench: Bench) -> Report:
    """h5writerd.File appends chunks of 64 MiB, 1 MiB and 4 KiB, beside h5py with fsync"""
    report = Report()
    for size, target in ((64 * MIB, 1.0), (MIB, 0.8)):
        rates = race(bench, partial(write_rows, size, bench.volume // size, True))
        compare(report, f"{size // MIB} MiB chunks", "MB/s", in_megabytes(rates, size), target)
    rates = race(bench, partial(write_rows, 4 * KIB, bench.size(3000, 200), True))
    compare(report, "4 KiB chunks", "chunks/s", rates, 0.6)
    return report


def fill(bench: Bench) -> Report:
    """It fills a contiguous dataset, likewise"""
    report = Report()
    rates = race(bench, partial(write_rows, SLAB, bench.volume // SLAB, False))
    compare(report, f"{SLAB // MIB} MiB rows", "MB/s", in_megabytes(rates, SLAB), 0.35)
    return report


def write_items(template: Path, libver: str | None, count: int, kind: Kind, path: Path) -> float:
    shutil.copyfile(template, path)
    sync(path)
    kind(path, libver=libver).close()  # which starts the daemon
    values = noise(4 * KIB)
    started = time.perf_counter()
    for index in range(count):
        writer = kind(path, libver=libver)
        writer.file.create_group(f"item {index}")["x"] = values
        writer.close()
    seconds = time.perf_counter() - started
    with h5py.File(path) as file:
        assert np.array_equal(file[f"item {count - 1}/x"], values)
    return count / seconds


def reopen(bench: Bench) -> Report:
    """It opens and closes for each item, in a new file and one of 100,000 groups"""
    report, template = Report(), bench.folder / "template"
    for libver in (None, "latest"):
        for groups in (0, bench.size(100_000, 2000)):
            with h5py.File(template, "w", libver=libver) as file:
                for index in range(groups):
                    file.create_group(f"earlier {index}")
            sync(template)
            rates = race(bench, partial(write_items, template, libver, bench.size(300, 30)))
            title = f"{groups:,} groups, {libver or 'default'} format"
            compare(report, title, "items/s", rates, 0.25)
    return report


def write_at_once(path: Path, count: int, seed: int, runtime: str) -> tuple[float, float]:
    """Writes every row in one transaction. Returns MB/s, and the daemon's peak memory."""
    row = noise(SLAB, seed)
    with h5writerd.File(path, "a") as file:
        started = time.perf_counter()
        with file.transaction():
            array = file.require_dataset("x", (count, len(row)), "u4")
            for index in range(count):
                array[index] = row
        seconds = time.perf_counter() - started
        (daemon,) = harness.processes_using(runtime)
    return count * SLAB / MB / seconds, peak_mib(daemon)


def most_cached_mib(folder: Path, work: Future[Any]) -> float:
    """The most that the folder's files held in the page cache, until the work had ended."""
    most, has_ended = 0, False
    while not has_ended:
        has_ended = bool(wait([work], 0.2).done)
        command = ["fincore", "--bytes", "--noheadings", "--output=RES", *folder.iterdir()]
        sizes = harness.run(*command, status=None).stdout.split()  # a journal may have just gone
        assert sizes or not has_ended, "fincore measured nothing"
        most = max(most, sum(map(int, sizes)))
    return most / MIB


def transaction(bench: Bench) -> Report:
    """It writes 8 GB in one transaction, and overwrites them in another"""
    report, path, count = Report(), bench.folder / "data", bench.size(480, 16)
    for seed, title in enumerate(("New data", "Overwriting")):
        with fresh_process() as (pool, runtime):
            work = pool.submit(write_at_once, path, count, seed, runtime)
            cached = most_cached_mib(bench.folder, work)
            rate, peak = work.result()
        report.at_most(f"{title}, at {number(rate)} MB/s: daemon's peak memory, MiB", peak, 100)
        report.at_most(f"{title}: most of file and journal in the page cache, MiB", cached, 64)
        with h5py.File(path) as file:
            assert np.array_equal(file["x"][count - 1], noise(SLAB, seed))
        evict(path)
    return report
