"""libh5writer against the real daemon, through c_client.c, with h5py as the judge."""

import contextlib
import json
import os
import re
import signal
import time

import h5py
import numpy as np
import pytest

import h5writerd
import harness
import raw
from c_calls import GROWS, HEADER, LIBRARY, RAGGED, CallError, fails
from network import Relay


def stored(path, name="x"):
    with h5py.File(path) as file:
        return file[name][...]


def counting(shape, dtype="i8"):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def write_chunks(c, dataset, chunks, first=0):
    """By put, submit and stream in turn."""
    for i, chunk in enumerate(chunks, first):
        if i % 3 < 2:
            c(["put", "submit"][i % 3], {dataset: chunk}, chunk=i)
        else:
            c("begin", chunk=i)
            c("write", {dataset: chunk}, step=chunk.nbytes // 7 + 3)
            c("commit")
    c("close")


@pytest.mark.skipif(not LIBRARY.exists(), reason="this build has no shared library")
def test_the_library_exports_its_header_and_nothing_else():
    symbols = harness.run("nm", "-D", "--defined-only", LIBRARY)
    exported = {line.split()[-1] for line in symbols.stdout.splitlines()}
    assert exported == set(re.findall(r"\b(h5writer_\w+)\(", HEADER))
    assert "json_t" not in HEADER


def test_the_example_computes_only_what_is_missing(path):
    example = harness.BUILD / "examples/simulate"
    assert harness.run(example, path).stdout == "computed 1000 of 1000 frames\n"
    harness.ctl("resume", "--from", 990, "--store", path)
    assert harness.run(example, path).stdout == "computed 10 of 1000 frames\n"
    assert np.array_equal(stored(path, "frames")[:, 2, 3], np.arange(1000) + 6)


@pytest.mark.parametrize(
    ("shape", "dtype", "rows", "compression"),
    [
        ((5,), ">i2", 0, None),
        ((50, 3), "<f8", 7, "gzip"),
        ((3, 1_100_003), "<i4", 0, None),
        ((3, 3, 7, 160_001), "<i4", 0, None),
        ((700, 1000), "<f4", 300, None),
        ((3, 300_007), "<i4", 0, "gzip"),
    ],
)
def test_chunks_of_every_layout_read_back(c, path, shape, dtype, rows, compression):
    data = counting(shape, dtype)
    c("open", target=path)
    x = c("require", name="/g//x", type=dtype, shape=shape, rows=rows, compression=compression)
    step = max(rows, 1)
    write_chunks(c, x, [data[at : at + step] for at in range(0, shape[0], step)])
    assert np.array_equal(stored(path, "g/x"), data)
    harness.ctl("verify", "--store", path)


@pytest.mark.parametrize("width", [3, 1_100_003])
def test_ragged_chunks_keep_their_lengths(c, path, width):
    chunks = np.split(counting((4, width), "i4"), [1, 1, 3, 4, 4])
    c("open", target=path)
    write_chunks(c, c("require", name="x", type="int32", shape=[GROWS, width], rows=RAGGED), chunks)
    data = stored(path)
    for chunk, (start, stop) in zip(chunks, stored(path, "x_spans"), strict=True):
        assert np.array_equal(data[start:stop], chunk)


@pytest.mark.parametrize("tile", [(1, 2, 7), (1, 1, 4), (1, 3, 3), (2, 5, 7), (2, 2, 3), (1, 8, 9)])
def test_tiles_that_h5py_chose_are_cut_right(c, path, tile):
    data = counting((8, 5, 7))
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data.shape, "i8", chunks=tile, maxshape=(None,) * 3)[:2] = data[:2]
    harness.ctl("adopt", path)
    c("open", target=path)
    x = c("find", name="x")
    assert c("missing") == [[2, 7]]
    write_chunks(c, x, data[2:], first=2)
    assert np.array_equal(stored(path), data)


