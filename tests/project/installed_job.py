"""usage: installed_job.py H5WRITERCTL FILE [--chunks-only]

The main job, for scripts/check-install: write, kill producer and daemon, resume, and read. It
runs in both ways of writing.
"""

import multiprocessing
import os
import signal
import subprocess
import sys

import h5py
import numpy as np

import h5writerd

TOTAL, BEFORE_THE_KILL, SHAPE = 12, 5, (512, 1024)


def chunk(index):
    return np.random.default_rng(index).random(SHAPE, "f4")


def die_in_mid_chunk(path):
    store = h5writerd.open(path)
    store.require_dataset("x", (TOTAL, *SHAPE), "f4")
    for index in range(BEFORE_THE_KILL):
        store.put(index, x=chunk(index))
    daemon = store.status()["pid"]
    with store.chunk(BEFORE_THE_KILL) as stream:
        stream.write("x", chunk(BEFORE_THE_KILL)[:256])
        os.kill(daemon, signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGKILL)


def die_between_flushes(path):
    file = h5writerd.File(path, "w")
    for index in range(BEFORE_THE_KILL):
        file[str(index)] = chunk(index)
        file.flush()
    file[str(BEFORE_THE_KILL)] = chunk(0)
    os.kill(os.getpid(), signal.SIGKILL)


def run_until_killed(job, path):
    producer = multiprocessing.Process(target=job, args=(path,))
    producer.start()
    producer.join()
    assert producer.exitcode == -signal.SIGKILL


def write_with_h5py(path):
    run_until_killed(die_between_flushes, path)
    with h5writerd.File(path, "a") as file:
        assert len(file) == BEFORE_THE_KILL
        for index in range(BEFORE_THE_KILL, TOTAL):
            file[str(index)] = chunk(index)

    with h5py.File(path) as file:
        for index in range(TOTAL):
            np.testing.assert_array_equal(file[str(index)], chunk(index))


def write_chunks(ctl, path):
    run_until_killed(die_in_mid_chunk, path)
    h5py.File(path).close()  # before any recovery

    assert int(subprocess.check_output([ctl, "resume", "--store", path])) == BEFORE_THE_KILL
    with h5writerd.open(path) as store:
        missing = list(store.missing())
        assert missing == list(range(BEFORE_THE_KILL, TOTAL))
        for index in missing:
            store.put(index, x=chunk(index))
        store.finish()

    with h5py.File(path) as file:
        assert file.attrs["h5writerd_complete"]
        np.testing.assert_array_equal(file["x"], [chunk(index) for index in range(TOTAL)])


def main(ctl, path, *options):
    write_chunks(ctl, path)
    if "--chunks-only" not in options:
        write_with_h5py(f"{path}.plain")


if __name__ == "__main__":
    main(*sys.argv[1:])
