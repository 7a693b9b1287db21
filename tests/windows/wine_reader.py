"""h5writerd.Reader on Windows."""

import h5py
import numpy as np
from under_wine import run, script, seen

import h5writerd


def test_a_reader_gives_what_was_stored(tmp_path):
    """The values hold every byte, and so the line ends and the Ctrl-Z of text mode."""
    values = np.random.default_rng(0).integers(0, 256, (8, 700, 1001), "u1")
    values[:, 0, :3] = list(b"\r\n\x1a")
    np.save(tmp_path / "values.npy", values)
    path = tmp_path / "größe 表.h5"
    with h5writerd.open(tmp_path / "store.h5") as store:
        store.require_dataset("zstd", values.shape, "u1", compression="zstd")[...] = values
    with h5py.File(path, "w") as file:
        file.create_dataset("far", (5 << 30,), "u1")[-1] = 9
        file["contiguous"] = values
        file.create_dataset("gzip", data=values, compression="gzip")
        file["linked"] = h5py.ExternalLink("store.h5", "zstd")
        layout = h5py.VirtualLayout(values.shape, "u1")
        layout[...] = h5py.VirtualSource("store.h5", "zstd", values.shape)
        file.create_virtual_dataset("virtual", layout)
    code = """
        import pickle, sys, h5writerd, numpy as np
        from concurrent.futures import ThreadPoolExecutor
        values = np.load(sys.argv[2])
        with h5writerd.Reader(sys.argv[1]) as reader, ThreadPoolExecutor(4) as pool:
            assert reader["far"][-1] == 9
            for name in ("contiguous", "gzip", "linked", "virtual"):
                for key in (np.s_[:], np.s_[1, 3:600], np.s_[:, ::50, 7]):
                    assert np.array_equal(reader[name][key], values[key]), (name, key)
            dataset = pickle.loads(pickle.dumps(reader["contiguous"]))
            same = lambda i: np.array_equal(dataset[i % 8], values[i % 8])
            assert all(pool.map(same, range(400)))
    """
    run(script(tmp_path, code), seen(path), seen(tmp_path / "values.npy"))


def test_sources_are_looked_for_where_libhdf5_looks(tmp_path):
    (tmp_path / "prefix").mkdir()
    with h5py.File(tmp_path / "prefix" / "source.h5", "w") as file:
        file["x"] = [1, 2]
    with h5py.File(tmp_path / "view.h5", "w") as file:
        layout = h5py.VirtualLayout((2,), "i8")
        layout[...] = h5py.VirtualSource("source.h5", "x", (2,))
        file.create_virtual_dataset("x", layout)
    code = """
        import sys, h5py, h5writerd
        with h5py.File(sys.argv[1]) as file:
            print(file["x"][:])
        try:
            print(h5writerd.Reader(sys.argv[1])["x"][:])
        except FileNotFoundError:
            print("[0 0]")  # the fill value, which is all that h5py finds
    """
    prefix, found = seen(tmp_path / "prefix"), set()
    for prefixes in (prefix, f"C:\\none;{prefix}", f"{prefix};C:\\none"):
        options = {"env": {"HDF5_VDS_PREFIX": prefixes}, "cwd": tmp_path}
        theirs, ours = run(script(tmp_path, code), "view.h5", **options).stdout.splitlines()
        assert ours == theirs, prefixes
        found.add(ours)
    assert "[1 2]" in found