def test_records_fill_values_and_attributes_reach_the_file(c, path):
    record = {"size": 8, "fields": [{"name": "a", "offset": 4, "type": "<i4"}]}
    c("open", target=path)
    pairs = c("require", name="pairs", type=json.dumps(record), shape=[2])
    index = c("require", name="index", type="int8", shape=[2], fill=c.file("fill", np.int8(-1)))
    c("put", {pairs: np.int32([0, 7]), index: np.int8(5)}, chunk=1)
    c("attribute", path="", name="note", text="héllo")
    c("attribute", path="index", name="a", type="float64", shape=[2], data=c.file("a", [1.5, 2]))
    c("flush")
    with h5py.File(path) as file:
        assert (file["pairs"][1]["a"], list(file["index"])) == (7, [-1, 5])
        assert (file.attrs["note"], list(file["index"].attrs["a"])) == ("héllo", [1.5, 2])


def test_refusals_name_their_cause_and_change_nothing(c, path):
    x = c.start(path, [3, 2])
    c("put", {x: [1, 2]}, chunk=0)
    with fails("CONFLICT"):
        c("put", {x: [3, 4]}, chunk=0)
    with fails("MISMATCH.*24 bytes.*16"):
        c("put", {x: [1, 2, 3]}, chunk=1)
    with fails("MISMATCH"):
        c("put", {x: [1, 2]}, chunk=3)
    with fails("MISMATCH.*y"):
        c("find", name="y")
    with fails("INCOMPLETE.*1-2"):
        c("finish")
    c("begin", chunk=1)
    with fails("MISMATCH"):
        c("write", {x: [1, 2, 3]}, step=8)
    with fails("MISMATCH"):
        c("commit")
    c("begin", chunk=2)
    c("write", {x: [1, 2]}, step=8)
    c("discard")
    assert (c("missing"), c("status")["committed"]) == ([[1, 2]], 1)
    c("put", {x: [5, 6]}, chunk=0, flags=1)
    c("close")
    assert stored(path).tolist() == [[5, 6], [0, 0], [0, 0]]


def test_a_submitted_chunk_that_fails_is_reported_once(c, path):
    x = c.start(path, [2])
    c("submit", {x: 1}, chunk=9)
    with fails("MISMATCH: submitted chunk 9"):
        c("wait")
    c("wait")
    c("submit", {x: 1}, chunk=8)
    with fails("submitted chunk 8"):
        c("close")


def test_missing_does_not_look_finished_while_the_total_is_unknown(c, path):
    x = c.start(path, [GROWS])
    assert [c("append", {x: n}) for n in (5, 6, 7)] == [0, 1, 2]
    c("drop", chunk=1)
    with fails("UNSUPPORTED.*total"):
        c("missing")
    assert c("committed") == [[0, 0], [2, 2]]


def test_a_fingerprint_is_shared_with_python(c, path):
    h5writerd.open(path, fingerprint={"model": "é", "rate": 0.1, "decay": 1e-5}).close()
    with fails("MISMATCH"):
        c("open", target=path, fingerprint='{"model": "other"}')
    with fails("REJECTED.*JSON"):
        c("open", target=path, fingerprint="plain")
    c("open", target=path, fingerprint='{"rate": 0.10, "decay": 0.00001, "model": "\\u00e9"}')


def test_a_pipeline_survives_a_kill_of_its_private_daemon(c, path):
    data = counting((20_000, 64))
    x = c.start(path, data.shape)
    c("many", {x: data[:10_000]}, count=10_000)
    harness.kill_daemon(path)
    c("many", {x: data[10_000:]}, count=10_000, chunk=10_000)
    c("close")
    assert sorted(c.acks) == list(range(20_000))
    assert any("Connecting again" in notice for notice in c.notices)
    assert np.array_equal(stored(path), data)
    harness.wait_for(lambda: harness.daemon_pid(path) is None)


