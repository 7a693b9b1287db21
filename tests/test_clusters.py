"""Ray Data and Dask write through retries and kills, and a rerun computes only what is missing."""

import importlib.util
import json
import os
import sys
from collections import Counter
from itertools import groupby
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import h5writerd
from cluster_job import SOURCE
from h5writerd._shards import stripe_shard
from harness import ROOT, ctl, run

# Only loopback exists in there, so neither engine can be reached from outside, or reach out.
ISOLATED = ["unshare", "--user", "--map-current-user", "--keep-caps", "--net"]
ISOLATED += ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]


def run_on_cluster(engine, folder):
    if not importlib.util.find_spec(engine):
        pytest.skip(f"needs {engine}: scripts/setup {engine}")
    paths = {
        "PATH": os.environ["PATH"] + ":/usr/sbin:/sbin",
        "PYTHONPATH": f"{os.environ['PYTHONPATH']}:{ROOT / 'tests'}",
    }
    if (probe := run(*ISOLATED, "true", status=None, env=paths)).returncode:
        pytest.skip(f"needs a network namespace: {probe.stderr}")
    job = ROOT / "tests" / "cluster_job.py"
    run(*ISOLATED, sys.executable, job, engine, folder, env=paths, timeout=280)

    report = json.loads((folder / "report.json").read_text())
    assert (folder / "killed daemon").exists()
    assert (folder / "killed worker").exists()
    assert report["first"] == list(range(len(SOURCE)))
    assert report["second"] == []
    assert report["after a drop"] == [2]
    with h5py.File(folder / "store.h5") as file:
        assert file.attrs["h5writerd_complete"]
        np.testing.assert_array_equal(file["x"], SOURCE, strict=True)
    return report


def stitched(folder, *shards):
    ctl("stitch", folder / "whole.h5", *shards)
    with h5py.File(folder / "whole.h5") as file, h5writerd.Reader(folder / "whole.h5") as reader:
        np.testing.assert_array_equal(reader["x"][:], file["x"])
        return file["x"][:]


def test_a_ray_cluster_survives_the_loss_of_a_worker_and_the_daemon(tmp_path):
    report = run_on_cluster("ray", tmp_path)
    assert "same 'chunk', such as 0" in report["clash"]
    np.testing.assert_array_equal(stitched(tmp_path, tmp_path / "a.h5", tmp_path / "b.h5"), SOURCE)


def test_a_dask_cluster_survives_the_loss_of_a_worker_and_the_daemon(tmp_path):
    run_on_cluster("dask", tmp_path)


@pytest.fixture
def da():
    return pytest.importorskip("dask.array", reason="needs dask: scripts/setup dask")


def test_dask_blocks_of_any_shape_are_stored_and_a_rerun_changes_nothing(da, path):
    uneven = da.from_array(SOURCE, chunks=((2, 5, 5), 170, 200))
    assert h5writerd.dask.to_hdf5(uneven, path, "group/x", compression="gzip") == 3
    before = path.read_bytes()
    assert h5writerd.dask.to_hdf5(uneven.rechunk(4), path, "group/x", compression="gzip") == 0
    assert path.read_bytes() == before
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["group/x"], SOURCE, strict=True)


def test_dask_resumes_each_dataset_of_a_store_on_its_own(da, path):
    with h5writerd.open(path) as store:
        store.require_dataset("x", (6,), "i8")[4] = 4
        store.require_dataset("y", (6,), "i8")
    numbers = da.arange(6, chunks=3)
    assert [h5writerd.dask.to_hdf5(numbers, path, name) for name in "xxy"] == [5, 0, 6]
    with h5py.File(path) as file:
        assert file["x"][:].tolist() == file["y"][:].tolist() == list(range(6))


def test_dask_refuses_an_array_of_unknown_shape(da, path):
    numbers = da.arange(6, chunks=3)
    with pytest.raises(h5writerd.Mismatch, match="compute_chunk_sizes"):
        h5writerd.dask.to_hdf5(numbers[numbers > 2], path, "x")
    assert not path.exists()


def test_shards_may_be_added_and_reordered_between_runs(da, tmp_path):
    a, b, c = (tmp_path / f"{name}.h5" for name in "abc")
    array = da.from_array(SOURCE, chunks=(1, -1, -1))
    assert h5writerd.dask.to_hdf5(array, [a, b], "x") == 12
    ctl("resume", "--from", 6, "--store", b)
    assert h5writerd.dask.to_hdf5(array, [c, b, a], "x") == 3
    np.testing.assert_array_equal(stitched(tmp_path, a, b, c), SOURCE)


def test_small_chunks_go_to_shards_evenly_and_in_long_stripes():
    route = [stripe_shard(chunk, 3072, 3) for chunk in range(100_000)]
    assert route[:6] == [0, 1, 2, 0, 1, 2]
    assert max(Counter(route).values()) < 1.1 * len(route) / 3
    assert len(list(groupby(route))) < 400
    assert [stripe_shard(chunk, 1 << 30, 3) for chunk in range(3000, 3003)] == [0, 1, 2]


def test_a_retried_ray_task_keeps_its_first_result_but_a_later_job_may_not_differ(path):
    pytest.importorskip("ray.data", reason="needs ray: scripts/setup ray")
    import pyarrow

    sink = h5writerd.ray.H5Sink(path, index="n")
    sink.write([pyarrow.table({"n": [0], "x": [1.0]})], None)
    retry = sink.write([pyarrow.table({"n": [0, 1], "x": [1.001, 2.0]})], None)
    sink.on_write_complete(SimpleNamespace(write_returns=[retry]))
    later = h5writerd.ray.H5Sink(path, index="n")
    with pytest.raises(h5writerd.Conflict):
        later.write([pyarrow.table({"n": [1], "x": [3.0]})], None)
    with pytest.raises(h5writerd.Mismatch, match="integer column 'n'"):
        later.write([pyarrow.table({"chunk": [2], "x": [3.0]})], None)
    later.close()
    with h5py.File(path) as file:
        assert (list(file), file["x"][:].tolist()) == (["x"], [1.0, 2.0])
