"""repair scans for what survives, and calls no row right that nothing proves.

scripts/check-salvage is the long, random form of these tests.
"""

import io
import json
import os
import pty
import subprocess

import h5py
import hdf5plugin
import numpy as np
import pytest

from harness import CTL, ctl, ctl_json
from ledger import needs_strace
from rescue import damage
from rescue.test_rescue_kills import kill_each_write

FORMATS = pytest.mark.parametrize("libver", ["earliest", "latest"])
PACKINGS = pytest.mark.parametrize("compression", [None, "gzip"])
ROWS = np.random.default_rng(0).integers(1, 99, (400, 600), "i4")


def address(node):
    return h5py.h5o.get_info(node.id).addr


def wipe(path, place, size=28):
    """`place` is an offset, or the first bytes of a structure."""
    offset = path.read_bytes().index(place) if isinstance(place, bytes) else place
    damage.overwrite(path, offset, bytes(size))


def growing(file, name="x", tile_rows=1, width=600, **options):
    shapes = {"chunks": (tile_rows, width), "maxshape": (None, width)}
    return file.create_dataset(name, (0, width), "i4", **shapes, **options)


def append(dataset, rows):
    for row in rows:
        dataset.resize(len(dataset) + 1, axis=0)
        dataset[-1] = row[: dataset.shape[1]]


def killed(path, write, libver="earliest"):
    """Leaves the file as a kill just after `write` would."""
    with h5py.File(path, "w", libver=libver, rdcc_nbytes=0) as file:
        write(file)
        content = path.read_bytes()
    path.write_bytes(content)


def contents(path):
    """Every dataset by its path, without the rows that are named as lost."""
    found = {}

    def visit(_, node):
        if isinstance(node, h5py.Dataset):
            found[node.name] = np.delete(
                node[:], list(damage.named_rows(node) & set(range(len(node)))), 0
            )

    with h5py.File(path) as file:
        file.visititems(visit)
    return found


def write_episodes(path, libver, count=30, first=0, **options):
    with h5py.File(path, "w", libver=libver, **options) as file:
        for i in range(count):
            file[f"data/demo_{i}/obs"] = ROWS[first + i : first + i + 3]
        file["data/last"] = h5py.SoftLink("/data/demo_0")
        file["data"].attrs["robot"] = 7


def check_episodes(found, count=30):
    """Whatever their names, each is there once and whole."""
    assert sorted(rows.tobytes() for rows in found.values()) == sorted(
        ROWS[i : i + 3].tobytes() for i in range(count)
    )


@pytest.mark.parametrize(
    ("libver", "structure", "keeps_names"),
    [
        ("earliest", 0, True),
        ("latest", 0, True),
        ("earliest", 96, True),  # the root's header, of which the superblock has a copy
        ("latest", 48, False),
        ("earliest", "the tree of /data", True),
        ("earliest", b"HEAP", False),
        ("earliest", b"SNOD", False),
        ("latest", b"FRHP", True),
        ("latest", b"BTLF", True),
        ("latest", b"FHDB", False),
    ],
)
def test_groups_are_linked_anew_past_a_wiped_structure(path, libver, structure, keeps_names):
    write_episodes(path, libver)
    names = set(contents(path))
    if isinstance(structure, str):
        structure = path.read_bytes().index(b"TREE", 200)
    wipe(path, structure)
    before = path.read_bytes()
    report = damage.repair(path)
    assert (report["lost_rows"], report["inferred_rows"]) == ({}, {})
    found = contents(path)
    check_episodes(found)
    assert (set(found) == names) == keeps_names
    assert all(name in names or name.startswith("/lost+found/") for name in found)
    if keeps_names:
        with h5py.File(path) as file:
            assert file["data"].attrs["robot"] == 7
            assert np.array_equal(file["data/last/obs"], ROWS[:3])
    repaired = path.read_bytes()
    ctl("repair", path, "--undo")
    assert path.read_bytes() == before

    path.write_bytes(repaired)
    with h5py.File(path, "r+") as file:
        for group in (file, file[next(iter(found))].parent.parent):
            group.create_group("later")
    check_episodes(contents(path))


