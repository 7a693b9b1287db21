"""Puts each writer through kills, power cuts and a full disk, and counts the outcomes."""

import contextlib
import os
import random
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from ctypes import c_long
from pathlib import Path

import numpy as np

from bench.measure import MIB, PROCESSES, Bench, Chunk, SkippedError, noise, serve
from bench.report import Report
from bench.writers import PEERS, Put, Writer
from tests import harness
from tests.loop import LoopDisk, NoLoopMountsError, loop_disk

OURS = "h5writerd"
WRITERS: dict[str, type[Writer]] = {OURS: Put} | PEERS
del WRITERS["TensorStore, direct I/O"]  # the same way of committing as TensorStore
KILL, POWER_CUT, FULL_DISK = "Kills", "Power cuts", "Full disks"
INTACT, UNREADABLE, LOST, PARTIAL = "intact", "unreadable", "lost a chunk", "partial chunk"
SIZE, COUNT = 4 * MIB, 100  # more than the disk holds


def content(index: int) -> Chunk:
    return noise(SIZE, index)


def produce(kind: type[Writer], target: str | Path, acknowledged: c_long) -> None:
    os.dup2(os.open(os.devnull, os.O_WRONLY), 2)  # it ends in an error, by design
    chunks = [content(index) for index in range(7)]  # made ahead, so that faults hit writes
    with contextlib.closing(kind(target, COUNT, SIZE // 4)) as writer:
        for index in range(COUNT):
            writer.put(index, chunks[index % 7])
            acknowledged.value = index + 1


def judge(kind: type[Writer], path: Path, acknowledged: int, may_lag: bool) -> str:
    """What the stock reader finds. A chunk that was not acknowledged may be whole, or absent."""
    chunks = [content(index) for index in range(7)]
    outcome = INTACT
    with kind.reader(path) as file:
        for index in range(min(acknowledged + 4, COUNT)):
            found = file["x"][index]
            if np.array_equal(found, chunks[index % 7]):
                continue
            if index < acknowledged and not may_lag:
                return LOST
            if found.any():
                outcome = PARTIAL
    return outcome


def judge_apart(kind: type[Writer], path: Path, acknowledged: int, may_lag: bool = False) -> str:
    """In a process of its own, since a damaged file may crash its reader."""
    with ProcessPoolExecutor(1, PROCESSES) as pool:
        verdict = pool.submit(judge, kind, path, acknowledged, may_lag)
        return UNREADABLE if verdict.exception() else verdict.result()


def suffer(name: str, fault: str, disk: LoopDisk, chance: random.Random) -> int:
    """Writes until the fault strikes, and returns how many chunks were acknowledged."""
    path = disk.path / "data"
    acknowledged = PROCESSES.RawValue(c_long)
    with contextlib.ExitStack() as stack:
        target = stack.enter_context(serve(path)).address() if name == OURS else path
        producer = PROCESSES.Process(target=produce, args=(WRITERS[name], target, acknowledged))
        producer.start()
        stack.callback(producer.join)
        stack.callback(producer.kill)
        harness.wait_for(lambda: acknowledged.value, f"the first chunk of {name}")
        if fault == FULL_DISK:
            producer.join(harness.PATIENCE)
        else:
            time.sleep(chance.uniform(0, 0.05))
        if fault == POWER_CUT:
            # A sync that the cut overtakes may report success, which a real cut never lets it.
            before: list[int] = []
            disk.cut_power(lambda: before.append(acknowledged.value))
            return before[0]
    return int(acknowledged.value)


def trial(name: str, fault: str, folder: Path, seed: int) -> str:
    chance = random.Random(seed)
    size = chance.randrange(64, 96) * MIB if fault == FULL_DISK else 400 * MIB
    with loop_disk(folder, "ext4", size) as disk:
        acknowledged = suffer(name, fault, disk, chance)
        if fault == POWER_CUT:
            disk.reboot()
        path = disk.path / "data"
        if name == OURS:
            # Before recovery the file may lag, and says so, but it must be whole.
            if (outcome := judge_apart(Put, path, acknowledged, may_lag=True)) != INTACT:
                return outcome
            with serve(path) as daemon:
                daemon.stop()
        return judge_apart(WRITERS[name], path, acknowledged)


def compare(bench: Bench) -> Report:
    """Outcomes of kills, power cuts and full disks, for each writer (needs root)"""
    trials = {KILL: bench.size(20, 1), POWER_CUT: bench.size(20, 1), FULL_DISK: bench.size(5, 1)}
    try:
        outcomes = {
            name: [
                Counter(trial(name, fault, bench.folder, seed) for seed in range(count))
                for fault, count in trials.items()
            ]
            for name in WRITERS
        }
    except NoLoopMountsError as reason:
        raise SkippedError(reason) from reason
    report = Report()
    report.add_table(
        ["Writer", *trials], [(name, *map(tally, counts)) for name, counts in outcomes.items()]
    )
    intact = sum(counts[INTACT] for counts in outcomes[OURS])
    report.at_least("Trials that left h5writerd's file intact", intact, sum(trials.values()))
    return report


def tally(counts: Counter[str]) -> str:
    kinds = (INTACT, UNREADABLE, LOST, PARTIAL)
    return ", ".join(f"{counts[kind]} {kind}" for kind in kinds if counts[kind])
