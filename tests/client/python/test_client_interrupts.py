"""The Python client under Ctrl-C, in signal handlers, and where no thread can be started."""

import json
import os
import signal
import sys

import h5py
import hdf5plugin  # noqa: F401 - registers zstd
import numpy as np
import pytest

import h5writerd
import harness
import interrupted_job

SEED = int(os.environ.get("H5WRITERD_TEST_SEED", 0))
INTERRUPTS = int(os.environ.get("H5WRITERD_TEST_INTERRUPTS", 150))
BYTECODE_STEP = int(os.environ.get("H5WRITERD_TEST_BYTECODE_STEP", 250))


@pytest.mark.parametrize(
    ("mode", "amount"), [("signals", INTERRUPTS), ("bytecodes", BYTECODE_STEP)]
)
def test_an_interrupt_never_hangs_a_store_or_spoils_a_chunk(daemon, path, mode, amount):
    arguments = (interrupted_job.__file__, mode, daemon.address(), SEED, amount)
    report = json.loads(harness.run(sys.executable, *arguments, timeout=None).stdout)
    interrupts = report["interrupts"]
    print(f"seed {SEED}: interrupts {interrupts}, {len(report['acknowledged'])} acknowledged")
    assert interrupts
    if mode == "signals":
        assert sum(interrupts.values()) == amount
        assert set(interrupts) == {action for action, _ in interrupted_job.CASES}
    daemon.stop()
    stored = set()
    with h5py.File(path) as file:
        for name in interrupted_job.LENGTHS:
            rows = file[name]
            for chunk, (start, stop) in enumerate(file[f"{name}_spans"][()]):
                if start >= 0:
                    assert np.array_equal(rows[start:stop], interrupted_job.content(name, chunk))
                    stored.add((name, chunk))
            once = sum(each == name for each, _ in stored) * interrupted_job.LENGTHS[name]
            assert len(rows) == once
    assert stored >= set(map(tuple, report["acknowledged"])) != set()


def test_a_signal_handler_that_uses_the_store_in_mid_send_is_refused(daemon, path):
    def handle(*_):
        os.kill(daemon.pid, signal.SIGCONT)
        with pytest.raises(h5writerd.Rejected, match="signal handler"):
            store.flush()
        handled.append(True)

    data, handled = np.arange(4 << 20), []
    with h5writerd.open(path) as store:
        store.require_dataset("x", (1, data.size), "i8")
        os.kill(daemon.pid, signal.SIGSTOP)
        before = signal.signal(signal.SIGALRM, handle)
        try:
            signal.setitimer(signal.ITIMER_REAL, 0.5)
            store.put(0, x=data)
        finally:
            signal.signal(signal.SIGALRM, before)
    assert handled
    with h5py.File(path) as file:
        assert np.array_equal(file["x"][0], data)


WITHOUT_THREADS = """
import sys, threading, numpy, h5writerd
threading.stack_size(1 << 46)
with h5writerd.open(sys.argv[1]) as store:
    store.require_dataset("x", (3, 600_000), "i4", compression="gzip")
    for i in store.claim():
        assert store.submit(i, x=numpy.full(600_000, i)).result(30) == i
    store.finish()
assert threading.active_count() == 1
"""


def test_a_store_works_where_no_thread_can_be_started(daemon, path):
    harness.run(sys.executable, "-c", WITHOUT_THREADS, path)
    with h5py.File(path) as file:
        assert list(file["x"][:, -1]) == [0, 1, 2]
