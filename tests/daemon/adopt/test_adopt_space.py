"""The space of an edited or adopted file is used again, but none that anything still needs.

A clean stop punches holes in free space, so stock h5py notices any block that was freed wrongly.
"""

import itertools
import os
import random

import h5py
import numpy as np
import pytest

import h5writerd
import ledger
from harness import ctl
from samples import contents, is_killed, noise

WIDTH = 65536  # a row has 256 KiB, and a tile to itself
ROWS = 24
DATA_SIZE = ROWS * WIDTH * 4
WORDS = [f"word {number}" * 9 for number in range(9000)]  # too many for the header


def write_rows(path, seed, width=WIDTH):
    with h5writerd.open(path) as store:
        for i in range(ROWS):
            store.put(i, x=noise(width, seed=seed + i), replace=True)
            store.flush()


def assert_rows(file, seed, width=WIDTH):
    np.testing.assert_array_equal(file["x"], [noise(width, seed=seed + i) for i in range(ROWS)])


def edit(path, change=lambda file: file.update(extra=[1, 2])):
    with h5py.File(path, "r+") as file:
        change(file)
    os.utime(path, ns=(0, path.stat().st_mtime_ns + 1))  # the clock may not have ticked


def on_disk(path):
    return path.stat().st_blocks * 512


def test_an_edited_store_reuses_the_space_of_replaced_tiles(path):
    write_rows(path, 0)
    for turn in range(1, 4):
        edit(path, lambda file: file.create_dataset(f"extra{len(file)}", data=[1]))
        write_rows(path, 100 * turn)
    assert path.stat().st_size < 1.5 * DATA_SIZE
    with h5py.File(path) as file:
        assert_rows(file, 300)
        assert len(file) == 4


def test_an_edited_store_gives_back_the_disk_of_dropped_tiles(path):
    write_rows(path, 0)
    edit(path)
    with h5writerd.open(path) as store:
        for i in range(1, ROWS):
            store.drop(i)
    assert on_disk(path) < DATA_SIZE / 8
    with h5py.File(path) as file:
        np.testing.assert_array_equal(file["x"][0], noise(WIDTH))
        assert file["extra"][:].tolist() == [1, 2]


def test_what_h5py_has_deleted_from_a_store_is_freed(path):
    write_rows(path, 0)
    edit(path, lambda file: file.pop("x"))
    ctl("trim", "--store", path)
    assert on_disk(path) < DATA_SIZE / 8


def test_a_reader_of_the_edited_header_keeps_its_view(path):
    write_rows(path, 0)
    edit(path)
    with h5py.File(path, locking=False) as file:  # which has read only the root so far
        write_rows(path, 100)
        write_rows(path, 200)
        assert_rows(file, 0)
        assert file["extra"][:].tolist() == [1, 2]
    ctl("trim", "--store", path)
    assert on_disk(path) < 1.2 * DATA_SIZE


@ledger.needs_strace
def test_the_edited_header_stays_whole_until_another_is_live(tmp_path):
    for nth in itertools.count(1):
        path = tmp_path / f"{nth}.h5"
        with h5writerd.open(path) as store:
            store.put(0, x=noise(WIDTH))
            store["padding"] = noise(8, WIDTH)
            store.attrs["note"] = "ours"
        edit(path, lambda file: file.update(extra=[1, 2]) or file.pop("padding"))
        edited = contents(path)
        killed = is_killed("/^f(data)?sync$", nth, "repair", path)
        assert contents(path) == edited
        ctl("verify", "--store", path)
        assert contents(path) == edited
        if not killed:
            break
    assert nth > 3


def test_every_edit_in_place_is_kept(path):
    """Such an edit leaves the superblock as it was, and a new header may be as large as the old."""
    with h5writerd.open(path) as store:
        store.put(0, x=noise(WIDTH))
        store.attrs["edits"] = store.attrs["commits"] = 0
    for turn in range(1, 13):
        edit(path, lambda file: file.attrs.modify("edits", file.attrs["edits"] + 1))
        for _ in range(turn % 4 + 1):
            with h5writerd.open(path) as store:
                assert store.attrs["edits"] == turn
                store.attrs["commits"] += 1


def write_foreign(path, width):
    with h5py.File(path, "w") as file:
        x = file.create_dataset("x", (ROWS, width), "f4", chunks=(1, width))
        for i in range(ROWS):
            x[i] = noise(width, seed=i)


