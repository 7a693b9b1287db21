"""Shared tiles with gaps: the file holds each once, and a publish writes only what has changed."""

import re
from pathlib import Path

import h5py
import numpy as np
import pytest

import h5writerd
import ledger
from harness import ctl, ctl_json

TOTAL = 2048  # of 4 KiB, in 128 tiles
SIZE = TOTAL * 4096


def row(chunk):
    return np.full(1024, chunk, "f4")


def put_all(store, chunks):
    store.require_dataset("x", (TOTAL, 1024), "f4")
    for future in [store.submit(chunk, x=row(chunk)) for chunk in chunks]:
        future.result()
    store.flush()


def assert_rows(dataset, chunks):
    expected = np.full(dataset.shape, np.nan, "f4")
    for chunk in chunks:
        expected[chunk] = chunk
    np.testing.assert_array_equal(dataset[:], expected)


def moved_by(daemon, action):
    """The bytes that the daemon reads and writes meanwhile."""

    def count():
        text = Path(f"/proc/{daemon.pid}/io").read_text()
        return sum(map(int, re.findall(r"^[rw]char: (\d+)", text, re.MULTILINE)))

    before = count()
    action()
    return count() - before


def test_a_publish_leaves_unchanged_tiles_alone_also_after_a_restart(start_daemon, path):
    chunks = list(range(0, TOTAL, 2))
    for more in (1, 3):
        daemon = start_daemon(path)
        with h5writerd.open(daemon.address()) as store:
            put_all(store, chunks if more == 1 else [])
            assert moved_by(daemon, lambda: put_all(store, [more])) < SIZE / 10  # noqa: B023
        daemon.stop()
        assert path.stat().st_blocks * 512 < 1.1 * SIZE
    with h5py.File(path) as file:
        assert_rows(file["x"], [*chunks, 1, 3])


def test_replaced_ragged_chunks_are_paid_for_once(daemon, path):
    def tokens(chunk, round):
        return np.full(1000, chunk + round * TOTAL, "i4")

    with h5writerd.open(daemon.address()) as store:
        store.require_dataset("t", (None,), "i4", rows="ragged")
        for round, step in enumerate((1, 8)):
            for chunk in range(0, TOTAL, step):
                store.submit(chunk, t=tokens(chunk, round), replace=round > 0)
            store.flush()
        store.attrs["note"] = 1
        store.flush()

        def change_attribute():
            store.attrs["note"] = 2
            store.flush()

        assert moved_by(daemon, change_attribute) < SIZE / 10
    with h5py.File(path) as file:
        values = file["t"][:]
        for chunk, (start, stop) in enumerate(file["t_spans"][:]):
            assert np.array_equal(values[start:stop], tokens(chunk, chunk % 8 == 0))
            values[start:stop] = file["t"].fillvalue
        assert (values == file["t"].fillvalue).all()


def test_a_reader_keeps_its_gaps_while_they_are_filled_also_by_the_next_daemon(start_daemon, path):
    daemon = start_daemon(path)
    with h5writerd.open(daemon.address()) as store:
        put_all(store, range(0, TOTAL, 4))
    with h5py.File(path, rdcc_nbytes=0) as file:
        for first in (1, 2):
            with h5writerd.open(daemon.address()) as store:
                put_all(store, range(first, 64, 4))
            daemon.kill()
            daemon = start_daemon(path)
            assert_rows(file["x"], range(0, TOTAL, 4))


@pytest.mark.parametrize("end", ["stop", "kill"])
def test_a_missing_row_that_h5py_has_written_is_kept_as_an_edit(daemon, path, end):
    with h5writerd.open(daemon.address()) as store:
        put_all(store, [0, 2])
    getattr(daemon, end)()
    path.chmod(0o644)
    with h5py.File(path, "r+") as file:
        file["x"][1] = 1
    assert "adopted as it is now" in " ".join(ctl_json("resume", "--store", path)["notices"])
    with h5writerd.open(path) as store:
        put_all(store, [3])
    ctl("verify", "--store", path)
    with h5py.File(path) as file:
        assert_rows(file["x"], range(4))


