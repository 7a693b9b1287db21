"""Writes the seeds of tests/fuzz/fuzz_rescue.c: a small file for each kind of chunk index,
one with values in a heap, and some that need a scan.
"""

from pathlib import Path

import h5py
import numpy as np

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

with h5py.File(SEEDS / "heap", "w", meta_block_size=64) as file:
    text, lists = h5py.string_dtype(), h5py.vlen_dtype("u1")
    record = np.dtype([("flag", "?"), ("names", text, (2,)), ("list", lists)])
    file["kind"] = record
    values = np.array([(True, ("a", "bc"), np.ones(3, "u1"))] * 3, record)
    file.create_dataset("x", data=values, chunks=(2,), dtype=file["kind"]).attrs["a"] = "text"
    file["y"] = values
    file["z"] = np.array([file["y"].regionref[:1]], h5py.regionref_dtype)

for libver in ("earliest", "latest"):
    path = SEEDS / f"groups_{libver}"
    with h5py.File(path, "w", libver=libver, meta_block_size=64) as file:
        file["g/link"] = h5py.SoftLink("/g/0")
        for i in range(9):
            file[f"g/{i}"] = np.full(4, i, "u1")
    path.write_bytes(bytes(128) + path.read_bytes()[128:])

for libver, compression in (("earliest", None), ("latest", "gzip")):
    path = SEEDS / f"unflushed_{libver}"
    with h5py.File(path, "w", libver=libver, meta_block_size=64, rdcc_nbytes=0) as file:
        options = {"chunks": (2, 50), "maxshape": (None, 50), "compression": compression}
        x = file.create_dataset("x", data=np.ones((3, 50), "u1"), **options)
        file.flush()
        x.resize(30, axis=0)
        x[3:] = np.random.default_rng(0).integers(1, 99, (27, 50))
        content = path.read_bytes()
    path.write_bytes(content)
