"""One daemon with --root, and hundreds of files."""

import contextlib
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from functools import partial
from threading import Barrier

import h5py

import h5writerd
from bench.measure import (
    KIB,
    MIB,
    PROCESSES,
    Bench,
    Chunk,
    noise,
    peak_mib,
    proc_number,
    serve,
    timed,
)
from bench.report import Report
from tests import harness

SIZES = (4 * KIB, 40 * KIB, MIB, 5 * MIB)  # in a store, the first two share tiles
FILES_PER_PROCESS = 8  # h5py lets only one thread of a process work at a time


def chunk_of(number: int) -> Chunk:
    return noise(SIZES[number // 2 % len(SIZES)], number)


def write_file(daemon: str, commits: int, together: Barrier, number: int) -> None:
    """No file is written before all are open, or closed before all are written."""
    address, chunk = f"{daemon}?file={number}.h5", chunk_of(number)
    with contextlib.ExitStack() as stack:
        if number % 2:
            store = stack.enter_context(h5writerd.open(address))
        else:
            file = stack.enter_context(h5writerd.File(address, "x"))
            dataset = file.create_dataset("x", (commits, len(chunk)), chunk.dtype)
        together.wait(10 * harness.PATIENCE)
        for index in range(commits):
            if number % 2:
                store.put(index, x=chunk)
            else:
                dataset[index] = chunk
                file.flush()
        together.wait(10 * harness.PATIENCE)


def write_files(daemon: str, commits: int, together: Barrier, first: int) -> None:
    with ThreadPoolExecutor(FILES_PER_PROCESS) as pool:
        numbers = range(first, first + FILES_PER_PROCESS)
        list(pool.map(partial(write_file, daemon, commits, together), numbers))


def many_files(bench: Bench) -> Report:
    """200 files at once under one --root, half of them stores and half for h5py"""
    count, commits = bench.size(200, 24), bench.size(8, 2)
    firsts = range(0, count, FILES_PER_PROCESS)
    with (
        serve(bench.folder) as daemon,
        PROCESSES.Manager() as manager,
        ProcessPoolExecutor(len(firsts), PROCESSES) as pool,
    ):
        job = partial(write_files, daemon.address(), commits, manager.Barrier(count))
        seconds = timed(lambda: list(pool.map(job, firsts)))
        peak, threads = peak_mib(daemon.pid), proc_number(daemon.pid, "status", "Threads")
    right = 0
    for number in range(count):
        with h5py.File(bench.folder / f"{number}.h5") as file:
            right += len(file["x"]) == commits and bool((file["x"][...] == chunk_of(number)).all())
    report = Report()
    report.at_least(f"Files that h5py finds right, in {seconds:.1f} s", right, count)
    report.at_most(f"Daemon's peak memory, with {threads} threads, MiB", peak, 256)
    return report