def test_a_backup_whose_gaps_hold_other_bytes_is_not_trusted(daemon, path):
    with h5writerd.open(daemon.address()) as store:
        store.require_dataset("x", (TOTAL, 1024), "f4")
        store.require_dataset("large", (TOTAL, 1 << 16), "f8")
        store.flush()
        superblock = path.read_bytes()[:48]
        with h5py.File(path):  # keeps that header from being written over
            # Too much for the manifest to carry, or a start would write the fill again.
            store.put(0, x=row(0), large=np.zeros(1 << 16))
            store.flush()
    daemon.kill()
    with h5py.File(path) as file:
        tile = file["x"].id.get_chunk_info(0).byte_offset
    lines = ledger.lines_of(path)
    sealed = max(n for n, line in enumerate(lines) if b'["seal"' in line)
    ledger.manifest_of(path).write_bytes(b"".join(lines[: sealed + 1]))
    ledger.overwrite(path, 0, superblock)
    ledger.overwrite(path, tile + 10 * 4096, b"what this place once held")
    ctl("resume", "--store", path)
    with h5py.File(path) as file:
        assert_rows(file["x"], [0])


@pytest.mark.parametrize("rounds", [1, 4])
def test_a_restored_backup_keeps_its_chunks_although_their_tiles_have_moved(daemon, path, rounds):
    """From the second round on, other tiles lie where the backup has those chunks."""
    order = np.random.default_rng(rounds).permutation(TOTAL).reshape(8, -1).tolist()
    with h5writerd.open(daemon.address()) as store:
        put_all(store, order[0])
        backup = path.read_bytes()
        for chunks in order[1 : 1 + rounds]:
            put_all(store, chunks)
    daemon.stop()
    path.write_bytes(backup)
    assert "Lost: chunks" in " ".join(ctl_json("resume", "--store", path)["notices"])
    with h5py.File(path) as file:
        assert_rows(file["x"], order[0])
    with h5writerd.open(path) as store:
        put_all(store, store.missing())
    ctl("verify", "--store", path)
    with h5py.File(path) as file:
        assert_rows(file["x"], range(TOTAL))


@pytest.mark.parametrize("seed", range(4))
def test_chunks_of_equal_bytes_never_give_two_restored_tiles_one_place(daemon, path, seed):
    order = np.random.default_rng(seed).permutation(512).reshape(32, -1).tolist()
    with h5writerd.open(daemon.address()) as store:
        store.require_dataset("x", (512, 1024), "f4")
        for round, chunks in enumerate(order[:8]):
            for chunk in chunks:
                store.submit(chunk, x=row(1))
            store.flush()
            if round == 0:
                backup = path.read_bytes()
    daemon.stop()
    path.write_bytes(backup)
    # Equal bytes can hide where a tile lay. The start must then refuse, and not lose its chunks.
    start = ctl("resume", "--store", path, status=None)
    with h5py.File(path) as file:
        assert (file["x"][sorted(order[0])] == 1).all()
    if start.returncode != 0:
        assert "moved data that it shows" in start.stderr
        ctl("repair", path, "--discard-edits")
    with h5py.File(path) as file:
        rows = file["x"]
        places = [rows.id.get_chunk_info(n).byte_offset for n in range(rows.id.get_num_chunks())]
        assert len(set(places)) == len(places)
        kept = rows[:, 0] == 1
    with h5writerd.open(path) as store:
        for chunk in store.missing():
            store.submit(chunk, x=row(2))
    with h5py.File(path) as file:
        assert kept.any() and (file["x"][:] == np.where(kept, 1, 2)[:, None]).all()


def test_adopted_rows_without_checksums_stay_where_a_backup_has_them(start_daemon, path):
    values = np.stack([row(chunk + 1) for chunk in range(64)])
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=values, chunks=(16, 1024), fillvalue=np.nan)
    ctl("adopt", path)
    with h5py.File(path, "r+") as file:
        file.attrs["note"] = 1
    daemon = start_daemon(path)
    with h5writerd.open(daemon.address()) as store:
        store.attrs["note"] = 2
    backup = path.read_bytes()
    ctl("resume", "--from", 40, "--store", path)
    ctl("trim", "--store", path)
    daemon.stop()
    path.write_bytes(backup)
    ctl("repair", path, "--discard-edits")  # which applies the rollback to it
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["x"][:40], values[:40])