@pytest.mark.parametrize("heap", ["sound", "wiped"])
def test_a_sound_list_keeps_its_order_of_creation(path, heap):
    names = [f"n{i}" for i in range(20, 0, -1)]
    with h5py.File(path, "w", libver="latest") as file:
        for group in (file.create_group(name, track_order=True) for name in "ab"):
            group.update(dict.fromkeys(names, ROWS[0]))
    wipe(path, 0)
    if heap == "wiped":
        wipe(path, b"FRHP")
    damage.repair(path)
    with h5py.File(path) as file:
        assert list(file["b"]) == names
        assert list(file["a"]) == (names if heap == "sound" else sorted(names))


@FORMATS
def test_every_group_before_a_cut_comes_back(path, libver):
    write_episodes(path, libver, 100)
    with h5py.File(path) as file:
        end = file["data/demo_70/obs"].id.get_offset()
    os.truncate(path, end)
    damage.repair(path)
    check_episodes({name: rows for name, rows in contents(path).items() if len(rows)}, 70)


@FORMATS
def test_a_user_block_outlasts_a_new_superblock(path, libver):
    write_episodes(path, libver, userblock_size=1024)
    damage.overwrite(path, 0, b"MATLAB 7.3")
    wipe(path, 1024)
    ctl("repair", path)
    check_episodes(contents(path))
    assert path.read_bytes().startswith(b"MATLAB 7.3")


@FORMATS
@PACKINGS
def test_a_dataset_outlasts_attributes_that_are_cut_off(path, libver, compression):
    with h5py.File(path, "w", libver=libver) as file:
        x = file.create_dataset("x", data=ROWS[:20], chunks=(1, 600), compression=compression)
        file.create_group("after")
        file.flush()
        end = path.stat().st_size
        x.attrs["done"] = np.arange(3000)
    os.truncate(path, end)
    assert "part of its header is gone" in str(damage.repair(path)["problems"])
    assert np.array_equal(contents(path)["/x"], ROWS[:20])


def write_shuffled_pair(path, libver, compression):
    with h5py.File(path, "w", libver=libver, rdcc_nbytes=0) as file:
        x, y = (growing(file, name, compression=compression) for name in "xy")
        for i in np.random.default_rng(0).permutation(150):
            for dataset, first in ((x, 0), (y, 150)):
                dataset.resize(150, axis=0)
                dataset[i] = ROWS[first + i]


@PACKINGS
def test_the_blocks_under_a_wiped_array_header_prove_whose_rows_they_list(path, compression):
    write_shuffled_pair(path, "latest", compression)
    wipe(path, b"EAHD")
    wipe(path, b"EAHD")
    assert damage.repair(path)["inferred_rows"] == {}
    found = contents(path)
    assert np.array_equal(np.concatenate([found["/x"], found["/y"]]), ROWS[:300])


@PACKINGS
def test_the_leaves_under_a_wiped_tree_name_no_owner_and_so_are_inferred(path, compression):
    write_shuffled_pair(path, "earliest", compression)
    wipe(path, b"TREE\1")
    report = damage.repair(path)
    assert (report["lost_rows"], report["inferred_rows"]) == ({"/x": [[0, 149]]}, {})
    assert damage.follow(report)["inferred_rows"] == {"/x": [[0, 149]]}
    found = contents(path)
    assert np.array_equal(np.concatenate([found["/x"], found["/y"]]), ROWS[:300])


def test_leaves_that_survive_count_for_more_than_a_model(path):
    good = path.with_name("good.h5")
    for target, order in ((good, range(150)), (path, [0, 2, 1, *range(3, 150)])):
        with h5py.File(target, "w", rdcc_nbytes=0) as file:
            x = file.create_dataset("x", (150, 600), "i4", chunks=(1, 600))
            for i in order:
                x[i] = ROWS[i]
    wipe(path, b"TREE\1")
    assert ctl_json("repair", path, "--like", good)["inferred_rows"] == {"/x": [[0, 149]]}
    assert np.array_equal(contents(path)["/x"], ROWS[:150])


