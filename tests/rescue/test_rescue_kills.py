"""An h5py writer is killed before each of its writes in turn, and so is repair.

$H5WRITERD_TEST_KILL_ROWS=130 makes the writer append that many rows to a new file, in place of a
few rows at each place where its index changes shape.
"""

import contextlib
import itertools
import json
import os
import shutil
import signal

import h5py
import pytest

from harness import ctl, ctl_json, run
from rescue import damage
from rescue.writer import row

LONG_RUN = int(os.environ.get("H5WRITERD_TEST_KILL_ROWS", "0"))
# Tile rows, start, stop. A B-tree splits its root at tile 64 and a leaf at 121. An extensible
# array gets its first data block at tile 4 and its first secondary block at 244.
RUNS = {
    "default": [(1, 0, 2), (1, 64, 65), (1, 121, 122), (3, 4, 7)],
    "latest": [(1, 0, 2), (1, 244, 245), (3, 11, 14)],
    "swmr": [(1, 0, 2), (1, 244, 245), (3, 11, 14)],
}
if LONG_RUN:
    RUNS = {form: [(1, 0, LONG_RUN), (3, 0, LONG_RUN)] for form in RUNS}


def saved_by_h5clear(path):
    copy = shutil.copy(path, path.with_suffix(".cleared"))
    run("h5clear", "-s", copy, status=None)
    run("h5clear", "--increment", copy, status=None)
    with contextlib.suppress(OSError, KeyError, RuntimeError), h5py.File(copy) as file:
        return damage.right_rows(file["x"])
    return set()


def check_repair(path, start):
    saved = saved_by_h5clear(path)
    result = ctl("repair", path, "--json", status=None)
    report = json.loads(result.stdout)
    if result.returncode != 0 or "/x" not in report["datasets"]:
        assert (start, saved) == (0, set()), report
        return
    with h5py.File(path) as file:
        x = file["x"]
        right, named = damage.right_rows(x), damage.named_rows(x)
        assert named == damage.expand(report["lost_rows"].get("/x", []))
        assert right | named >= set(range(max(len(x), start))), report
        assert right - named >= saved, report
    assert ctl_json("doctor", path)["problems"] == []


@pytest.mark.parametrize("compression", ["plain", "gzip"])
@pytest.mark.parametrize(
    ("form", "tile_rows", "start", "stop"), [(form, *each) for form in RUNS for each in RUNS[form]]
)
def test_each_row_is_right_or_named_and_h5clear_saves_no_more(
    tmp_path, form, compression, tile_rows, start, stop
):
    paths = damage.killed_writers(tmp_path, form, compression, tile_rows, start, stop)
    assert len(paths) > 2 * (stop - start)
    for path in paths:
        check_repair(path, start)


def first_with(paths, words):
    return next(path for path in paths if words in ctl("doctor", path, status=None).stdout)


@pytest.fixture
def leaf_split(tmp_path):
    return first_with(damage.killed_writers(tmp_path, "default", "plain", 1, 121, 122), "is broken")


def test_rows_that_only_the_old_leaf_lists_are_salvaged_and_the_writer_can_go_on(leaf_split):
    assert len(saved_by_h5clear(leaf_split)) == 114
    assert damage.repair(leaf_split)["lost_rows"] == {"/x": [[121, 121]]}
    with h5py.File(leaf_split, "r+") as file:
        x = file["x"]
        assert len(x) == 121
        x.resize(300, axis=0)
        x[121:] = [row(i) for i in range(121, 300)]
    with h5py.File(leaf_split) as file:
        assert damage.right_rows(file["x"]) == set(range(300))


def test_places_are_inferred_only_on_request(tmp_path):
    path = first_with(damage.killed_writers(tmp_path, "default", "plain", 1, 64, 65), "is broken")
    report = damage.repair(path)
    assert report["lost_rows"] == {"/x": [[0, 64]]}
    assert "--guess" in report["next"]

    report = ctl_json("repair", path, "--guess")
    assert (report["lost_rows"], report["inferred_rows"]) == ({}, {"/x": [[0, 64]]})
    with h5py.File(path) as file:
        assert damage.right_rows(file["x"]) == set(range(65))
        assert list(file["x"].attrs) == ["h5writerd_inferred"]


def kill_each_write(prepare, *arguments):
    """Yields after each killed run of h5writerctl."""
    for fatal in itertools.count(1):
        prepare()
        env = {**damage.preload(), "KILL_BEFORE_WRITE": str(fatal)}
        if ctl(*arguments, env=env, status=None).returncode != -signal.SIGKILL:
            assert fatal > 4
            return
        yield


def test_a_killed_repair_can_be_finished_or_taken_back(leaf_split):
    path, undo = leaf_split, leaf_split.with_suffix(".h5.undo")
    damaged = path.read_bytes()
    expected = ctl_json("repair", path)["lost_rows"]
    repaired, saved = path.read_bytes(), undo.read_bytes()

    def before_repair():
        path.write_bytes(damaged)
        undo.unlink(missing_ok=True)

    def after_repair():
        path.write_bytes(repaired)
        undo.write_bytes(saved)

    for _ in kill_each_write(before_repair, "repair", path):
        assert ctl_json("doctor", path, status=1)["next"] == f"h5writerctl repair {path}"
        assert ctl_json("repair", path)["lost_rows"] == expected
        assert path.read_bytes() == repaired
    for _ in itertools.chain(
        kill_each_write(before_repair, "repair", path),
        kill_each_write(after_repair, "repair", path, "--undo"),
    ):
        if undo.exists():
            ctl("repair", path, "--undo")
        assert path.read_bytes() == damaged
        assert not undo.exists()
