"""Ordinary programs of libraries that write through h5py, and their own readers.

`python library_jobs.py LIBRARY PATH` writes for ever, and prints a count after each step that the
library has saved. check() runs that under `python -m h5writerd`, kills it, and reads the file.
"""

import itertools
import os
import random
import sys
import time
from datetime import datetime, timezone

import numpy as np


def write_emcee(path):
    import emcee

    backend = emcee.backends.HDFBackend(path)
    sampler = emcee.EnsembleSampler(8, 2, lambda x: -0.5 * x @ x, backend=backend)
    start = backend.get_last_sample() if sampler.iteration else np.random.randn(8, 2)
    for _ in sampler.sample(start, iterations=100_000):
        yield sampler.iteration


def read_emcee(path):
    import emcee

    backend = emcee.backends.HDFBackend(path, read_only=True)
    chain = backend.get_chain()
    assert chain.all() and np.allclose(backend.get_log_prob(), -0.5 * (chain**2).sum(-1))
    return backend.iteration


def write_xarray(path):
    import xarray

    for step in itertools.count(read_xarray(path) if os.path.exists(path) else 0):
        field = ("y", "x"), np.full((60, 80), float(step)), {"units": "K"}
        data = xarray.Dataset({f"t{step}": field}, {"x": np.arange(80)})
        data.to_netcdf(path, "a", engine="h5netcdf", encoding={f"t{step}": {"zlib": True}})
        yield step + 1


def read_xarray(path):
    import xarray

    with xarray.open_dataset(path, engine="h5netcdf") as data:
        for step in range(len(data)):
            assert (data[f"t{step}"] == step).all() and data[f"t{step}"].units == "K"
        return len(data)


def write_anndata(path):
    import anndata
    import pandas

    for step in itertools.count(read_anndata(path) + 1 if os.path.exists(path) else 1):
        cells = pandas.DataFrame({"kind": pandas.Categorical(["a", "b"] * 500)})
        cells.index = cells.index.astype(str)
        data = anndata.AnnData(np.full((1000, 500), step, "f4"), cells, uns={"step": step})
        data.write_h5ad(path, compression="gzip")
        yield step


def read_anndata(path):
    import anndata

    data = anndata.read_h5ad(path)
    assert (data.uns["step"] == data.X).all() and list(data.obs["kind"][:2]) == ["a", "b"]
    return data.uns["step"]


def write_pynwb(path):
    import pynwb

    if not os.path.exists(path):
        with pynwb.NWBHDF5IO(path, "w") as io:
            io.write(pynwb.NWBFile("a session", "id", datetime.now(timezone.utc)))
    while True:
        with pynwb.NWBHDF5IO(path, "a") as io:
            session = io.read()
            step = len(session.acquisition)
            values = np.full(50_000, step)
            series = pynwb.TimeSeries(name=f"s{step}", data=values, unit="V", rate=1.0)
            session.add_acquisition(series)
            io.write(session)
        yield step + 1


def read_pynwb(path):
    import pynwb

    with pynwb.NWBHDF5IO(path) as io:
        series = io.read().acquisition
        assert all((series[f"s{step}"].data[:] == step).all() for step in range(len(series)))
        assert not pynwb.validate(io=io)
        return len(series)


def check(library, path, kills):
    """Each run goes on from the file of the last. Returns the number of steps that were saved."""
    from file_helpers import PROTECTED, started, wait_until_free

    for _ in range(kills):
        with started(*PROTECTED, __file__, library, path) as job:
            job.stdout.readline()
            began, saved = time.monotonic(), int(job.stdout.readline())
            time.sleep(random.uniform(0, 2 * (time.monotonic() - began)))
            job.kill()
            saved = max([saved, *map(int, job.stdout.read().split())])
        wait_until_free(path)
        found = globals()[f"read_{library}"](path)
        assert found in (saved, saved + 1), f"{library} saved {saved} steps, and reads {found}"
    return found


if __name__ == "__main__":
    for count in globals()[f"write_{sys.argv[1]}"](sys.argv[2]):
        print(count, flush=True)
