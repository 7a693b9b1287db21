"""usage: slurm_judge.py FILE CHUNKS JOB-OUTPUT

Judges what a job of examples/slurm/ left, with stock h5py, against the job's own "saved" lines.
"""

import re
import sys
from collections import Counter
from pathlib import Path

import h5py
import numpy as np


def main(path: str, chunks: int, output: str) -> None:
    saved = re.findall(r"saved (\d+) on (n\d)", Path(output).read_text())
    if again := [i for i, times in Counter(i for i, _ in saved).items() if times > 1]:
        sys.exit(f"{path}: these chunks were acknowledged, and then computed again: {again}")
    with h5py.File(path, "r") as file:
        logits = file["logits"]
        if len(logits) != chunks:
            sys.exit(f"{path}: {len(logits)} chunks, not {chunks}")
        for i in range(chunks):
            found = logits[str(i) if isinstance(logits, h5py.Group) else i]
            if not np.array_equal(found, np.random.default_rng(i).random((16, 1000), "f4")):
                sys.exit(f"{path}: chunk {i} is wrong")
    shares = ", ".join(f"{n} on {node}" for node, n in Counter(node for _, node in saved).items())
    print(f"all {chunks} chunks are right ({shares})")


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]), sys.argv[3])
