"""Stores whose headers are hard to build: sparse chunk numbers and deep groups."""

import random
from pathlib import Path

import h5py

import h5writerd
from bench.measure import KIB, MIB, Bench, noise, peak_mib, serve, timed
from bench.report import Report
from tests import harness


def seconds_to_adopt(path: Path) -> float:
    path.with_name(f"{path.name}.manifest").unlink()
    return timed(lambda: harness.ctl("adopt", path, timeout=600))


def sparse_numbers(path: Path, count: int, report: Report) -> None:
    numbers, row = random.Random(0).sample(range(4 * 10**9), count), noise(64 * KIB)
    with serve(path) as daemon:
        with h5writerd.open(daemon.address()) as store:
            for number in numbers:
                store.put(number, x=row)
        peak = peak_mib(daemon.pid)
        daemon.stop()
    with h5py.File(path) as file:
        assert all((file["x"][number] == row).all() for number in numbers)
    what = f"{count} chunks at random numbers below 4·10⁹"
    beyond_data = path.stat().st_blocks * 512 - count * row.nbytes
    report.at_most(f"{what}: disk beyond their data, MiB", beyond_data / MIB, 1)
    report.at_most("The same: daemon's peak memory, MiB", peak, 100)
    report.at_most("The same: `adopt` without the manifest, s", seconds_to_adopt(path), 2)


def deep_groups(path: Path, depth: int, report: Report) -> None:
    arrays = {"g/" * depth + f"x{number}": number for number in range(100)}
    with serve(path) as daemon:
        with h5writerd.open(daemon.address()) as store:
            store.put(0, arrays)
            store.flush()

            def change() -> None:
                store.put(1, arrays)
                store.flush()

            seconds = timed(change)
        daemon.stop()
    with h5py.File(path) as file:
        assert file["g/" * depth + "x99"][:].tolist() == [99, 99]
    report.at_most(f"100 datasets in groups {depth:,} deep: a `put` and `flush`, s", seconds, 1)
    report.at_most("The same: `adopt` without the manifest, s", seconds_to_adopt(path), 5)


def odd_shapes(bench: Bench) -> Report:
    """Chunks at random numbers below 4·10⁹, and groups 2,000 deep"""
    report = Report()
    sparse_numbers(bench.folder / "sparse", bench.size(300, 30), report)
    deep_groups(bench.folder / "deep", bench.size(2000, 100), report)
    return report
