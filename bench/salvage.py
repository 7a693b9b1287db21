"""The scan with which repair finds what survives in a broken file."""

import json
import shutil
import sys
import time
from pathlib import Path

import h5py
import numpy as np

from bench.measure import GB, KIB, MB, MIB, Bench, SkippedError, cached_mib, evict, fio, noise
from bench.report import Report
from tests import harness

GROUP_ROWS, TILE_SIZE = 16, MIB
# A child starts with its parent's peak of memory, so a small process stands in between.
MEASURE = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss, file=sys.stderr)
"""


def make_broken(path: Path, groups: int) -> None:
    """A group for each episode. The first 4 KiB hold the superblock and the root group."""
    rows = noise(GROUP_ROWS * TILE_SIZE).reshape(GROUP_ROWS, -1)
    with h5py.File(path, "w") as file:
        for group in range(groups):
            file.create_dataset(f"{group}/x", data=rows, chunks=(1, rows.shape[1]))
    with path.open("r+b") as broken:
        broken.write(bytes(4 * KIB))


def count_whole(path: Path) -> int:
    last = noise(GROUP_ROWS * TILE_SIZE).reshape(GROUP_ROWS, -1)[-1]
    with h5py.File(path) as file:
        found = (
            node.get("x") if isinstance(node, h5py.Group) else node
            for node in file["lost+found"].values()
        )
        return sum(np.array_equal(dataset[-1], last) for dataset in found)


def scan(bench: Bench) -> Report:
    """repair of an 8 GB file whose first 4 KiB are zeroed, beside fio reading that file"""
    groups = bench.size(8 * GB, 256 * MIB) // (GROUP_ROWS * TILE_SIZE) + 1
    if shutil.disk_usage(bench.folder).free < 1.1 * groups * GROUP_ROWS * TILE_SIZE:
        raise SkippedError("it needs 9 GB of free space")
    path = bench.folder / "broken.h5"
    make_broken(path, groups)
    size = path.stat().st_size
    peaks, cached, whole = [], [], []

    def repair(_: Path) -> float:
        evict(path)
        started = time.perf_counter()
        command = (sys.executable, "-S", "-c", MEASURE, harness.CTL, "repair", path, "--json")
        result = harness.run(*command, timeout=3600)
        seconds = time.perf_counter() - started
        assert json.loads(result.stdout)["scan_bytes"] > 0.99 * size
        peaks.append(int(result.stderr.split()[-1]) / KIB)
        cached.append(cached_mib(path))
        whole.append(count_whole(path))
        harness.ctl("repair", path, "--undo")
        return size / MB / seconds

    def read(_: Path) -> float:
        evict(path)
        return fio(path, "read", "--readonly", "--rw=read", "--bs=8M", depth=4).rate / MB

    rates = bench.race({"repair": repair, "fio": read})
    report = Report()
    report.add_rates(f"Reading {size / GB:.1f} GB", "MB/s", rates)
    report.ratio(rates, "repair", "fio", 0.7)
    report.at_most("Peak memory of a process, MiB", max(peaks), 256)
    report.at_most("Left in the page cache, MiB", max(cached), 256)
    report.at_least("Datasets in /lost+found", min(whole), groups - 1)
    return report
