"""The Python client among other processes: its private daemon, other producers, and readers."""

import multiprocessing
import os
import pickle
import re
import resource
import signal
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import h5py
import numpy as np
import pytest

import h5writerd
import harness
import ledger
from h5writerd import Unavailable


def python(code, *arguments):
    command = [sys.executable, "-c", code, *map(str, arguments)]
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True)


def column(path, name="x"):
    with h5py.File(path) as file:
        return file[name][()].tolist()


def test_a_private_daemon_ends_with_its_last_client_and_leaves_no_zombie(path):
    first, second = h5writerd.open(path), h5writerd.open(path)
    process = Path(f"/proc/{first.status()['pid']}")
    first.close()
    second.put(0, x=1)
    second.close()
    assert not process.exists()
    with h5py.File(path, "r+") as file:
        assert file["x"][0] == 1
    with pytest.raises(Unavailable, match="closed"):
        second.put(1, x=1)


def test_a_private_daemon_that_dies_is_started_again(path, caplog):
    with h5writerd.open(path) as store:
        for i in range(60):
            store.submit(i, x=np.full(100_000, i), n=i)
            if i % 20 == 10:
                process = Path(f"/proc/{harness.kill_daemon(path)}")
                store.status()
    assert "reconnecting" in caplog.text
    assert not process.exists()
    assert [row[-1] for row in column(path)] == column(path, "n") == list(range(60))


def test_threads_that_share_a_store_ride_out_its_daemons_deaths(path):
    def work(thread):
        for i in range(thread, 400, 4):
            arrays = {"x": np.full(50_000 if i % 10 == 0 else 3, i), "n": i}
            if thread % 2:
                store.submit(i, arrays)
            else:
                store.put(i, arrays)
                assert store.get(i)["x"][-1] == i
            if i % 53 == 0:
                harness.kill(store.status()["pid"])

    with h5writerd.open(path) as store:
        store.require_dataset("x", (None,), "i8", rows="ragged")
        store.require_dataset("n", (400,), "i8")
        with ThreadPoolExecutor(4) as pool:
            list(pool.map(work, range(4)))
        store.finish()
    rows = column(path)
    assert [rows[stop - 1] for _, stop in column(path, "x_spans")] == list(range(400))
    assert len(rows) == 40 * 50_000 + 360 * 3


def test_a_private_daemon_that_was_stopped_stays_stopped(path):
    with h5writerd.open(path, timeout=None) as store:
        store.put(0, x=1)
        harness.ctl("stop", "--store", path)
        for _ in range(2):
            with pytest.raises(Unavailable, match="stop"):
                store.put(1, x=2)
    assert column(path) == [1]


def test_a_restart_never_creates_or_joins_another_store(path):
    store = h5writerd.open(path)
    store.put(0, x=1)
    harness.kill_daemon(path)
    for each in path.parent.iterdir():
        each.unlink()
    with pytest.raises(Unavailable):
        store.put(1, x=2)
    assert not path.exists()
    with h5writerd.open(path) as other:
        with pytest.raises(h5writerd.Mismatch):
            store.put(1, x=2)
        assert list(other) == []
    store.close()


def test_only_the_first_start_overwrites(path):
    h5py.File(path, "w").close()
    with h5writerd.open(path, overwrite=True) as store:
        store.put(0, x=1)
        harness.kill_daemon(path)
        assert store.append(x=2) == 1
        pickled = pickle.dumps(store)
        harness.kill_daemon(path)
        path.unlink()
        path.write_text("notes")
        for client in (store, pickle.loads(pickled)):
            with pytest.raises(h5writerd.Error):
                client.put(2, x=3)
    assert path.read_text() == "notes"


def test_an_overwrite_that_the_file_cannot_show_yet_is_a_warning(start_daemon, path, caplog):
    with h5writerd.open(path) as store:
        store.put(0, x=7)
    daemon = start_daemon(path)
    room = 4096  # for the manifest, but not for a header
    resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    with h5writerd.open(path, overwrite=True) as store:
        assert "h5py still sees" in caplog.text and "ulimit -f" in caplog.text
        assert column(path) == [7]
        resource.prlimit(daemon.pid, resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY,) * 2)
        store.put(0, x=1)
    assert column(path) == [1]


def test_clients_that_have_closed_take_no_room_in_the_manifest(daemon, path):
    for i in range(5):
        with h5writerd.open(path) as store:
            store.submit(i, x=i)
    with h5writerd.open(path) as store:
        ledger.compact(store, path)
        names = re.findall(r'\["serial","(\w+)"', ledger.manifest_of(path).read_text())
    assert len(set(names)) == 1


def test_a_private_daemon_takes_the_place_of_one_that_stays_dead(daemon, path):
    with h5writerd.open(path, timeout=2) as store:
        assert store.status()["pid"] == daemon.pid
        daemon.kill()
        store.put(0, x=1)
    assert column(path) == [1]


def test_what_the_daemon_found_at_its_start_is_logged(path, caplog):
    with h5writerd.open(path) as store:
        store.put(0, x=1)
    path.unlink()
    h5writerd.open(path).close()
    assert "manifest" in caplog.text


def test_a_file_that_is_no_store_is_left_alone(path):
    h5py.File(path, "w").close()
    before = path.read_bytes()
    with pytest.raises(h5writerd.Error, match="adopt"):
        h5writerd.open(path)
    assert path.read_bytes() == before