@pytest.mark.parametrize(("libver", "root"), [("earliest", b"TREE\1"), ("latest", b"EAHD")])
def test_a_dataset_never_gets_the_rows_of_the_one_that_it_replaced(path, libver, root):
    with h5py.File(path, "w", libver=libver) as file:
        append(growing(file), -ROWS[:300])
        file["after"] = ROWS[:10]
        file.flush()
        del file["x"]
        file.flush()
        x = growing(file)
        x.resize(300, axis=0)
        x[:3] = ROWS[:3]
    wipe(path, path.read_bytes().rindex(root) if libver == "latest" else root)
    damage.repair(path)
    assert (contents(path)["/x"] >= 0).all()


@FORMATS
@pytest.mark.parametrize(
    "options",
    [{}, {"compression": "gzip", "shuffle": True, "fletcher32": True}, dict(hdf5plugin.Zstd())],
    ids=["plain", "gzip", "zstd"],
)
@pytest.mark.parametrize(("tile_rows", "flushed"), [(1, 0), (3, 100)])
def test_unflushed_rows_come_back_only_as_inferred(path, libver, options, tile_rows, flushed):
    def write(file):
        x = growing(file, tile_rows=tile_rows, **options)
        file.create_dataset("labels", (0,), "i8", chunks=(1000,), maxshape=(None,))
        append(x, ROWS[:flushed])
        file.flush()
        append(x, ROWS[flushed:399])

    killed(path, write, libver)
    report = ctl_json("repair", path)
    kept = contents(path)["/x"]
    assert flushed - tile_rows < len(kept) <= flushed
    assert np.array_equal(kept, ROWS[: len(kept)])

    report = damage.follow(report)
    assert np.array_equal(contents(path)["/x"], ROWS[:399])
    with h5py.File(path) as file:
        inferred = damage.expand(file["x"].attrs["h5writerd_inferred"])
    assert damage.expand(report["inferred_rows"]["/x"]) == inferred
    assert inferred >= set(range(flushed + tile_rows - 1, 399))
    assert ctl_json("doctor", path)["problems"] == []


def test_unflushed_contiguous_rows_are_inferred_and_the_rest_are_named(path):
    def write(file):
        x = file.create_dataset("x", (500, 600), "i4")
        file.flush()
        x[:400] = ROWS

    killed(path, write)
    report = damage.follow(ctl_json("repair", path))
    assert (report["inferred_rows"], report["lost_rows"]) == (
        {"/x": [[0, 399]]},
        {"/x": [[400, 499]]},
    )
    assert np.array_equal(contents(path)["/x"], ROWS)


@FORMATS
def test_unflushed_rows_that_an_evicted_node_lists_need_no_guess(path, libver):
    def write(file):
        config = file.id.get_mdc_config()
        config.set_initial_size = 1
        config.initial_size = config.min_size = config.max_size = 2048
        file.id.set_mdc_config(config)
        x = growing(file)
        append(x, ROWS[:70])
        file.flush()
        header = path.read_bytes()[address(x) :][: h5py.h5o.get_info(x.id).hdr.space.total]
        append(x, ROWS[70:])
        damage.overwrite(path, address(x), header)  # as if it had stayed in the cache

    killed(path, write, libver)
    assert ctl_json("repair", path)["inferred_rows"] == {}
    with h5py.File(path) as file:
        back = sorted(set(range(len(file["x"]))) - damage.named_rows(file["x"]))
    assert len(back) > 140
    assert np.array_equal(contents(path)["/x"], ROWS[back])


def write_pair(file, first=0, **options):
    x, y = (growing(file, name, **options) for name in "xy")
    file.flush()
    for i in range(first, first + 150):
        append(x, ROWS[i : i + 1])
        append(y, -ROWS[i : i + 1])


