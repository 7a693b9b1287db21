"""usage: python plain_h5py.py FILE

An ordinary h5py script. It skips the items that the file has, and flushes after each new one.
"""

import os
import socket
import sys
import time

import h5py
import numpy as np

with h5py.File(sys.argv[1], "a") as file:
    for i in range(int(os.environ.get("CHUNKS", 100))):
        if f"logits/{i}" not in file:
            time.sleep(0.2)  # your model goes here
            file[f"logits/{i}"] = np.random.default_rng(i).random((16, 1000), "f4")
            file.flush()
            print(f"saved {i} on {socket.gethostname()}", flush=True)
