"""I5: what a request gets when it is sent again, and what a put may not overwrite."""

import os
import tempfile
from pathlib import Path

import h5py
import numpy as np
import pytest

import h5writerd
import ledger
import raw
from harness import ctl, ctl_json
from raw import APPEND, REPLACE, greeted

CLIENT = "00000000000000c1"
OLD, NEW = b"o" * 8, b"n" * 8


def exchange(daemon, *frames, client=CLIENT):
    """Sends the requests on a new connection of the client, and gives the replies."""
    with greeted(daemon.address(), client=client) as wire:
        replies = []
        for frame in frames:
            wire.send(frame)
            replies.append(wire.receive()[1])
        return replies


def declare(daemon, chunks):
    with greeted(daemon.address()) as wire:
        return wire.define("x", chunks, len(OLD))


def stored(daemon):
    daemon.stop()
    with h5py.File(daemon.store) as file:
        return [row.tobytes() for row in file["x"]]


@pytest.mark.parametrize("between", ["nothing", "kill", "compaction and kill"])
@pytest.mark.parametrize("was_writing", [True, False])
def test_a_rejected_replace_stays_rejected_when_it_is_resent(
    daemon, start_daemon, path, between, was_writing
):
    dataset = declare(daemon, 1)
    if not was_writing:
        daemon.stop()
        daemon = start_daemon(path)
    older, newer = raw.put(5, dataset, 0, OLD, REPLACE), raw.put(6, dataset, 0, NEW, REPLACE)
    rejection, acknowledged = exchange(daemon, older.replace(OLD, b"damaged!"), newer)
    assert rejection["error"] == "refused" and acknowledged == 0
    if "compaction" in between:
        with h5writerd.open(daemon.address()) as store:
            ledger.compact(store, path)
    if "kill" in between:
        daemon.kill()
        daemon = start_daemon(path)

    again, acknowledged = exchange(daemon, older, newer)
    assert stored(daemon) == [NEW]
    assert again["error"] == "refused" and acknowledged == 0
    assert "kill" in between or again == rejection


@pytest.mark.parametrize("chunk", [2**62, 2**64 - 1])
def test_the_rejection_of_a_huge_chunk_number_leaves_a_manifest_that_replays(daemon, path, chunk):
    dataset = declare(daemon, 1)
    rejection, _ = exchange(daemon, raw.put(5, dataset, chunk, OLD), raw.put(6, dataset, 0, NEW))
    assert rejection["error"] == "mismatch" and stored(daemon) == [NEW]
    assert ctl_json("status", "--store", path)["complete"]


def test_a_request_that_changed_nothing_changes_nothing_when_it_is_resent(start_daemon, path):
    daemon = start_daemon(path)
    declare(daemon, 1)
    daemon.stop()
    definition = {"name": "x", "type": "|u1", "shape": [1, len(OLD)], "rows": None}
    requests = raw.message(5, "define", datasets=[definition]), raw.message(6, "delete", name="x")
    for _ in range(2):
        daemon = start_daemon(path)
        exchange(daemon, *requests)
        daemon.kill()
    ctl("resume", "--store", path)
    with h5py.File(path) as file:
        assert "x" not in file


@pytest.fixture
def memory_path():
    """A place for a store where a sync costs nothing."""
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        yield Path(folder, "store.h5")


def test_an_append_is_stored_once_however_many_clients_come_between(start_daemon, memory_path):
    daemon = start_daemon(memory_path)
    append = raw.put(5, declare(daemon, None), 0, OLD, APPEND)
    assert exchange(daemon, append) == [0]
    for client in range(0x1000, 0x1000 + 16_400):
        exchange(daemon, raw.message(5, "open"), client=f"{client:016x}")
    assert exchange(daemon, append) == [0]
    assert stored(daemon) == [OLD]


def test_a_client_that_has_left_takes_no_room_in_the_manifest(daemon, start_daemon, path):
    dataset = declare(daemon, 2)
    stays = "00000000000000c2"
    exchange(daemon, raw.put(5, dataset, 0, OLD), raw.message(6, "bye", floor=6))
    exchange(daemon, raw.put(5, dataset, 1, OLD), raw.message(6, "bye", floor=5), client=stays)
    daemon.kill()
    with h5writerd.open(path) as store:
        ledger.compact(store, path)
    manifest = ledger.manifest_of(path).read_text()
    assert CLIENT not in manifest and stays in manifest


