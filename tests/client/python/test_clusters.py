"""Ray Data and Dask write through retries and kills, and a rerun computes only what is missing."""

import contextlib
import importlib.util
import json
import os
import pickle
import sys
from collections import Counter
from itertools import groupby
from types import SimpleNamespace

import h5py
import numpy as np
import pytest

import h5writerd
import ledger
from cluster_job import SOURCE
from h5writerd._shards import stripe_shard
from harness import ROOT, ctl, ctl_json, run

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
    job = ROOT / "tests/client/python/cluster_job.py"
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


@contextlib.contextmanager
def few_publishes(path):
    """A reader pins so many headers that the daemon publishes only when it is asked to."""
    with h5writerd.open(path) as store, h5py.File(path):
        ledger.hold_back_publishes(store)
        before = ctl_json("stats", "--store", path)["store"]["publishes"]
        yield
        assert ctl_json("stats", "--store", path)["store"]["publishes"] - before < 10
        assert store.status()["unpublished"] == 0


@pytest.mark.parametrize("scheduler", ["threads", "processes"])
def test_a_dask_task_builds_no_header_but_the_job_does(da, path, scheduler):
    import dask

    with few_publishes(path), dask.config.set(scheduler=scheduler, num_workers=2):
        assert h5writerd.dask.to_hdf5(da.arange(60, chunks=1), path, "x") == 60
    with h5py.File(path) as file:
        assert file["x"][:].tolist() == list(range(60))


def test_a_ray_task_builds_no_header_but_the_job_does(pa, path):
    with few_publishes(path):
        sink = h5writerd.ray.H5Sink(path)
        blocks = [pa.table({"chunk": [i], "x": [i]}) for i in range(60)]
        outcomes = [pickle.loads(pickle.dumps(sink)).write([block], None) for block in blocks]
        sink.on_write_complete(SimpleNamespace(write_returns=outcomes))
    with h5py.File(path) as file:
        assert file["x"][:].tolist() == list(range(60))


def test_small_chunks_go_to_shards_evenly_and_in_long_stripes():
    route = [stripe_shard(chunk, 3072, 3) for chunk in range(100_000)]
    assert route[:6] == [0, 1, 2, 0, 1, 2]
    assert max(Counter(route).values()) < 1.1 * len(route) / 3
    assert len(list(groupby(route))) < 400
    assert [stripe_shard(chunk, 1 << 30, 3) for chunk in range(3000, 3003)] == [0, 1, 2]


def test_a_retried_ray_task_keeps_its_first_result_but_a_later_job_may_not_differ(pa, path):
    sink = h5writerd.ray.H5Sink(path, index="n")
    sink.write([pa.table({"n": [0], "x": [1.0]})], None)
    retry = sink.write([pa.table({"n": [0, 1], "x": [1.001, 2.0]})], None)
    sink.on_write_complete(SimpleNamespace(write_returns=[retry]))
    later = h5writerd.ray.H5Sink(path, index="n")
    with pytest.raises(h5writerd.Conflict):
        later.write([pa.table({"n": [1], "x": [3.0]})], None)
    with pytest.raises(h5writerd.Mismatch, match="integer column 'n'"):
        later.write([pa.table({"chunk": [2], "x": [3.0]})], None)
    later.close()
    with h5py.File(path) as file:
        assert (list(file), file["x"][:].tolist()) == (["x"], [1.0, 2.0])


@pytest.fixture
def pa():
    pytest.importorskip("ray.data", reason="needs ray: scripts/setup ray")
    return pytest.importorskip("pyarrow")


BIG = 2**53 + 1  # no float64 holds it
WITH_NULLS = {
    "integers": lambda pa: pa.array([BIG, None]),
    "flags": lambda pa: pa.array([True, None]),
    "lists": lambda pa: pa.array([[BIG, 1], [2, None]]),
    "fixed lists": lambda pa: pa.array([[BIG, 1], [2, None]], pa.list_(pa.int64(), 2)),
    "a whole list": lambda pa: pa.array([[1.5], None]),
    "categories": lambda pa: pa.array([BIG, None]).dictionary_encode(),
    "nothing else": lambda pa: pa.nulls(2),
}


@pytest.mark.parametrize("kind", [*WITH_NULLS, "pandas Int64", "pandas category"])
def test_nulls_in_a_ray_column_are_refused_by_name(pa, path, kind):
    if kind in WITH_NULLS:
        block = pa.table({"chunk": [0, 1], "ids": WITH_NULLS[kind](pa)})
    else:
        import pandas

        ids = pandas.array([BIG, None], kind.split()[1])
        block = pandas.DataFrame({"chunk": [0, 1], "ids": ids})
    sink = h5writerd.ray.H5Sink(path)
    with pytest.raises(h5writerd.Mismatch, match="column 'ids'.* has nulls"):
        sink.write([block], None)
    sink.close()
    with h5py.File(path) as file:
        assert not list(file)


def test_ray_stores_null_floats_as_nan_and_nullable_integers_exactly(pa, path):
    import pandas
    from ray.data.extensions import TensorArray

    ids, pairs = pandas.array([BIG], "Int64"), TensorArray(np.ones((1, 2), "i8"))
    blocks = [
        pa.table({"chunk": [0, 1], "x": [1.5, None], "ids": [BIG] * 2, "pairs": [[1, 1]] * 2}),
        pa.table({"chunk": [2], "x": [None], "ids": [BIG], "pairs": [[1, 1]]}),
        pandas.DataFrame({"chunk": [3], "x": [np.nan], "ids": ids, "pairs": pairs}),
    ]
    sink = h5writerd.ray.H5Sink(path)
    sink.write(blocks, None)
    sink.close()
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["x"], [1.5, np.nan, np.nan, np.nan])
        assert (file["ids"][:].tolist(), file["pairs"][:].tolist()) == ([BIG] * 4, [[1, 1]] * 4)
