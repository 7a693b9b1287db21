"""What the rows share: fair rounds, test data, daemons, and looks at memory and the cache."""

import contextlib
import json
import multiprocessing
import os
import re
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray

from bench.report import Rate
from tests import harness

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MB = 10**6

T = TypeVar("T")
Chunk = NDArray[np.uint32]
Contender = Callable[[Path], float]  # works in an empty folder, and returns its rate

# Children come from a process that has started none of the peers' threads.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["bench.writers"])


class SkippedError(Exception):
    """The row cannot run on this machine. The message says why."""


@dataclass(frozen=True)
class Bench:
    folder: Path
    quick: bool
    repeats: int
    volume: int  # bytes for one timed run

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            yield Path(folder)
        harness.run("sync", "--file-system", self.folder)  # so that the next pays for none of it

    def race(self, contenders: Mapping[str, Contender]) -> dict[str, Rate]:
        """Runs each once a round. Every round starts with another, and the first is a warm-up."""
        names = list(contenders)
        samples: dict[str, list[float]] = {name: [] for name in names}
        for turn in range(self.repeats + (not self.quick)):
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                with self.scratch() as folder:
                    samples[name].append(contenders[name](folder))
        return {name: Rate(taken[-self.repeats :]) for name, taken in samples.items()}


def noise(size: int, seed: int = 0) -> Chunk:
    """That many incompressible bytes, of which no element is the fill value 0."""
    return np.random.default_rng(seed).integers(1, 1 << 32, size // 4, np.uint32)


def timed(work: Callable[[], object]) -> float:
    started = time.perf_counter()
    work()
    return time.perf_counter() - started


def serve(path: Path, *arguments: object) -> contextlib.closing[harness.Daemon]:
    """A daemon, killed on exit unless it was stopped."""
    return contextlib.closing(harness.Daemon(path, *arguments))


def proc_number(pid: int, file: str, key: str) -> int:
    return int(re.findall(rf"(?m)^{key}:\s*(\d+)", Path(f"/proc/{pid}/{file}").read_text())[0])


def peak_mib(pid: int) -> float:
    return proc_number(pid, "status", "VmHWM") / KIB


def cached_mib(path: Path) -> float:
    return int(harness.run("fincore", "--bytes", "--noheadings", "--output=RES", path).stdout) / MIB


def evict(path: Path) -> None:
    with path.open("rb") as file:
        os.fsync(file.fileno())
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def choose_volume(folder: Path) -> int:
    """What this disk writes in about a second, so that a slow one does not take hours."""
    with tempfile.NamedTemporaryFile(dir=folder) as file:
        rate = fio(Path(file.name), "write", "--rw=write", "--bs=64M", "--size=256M", "--fsync=1")
    return min(max(round(rate / (512 * MIB)), 1), 4) * 512 * MIB


def fio(path: Path, direction: str, *options: str) -> float:
    """Bytes per second of one O_DIRECT job with one request at a time."""
    job = ["--name=job", f"--filename={path.name}", "--direct=1", "--ioengine=psync", *options]
    output = harness.run("fio", "--output-format=json", *job, cwd=path.parent, timeout=3600).stdout
    return float(json.loads(output)["jobs"][0][direction]["bw_bytes"])
