"""Dask's schedulers, with many chunks."""

import contextlib
import importlib.util
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import h5py
import numpy as np

import h5writerd
from bench.measure import PROCESSES, Bench, SkippedError, serve, timed
from bench.report import Report, number

WIDTH = 16384  # a row has 64 KiB and a tile to itself, so the header grows with each
SCHEDULERS = ("threads", "processes", "distributed")


@contextlib.contextmanager
def scheduling(scheduler: str, folder: Path) -> Iterator[None]:
    """Two workers. Those of "processes" outlast a job, so that their start is not measured."""
    import dask

    with contextlib.ExitStack() as stack:
        if scheduler == "distributed":
            distributed = importlib.import_module("distributed")
            local = {"host": "127.0.0.1", "dashboard_address": None, "local_directory": folder}
            stack.enter_context(distributed.Client(n_workers=2, threads_per_worker=1, **local))
        elif scheduler == "processes":
            pool = stack.enter_context(ProcessPoolExecutor(2, PROCESSES))
            stack.enter_context(dask.config.set(scheduler=scheduler, pool=pool))
        else:
            stack.enter_context(dask.config.set(scheduler=scheduler, num_workers=2))
        yield


def store_rows(path: Path, count: int) -> float:
    import dask.array

    array = dask.array.ones((count, WIDTH), dtype="f4", chunks=(1, WIDTH))
    with serve(path) as daemon:
        seconds = timed(lambda: h5writerd.dask.to_hdf5(array, daemon.address(), "x"))
        with h5py.File(path) as file:  # before a stop could publish
            assert np.all(file["x"][:] == 1)
    return seconds


def dask_chunks(bench: Bench) -> Report:
    """10,000 chunks of 64 KiB from Dask, on each of its schedulers"""
    if not importlib.util.find_spec("distributed"):
        raise SkippedError("needs Dask: scripts/setup dask")
    count, report, rows = bench.size(10_000, 300), Report(), []
    for scheduler in SCHEDULERS:
        with bench.scratch() as folder, scheduling(scheduler, folder):
            store_rows(folder / "warm-up", 20)
            tenth, full = (store_rows(folder / str(size), size) for size in (count // 10, count))
        rows.append([scheduler, number(count / 10 / tenth), number(count / full)])
        report.at_most(f"Time ÷ that at a tenth of the size, {scheduler}", full / tenth, 11)
    report.add_table(["Scheduler", *(f"Chunks/s, of {n:,}" for n in (count // 10, count))], rows)
    return report