def test_a_second_daemon_is_refused_naming_the_first(path):
    with h5writerd.open(path) as store:
        refusal = harness.run(harness.DAEMON, "--store", path, status=3).stderr
        assert str(store.status()["pid"]) in refusal
        store.put(0, x=1)


CLAIMER = """
import sys, time, numpy, h5writerd
with h5writerd.open(sys.argv[1]) as store:
    for i in store.claim():
        with store.chunk(i) as chunk:
            chunk.write("x", numpy.full((3, 20_000), i))
            print(i, flush=True)
            time.sleep(float(sys.argv[2]))
            chunk.write("x", numpy.full((1, 20_000), i))
"""


def test_three_producers_finish_the_work_of_one_that_dies_in_mid_chunk(path):
    with h5writerd.open(path) as store:
        store.require_dataset("x", (100, 4, 20_000), "i4", fillvalue=-1)
        with python(CLAIMER, path, 600) as doomed:
            held = int(doomed.stdout.readline())
            others = [python(CLAIMER, path, 0) for _ in range(3)]
            try:
                harness.wait_for(lambda: store.missing() == [held], "all the other chunks")
                store.flush()
                with h5py.File(path) as file:
                    assert (file["x"][held] == -1).all()
            finally:
                doomed.kill()
        done = "".join(each.communicate(timeout=harness.PATIENCE)[0] for each in others)
    assert [each.returncode for each in others] == [0, 0, 0]
    assert sorted(map(int, done.split())) == list(range(100))
    with h5py.File(path) as file:
        assert (file["x"][()] == np.arange(100)[:, None, None]).all()


def write_row(dataset, i):
    dataset[i] = np.full(300_000, i)


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_a_dataset_can_be_handed_to_a_process_pool(path, method):
    with h5writerd.open(path) as store:
        dataset = store.require_dataset("x", (12, 300_000), "i8", compression="zstd")
        write_row(dataset, 0)
        with ProcessPoolExecutor(2, multiprocessing.get_context(method)) as pool:
            list(pool.map(write_row, [dataset] * 11, range(1, 12)))
        assert dataset[:, -1].tolist() == list(range(12))


def test_a_forked_child_is_a_client_of_its_own_and_waits_for_its_submits(path):
    def submit(chunks):
        for i in chunks:
            store.submit(i, x=i)

    with h5writerd.open(path) as store:
        submit(range(500))
        child = multiprocessing.get_context("fork").Process(target=submit, args=[range(500, 1000)])
        child.start()
        submit(range(1000, 1500))
        child.join()
    assert column(path) == list(range(1500))


def test_a_process_that_exits_without_close_waits_for_its_submits(path):
    code = "import sys, h5writerd\ns = h5writerd.open(sys.argv[1])\n"
    harness.run(sys.executable, "-c", code + "for i in range(2000): s.submit(i, x=i)", path)
    assert harness.daemon_pid(path) is None
    assert column(path) == list(range(2000))


def test_a_copy_from_before_a_rollback_cannot_write(path):
    with h5writerd.open(path) as store:
        store.put(0, x=1)
        pickled = pickle.dumps(store)
    harness.ctl("resume", "--from", 0, "--store", path)
    with pickle.loads(pickled) as copy, pytest.raises(h5writerd.Conflict):
        copy.put(0, x=1)


def test_a_notebook_may_hold_the_file_open_through_a_run(path):
    with h5writerd.open(path) as store:
        store.put(0, x=0)
    with h5py.File(path) as notebook:
        with h5writerd.open(path) as store:
            for i in range(1, 50):
                store.put(i, x=i)
                store.flush()
        assert list(notebook["x"]) == [0]
        code = "import sys, h5py; print(*h5py.File(sys.argv[1])['x'])"
        shown = harness.run(sys.executable, "-c", code, path).stdout
    assert shown.split() == [str(i) for i in range(50)]


def test_a_store_goes_on_after_an_interrupt(daemon, path):
    def interrupt(*_):
        raise KeyboardInterrupt

    data = np.arange(4 << 20)
    with h5writerd.open(path) as store:
        store.require_dataset("x", (1, data.size), "i8")
        os.kill(daemon.pid, signal.SIGSTOP)
        before = signal.signal(signal.SIGUSR1, interrupt)
        code = f"import os, time; time.sleep(0.2); os.kill({os.getpid()}, {signal.SIGUSR1:d})"
        with python(code), pytest.raises(KeyboardInterrupt):
            store.put(0, x=-data)
        signal.signal(signal.SIGUSR1, before)
        os.kill(daemon.pid, signal.SIGCONT)
        store.put(0, x=data)
        assert np.array_equal(store["x"][0], data)


def test_a_silent_daemon_leaves_the_outcome_unknown(daemon):
    with h5writerd.open(daemon.address(), timeout=1) as store:
        store.put(0, x=1)
        os.kill(daemon.pid, signal.SIGSTOP)
        harness.wait_for(lambda: ") T" in Path(f"/proc/{daemon.pid}/stat").read_text())
        started = time.monotonic()
        with pytest.raises(h5writerd.OutcomeUnknown):
            store.put(1, x=2)
        assert time.monotonic() - started >= 1
        os.kill(daemon.pid, signal.SIGCONT)
        store.put(1, x=2)