@FORMATS
@PACKINGS
def test_interleaved_tiles_of_one_size_are_not_guessed_without_a_model(path, libver, compression):
    killed(path, lambda file: write_pair(file, compression=compression), libver)
    report = ctl_json("repair", path, "--guess")
    assert report["inferred_rows"] == {}
    assert "cannot be known" in report["notes"][0]
    assert any("--like" in note for note in report["notes"])

    good = path.with_name("good.h5")
    with h5py.File(good, "w", libver=libver, rdcc_nbytes=0) as file:
        write_pair(file, 200, compression=compression)
    report = ctl_json("repair", path, "--like", good)
    assert report["inferred_rows"] == {"/x": [[0, 149]], "/y": [[0, 149]]}
    assert "cannot be known" not in str(report["notes"])
    found = contents(path)
    assert np.array_equal(found["/x"], ROWS[:150]) and np.array_equal(found["/y"], -ROWS[:150])


@FORMATS
@PACKINGS
@pytest.mark.parametrize("cause", ["never flushed", "wiped"])
def test_a_short_healthy_run_supplies_a_header(path, libver, compression, cause):
    def write(file, rows=ROWS):
        append(growing(file, "g/x", compression=compression), rows)

    good = path.with_name("good.h5")
    with h5py.File(good, "w", libver=libver, rdcc_nbytes=0) as file:
        write(file, -ROWS[:10])
        header = address(file["g/x"])
    if cause == "wiped":
        with h5py.File(path, "w", libver=libver, rdcc_nbytes=0) as file:
            write(file)
        wipe(path, header)
    else:
        killed(path, write, libver)
    before = path.read_bytes()
    assert "--like" in ctl("repair", path, status=int(cause != "wiped")).stdout
    assert ctl_json("repair", path, "--like", good)["inferred_rows"] == {"/g/x": [[0, 399]]}
    assert np.array_equal(contents(path)["/g/x"], ROWS)
    assert ctl_json("doctor", path)["problems"] == []
    ctl("repair", path, "--undo")
    assert path.read_bytes() == before


@FORMATS
def test_a_healthy_run_names_the_groups_that_were_never_flushed(path, libver):
    def write(file):
        for i in range(20):
            file[f"data/demo_{i}/obs"] = ROWS[i : i + 3]

    killed(path, write, libver)
    write_episodes(good := path.with_name("good.h5"), libver, first=100)
    ctl("repair", path, "--like", good)
    found = contents(path)
    assert len(found) == 20
    assert all(np.array_equal(found[f"/data/demo_{i}/obs"], ROWS[i : i + 3]) for i in range(20))


def test_a_model_that_is_of_no_use_is_refused_before_anything_changes(path):
    write_episodes(path, "earliest")
    wipe(path, 0)
    (broken := path.with_name("broken.h5")).write_bytes(path.read_bytes())
    ctl("repair", path)
    before = path.read_bytes()
    assert "needs a healthy file" in ctl("repair", path, "--like", broken, status=1).stderr
    assert "No such file" in ctl("repair", path, "--like", "absent.h5", status=3).stderr
    ctl("repair", path, "--like", broken, "--undo", status=2)
    assert path.read_bytes() == before


@FORMATS
@pytest.mark.parametrize("reused", [False, True])
def test_a_deleted_dataset_never_comes_back_with_the_rows_of_another(path, libver, reused):
    with h5py.File(path, "w", libver=libver) as file:
        file.create_group("g")
        for name in ("first", "second"):
            file[f"g/{name}"] = -ROWS[:10]
        file["g/kept"] = ROWS[10:20]
        file.flush()
        del file["g/first"], file["g/second"]
        if reused:
            file["g/new"] = ROWS[:20]
        group = address(file["g"])
    wipe(path, 0)
    if reused:
        wipe(path, group)
    live = {ROWS[10:20].tobytes(), ROWS[: 20 if reused else 0].tobytes()} - {b""}
    plain = ctl("repair", path, "--json", status=None)
    assert json.loads(plain.stdout)["inferred_rows"] == {}
    found = {rows.tobytes() for rows in contents(path).values()}
    assert found <= live if reused else found == live
    assert found == live or plain.returncode == 1

    inferred = ctl_json("repair", path, "--guess")["inferred_rows"]
    found = {name: rows.tobytes() for name, rows in contents(path).items()}
    assert set(found.values()) >= live
    assert all(rows in live or name in inferred for name, rows in found.items())