@pytest.mark.parametrize("width", [1, 400_000])
def test_a_commit_whose_acknowledgement_is_lost_is_stored_once(c, daemon, runtime_dir, path, width):
    with contextlib.closing(Relay(daemon, runtime_dir / "relay")) as relay:
        x = c.start(relay.address, [GROWS, width])
        for n in range(3):
            relay.acks_to_drop = n
            assert c("append", {x: np.full(width, n)}) == n
        c("begin", chunk=3)
        c("write", {x: np.full(width, 3)}, step=1 << 20)
        relay.acks_to_drop = 1
        c("commit")
        assert relay.acks_to_drop == 0
        c("close")
    assert list(stored(path)[:, -1]) == [0, 1, 2, 3]


def test_a_stream_is_lost_with_its_connection_and_can_begin_again(c, path):
    data = counting((1, 2_000_000))
    x = c.start(path, data.shape)
    c("begin", chunk=0)
    c("write", {x: data[0, :1_000_000]}, step=1 << 20)
    harness.kill_daemon(path)
    with fails("UNAVAILABLE.*begin it again"):
        c("write", {x: data[0, 1_000_000:]}, step=1 << 23)
    c("discard")
    c("begin", chunk=0)
    c("write", {x: data}, step=1 << 20)
    c("commit")
    c("close")
    assert np.array_equal(stored(path), data)


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_a_daemon_that_restarts_is_waited_for(c, daemon, start_daemon, path, end):
    x = c.start(path, [GROWS])
    c("append", {x: 1})
    getattr(daemon, end)()
    c.send("append", {x: 2})
    start_daemon(path)
    assert c.receive() == 1


def test_a_store_that_was_deleted_is_neither_waited_for_nor_created(c, path):
    x = c.start(path, [2])
    harness.kill_daemon(path)
    path.unlink()
    with fails("was deleted"):
        c("put", {x: 1}, chunk=0)
    c("close")
    assert not path.exists()


def test_close_publishes_even_after_a_loss_that_was_noticed(c, path):
    x = c.start(path, [2])
    c("put", {x: 7}, chunk=0)
    c("begin", chunk=1)
    harness.kill_daemon(path)
    with fails("UNAVAILABLE"):
        c("write", {x: 8}, step=8)
    c("discard")
    c("close")
    assert list(stored(path)) == [7, 0]
    assert "died" not in harness.ctl("status", status=3).stderr


def test_a_private_daemon_that_was_stopped_stays_stopped(c, path):
    x = c.start(path, [2])
    harness.ctl("stop")
    with fails("UNAVAILABLE.*was stopped"):
        c("put", {x: 1}, chunk=0)
    c("close")
    assert harness.daemon_pid(path) is None


def test_a_silent_daemon_leaves_the_outcome_unknown(c, daemon):
    x = c.start(daemon.address(), [2], timeout=2)
    os.kill(daemon.pid, signal.SIGSTOP)
    with fails("UNKNOWN.*not answered"):
        c("put", {x: 1}, chunk=0)
    os.kill(daemon.pid, signal.SIGCONT)
    c("put", {x: 1}, chunk=0)


def test_an_unknown_outcome_is_not_hidden_behind_an_earlier_rejection(c, daemon):
    x = c.start(daemon.address(), [2], timeout=2)
    c("put", {x: 1}, chunk=0)
    os.kill(daemon.pid, signal.SIGSTOP)  # so that no reply comes within the call
    time.sleep(0.01)  # a chunk that follows a call within a millisecond is held back
    c("submit", {x: 2}, chunk=0)
    os.kill(daemon.pid, signal.SIGCONT)
    harness.wait_for(
        lambda: harness.ctl_json("stats", daemon.store)["store"]["rejections"], "the rejection"
    )
    os.kill(daemon.pid, signal.SIGSTOP)
    c("submit", {x: 2}, chunk=1)
    with fails("UNKNOWN.*chunk 1.*1 more"):
        c("wait")


