"""Writes the seeds of tests/fuzz/fuzz_rescue.c: a small file for each kind of chunk index."""

from pathlib import Path

import h5py

SEEDS = Path(__file__).parent.parent / "fuzz" / "seeds" / "rescue"
KINDS = {
    "btree1": (None, (70,), {"chunks": (1,), "maxshape": (None,), "fillvalue": 7}),
    "contiguous": (None, (4, 2), {}),
    "single": ("latest", (4, 2), {"chunks": (4, 2), "compression": "gzip"}),
    "fixed": ("latest", (8, 2), {"chunks": (2, 1), "shuffle": True, "compression": "gzip"}),
    "extensible": ("latest", (250,), {"chunks": (1,), "maxshape": (None,)}),
    "btree2": ("latest", (45, 2), {"chunks": (1, 1), "maxshape": (None, None)}),
}

for kind, (libver, shape, options) in KINDS.items():
    with h5py.File(SEEDS / kind, "w", libver=libver, meta_block_size=64) as file:
        file.create_dataset("x", shape, "u1", **options)[...] = 1
        file["x"].attrs["a"] = [1, 2]
