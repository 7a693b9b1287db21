"""The first part of the demo: it kills an ordinary h5py script, with and without h5writerd."""

from __future__ import annotations

import random
import subprocess
import sys
import time
from pathlib import Path

import h5py
import numpy as np

SCRIPT = Path(__file__).with_name("plain_checkpoints.py")
KILLS = 4
PATIENCE = 30  # seconds for the daemon to finish the file, and unlock it


def run_and_kill(runner: list[str], path: Path) -> int:
    """Returns the last step whose flush had returned."""
    command = [sys.executable, *runner, str(SCRIPT), str(path)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as script:
        assert script.stdout
        try:
            first = script.stdout.readline()
            time.sleep(random.uniform(0.02, 0.2))
        finally:
            script.kill()
        if not first:
            sys.exit(f"{SCRIPT.name} ended before its first flush")
        return int((first + script.stdout.read()).split()[-1])


def open_when_unlocked(path: Path) -> h5py.File:
    deadline = time.monotonic() + PATIENCE
    while True:
        try:
            return h5py.File(path)
        except BlockingIOError:
            if time.monotonic() > deadline:
                raise
            time.sleep(0.01)


def judge(path: Path, flushed: int) -> tuple[bool, str]:
    """Whether plain h5py finds a whole step, no older than the last flush, and what it finds."""
    try:
        with open_when_unlocked(path) as file:
            step = int(file.attrs["step"])
            weights = [int(each) for each in np.unique(file["weights"])]
            # Not by items(), which gives None for a group that cannot be read.
            losses = {int(name): file["steps"][name]["loss"][()] for name in file["steps"]}
    except (OSError, KeyError, RuntimeError) as error:
        return False, f"UNREADABLE: {error}"
    if step < flushed:
        return False, f"LOST: it is back at step {step}"
    if weights != [step]:
        return False, f"WRONG, with no error: it says step {step}, and has weights of {weights}"
    if losses != {each: 1 / each for each in range(1, step + 1)}:
        return False, f"WRONG, with no error: it says step {step}, and has {len(losses)} losses"
    return True, f"whole, at step {step}"


def count_whole_files(runner: list[str], folder: Path) -> int:
    print(f"   $ {' '.join(['python', *runner, SCRIPT.name])} FILE")
    whole = 0
    for kill in range(KILLS):
        path = folder / f"{'protected' if runner else 'plain'}-{kill}.h5"
        flushed = run_and_kill(runner, path)
        is_whole, finding = judge(path, flushed)
        print(f"   kill -9 after flush {flushed}: {finding}")
        whole += is_whole
    return whole
