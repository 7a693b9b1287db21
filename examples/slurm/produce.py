"""usage: python produce.py PATH-OR-ADDRESS

Computes the chunks that a store lacks. Any number of these can share the work.
"""

import os
import socket
import sys
import time

import numpy as np

import h5writerd

chunks = int(os.environ.get("CHUNKS", 100))

with h5writerd.open(sys.argv[1], fingerprint={"model": "demo"}) as store:
    store.require_dataset("logits", (chunks, 16, 1000), "f4")
    for i in store.claim():
        time.sleep(0.2)  # your model goes here
        store.put(i, logits=np.random.default_rng(i).random((16, 1000), "f4"))
        print(f"saved {i} on {socket.gethostname()}", flush=True)