@pytest.fixture
def second_pass(path):
    """A run with chunks 0 and 1 complete and chunk 2 begun, to which `norm` is then added."""
    with h5writerd.open(path) as store:
        store.require_dataset("x", (3, 4), "f4")
        store.require_dataset("y", (3,), "i4")
        store.put(0, x=np.ones(4), y=1)
        store.put(1, x=np.ones(4), y=1)
        store.put(2, x=np.ones(4))
        store.require_dataset("norm", (3,), "f4")
    return path


@pytest.mark.parametrize("between", ["nothing", "compaction", "edit", "rollback and undo"])
def test_what_was_once_complete_needs_replace(second_pass, between):
    if between == "compaction":
        with h5writerd.open(second_pass) as store:
            ledger.compact(store, second_pass)
    elif between == "edit":
        with h5py.File(second_pass, "a") as file:
            file.attrs["note"] = 1
    elif between == "rollback and undo":
        ctl("resume", "--from", 0, "--store", second_pass)
        ctl("undo", "--store", second_pass)
    with h5writerd.open(second_pass) as store:
        for parts in ({"x": np.zeros(4)}, {"norm": 2, "y": 0}):
            with pytest.raises(h5writerd.Conflict, match="replace=True"):
                store.put(0, parts)
        store.put(1, x=np.zeros(4), replace=True)
        store.put(2, x=np.zeros(4))
    with h5py.File(second_pass) as file:
        assert file["x"][:, 0].tolist() == [1, 0, 0] and file["y"][0] == 1


def test_a_second_pass_may_repeat_the_first_and_redo_what_was_dropped(second_pass):
    ctl("resume", "--from", 1, "--store", second_pass)
    with h5writerd.open(second_pass) as store:
        store.put(0, x=np.ones(4), y=1, norm=2)
        store.put(1, x=np.zeros(4))
        store.put(1, x=np.full(4, 3), y=3, norm=6)
        assert list(store.missing()) == [2]
    with h5py.File(second_pass) as file:
        assert file["x"][:2, 0].tolist() == [1, 3] and file["norm"][:2].tolist() == [2, 6]


def test_a_chunk_stays_protected_if_a_dataset_is_declared_while_it_is_rolled_back(path):
    with h5writerd.open(path) as store:
        store.put(0, x=1)
    ctl("resume", "--from", 0, "--store", path)
    with h5writerd.open(path) as store:
        store.require_dataset("norm", (None,), "f4")
    ctl("undo", "--store", path)
    with h5writerd.open(path) as store, pytest.raises(h5writerd.Conflict):
        store.put(0, x=2)


@pytest.mark.parametrize("harm", ["rot", "cut"])
def test_losing_a_chunk_of_a_second_pass_costs_nothing_of_the_first(path, harm):
    ledger.write(path, range(3), total=3)
    with h5writerd.open(path) as store:
        store.require_dataset("second", (3, ledger.WIDTH), "f4")
        store.require_dataset("beside", (3,), "i4")
        for i in range(3):
            store.put(i, second=np.full(ledger.WIDTH, i), beside=7)
    with h5py.File(path) as file:
        last = max(range(3), key=lambda i: file["second"].id.get_chunk_info(i).byte_offset)
        address = file["second"].id.get_chunk_info(last).byte_offset
    if harm == "rot":
        ledger.flip(path, address)
        assert ctl_json("verify", "--drop-bad", "--store", path, status=1)["dropped"] == [
            [last] * 2
        ]
    else:
        os.truncate(path, address + 10)
        ctl("repair", path, status=None)
    with h5writerd.open(path) as store, h5py.File(path) as file:
        assert last in store.missing() and file["beside"][last] == 0
        for i in range(3):
            assert np.array_equal(file["logits"][i], ledger.arrays(i)["logits"])


def test_a_damaged_ragged_chunk_takes_its_span_with_it(path):
    with h5writerd.open(path, total=1) as store:
        store.require_dataset("tokens", (None,), "u1", rows="ragged")
        store.put(0, tokens=np.frombuffer(b"some rare text", "u1"))
        store.require_dataset("second", (1,), "i4")
    ledger.flip(path, path.read_bytes().index(b"some rare text"))
    ctl("verify", "--drop-bad", "--store", path, status=1)
    with h5py.File(path) as file:
        assert file["tokens_spans"][0, 0] == -1


def test_a_resent_overwrite_gets_its_first_result_although_others_have_come(daemon):
    declare(daemon, 1)
    overwrite = raw.message(5, "open", overwrite=True)
    first = exchange(daemon, overwrite)
    with greeted(daemon.address()):
        assert exchange(daemon, overwrite)[0].get("epoch") == first[0]["epoch"] == 1
