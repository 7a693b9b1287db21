"""The clients and stores of the last release, built from git history, work with today's daemon."""

import fcntl
import json
import os
import shutil
import sys
from pathlib import Path

import h5py
import numpy as np
import pytest

import h5writerd
import harness
import ledger
import raw
from c_calls import LIBRARY, fails
from fixtures import make_format_1 as made
from fixtures.judge_format_1 import LIVE, assert_h5py_finds
from harness import ROOT, ctl, ctl_json, run

COMMIT = "6690a8f79b8b4f963939705714864034edd672bb"


@pytest.fixture(scope="module")
def release(tmp_path_factory):
    """The release's tree, with its programs at the top. The workers of one run share it."""
    if not shutil.which("git"):
        pytest.skip("needs git, to get the last release from history")
    if run("git", "cat-file", "-e", f"{COMMIT}^{{commit}}", cwd=ROOT, status=None).returncode:
        pytest.skip(f"this copy has no git history that reaches the last release, {COMMIT[:7]}")
    base = tmp_path_factory.getbasetemp()
    folder = (base.parent if "PYTEST_XDIST_WORKER" in os.environ else base) / "release"
    folder.mkdir(exist_ok=True)
    with open(folder / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (archive := folder / "source.tar").exists():
            run("git", "archive", "--output", archive, COMMIT, cwd=ROOT)
            run("tar", "-xf", archive, cwd=folder)
        recipe = ROOT / "tests/project/release/programs.mk"
        run("make", "-s", f"-j{os.cpu_count()}", "-f", recipe, cwd=folder, timeout=280)
    return folder


def run_job(tree, target, *event, daemon=harness.DAEMON):
    """Runs release/job.py with the Python client of that tree."""
    client = tree / "client/python"
    env = {"PYTHONPATH": f"{client}:{ROOT / 'tests'}", "H5WRITERD_DAEMON": str(daemon)}
    env["H5WRITERD_TOKEN"] = raw.TOKEN
    used = run(
        sys.executable, ROOT / "tests/project/release/job.py", target, *event, env=env
    ).stdout
    assert Path(used.strip()).parent == client


@pytest.fixture
def old_ctl(release):
    def call(*arguments, daemon=harness.DAEMON, **options):
        command = (release / "h5writerctl", *arguments, "--json")
        return json.loads(run(*command, env={"H5WRITERD_DAEMON": str(daemon)}, **options).stdout)

    return call


def test_its_python_client_starts_todays_daemon_and_outlives_a_kill(release, path):
    run_job(release, path, "kill-midway")
    assert_h5py_finds(path, made.WRITTEN, [1, 1])


@pytest.mark.parametrize("way", ["path", "tcp"])
def test_its_python_client_reaches_todays_daemon(release, path, tmp_path, start_daemon, way):
    daemon = start_daemon(path, "--listen", "tcp://127.0.0.1:0", *raw.token_option(tmp_path))
    run_job(release, path if way == "path" else daemon.address(way))
    assert_h5py_finds(path, made.WRITTEN, [1, 1])


def test_todays_client_reaches_its_daemon(release, path):
    """After an upgrade, a service runs the old program until it is restarted."""
    run_job(ROOT, path, daemon=release / "h5writerd")
    assert_h5py_finds(path, made.WRITTEN, [1, 1])


def test_todays_client_sends_its_daemon_nothing_that_it_would_ignore(release, path, monkeypatch):
    monkeypatch.setenv("H5WRITERD_DAEMON", str(release / "h5writerd"))
    with h5writerd.open(path) as store:
        store.require_dataset("x", (2,), "i4")[:] = [1, 2]
        for call in (
            lambda: store.resize(3),
            lambda: store.missing("x"),
            lambda: store.committed("x"),
            lambda: store.claim("x"),
            store.follow,
            lambda: store.require_dataset("y", (2,), "i4", chunks=(1,)),
            lambda: h5writerd.open(path, fingerprint="new", readonly=True),
        ):
            with pytest.raises(h5writerd.Unsupported, match="earlier release"):
                call()
        assert (store.keys(), store.missing(), store.status()["fingerprint"]) == (["x"], [], None)


def assert_simulated(path):
    with h5py.File(path) as file:
        assert file.attrs["h5writerd_complete"]
        products = np.outer(range(64), range(64))
        np.testing.assert_array_equal(file["frames"], np.add.outer(range(1000), products))


def test_its_c_client_and_h5writerctl_drive_todays_daemon(release, path, daemon, old_ctl):
    assert "computed 1000 " in run(release / "simulate", path).stdout
    assert old_ctl("status")["pid"] == daemon.pid
    assert old_ctl("resume", "--from", 900)["dropped"] == [[900, 999]]
    assert old_ctl("undo")["restored"] == [[900, 999]]
    old_ctl("resume", "--from", 990)
    assert old_ctl("trim")["undo"] == 0
    assert "computed 10 " in run(release / "simulate", daemon.address()).stdout
    np.save(source := path.with_name("steps.npy"), np.arange(1000))
    assert old_ctl("import", source, "--dataset", "steps")["imported"] == 1000
    assert old_ctl("verify")["bad"] == []
    for command in ("status", "stats", "verify"):
        assert set(old_ctl(command)) <= set(ctl_json(command)), command
    old_ctl("stop")
    assert daemon.wait() == 0
    assert old_ctl("status", "--store", path)["complete"]
    assert_simulated(path)


@pytest.mark.skipif(not LIBRARY.exists(), reason="this build has no shared library")
def test_a_program_compiled_with_its_header_runs_on_todays_library(release, path):
    program = path.with_name("simulate")
    run("cc", "-o", program, release / "examples/simulate.o", LIBRARY)
    run(program, path, env={"LD_LIBRARY_PATH": str(LIBRARY.parent)})
    assert_simulated(path)


@pytest.mark.parametrize("state", ["stopped", "killed", "rolled back"])
def test_its_store_opens_whole_and_can_be_finished(release, path, old_ctl, state):
    old_daemon = release / "h5writerd"
    run_job(release, path, *["kill-at-the-end"] * (state == "killed"), daemon=old_daemon)
    if state == "rolled back":
        old_ctl("resume", "--from", made.SHELVED, "--store", path, daemon=old_daemon)
        assert ctl_json("status", "--store", path)["missing"] == [[1, 1], [4, 5]]
        assert_h5py_finds(path, LIVE, [1, 1, 4, 5])
        ctl("undo", "--store", path)
    assert ctl_json("verify", "--store", path)["bad"] == []
    assert_h5py_finds(path, made.WRITTEN, [1, 1])
    with h5writerd.open(path, fingerprint=made.FINGERPRINT) as store:
        assert list(store.missing()) == [1]
        store.put(1, made.arrays(1))
        store.finish()
    assert_h5py_finds(path, range(made.TOTAL), [])


def test_its_daemon_refuses_a_store_of_today_and_changes_nothing(release, path):
    ledger.write(path, range(3))
    before = ledger.fingerprint(path.parent)
    assert "newer" in run(release / "h5writerd", "--store", path, status=1).stderr
    assert ledger.fingerprint(path.parent) == before


def test_its_daemon_opens_its_store_after_today_has_recovered_and_read_it(release, path, old_ctl):
    run_job(release, path, "kill-at-the-end", daemon=release / "h5writerd")
    ctl("verify", "--store", path)
    assert old_ctl("verify", "--store", path, daemon=release / "h5writerd")["bad"] == []


def test_its_daemon_never_passes_its_store_off_as_a_file_that_a_client_names(
    release, path, start_daemon, monkeypatch
):
    monkeypatch.setattr(harness, "DAEMON", release / "h5writerd")
    address = start_daemon(path).address()
    with h5writerd.open(address) as store:
        store.append(x=1)
    with pytest.raises(h5writerd.Unsupported, match="earlier release"):
        h5writerd.open(f"{address}?file=other.h5", overwrite=True)
    for command in (["resume", "--from", 0], ["stop"]):
        refused = ctl(*command, "--connect", f"{address}?file=other.h5", status=1)
        assert "earlier release" in refused.stderr
    assert ctl_json("status", "--connect", address)["committed"] == 1


def test_its_daemon_is_never_sent_what_it_would_misread(
    release, path, start_daemon, monkeypatch, c
):
    monkeypatch.setattr(harness, "DAEMON", release / "h5writerd")
    address = start_daemon(path).address()
    with h5writerd.open(address, total=1) as store:
        store.put(0, x=1, y=2)
    for command in (["resume", "--from", 0, "--dataset", "x"], ["resize", "--total", 2]):
        assert "earlier release" in ctl(*command, address, status=1).stderr
    c("open", target=address)
    tiled = {"name": "z", "type": "int64", "shape": [1], "tile": [1]}
    for name, arguments in [("missing", {"names": ["x"]}), ("require", tiled)]:
        with fails("earlier release"):
            c(name, **arguments)
    assert ctl_json("wait", address)["total"] == 1