def test_an_adopted_file_reuses_its_tiles_and_keeps_what_was_never_flushed(path):
    write_foreign(path, WIDTH + 1)
    end, unflushed = path.stat().st_size, noise(30000).tobytes()
    with path.open("ab") as file:
        file.write(unflushed)
    ctl("adopt", path)
    for seed in (100, 200):
        write_rows(path, seed, WIDTH + 1)
        edit(path, lambda file: file.attrs.create(f"edit{len(file.attrs)}", 1))
    ctl("trim", "--store", path)
    assert path.stat().st_size < 1.5 * DATA_SIZE
    assert path.read_bytes()[end : end + len(unflushed)] == unflushed
    with h5py.File(path) as file:
        assert_rows(file, 200, WIDTH + 1)


def test_undo_refuses_once_a_tile_was_replaced_even_by_one_in_the_same_place(path):
    write_rows(path, 0)
    os.unlink(f"{path}.manifest")
    ctl("adopt", path)

    def address():
        with h5py.File(path) as file:
            return file["x"].id.get_chunk_info(ROWS // 2).byte_offset

    first = address()
    for seed in (100, 200):
        with h5writerd.open(path) as store:
            store.put(ROWS // 2, x=noise(WIDTH, seed=seed), replace=True)
    assert address() == first
    assert "has new commits" in ctl("adopt", path, "--undo", status=1).stderr


def add_words(file):
    words = file.create_dataset("words", (len(WORDS),), h5py.string_dtype(), chunks=(1000,))
    words[:] = WORDS


@pytest.mark.parametrize("origin", ["adopted", "edited"])
def test_the_heaps_of_strings_stay(path, origin):
    if origin == "adopted":
        write_foreign(path, WIDTH)
        edit(path, add_words)
        ctl("adopt", path)
    else:
        write_rows(path, 0)
        edit(path, add_words)
    write_rows(path, 100)
    edit(path)
    write_rows(path, 200)
    assert on_disk(path) < 1.5 * DATA_SIZE
    with h5py.File(path) as file:
        assert file["words"].asstr()[:].tolist() == WORDS
        assert_rows(file, 200)


def test_what_follows_a_contiguous_dataset_outlasts_its_last_tile(path):
    with h5py.File(path, "w") as file:
        words = file.create_dataset("words", (len(WORDS),), h5py.string_dtype(), chunks=(1000,))
        file["x"] = noise(10007, 300)  # a prime, so its last tile takes in what comes next
        words[:] = WORDS
    ctl("adopt", path)
    with h5writerd.open(path) as store:
        del store["x"]
    assert on_disk(path) < 2 << 20
    with h5py.File(path) as file:
        assert file["words"].asstr()[:].tolist() == WORDS


def test_overwriting_frees_all_of_an_adopted_file(path):
    with h5py.File(path, "w") as file:
        add_words(file)
        file["x"] = noise(ROWS, WIDTH)
    ctl("adopt", path, "--upto", 1)
    h5writerd.open(path, overwrite=True).close()
    assert path.stat().st_size < 1 << 20


@pytest.mark.parametrize("seed", range(int(os.environ.get("H5WRITERD_TEST_PATCHWORKS", "4"))))
def test_tiles_that_share_blocks_go_one_by_one(path, seed):
    dice = random.Random(seed)
    widths = {name: dice.choice([30, 700, 1500, 17001]) for name in "abc"}
    rows = {name: noise(ROWS, width, seed=seed) for name, width in widths.items()}
    with h5py.File(path, "w") as file:
        for name, width in widths.items():
            options = {"chunks": (1, width), "compression": dice.choice([None, "gzip"])}
            file.create_dataset(name, (ROWS, width), "f4", **options)
        for i in dice.sample(range(ROWS), ROWS):
            for name in widths:
                file[name][i] = rows[name][i]
    ctl("adopt", path)

    def add_neighbours(file):
        for width in (16411, 1_200_007 if dice.random() < 0.2 else 20011):
            name = f"whole{dice.randrange(1 << 30)}"
            rows[name] = noise(1, width, seed=len(rows))
            file.create_dataset(name, data=rows[name], chunks=dice.choice([None, (1, 333)]))

    for turn in range(8):
        with h5writerd.open(path) as store:
            for i in dice.sample(range(ROWS), 5):
                if dice.random() < 0.3:
                    store.drop(i)
                    new = {name: np.zeros(width, "f4") for name, width in widths.items()}
                else:
                    new = {name: noise(width, seed=turn + i) for name, width in widths.items()}
                    store.put(i, new, replace=True)
                for name, row in new.items():
                    rows[name][i] = row
                store.flush()
            if (wholes := sorted(rows.keys() - widths.keys())) and dice.random() < 0.6:
                del store[name := dice.choice(wholes)], rows[name]
        if dice.random() < 0.4:
            edit(path, add_neighbours)
        found = contents(path)
        assert {name: found[name][2][2] for name in rows} == {
            name: array.tobytes() for name, array in rows.items()
        }
    ctl("verify", "--store", path)
