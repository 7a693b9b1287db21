"""Several producers, thousands of connections, and a reader beside the writer."""

import contextlib
import resource
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from multiprocessing.synchronize import Event
from pathlib import Path
from threading import Barrier

import h5py

from bench.measure import KIB, MIB, PROCESSES, Bench, noise, peak_mib, serve, timed
from bench.report import Report
from bench.speed import chunks_of, in_megabytes, write
from bench.writers import Put
from tests import harness


def produce(address: str, size: int, total: int, share: range, start: Barrier) -> list[float]:
    """Returns when it began and ended, on the clock that all processes share."""
    chunk = noise(size)
    writer = Put(address, total, len(chunk))
    start.wait(harness.PATIENCE)
    began = time.monotonic()
    for index in share:
        writer.put(index, chunk)
    ended = time.monotonic()
    writer.close()
    return [began, ended]


def write_together(count: int, size: int, total: int, folder: Path) -> float:
    with (
        serve(folder / "data") as daemon,
        PROCESSES.Manager() as manager,
        ProcessPoolExecutor(count, PROCESSES) as pool,
    ):
        job = partial(produce, daemon.address(), size, total, start=manager.Barrier(count))
        spans = list(pool.map(job, [range(first, total, count) for first in range(count)]))
    return total / (max(map(max, spans)) - min(map(min, spans)))


def producers(bench: Bench) -> Report:
    """The total of 8 producing processes, against that of one"""
    report = Report()
    for mebibytes in (1, 64):
        size, total = mebibytes * MIB, max(bench.volume // MIB, 512) // mebibytes
        one, eight = f"1 producer, {mebibytes} MiB", f"8 producers, {mebibytes} MiB"
        job = {one: partial(write_together, 1, size, total)}
        job[eight] = partial(write_together, 8, size, total)
        rates = in_megabytes(bench.race(job), size)
        report.add_rates("put", "MB/s", rates)
        report.ratio(rates, eight, one, 0.9)
    return report


def connections(bench: Bench) -> Report:
    """2,000 connections that each commit 1 MiB at the same moment"""
    count, chunk = bench.size(2000, 200), noise(MIB)
    _, most = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (most, most))
    start = Barrier(count)

    def commit(index: int, writer: Put) -> None:
        start.wait(harness.PATIENCE)
        writer.put(index, chunk)

    with serve(bench.folder / "data") as daemon, contextlib.ExitStack() as stack:
        writers = [Put(daemon.address(), count, len(chunk)) for _ in range(count)]
        for writer in writers:
            stack.callback(writer.close)
        with ThreadPoolExecutor(count) as pool:
            seconds = timed(lambda: list(pool.map(commit, range(count), writers)))
        report = Report()
        what = f"Chunks committed, in {seconds:.1f} s"
        report.at_least(what, writers[0].store.status()["committed"], count)
        report.at_most("Daemon's peak memory, MiB", peak_mib(daemon.pid), 200)
    return report


def keep_reading(path: Path, reading: Event, done: Event) -> None:
    while not done.wait(0.1 - time.monotonic() % 0.1):
        with h5py.File(path) as file:
            missing = file.attrs.get("h5writerd_missing", [len(file["x"])])
            if missing[0] > 0:
                assert file["x"][missing[0] - 1, :KIB].all()
        reading.set()


def live_reader(bench: Bench) -> Report:
    """The writer's rate while h5py opens the file ten times a second"""
    chunks, count = chunks_of(MIB), 2 * bench.volume // MIB

    def beside(readers: int, folder: Path) -> float:
        with serve(folder / "data") as daemon:
            writer = Put(daemon.address(), count, len(chunks[0]))
            writer.store.flush()
            if not readers:
                return write(writer, chunks, count)
            reading, done = PROCESSES.Event(), PROCESSES.Event()
            reader = PROCESSES.Process(
                target=keep_reading, args=(daemon.store, reading, done), daemon=True
            )
            reader.start()
            assert reading.wait(harness.PATIENCE)
            rate = write(writer, chunks, count)
            done.set()
            reader.join()
            assert reader.exitcode == 0, "the reader failed"
            return rate

    contenders = {"alone": partial(beside, 0), "beside a reader": partial(beside, 1)}
    rates = in_megabytes(bench.race(contenders), MIB)
    report = Report()
    report.add_rates("1 MiB chunks, put", "MB/s", rates)
    report.ratio(rates, "beside a reader", "alone", 0.9)
    return report
