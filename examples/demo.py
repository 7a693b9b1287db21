"""Kills an ordinary h5py script, and then a daemon in mid-chunk. Plain h5py checks the files.

scripts/demo sets up and runs this.
"""

from __future__ import annotations

import argparse
import subprocess
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import h5py
import numpy as np
from demo_any_script import KILLS, count_whole_files
from dump_logits import Model, declare, fill, read_text, run

import h5writerd

CHUNKS, CONTEXT, VOCABULARY = 6, 128, 50257
FATAL = 3  # the chunk in which the daemon dies


class Job:
    """Logits, of a model or generated, with a record of the chunks that were computed."""

    def __init__(self, model_name: str | None) -> None:
        self.computed: list[int] = []
        self.shape = (CHUNKS, CONTEXT, VOCABULARY)
        self._compute: Callable[[int], Any] = self._generate
        if model_name:
            model = Model(model_name, "cpu")
            windows = model.windows(read_text(str(Path(__file__).with_suffix(".txt"))), CONTEXT)
            self.shape = (min(CHUNKS, len(windows)), CONTEXT, model.vocabulary)
            self._compute = lambda i: model.logits(windows[i])

    def _generate(self, chunk: int) -> Any:
        return np.random.default_rng(chunk).random(self.shape[1:], np.float32)

    def logits(self, chunk: int) -> Any:
        self.computed.append(chunk)
        return self._compute(chunk)

    def run_to_the_end(self, path: Path) -> list[int]:
        self.computed = []
        with h5writerd.open(path) as store:
            declare(store, self.shape)
            fill(store, self.logits)
        return self.computed


def check(holds: bool, claim: str) -> None:
    print(f"   {'ok' if holds else 'FAILED'}: {claim}")
    if not holds:
        sys.exit(1)


def run_and_crash(job: Job, path: Path) -> None:
    # The client would start a private daemon again at once, and hide the wreck from us.
    with subprocess.Popen(["h5writerd", "--store", path], stdout=subprocess.PIPE) as daemon:
        assert daemon.stdout
        try:
            ready = daemon.stdout.readline().decode().split()
            check(ready[:1] == ["ready"], f"h5writerd is running as pid {daemon.pid}")
            with h5writerd.open(ready[1], timeout=0) as store:
                declare(store, job.shape)
                for i in range(FATAL):
                    store.put(i, logits=job.logits(i), chunk_index=i, processed_chunks=True)
                    print(f"   chunk {i} is committed")
                store.flush()
                acknowledged = stream_and_kill(store, job, daemon)
            check(not acknowledged, f"chunk {FATAL} was not acknowledged")
        finally:
            daemon.kill()


def stream_and_kill(store: h5writerd.Store, job: Job, daemon: subprocess.Popen[bytes]) -> bool:
    """Returns whether the chunk was acknowledged."""
    logits = job.logits(FATAL)
    try:
        with store.chunk(FATAL) as chunk:
            chunk.write("chunk_index", FATAL)
            chunk.write("processed_chunks", True)
            chunk.write("logits", logits[: CONTEXT // 2])
            print(f"   chunk {FATAL} is half sent: kill -9 {daemon.pid}")
            daemon.kill()
            daemon.wait()
            chunk.write("logits", logits[CONTEXT // 2 :])
    except h5writerd.Unavailable:
        return False
    return True


def same_chunks(file: h5py.File, reference: h5py.File, count: int) -> bool:
    return all(
        np.array_equal(file[name][i], reference[name][i])
        for name in reference
        for i in range(count)
    )


def demonstrate_any_script(folder: Path) -> None:
    print("An ordinary h5py script overwrites a checkpoint and flushes, over and over.")
    print("It is killed at random moments, and plain h5py reads what is left.")
    print("1. Without h5writerd")
    print(f"   {count_whole_files([], folder)} of {KILLS} files are whole")
    print("2. The same script, unchanged, with h5writerd. Each flush now waits for the disk")
    whole = count_whole_files(["-m", "h5writerd"], folder)
    check(whole == KILLS, f"{whole} of {KILLS} files are whole")


def demonstrate_chunks(job: Job, folder: Path) -> None:
    total = job.shape[0]
    path = folder / "logits.h5"
    print("\nA job commits numbered chunks of logits, and its daemon is killed.")
    print(f"3. An uninterrupted run, to compare with: logits {job.shape}")
    job.run_to_the_end(folder / "reference.h5")
    reference = h5py.File(folder / "reference.h5")

    print("4. The same run, with a crash")
    run_and_crash(job, path)

    print("5. Plain h5py opens the file, before any recovery")
    with h5py.File(path) as file:
        check(same_chunks(file, reference, FATAL), f"chunks 0-{FATAL - 1} are whole")
        check(bool(np.isnan(file["logits"][FATAL]).all()), f"nothing of chunk {FATAL} shows")
        missing = file.attrs["h5writerd_missing"].tolist()
        check(missing == [FATAL, total - 1], f"the file lists {FATAL}-{total - 1} as missing")

    print("6. The job runs again")
    computed = job.run_to_the_end(path)
    check(computed == list(range(FATAL, total)), f"it computed {computed}, and no committed chunk")

    print("7. Plain h5py compares the two files")
    with reference, h5py.File(path) as file:
        check(bool(file.attrs["h5writerd_complete"]), "the run is complete")
        check(same_chunks(file, reference, total), "every value equals the uninterrupted run's")


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="scripts/demo", description=__doc__.splitlines()[0])
    parser.add_argument("--model", metavar="NAME", help="such as distilbert/distilgpt2")
    job = Job(parser.parse_args(argv).model)
    with tempfile.TemporaryDirectory(prefix="h5writerd-demo-") as folder:
        demonstrate_any_script(Path(folder))
        demonstrate_chunks(job, Path(folder))


if __name__ == "__main__":
    run(main)
