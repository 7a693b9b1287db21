"""open(readonly=True) never creates or changes anything."""

import os
import pickle
import shutil
import sys
import threading

import numpy as np
import pytest

import h5writerd
import harness
import ledger
from h5writerd import Mismatch, Rejected


@pytest.fixture
def written(path):
    with h5writerd.open(path) as store:
        store.require_dataset("x", (None, 2), "i4")[:2] = [[1, 2], [3, 4]]
        store["whole"], store.attrs["a"] = [1, 2], 1
    return path


def stream(store):
    with store.chunk(2) as chunk:
        chunk.write("x", [5, 6])


CHANGES = [
    lambda store: store.put(2, x=[5, 6]),
    lambda store: store.put(2, unknown=1),
    lambda store: store.submit(2, x=[5, 6]),
    lambda store: store.append(x=[5, 6]),
    stream,
    lambda store: store.drop(0),
    lambda store: store.finish(2),
    lambda store: store.resize(9),
    lambda store: store.claim(),
    lambda store: store.require_dataset("y", (None,), "i4"),
    lambda store: store.__setitem__("whole", [3]),
    lambda store: store.__setitem__("large", np.zeros(100_000)),
    lambda store: store.__delitem__("x"),
    lambda store: store["x"].__setitem__(2, [5, 6]),
    lambda store: store["whole"].__setitem__(..., [5, 6]),
    lambda store: store.attrs.update(b=1),
    lambda store: store.attrs.__delitem__("a"),
    lambda store: store["x"].attrs.create("b", 1),
    lambda store: pickle.loads(pickle.dumps(store["x"])).__setitem__(2, [5, 6]),
    lambda store: pickle.loads(pickle.dumps(store.attrs)).update(b=1),
]


def read_and_try_to_change(store):
    assert store["x"][:].tolist() == [[1, 2], [3, 4]]
    assert (store.committed(), store.attrs["a"], next(store.follow())) == ([0, 1], 1, 0)
    for change in CHANGES:
        with pytest.raises(Rejected, match="opened read-only"):
            change(store)
    store.flush()


@pytest.mark.parametrize("way", ["path", "root"])
def test_neither_it_nor_its_copies_change_a_byte(written, start_daemon, way):
    target = written
    if way == "root":
        target = f"{start_daemon(written.parent).address()}?file={written.name}"
    before = ledger.fingerprint(written.parent)
    with h5writerd.open(target, total=2, fingerprint="new", readonly=True) as store:
        read_and_try_to_change(store)
        with pickle.loads(pickle.dumps(store)) as copy:
            read_and_try_to_change(copy)
        if (child := os.fork()) == 0:
            try:
                read_and_try_to_change(store)
                store.close()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(child, 0)[1] == 0
    harness.wait_for(lambda: ledger.fingerprint(written.parent) == before, "the same files")


def test_it_checks_the_total_and_the_fingerprint(path):
    h5writerd.open(path, total=3, fingerprint={"model": "a"}).close()
    h5writerd.open(path, "r", total=3, fingerprint={"model": "a"}).close()
    for wrong in ({"total": 4}, {"fingerprint": {"model": "b"}}, {"overwrite": True}):
        with pytest.raises(Mismatch):
            h5writerd.open(path, readonly=True, **wrong)


@pytest.mark.parametrize("name", ["store.h5", "folder/store.h5"])
def test_a_missing_store_is_named_and_not_made(tmp_path, start_daemon, name):
    with pytest.raises(FileNotFoundError, match=f"no store at {tmp_path / name}") as raised:
        h5writerd.open(tmp_path / name, readonly=True)
    assert isinstance(raised.value, h5writerd.Unavailable)
    with pytest.raises(h5writerd.Error, match="no store|No such file") as raised:
        h5writerd.open(f"{start_daemon(tmp_path).address()}?file={name}", readonly=True)
    assert "no daemon" not in str(raised.value)
    assert os.listdir(tmp_path) == []


def test_an_empty_file_is_not_made_a_store(path):
    path.touch()
    with pytest.raises(h5writerd.Error):
        h5writerd.open(path, readonly=True)
    assert (os.listdir(path.parent), path.read_bytes()) == ([path.name], b"")


@pytest.mark.skipif(not shutil.which("setpriv"), reason="needs setpriv, to give up root's rights")
def test_it_reads_a_store_that_it_may_not_write(written):
    for file in written.parent.iterdir():
        file.chmod(0o444)
    written.parent.chmod(0o555)
    before = ledger.fingerprint(written.parent)
    plain = ["setpriv", "--bounding-set=-dac_override,-fowner"] if os.geteuid() == 0 else []
    code = "import sys, h5writerd; print(h5writerd.open(sys.argv[1], 'r')['x'][1])"
    try:
        result = harness.run(*plain, sys.executable, "-c", code, written)
    finally:
        written.parent.chmod(0o755)
    assert (result.stdout, result.stderr) == ("[3 4]\n", "")
    assert ledger.fingerprint(written.parent) == before


def test_a_reader_leaves_a_killed_service_time_to_return(written, start_daemon, monkeypatch):
    monkeypatch.setattr("h5writerd._connection.peer._GRACE_SECONDS", 0)  # that of a producer
    daemon = start_daemon(written)
    with h5writerd.open(written, readonly=True) as store:
        daemon.kill()
        successors = []
        with monkeypatch.context() as patch:
            patch.setattr(
                "h5writerd._connection.private_daemon.start", lambda *_: pytest.fail("it took over")
            )
            timer = threading.Timer(0.1, lambda: successors.append(start_daemon(written)))
            timer.start()
            pid = store.status()["pid"]
        timer.join()
        assert pid == successors[0].pid
