"""Mixed load for half an hour, over a fixed set of chunks that are replaced again and again.

The daemon is killed often in the first third. A restart would hide a leak, so one daemon then
serves the other two thirds, which are compared, and is killed at the end.
"""

import logging
import os
import random
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import h5py
import hdf5plugin  # noqa: F401 - lets h5py read zstd
import numpy as np

import h5writerd
from bench.measure import KIB, MIB, PROCESSES, Bench, proc_number, serve
from bench.report import Report, number
from bench.scale import manifest_of
from tests import harness

CHUNKS, PRODUCERS, KILLS = 240, 3, 30
PAUSE = 0.05  # seconds between the requests of a producer


class Sample(NamedTuple):
    memory: float
    descriptors: int
    dead: float
    manifest: float


def content(version: int) -> dict[str, Any]:
    ramp = np.arange(version, version + MIB // 4, dtype="u4")
    return {
        "plain": ramp,
        "packed": ramp[: MIB // 8],
        "embedding": ramp[:256],
        "tokens": ramp[: version % 700],
        "version": version,
    }


def declare(store: h5writerd.Store) -> None:
    store.require_dataset("plain", (CHUNKS, MIB // 4), "u4")
    store.require_dataset("packed", (CHUNKS, MIB // 8), "u4", compression="zstd")
    store.require_dataset("embedding", (CHUNKS, 256), "u4", compression="gzip")
    store.require_dataset("tokens", (None,), "u4", rows="ragged")
    store.require_dataset("version", (CHUNKS,), "i8", fillvalue=-1)
    store.flush()


def check(found: dict[str, Any], version: int) -> None:
    for name, expected in content(version).items():
        assert np.array_equal(found[name], expected), f"{name} is not of version {version}"


def check_in_file(file: Any, index: int) -> int:
    """Asserts that all datasets hold one version of the chunk, and returns it, or -1."""
    version = int(file["version"][index])
    if version >= 0:
        found = {name: file[name][index] for name in ("plain", "packed", "embedding", "version")}
        check(found | {"tokens": file["tokens"][slice(*file["tokens_spans"][index])]}, version)
    return version


def produce(address: str, own: range, versions: list[int], done: threading.Event) -> Counter[str]:
    chance, counts = random.Random(own.start), Counter[str]()
    with h5writerd.open(address) as store:
        while not done.wait(PAUSE):
            index, version = chance.choice(own), chance.randrange(1 << 30)
            [request] = chance.choices(["put", "get", "drop", "attribute"], [14, 4, 1, 1])
            if request == "put":
                store.put(index, content(version), replace=True)
                versions[index] = version
            elif request == "attribute":
                store.attrs[f"producer{own.start}"] = version
            elif versions[index] < 0:
                continue
            elif request == "get":
                check(store.get(index), versions[index])
            else:
                store.drop(index)
                versions[index] = -1
            counts[request] += 1
    return counts


def keep_reading(path: Path, done: threading.Event) -> Counter[str]:
    """Opens the file again and again, and now and then holds its snapshot for a while."""
    chance, counts = random.Random(0), Counter[str]()
    while not done.wait(0.3):
        with h5py.File(path) as file:
            time.sleep(2 if chance.random() < 0.02 else 0)
            check_in_file(file, chance.randrange(CHUNKS))
        counts["h5py open"] += 1
    return counts


def sample(daemon: harness.Daemon) -> Sample:
    memory = proc_number(daemon.pid, "status", "VmRSS") / KIB
    descriptors = len(os.listdir(f"/proc/{daemon.pid}/fd"))
    with h5writerd.open(daemon.address()) as store:  # so that connections come and go too
        dead = store.status()["dead_bytes"] / MIB
    return Sample(memory, descriptors, dead, manifest_of(daemon.store).stat().st_size / MIB)


def watch(daemon: harness.Daemon, seconds: float) -> list[Sample]:
    samples = []
    for _ in range(20):
        time.sleep(seconds / 20)
        samples.append(sample(daemon))
    figures = (f"{name} {number(value)}" for name, value in summary(samples)._asdict().items())
    print("soak:", ", ".join(figures), file=sys.stderr, flush=True)
    return samples


def summary(samples: list[Sample]) -> Sample:
    return Sample(*(median(column) for column in zip(*samples, strict=True)))


def soak(bench: Bench) -> Report:
    """30 minutes of mixed load, with kills and live readers"""
    logging.getLogger("h5writerd").setLevel(logging.ERROR)  # each kill would be warned of
    seconds, kills = bench.size(1800, 30), bench.size(KILLS, 4)
    path, versions = bench.folder / "data", [-1] * CHUNKS
    with serve(path) as daemon, h5writerd.open(address := daemon.address()) as store:
        declare(store)
    with (
        PROCESSES.Manager() as manager,
        ProcessPoolExecutor(1, PROCESSES) as readers,
        ThreadPoolExecutor(PRODUCERS) as producers,
    ):
        done, shares = manager.Event(), [range(n, CHUNKS, PRODUCERS) for n in range(PRODUCERS)]
        jobs = [readers.submit(keep_reading, path, done)]
        try:
            for life in range(kills):
                with serve(path):
                    if life == 0:
                        jobs += [
                            producers.submit(produce, address, own, versions, done)
                            for own in shares
                        ]
                    time.sleep(random.uniform(0.5, 1.5) * seconds / 3 / kills)
            with serve(path) as daemon:
                periods = [watch(daemon, seconds / 12) for _ in range(8)]
                done.set()
                counts = sum((job.result() for job in jobs), Counter(kill=kills + 1))
        finally:
            done.set()
    with serve(path) as daemon:
        daemon.stop()
    with h5py.File(path) as file:
        right = sum(check_in_file(file, index) == versions[index] for index in range(CHUNKS))
    return describe(periods, seconds, counts, right)


def describe(periods: list[list[Sample]], seconds: int, counts: Counter[str], right: int) -> Report:
    report = Report()
    report.add_table(["Event", *counts], [["Count", *map(number, counts.values())]])
    report.add_table(
        ["Median until minute", "Memory, MiB", "Descriptors", "Dead space, MiB", "Manifest, MiB"],
        [
            [number(seconds * (5 + n) / 12 / 60), *map(number, summary(samples))]
            for n, samples in enumerate(periods)
        ],
    )
    middle, last = (summary([s for p in half for s in p]) for half in (periods[:4], periods[4:]))
    report.at_least("Chunks as last acknowledged", right, CHUNKS)
    growth = "from the middle third to the last"
    report.at_most(f"Growth of memory {growth}, MiB", last.memory - middle.memory, 4)
    report.at_most("Growth of descriptors", last.descriptors - middle.descriptors, 0)
    report.at_most("Growth of dead space, MiB", last.dead - middle.dead, 16)
    return report
