"""Small chunks that come in any order, as a cluster sends them, or that are replaced."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from statistics import median

import h5py
import numpy as np
from numpy.typing import NDArray

import h5writerd
from bench.measure import KIB, MIB, Bench, peak_mib, proc_number, serve, timed
from bench.report import Report, number
from bench.scale import PEAK, add_tenths, manifest_of, restart, submit_listed
from tests import harness

LATER_PUTS = 7


@dataclass
class Outcome:
    rate: float
    peak_disk: int
    stopped_disk: int
    flush_seconds: float
    mebibytes: float


def allocated(path: Path) -> int:
    """The disk that a store takes, with its manifest."""
    return 512 * (path.stat().st_blocks + manifest_of(path).stat().st_blocks)


@contextlib.contextmanager
def sampling_disk(path: Path) -> Iterator[list[int]]:
    samples = [allocated(path)]
    ended = threading.Event()

    def sample() -> None:
        while not ended.wait(0.01):
            samples.append(allocated(path))

    sampler = threading.Thread(target=sample)
    sampler.start()
    try:
        yield samples
    finally:
        ended.set()
        sampler.join()


def put_and_flush(store: h5writerd.Store, chunk: int, array: NDArray[np.uint64]) -> None:
    store.put(chunk, x=array, replace=True)
    store.flush()


def check_rows(path: Path, order: NDArray[np.int64], count: int) -> None:
    """Stock h5py finds a sample of the first `count` rows of `order`, and fill in the last ones."""
    with h5py.File(path) as file:
        rows = file["x"]
        assert all(rows[row, 0] == row for row in order[: count : count // 200])
        assert not any(rows[row].any() for row in order[-200:])


def write_half(path: Path, order: NDArray[np.int64]) -> Outcome:
    count, row = len(order) // 2, np.ones(4 * KIB // 8, np.uint64)
    with serve(path) as daemon:
        with h5writerd.open(daemon.address()) as store:
            store.require_dataset("x", (len(order), len(row)), row.dtype)
            with sampling_disk(path) as samples:
                seconds = sum(submit_listed(daemon, order[:count], row.nbytes))
            flushes = []
            for chunk in order[count : count + LATER_PUTS]:
                flushes.append(timed(partial(put_and_flush, store, chunk, row)))
                samples.append(allocated(path))
        memory = peak_mib(daemon.pid)
        with sampling_disk(path) as stopping:
            daemon.stop()
    check_rows(path, order, count)
    return Outcome(
        count / seconds, max(samples + stopping), allocated(path), median(flushes), memory
    )


def shuffled(bench: Bench) -> Report:
    """Half of 100,000 rows of 4 KiB, shuffled"""
    rows = bench.size(100_000, 4000)
    orders = {"Ordered": np.arange(rows), "Shuffled": np.random.default_rng(0).permutation(rows)}
    found = {}
    for name, order in orders.items():
        with bench.scratch() as folder:
            found[name] = write_half(folder / "data", order)
    report = Report()
    heading = ["Order", "Chunks/s", "Peak disk, MiB", "After a stop", "`put` and `flush`, ms"]
    figures = {
        name: (run.rate, run.peak_disk / MIB, run.stopped_disk / MIB, 1000 * run.flush_seconds)
        for name, run in found.items()
    }
    report.add_table(heading, [[name, *map(number, values)] for name, values in figures.items()])
    ours, finished = found["Shuffled"], rows * 4 * KIB
    report.at_most("Disk at the peak ÷ the finished file", ours.peak_disk / finished, 2.4)
    report.at_most("Disk after a stop ÷ the finished file", ours.stopped_disk / finished, 1.1)
    ratio = ours.flush_seconds / found["Ordered"].flush_seconds
    report.at_most("One more `put` and `flush` ÷ the ordered run's", ratio, 5)
    report.at_most(PEAK, ours.mebibytes, 192)
    return report


def sparse_rows(bench: Bench) -> Report:
    """A million of 10 million rows of 64 B, shuffled"""
    rows, path = bench.size(10_000_000, 100_000), bench.folder / "data"
    count, order = rows // 10, np.random.default_rng(0).permutation(rows)
    report = Report()
    with serve(path) as daemon:  # which ends with a kill
        with h5writerd.open(daemon.address()) as store:
            store.require_dataset("x", (rows, 8), np.uint64)
            tenths = submit_listed(daemon, order[:count], 64)
            calls: dict[str, Callable[[], object]] = {
                "flush": store.flush,
                "status": store.status,
                "missing": store.missing,
            }
            seconds = {f"`{name}`": timed(call) for name, call in calls.items()}
            assert len(store.missing()) == rows - count
        memory = peak_mib(daemon.pid)
    after = restart(path)
    assert after.committed == count
    check_rows(path, order, count)
    add_tenths(report, count, tenths)
    seconds["Restart after a kill"] = after.seconds
    report.add_table(["Then", *seconds], [["Seconds", *map(number, seconds.values())]])
    report.at_most(PEAK, max(memory, after.mebibytes), 512)
    return report


def written_by_a_publish(path: Path, count: int, replaced: NDArray[np.int64]) -> float:
    """Bytes that the daemon writes for one more chunk and a flush."""
    chunk = np.ones(4 * KIB // 8, np.uint64)
    with serve(path) as daemon, h5writerd.open(daemon.address()) as store:
        store.require_dataset("x", (None,), chunk.dtype, rows="ragged")
        submit_listed(daemon, np.arange(count), chunk.nbytes)
        submit_listed(daemon, replaced, chunk.nbytes)
        written = []
        for later in range(count, count + LATER_PUTS):
            before = proc_number(daemon.pid, "io", "wchar")
            put_and_flush(store, later, chunk)
            written.append(proc_number(daemon.pid, "io", "wchar") - before)
        committed = harness.ctl_json("status", "--store", path)["committed"]
    assert committed == count + LATER_PUTS
    return median(written)


def replaced_ragged(bench: Bench) -> Report:
    """100,000 of 200,000 ragged chunks of 4 KiB are replaced, in any order"""
    count = bench.size(200_000, 4000)
    order, written = np.random.default_rng(0).permutation(count), []
    for replaced in (order[:0], order[: count // 2]):
        with bench.scratch() as folder:
            written.append(written_by_a_publish(folder / "data", count, replaced))
    report = Report()
    report.add_table(
        ["Replaced chunks", "0", f"{count // 2:,}"],
        [["Written by one more `put` and `flush`, KiB", *(number(n / KIB) for n in written)]],
    )
    report.at_most("Written ÷ that with none replaced", written[1] / written[0], 5)
    return report
