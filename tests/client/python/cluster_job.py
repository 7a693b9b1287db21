"""usage: cluster_job.py ray|dask FOLDER, run by test_clusters.py in a network namespace.

Writes SOURCE from a real cluster, twice. In the first run, one task kills the daemon and
another its own worker. Each task leaves a note in FOLDER/computed.
"""

import contextlib
import json
import os
import signal
import socket
import sys
import tempfile
from pathlib import Path

import numpy as np

import h5writerd
import harness

SOURCE = np.random.default_rng(0).random((12, 300, 200), "f4")


def first_time(marker):
    with contextlib.suppress(FileExistsError):
        marker.touch(exist_ok=False)
        return True
    return False


def compute(folder, chunk):
    with open(folder / "computed", "a") as log:
        print(chunk, file=log)
    if chunk == 4 and first_time(folder / "killed daemon"):
        harness.kill_daemon(folder / "store.h5")
    if chunk == 9 and first_time(folder / "killed worker"):
        os.kill(os.getpid(), signal.SIGKILL)
    return SOURCE[chunk]


def computed_by(folder, job):
    (folder / "computed").write_text("")
    job()
    return sorted({int(word) for word in (folder / "computed").read_text().split()})


def run_twice(folder, job):
    path = folder / "store.h5"
    report = {"first": computed_by(folder, lambda: job(path))}
    report["second"] = computed_by(folder, lambda: job(path))
    with h5writerd.open(path) as store:
        store.drop(2)
    report["after a drop"] = computed_by(folder, lambda: job(path))
    return report


def with_dask(folder):
    import dask.array
    import distributed

    def job(target):
        blocks = dask.array.map_blocks(
            lambda block_id: compute(folder, block_id[0])[None],
            chunks=((1,) * len(SOURCE), 300, 200),
            meta=np.empty((0, 0, 0), "f4"),
        )
        h5writerd.dask.to_hdf5(blocks, target, "x")

    with distributed.Client(
        n_workers=2,
        threads_per_worker=1,
        host="127.0.0.1",
        protocol="tcp://",
        dashboard_address=None,
        local_directory=folder,
    ):
        return run_twice(folder, job)


@contextlib.contextmanager
def ray_cluster():
    os.environ["RAY_USAGE_STATS_ENABLED"] = "0"
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"  # on Linux too: use the loopback address
    import ray
    from ray._private.node import Node

    # With the dashboard and usage reports off, this process would still ask cloud metadata
    # servers where it runs, and no option prevents that.
    assert callable(Node.start_api_server)
    Node.start_api_server = lambda *_, **__: None
    with tempfile.TemporaryDirectory(prefix="ray-", dir="/tmp") as short:  # it holds sockets
        os.environ["HOME"] = short  # Ray saves a token of its own there
        ray.init(
            "local",
            num_cpus=2,
            include_dashboard=False,
            object_store_memory=100 << 20,
            _temp_dir=short,
        )
        try:
            yield ray
        finally:
            ray.shutdown()


def refusal(ray, rows, target):
    try:
        ray.data.from_items(rows).write_datasink(h5writerd.ray.H5Sink(target))
    except h5writerd.Error as error:
        return str(error)
    return ""


def with_ray(folder):
    def job(target):
        sink = h5writerd.ray.H5Sink(target, total=len(SOURCE))
        chunks = ray.data.from_items(sink.missing(), override_num_blocks=4)
        chunks.map(row).write_datasink(sink)

    def row(item):
        return {"chunk": item["item"], "x": compute(folder, item["item"])}

    with ray_cluster() as ray:
        report = run_twice(folder, job)
        job([folder / "a.h5", folder / "b.h5"])
        clash = [{"chunk": 0, "x": 1}, {"chunk": 0, "x": 2}]
        report["clash"] = refusal(ray, clash, folder / "clash.h5")
        return report


if __name__ == "__main__":
    assert [name for _, name in socket.if_nameindex()] == ["lo"], "needs a network namespace"
    engine, folder = sys.argv[1], Path(sys.argv[2])
    report = {"dask": with_dask, "ray": with_ray}[engine](folder)
    (folder / "report.json").write_text(json.dumps(report))
