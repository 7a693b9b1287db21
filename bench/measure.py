"""What the rows share: fair rounds, test data, daemons, and looks at memory and the cache."""

import contextlib
import json
import multiprocessing
import os
import re
import resource
import shutil
import tempfile
import time
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from bench.report import Rate
from tests import harness

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
MB, GB = 10**6, 10**9
TMPFS = Path("/dev/shm")

T = TypeVar("T")
Chunk = NDArray[np.uint32]
Contender = Callable[[Path], float]  # works in an empty folder, and returns its rate

# Children come from a process that has started none of the peers' threads.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload(["bench.writers"])


class SkippedError(Exception):
    """The row cannot run on this machine. The message says why."""


class Run(NamedTuple):
    """The timed part of a contender's turn."""

    size: int  # bytes
    seconds: float
    cpu_seconds: float

    @property
    def rate(self) -> float:
        return self.size / self.seconds


@dataclass(frozen=True)
class Bench:
    folder: Path
    quick: bool
    repeats: int
    volume: int  # bytes for one timed run

    @property
    def in_memory(self) -> bool:
        return TMPFS.is_dir() and TMPFS.stat().st_dev == self.folder.stat().st_dev

    def size(self, full: T, quick: T) -> T:
        return quick if self.quick else full

    @contextlib.contextmanager
    def scratch(self) -> Iterator[Path]:
        with tempfile.TemporaryDirectory(dir=self.folder) as folder:
            yield Path(folder)
        harness.run("sync", "--file-system", self.folder)  # so that the next pays for none of it

    def rounds(self, contenders: Mapping[str, Callable[[Path], T]]) -> dict[str, list[T]]:
        """Runs each once a round. Every round starts with another, and the first is a warm-up."""
        names = list(contenders)
        samples: dict[str, list[T]] = {name: [] for name in names}
        for turn in range(self.repeats + (not self.quick)):
            first = turn % len(names)
            for name in names[first:] + names[:first]:
                with self.scratch() as folder:
                    samples[name].append(contenders[name](folder))
        return {name: taken[-self.repeats :] for name, taken in samples.items()}

    def race(self, contenders: Mapping[str, Contender]) -> dict[str, Rate]:
        return {name: Rate(samples) for name, samples in self.rounds(contenders).items()}

    @contextlib.contextmanager
    def on_tmpfs(self) -> Iterator["Bench | None"]:
        """The same bench with no disk to wait for. None without a tmpfs, or if this is on it."""
        volume = min(self.volume, 512 * MIB)
        if self.in_memory or not TMPFS.is_dir() or shutil.disk_usage(TMPFS).free < 4 * volume:
            yield None
            return
        with tempfile.TemporaryDirectory("-bench", dir=TMPFS) as folder:
            yield replace(self, folder=Path(folder), volume=volume)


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


def cpu_seconds(*pids: int) -> float:
    """User and system time so far of this process, the children that it has waited for, and
    those processes."""
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    stats = (Path(f"/proc/{pid}/stat").read_text().rpartition(")")[2].split() for pid in pids)
    ticks = sum(int(fields[11]) + int(fields[12]) for fields in stats)
    others = children.ru_utime + children.ru_stime + ticks / os.sysconf("SC_CLK_TCK")
    return time.process_time() + others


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
        run = fio(Path(file.name), "write", "--rw=write", "--bs=64M", "--size=256M", "--fsync=1")
    return min(max(round(run.rate / (512 * MIB)), 1), 4) * 512 * MIB


def fio(path: Path, direction: str, *options: str, depth: int = 1) -> Run:
    """One O_DIRECT job, with that many requests in flight."""
    engine = ["--ioengine=libaio", f"--iodepth={depth}"] if depth > 1 else ["--ioengine=psync"]
    words = ["--name=job", f"--filename={path.name}", "--direct=1", *engine, *options]
    # Its buffers get huge pages, as the daemon's do. Small ones split each request to the disk.
    huge = {"GLIBC_TUNABLES": "glibc.malloc.hugetlb=1"}
    output = harness.run(
        "fio", "--output-format=json", *words, env=huge, cwd=path.parent, timeout=3600
    )
    job = json.loads(output.stdout)["jobs"][0]
    cpu = (job["usr_cpu"] + job["sys_cpu"]) / 100 * job["job_runtime"] / 1000
    return Run(job[direction]["io_bytes"], job[direction]["runtime"] / 1000, cpu)
