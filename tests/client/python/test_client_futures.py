"""The futures of submitted chunks, and their callbacks."""

import signal
import sys
from concurrent.futures import Future

import h5py
import pytest

import h5writerd
import harness


@pytest.fixture
def store(daemon):
    with h5writerd.open(daemon.address()) as opened:
        opened.require_dataset("x", (None,), "i4")
        yield opened


def test_a_future_has_every_field_that_this_python_gives_one(store):
    assert vars(store.submit(0, x=0)).keys() == vars(Future()).keys()


def test_a_callback_may_use_the_store_and_close_it(store, daemon, path):
    def go_on(future):
        store.put(1, x=future.result() + 1)
        store.submit(2, x=2)
        store.close()

    daemon.process.send_signal(signal.SIGSTOP)
    store.submit(0, x=0).add_done_callback(go_on)
    daemon.process.send_signal(signal.SIGCONT)
    harness.wait_for(lambda: not store, "the callback to close the store")
    with h5py.File(path) as file:
        assert list(file["x"]) == [0, 1, 2]


def test_a_callback_that_exits_leaves_no_future_waiting(store, daemon, caplog):
    daemon.process.send_signal(signal.SIGSTOP)
    futures = [store.submit(i, x=i) for i in range(3)]
    futures[0].add_done_callback(lambda _: sys.exit("enough"))
    daemon.process.send_signal(signal.SIGCONT)
    assert [each.result(harness.PATIENCE) for each in futures] == [0, 1, 2]
    assert "enough" in caplog.text


@pytest.mark.parametrize("added", ["before the reply", "after the reply"])
def test_a_callback_does_not_take_a_failure_away_from_close(store, daemon, path, added):
    def go_on(_):
        store.submit(1, x=1)
        store.flush()

    store.put(0, x=0)
    daemon.process.send_signal(signal.SIGSTOP)
    future = store.submit(0, x=-1)
    if added == "before the reply":
        future.add_done_callback(go_on)
    daemon.process.send_signal(signal.SIGCONT)
    assert isinstance(future.exception(), h5writerd.Conflict)
    if added == "after the reply":
        future.add_done_callback(go_on)
    with pytest.raises(h5writerd.Conflict):
        store.close()
    with h5py.File(path) as file:
        assert list(file["x"]) == [0, 1]


WITHOUT_DESCRIPTORS = """
import resource, sys, h5writerd
with h5writerd.open(sys.argv[1]) as store:
    store.put(0, x=0)
    resource.setrlimit(resource.RLIMIT_NOFILE, (3, 3))
    for i in range(1, 41, 2):
        future = store.submit(i, x=i)
        store.put(i + 1, x=i + 1)
        assert future.result(30) == i
"""


def test_an_open_store_works_when_descriptors_run_out(daemon, path):
    assert harness.run(sys.executable, "-c", WITHOUT_DESCRIPTORS, daemon.address()).stderr == ""
    with h5py.File(path) as file:
        assert list(file["x"]) == list(range(41))


INTERRUPTED_WAIT = """
import concurrent.futures, os, signal, sys, h5writerd

def interrupt(frame, event, _):
    if frame.f_code is concurrent.futures._base._AcquireFutures.__exit__.__code__:
        raise KeyboardInterrupt  # while wait() holds the lock of every future

with h5writerd.open(sys.argv[1]) as store:
    store.put(0, x=0)
    os.kill(int(sys.argv[2]), signal.SIGSTOP)
    futures = [store.submit(i, x=i) for i in range(1, 4)]
    try:
        sys.settrace(interrupt)
        concurrent.futures.wait(futures, 0)
    except KeyboardInterrupt:
        print("interrupted")
    os.kill(int(sys.argv[2]), signal.SIGCONT)
print(*(each.result(0) for each in futures))
"""


def test_an_interrupt_in_concurrent_futures_wait_does_not_hang_close(daemon):
    job = harness.run(sys.executable, "-c", INTERRUPTED_WAIT, daemon.address(), daemon.pid)
    assert job.stdout == "interrupted\n1 2 3\n"