def test_it_never_reconnects_to_another_store(c, start_daemon, path, runtime_dir):
    address = f"unix://{runtime_dir}/shared"
    first = start_daemon(path, "--listen", address)
    x = c.start(address, [2])
    first.stop()
    start_daemon(path.with_name("other.h5"), "--listen", address)
    with fails("MISMATCH.*store"):
        c("put", {x: 1}, chunk=0)


def test_a_producer_from_before_a_rollback_is_refused_after_reconnecting(c, path):
    x = c.start(path, [2])
    c("put", {x: 1}, chunk=0)
    harness.ctl("resume", "--from", 0)
    harness.kill_daemon(path)
    with fails("CONFLICT"):
        c("put", {x: 1}, chunk=0)


def test_paths_and_runtime_folders_may_be_long(tmp_path):
    folder = tmp_path / ("é " * 60) / ("x" * 150)
    folder.mkdir(parents=True)
    (tmp_path / "link.h5").symlink_to(folder / "store.h5")
    env = {"H5WRITERD_RUNTIME_DIR": str(folder / "run")}
    harness.run(harness.BUILD / "examples/simulate", tmp_path / "link.h5", env=env)
    status = harness.ctl_json("status", "--store", tmp_path / "link.h5", env=env)
    assert (status["store"], status["complete"]) == (str(folder / "store.h5"), True)


@pytest.fixture
def remote(start_daemon, path, tmp_path):
    certificate, key = raw.certificate(tmp_path, "daemon")
    (tmp_path / "token").write_text("secret\n")
    listen = ("--listen", "tcp://127.0.0.1:0", "--listen", "tls://127.0.0.1:0")
    tls = ("--tls-cert", certificate, "--tls-key", key)
    daemon = start_daemon(path, *listen, *tls, "--token-file", tmp_path / "token")
    daemon.certificate = certificate
    return daemon


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_chunks_cross_the_network(c, remote, path, scheme):
    data = counting((3, 700_000))
    options = {"token": " secret\r\n", "cafile": remote.certificate}
    write_chunks(c, c.start(remote.address(scheme), data.shape, **options), data)
    assert np.array_equal(stored(path), data)


def test_a_wrong_token_or_certificate_is_denied(c, remote, tmp_path):
    tls = remote.address("tls")
    with fails("DENIED.*H5WRITERD_TOKEN"):
        c("open", target=remote.address("tcp"))
    with fails("DENIED.*token is wrong"):
        c("open", target=remote.address("tcp"), token="guess")
    for cafile in (None, raw.certificate(tmp_path, "other")[0]):
        with fails("DENIED.*certificate"):
            c("open", target=tls, token="secret", cafile=cafile)
    with fails("DENIED.*hostname mismatch"):
        by_name = tls.replace("127.0.0.1", "localhost")
        c("open", target=by_name, token="secret", cafile=remote.certificate)
    with fails("tcp://"):
        c("open", target=remote.address("tcp").replace("tcp", "tls"), token="secret")


def test_a_broken_tls_connection_raises_no_signal(c, remote):
    options = {"token": "secret", "cafile": remote.certificate, "timeout": 2}
    x = c.start(remote.address("tls"), [1, 2_000_000], **options)
    c("begin", chunk=0)
    remote.kill()
    with fails("UNAVAILABLE"):
        c("write", {x: counting(2_000_000)}, step=1 << 24)
    c("discard")


@pytest.mark.parametrize("client", ["C", "Python"])
def test_overwrite_replaces_a_foreign_file_but_not_at_a_restart(c, path, client):
    def write_foreign():
        path.unlink(missing_ok=True)
        with h5py.File(path, "w") as file:
            file["x"] = [7]

    write_foreign()
    if client == "C":
        c("open", target=path, overwrite=1)
    else:
        store = h5writerd.open(path, overwrite=True)
    assert harness.ctl_json("status", "--store", path)["datasets"] == {}
    harness.kill_daemon(path)
    write_foreign()
    with pytest.raises((CallError, h5writerd.Error), match="replaced"):
        c("status") if client == "C" else store.status()
    assert list(stored(path)) == [7]