@FORMATS
def test_a_deleted_dataset_stays_out_when_its_heir_loses_its_header(path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        file.update(first=-ROWS[:10], second=-ROWS[:10], kept=ROWS[:10])
        file.flush()
        del file["first"], file["second"]
        heir = address(file.create_dataset("heir", data=ROWS[:20]))
    wipe(path, heir)
    # Only a symbol table says that the heir was no group, which the deleted one might belong to.
    ctl("repair", path, status=0 if libver == "earliest" else 1)
    assert list(contents(path)) == ["/kept"]


@FORMATS
def test_the_members_of_a_group_outlast_its_header(path, libver):
    write_episodes(path, libver)
    with h5py.File(path) as file:
        header = address(file["data/demo_1"])
    wipe(path, header)
    damage.repair(path)
    check_episodes(contents(path))


def test_a_name_can_be_removed_from_a_header_that_is_all_but_full(path):
    """Its last bytes are then a gap, which HDF5 2 forbids beside an empty message."""
    for length in range(1, 30):
        with h5py.File(path, "w", libver="latest") as file:
            names = [f"g/{'d' * length}{i}" for i in range(4)]
            file.update(dict.fromkeys(names, ROWS[:1]))
            header = address(file[names[1]])
        wipe(path, header)
        ctl("repair", path)
        assert len(contents(path)) == 3
        os.remove(f"{path}.undo")


def test_a_group_with_a_new_header_keeps_count_of_its_names(path):
    with h5py.File(path, "w") as file:
        file["g/x"] = ROWS[:20]
        file["alias"] = file["g"]
        header = address(file["g"])
    wipe(path, header)
    damage.repair(path)
    with h5py.File(path, "r+") as file:
        del file["alias"]
        file["later"] = ROWS[20:40]
    assert np.array_equal(contents(path)["/g/x"], ROWS[:20])


@FORMATS
def test_what_comes_back_is_no_longer_free_space(path, libver):
    with h5py.File(path, "w", libver=libver, fs_strategy="fsm", fs_persist=True) as file:
        for i in range(8):
            file[f"deleted{i}"], file[f"kept{i}"] = ROWS[i : i + 2], ROWS[20:22]
        root = address(file)
        file.flush()
        for i in range(8):
            del file[f"deleted{i}"]
    wipe(path, root)
    ctl("repair", path, "--guess", status=None)
    before = contents(path)
    assert len(before) > 8
    with h5py.File(path, "r+") as file:
        file.update({f"later{i}": -ROWS[:2] for i in range(8)})
    after = contents(path)
    assert all(np.array_equal(after[name], rows) for name, rows in before.items())


@FORMATS
@pytest.mark.parametrize("chunks", [None, (1000,)])
@pytest.mark.parametrize("wiped", ["superblock", "its header too"])
def test_the_objects_of_a_stored_file_are_not_taken_for_our_own(path, libver, chunks, wiped):
    write_episodes(inner := io.BytesIO(), libver, first=100)
    stored = np.frombuffer(inner.getvalue(), "u1")
    with h5py.File(path, "w", libver=libver) as file:
        header = address(file.create_dataset("stored", data=stored, chunks=chunks))
        file["g/x"] = ROWS
    wipe(path, 0)
    if wiped != "superblock":
        wipe(path, header)
    ctl("repair", path)
    found = contents(path)
    assert np.array_equal(found.pop("/g/x"), ROWS)
    if wiped == "superblock":
        assert np.array_equal(found.pop("/stored"), stored)
    assert found == {}


@FORMATS
def test_a_model_changes_nothing_in_a_healthy_file(path, libver):
    write_episodes(path, libver, 10)
    with h5py.File(path, "r+") as file:
        del file["data/demo_3"]
    write_episodes(good := path.with_name("good.h5"), libver)
    before = path.read_bytes()
    assert ctl_json("repair", path, "--like", good)["problems"] == []
    assert path.read_bytes() == before


def test_nodes_of_two_datasets_that_list_one_tile_prove_nothing(path):
    with h5py.File(path, "w", rdcc_nbytes=0) as file:
        x, y = (growing(file, name) for name in "xy")
        append(x, ROWS[:20])
        append(y, ROWS[20:40])
        places = [each.id.get_chunk_info(5).byte_offset.to_bytes(8, "little") for each in (x, y)]
        damage.abandon(file)
    damage.overwrite(path, path.read_bytes().index(places[0]), places[1])
    assert damage.repair(path)["lost_rows"] == {"/x": [[0, 19]], "/y": [[0, 19]]}


def test_a_killed_salvage_can_be_finished(path):
    write_episodes(path, "earliest", 5)
    wipe(path, 0, 200)
    damaged, undo = path.read_bytes(), path.with_suffix(".h5.undo")
    ctl("repair", path)
    repaired = path.read_bytes()
    check_episodes(contents(path), 5)

    def before_repair():
        path.write_bytes(damaged)
        undo.unlink(missing_ok=True)

    for _ in kill_each_write(before_repair, "repair", path):
        ctl("repair", path)
        assert path.read_bytes() == repaired


@pytest.fixture
def large(path):
    with h5py.File(path, "w") as file:
        file["x"] = np.ones((70, 1 << 20), "u1")
        file["g/y"] = ROWS
        group = address(file["g"])
    return path, group


def test_the_scan_runs_only_for_a_loss_and_skips_what_is_accounted_for(large):
    path, group = large
    assert ctl_json("doctor", path)["scan_bytes"] == 0
    wipe(path, group)
    assert ROWS.nbytes < ctl_json("doctor", path, status=1)["scan_bytes"] < 2 * ROWS.nbytes


@needs_strace
def test_doctor_foretells_a_long_scan_and_repair_shows_a_bar(large):
    path, _ = large
    wipe(path, 0)
    diagnosis = ctl_json("doctor", path, status=1)
    assert diagnosis["scan_bytes"] > 70 << 20
    assert "reads 70.9 MiB" in diagnosis["notes"][0]
    assert (diagnosis["datasets"], diagnosis["beyond_repair"]) == ({}, [])
    assert diagnosis["next"] == f"h5writerctl repair {path}"
    assert set(ctl_json("doctor", path, "--read-all", status=1)["datasets"]) == {"/x", "/g/y"}

    # A slow disk. On a fast one the scan may be over before there is any progress to show.
    slowly = [
        "strace",
        "-f",
        "-o",
        "/dev/null",
        "-P",
        path,
        "-e",
        "inject=pread64:delay_exit=100ms",
    ]
    screen, terminal = pty.openpty()
    with open(screen, "rb", buffering=0) as shown, open(terminal, "wb") as errors:
        command = [*slowly, CTL, "repair", path]
        subprocess.run(command, stdout=subprocess.DEVNULL, stderr=errors, check=True)
        assert b" of 70.9 MiB" in shown.read(4096)


def test_a_bad_sector_costs_the_scan_only_its_piece(large):
    path, _ = large
    wipe(path, 0)
    env = {**damage.preload("bad_sector"), "BAD_OFFSET": str(20 << 20)}
    report = ctl_json("repair", path, env=env, status=1)
    assert "which the scan left out" in report["beyond_repair"][0]
    with h5py.File(path) as file:
        assert np.array_equal(file["g/y"], ROWS)
