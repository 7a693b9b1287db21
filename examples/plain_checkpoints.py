"""An ordinary h5py program, with no h5writerd in it. It keeps the latest weights and every loss.

usage: python -m h5writerd plain_checkpoints.py FILE
"""

import sys

import h5py
import numpy as np

LAYERS, WIDTH, STEPS = 8, 100_000, 2000

with h5py.File(sys.argv[1], "w") as file:
    weights = file.create_dataset("weights", (LAYERS, WIDTH), "f4")
    for step in range(1, STEPS + 1):
        for layer in range(LAYERS):
            weights[layer] = np.full(WIDTH, step, "f4")
        file.create_group(f"steps/{step}")["loss"] = 1 / step
        file.attrs["step"] = step
        file.flush()
        print(step, flush=True)
