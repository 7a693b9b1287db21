"""h5writerctl on runs that are resized or have a second pass."""

import json
import subprocess

import h5py
import numpy as np

import h5writerd
import harness
from harness import ctl, ctl_json


def two_passes(store):
    """A run of 6 chunks, whose second pass has done 3."""
    store.require_dataset("logits", (6, 100_000), "f4", compression="gzip")
    store.require_dataset("words", (None,), "i8", rows="ragged")
    for i in range(6):
        store.put(i, logits=np.full(100_000, i), words=[i, i])
    store.require_dataset("entropy", (6,), "f8")
    for i in range(3):
        store.put(i, entropy=i)


def test_a_file_or_an_address_may_follow_the_command(daemon, path):
    with h5writerd.open(path) as store:
        two_passes(store)
    elsewhere = {"H5WRITERD_STORE": str(path.with_name("other.h5"))}
    assert ctl_json("status", daemon.address(), env=elsewhere)["committed"] == 3
    for command in ("status", "resume", "trim", "verify", "stats", "stop", "watch"):
        ctl(command, path, env=elsewhere)


def test_resume_drops_from_the_named_datasets_alone(path):
    with h5writerd.open(path) as store:
        two_passes(store)
    assert ctl("resume", path, "--dataset", "logits").stdout == "complete\n"
    assert "nope" in ctl("resume", path, "--from", 0, "--dataset", "nope", status=1).stderr
    result = ctl("resume", path, "--from", 4, "--dataset", "logits", "--dataset", "words")
    assert result.stdout == "4\n"
    assert "Dropped from 'logits', 'words' alone: 4-5" in result.stderr
    assert "Also missing" not in result.stderr
    ctl("undo", path)
    status = ctl_json("resume", path, "--from", 1, "--dataset", "entropy")
    assert (status["dropped"], status["selection"]["missing"]) == ([[1, 2]], [[1, 5]])
    with h5py.File(path) as file:
        assert list(file["logits"][:, -1]) == list(range(6))
        assert list(np.isnan(file["entropy"])) == [False] + [True] * 5


def test_resize_lengthens_and_shortens_but_cuts_nothing_off(path):
    with h5writerd.open(path) as store:
        store.require_dataset("x", (4,), "i8", rows=2)
        store.put(1, x=[2, 3])
    assert "missing: 0, 2-3" in ctl("resize", path, "--total", 4).stdout
    ctl("resize", path, "--total", 1, status=1)
    assert ctl_json("resize", path, "--total", 3, "--length", 5)["total"] == 3
    with h5py.File(path) as file:
        assert list(file["x"]) == [0, 0, 2, 3, 0]


def test_import_gives_advice_in_commands(path, tmp_path):
    np.save(short := tmp_path / "short.npy", np.arange(4))
    np.save(long := tmp_path / "long.npy", np.arange(6))
    ctl("import", short, "--store", path, "--dataset", "x")
    for name in "xy":
        refusal = ctl("import", long, "--store", path, "--dataset", name, status=1).stderr
        assert f"`h5writerctl resize {path} --total 6`" in refusal
    ctl("resize", path, "--total", 6)
    assert ctl_json("import", long, "--store", path, "--dataset", "x")["imported"] == 2


def test_status_and_watch_show_each_pass_and_the_fingerprint(path):
    with h5writerd.open(path, fingerprint={"model": "é\x1b[2J\x9b", "rate": 0.1}) as store:
        two_passes(store)
    for command in ("status", "watch"):
        shown = ctl(command, path).stdout
        assert "3 of 6 in entropy" in shown
        assert "6 of 6 in logits, words\n" in shown
        assert 'fingerprint: {"model": "é\\u001B[2J\\xc2\\x9b", "rate": 0.1}\n' in shown
    ctl("resume", path, "--from", 3)
    assert " in entropy" not in ctl("status", path).stdout


def test_watch_reports_a_dataset_that_runs_ahead(path):
    command = [harness.CTL, "watch", path, "--json"]
    with h5writerd.open(path, total=2) as store:
        store.put(0, x=0, y=0)
        with subprocess.Popen(command, stdout=subprocess.PIPE) as watch:
            watch.stdout.readline()
            store.put(1, x=1)
            assert json.loads(watch.stdout.readline())["datasets"]["x"]["committed"] == 2
            store.put(1, y=1)


def test_status_stays_short_with_many_datasets_and_a_long_fingerprint(path):
    with h5writerd.open(path, total=10, fingerprint="x" * 50_000) as store:
        for i in range(10):
            store.put(i, {f"layer{n}": 0 for n in range(1000 - 10 * i)})
    shown = ctl("status", path).stdout
    assert "1 of 10 in layer990, layer991, layer992 and 7 more\n" in shown
    assert "5 to 10 of 10 in layer950, layer951, layer952 and 957 more\n" in shown
    assert len(shown) < 3000


def test_stats_of_a_stopped_run_show_what_is_stored(path):
    with h5writerd.open(path) as store:
        two_passes(store)
    shown = ctl("stats", path).stdout
    rows = {row[0]: row[1:] for row in map(str.split, shown.splitlines()) if row}
    assert rows["logits"][:3] == ["6", "2.29", "MiB"]
    assert float(rows["logits"][-1]) > 10
    assert rows["entropy"][:3] == ["3", "24", "B"]
    assert not {"LATENCY", "PRODUCER"} & set(shown.split())
    assert set(ctl_json("stats", path)) == {"store", "datasets", "producers"}
