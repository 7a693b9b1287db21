"""A daemon with --root serves stores of chunks by their addresses, beside files for h5py."""

import base64
import contextlib
import os
import pickle
import re
import resource
import urllib.request
from concurrent.futures import ThreadPoolExecutor
from urllib.parse import quote

import h5py
import numpy as np
import pytest

import h5writerd
import harness
import raw
from c_calls import CallError
from harness import ctl, ctl_json, wait_for
from raw_files import FileWire, image

ONE = image(x=np.arange(1000))


@pytest.fixture
def root(tmp_path):
    (tmp_path / "root" / "run 1").mkdir(parents=True)
    return tmp_path / "root"


@pytest.fixture
def serve(start_daemon, root, tmp_path, runtime_dir, monkeypatch):
    monkeypatch.setenv("H5WRITERD_TOKEN", raw.TOKEN)
    listen = "--listen", f"unix://{runtime_dir}/root", "--listen", "tcp://127.0.0.1:0"
    return lambda *more, **options: start_daemon(
        root, *listen, *raw.token_option(tmp_path), *more, **options
    )


@pytest.fixture
def daemon(serve):
    return serve()


def at(daemon, name, scheme="tcp"):
    return daemon.address(scheme) + ("?file=" if scheme == "unix" else "/") + quote(name)


def encoded(name):
    return base64.b64encode(os.fsencode(name)).decode()


def stored(path):
    with h5py.File(path) as file:
        return file["x"][...].tolist()


def write(target, *values, **options):
    with h5writerd.open(target, **options) as store:
        for value in values:
            store.append(x=value)


def listed(daemon):
    return ctl_json("list", "--connect", daemon.address())


def contents(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


@pytest.mark.parametrize("scheme", ["unix", "tcp", "tls"])
def test_a_store_is_opened_on_demand_and_is_the_users_again_after_its_close(
    serve, root, tmp_path, runtime_dir, scheme
):
    cert, key = raw.certificate(tmp_path, "daemon")
    daemon = serve("--listen", "tls://127.0.0.1:0", "--tls-cert", cert, "--tls-key", key)
    before = sorted(os.listdir(runtime_dir))
    address, path = at(daemon, "run 1/é?.h5", scheme), root / "run 1" / "é?.h5"
    write(address, 1, 2, cafile=cert)
    assert sorted(os.listdir(path.parent)) == [path.name, f"{path.name}.manifest"]
    assert sorted(os.listdir(runtime_dir)) == before
    with h5py.File(path, "a") as edited:
        edited.attrs["note"] = "between"
    write(address, 3, cafile=cert)
    assert stored(path) == [1, 2, 3]
    assert ctl_json("status", "--connect", address, "--cafile", cert)["committed"] == 3


def test_all_the_names_of_a_store_lead_to_the_same_one(daemon, root):
    (root / "link").symlink_to("run 1")
    names = ["run 1/x.h5", "/run 1/./x.h5", "link/x.h5"]
    with contextlib.ExitStack() as stack:
        stores = [stack.enter_context(h5writerd.open(at(daemon, name))) for name in names]
        assert [store.append(x=7) for store in stores] == [0, 1, 2]


def test_a_store_whose_client_vanishes_is_closed(daemon, root):
    with raw.greeted(daemon.address(), file=encoded("x.h5"), create=True) as wire:
        dataset = wire.define("x", 2, 1)
        assert wire.put(dataset, 0, b"\7") == 0
        wire.send(raw.pieces(9, dataset, b"\1"))
    wait_for(lambda: not listed(daemon)["stores"], "the store to close")
    with h5py.File(root / "x.h5", "a") as file:
        assert file["x"][:, 0].tolist() == [7, 0]


def test_overwrite_replaces_a_store_or_a_plain_hdf5_file(daemon, root):
    (root / "x.h5").write_bytes(image(userblock_size=1024, y=1))
    with pytest.raises(h5writerd.Rejected, match="not a store"):
        h5writerd.open(at(daemon, "x.h5"))
    for value in (1, 2):
        write(at(daemon, "x.h5"), value, overwrite=True)
        assert stored(root / "x.h5") == [value]


def test_a_client_and_its_pickle_go_on_with_the_next_daemon(serve, root):
    daemon = serve()
    with h5writerd.open(at(daemon, "x.h5", "unix"), overwrite=True) as store:
        store.append(x=1)
        pickled = pickle.dumps(store)
        daemon.kill()
        serve()
        assert store.append(x=2) == 1
    with pickle.loads(pickled) as copy:
        assert copy.append(x=3) == 2
    assert stored(root / "x.h5") == [1, 2, 3]


def test_a_client_that_comes_back_never_makes_or_joins_another_store(daemon, root):
    with h5writerd.open(at(daemon, "x.h5"), overwrite=True) as store:
        pickled = pickle.dumps(store)
    (root / "x.h5").unlink()
    with pytest.raises(h5writerd.Mismatch, match="deleted"):
        pickle.loads(pickled).append(x=1)
    assert not (root / "x.h5").exists()
    write(at(daemon, "x.h5"), 5)
    with pytest.raises(h5writerd.Mismatch, match="was writing to the store"):
        pickle.loads(pickled).append(x=1)
    assert stored(root / "x.h5") == [5]


def test_the_c_client_writes_by_address_and_outlives_the_daemon(serve, root, c):
    daemon = serve()
    (root / "run 1" / "x.h5").write_bytes(ONE)
    x = c.start(at(daemon, "run 1/x.h5", "unix"), [2, 1], overwrite=1)
    c("put", {x: [4]}, chunk=0)
    daemon.kill()
    daemon = serve()
    c("put", {x: [5]}, chunk=1)
    c("close")
    assert stored(root / "run 1" / "x.h5") == [[4], [5]]
    with pytest.raises(CallError, match="'..'"):
        c("open", target=at(daemon, "../x.h5"))


def test_the_commands_of_h5writerctl_take_the_address_of_a_store(daemon, root, tmp_path):
    there = "--connect", at(daemon, "run 1/x.h5")
    assert "no store" in ctl("status", *there, status=3).stderr
    assert not os.listdir(root / "run 1")
    np.save(tmp_path / "a.npy", np.arange(1, 5))
    ctl("import", tmp_path / "a.npy", "--dataset", "x", *there)
    assert ctl("resume", "--from", 2, *there).stdout == "2\n"
    assert stored(root / "run 1" / "x.h5") == [1, 2, 0, 0]
    for command in ("undo", "verify", "trim", "stats", "watch"):
        ctl(command, *there)
    assert ctl("resume", *there).stdout == "complete\n"
    assert stored(root / "run 1" / "x.h5") == [1, 2, 3, 4]


def test_stop_closes_one_file_and_only_the_daemons_own_address_stops_it(daemon, root):
    with (
        h5writerd.open(at(daemon, "other.h5")) as other,
        FileWire(daemon.address()) as wire,
        raw.greeted(daemon.address(), file=encoded("x.h5"), create=True) as producer,
    ):
        wire.open("h5py.h5", "w")
        assert "goes on" in ctl("stop", "--connect", at(daemon, "x.h5")).stdout
        assert producer.last_word() == {"event": "stop"}
        assert "h5py program" in ctl("stop", "--connect", at(daemon, "h5py.h5"), status=3).stderr
        for name in ("../x.h5", "x.h5.manifest"):
            ctl("stop", "--connect", at(daemon, name), status=1)
        other.append(x=1)
        ctl("stop", "--connect", daemon.address())
        assert daemon.wait() == 0
        assert stored(root / "other.h5") == [1]
        assert not list(root.glob("*.owner"))


def test_a_local_program_finds_an_open_store_by_its_path(daemon, root):
    path = root / "run 1" / "x.h5"
    with h5writerd.open(at(daemon, "run 1/x.h5")) as remote:
        remote.append(x=1)
        write(path, 2)
        assert ctl_json("status", "--store", path)["pid"] == daemon.pid
        refusal = harness.run(harness.DAEMON, "--store", path, status=3).stderr
        assert at(daemon, "run 1/x.h5") in refusal
    assert stored(path) == [1, 2]


def test_a_local_client_goes_on_without_the_daemon_that_it_found(daemon, root, c):
    with h5writerd.open(at(daemon, "x.h5")):
        x = c.start(root / "x.h5", [2, 1])
        local = h5writerd.open(root / "x.h5")
        daemon.kill()
    c("put", {x: [4]}, chunk=0)
    c("close")
    with local:
        local.put(1, x=[5])
    assert stored(root / "x.h5") == [[4], [5]]


def test_a_store_that_another_daemon_has_is_refused_with_its_owner(daemon, root):
    with h5writerd.open(root / "x.h5") as local:
        with pytest.raises(h5writerd.Unavailable, match=f"pid {local.status()['pid']}"):
            h5writerd.open(at(daemon, "x.h5"), overwrite=True)
        local.append(x=1)
    write(at(daemon, "x.h5"), 2)
    assert stored(root / "x.h5") == [1, 2]


def test_the_two_ways_of_writing_take_turns_at_a_file(daemon, root):
    with FileWire(daemon.address()) as wire, h5writerd.open(at(daemon, "x.h5")) as store:
        store.append(x=1)
        assert [wire.open("x.h5", mode)["error"] for mode in "raw"] == ["busy"] * 3
        # Asking after the store must not have cost the daemon its lock.
        assert "pid" in harness.run(harness.DAEMON, "--store", root / "x.h5", status=3).stderr
    with h5writerd.File(at(daemon, "x.h5"), "a") as edited:
        edited.attrs["note"] = "between"
        with pytest.raises(h5writerd.Unavailable, match="h5py program"):
            h5writerd.open(at(daemon, "x.h5"))
    write(at(daemon, "x.h5"), 2)
    with h5py.File(root / "x.h5") as file:
        assert (file.attrs["note"], file["x"][...].tolist()) == ("between", [1, 2])


def test_requests_may_follow_an_open_or_a_close_without_waiting(daemon, root):
    with FileWire(daemon.address()) as wire:
        asked = []
        for name in ("a.h5", "../refused.h5", "b.h5"):
            asked.append(wire.ask("file_open", path=encoded(name), mode="w"))
            if "refused" not in name:
                wire.replace(ONE)
                asked.append(wire.ask("file_close", commit=True))
        failed = ["error" in wire.reply_to(serial) for serial in asked]
    assert failed == [False, False, True, False, False]
    assert (root / "a.h5").read_bytes() == (root / "b.h5").read_bytes() == ONE


def test_no_address_reaches_outside_a_sidecar_or_another_kind_of_file(daemon, root, tmp_path):
    write(tmp_path / "outside.h5", 1)
    write(at(daemon, "x.h5"), 1)
    (root / "out").symlink_to(tmp_path)
    (root / "link.h5").symlink_to(tmp_path / "outside.h5")
    (root / "dangling.h5").symlink_to(tmp_path / "new.h5")
    (root / "alias.h5").symlink_to("x.h5.manifest")
    (root / "notes.txt").write_text("mine")
    (root / "notes.txt.manifest").write_bytes((root / "x.h5.manifest").read_bytes())
    (root / "empty").touch()
    os.mkfifo(root / "pipe")
    names = ["../outside.h5", "%2e%2e/outside.h5", "run%201/..%2F..%2Fnew.h5", "..", ".", "run%201"]
    names += ["out/outside.h5", "out/new.h5", "link.h5", "dangling.h5", "alias.h5", "x.h5%00.txt"]
    names += ["notes.txt", "empty", "pipe", "y.h5.MANIFEST"]
    suffixes = "manifest manifest.new owner journal journal-draft journal-file creating undo"
    names += [f"x.h5.{suffix}" for suffix in suffixes.split()]
    before = contents(tmp_path)
    for name in names:
        for overwrite in (False, True):
            with pytest.raises((h5writerd.Rejected, h5writerd.Corrupt)):
                h5writerd.open(f"{daemon.address('tcp')}/{name}", overwrite=overwrite)
            assert contents(tmp_path) == before, name


@pytest.mark.parametrize(
    "suffix", ["manifest", "owner", "journal", "journal-draft", "journal-file", "manifest.new"]
)
def test_a_link_at_the_name_of_a_sidecar_is_not_followed(daemon, root, tmp_path, suffix):
    (tmp_path / "victim").write_text("mine")
    (root / "old.h5").write_bytes(ONE)
    (root / f"old.h5.{suffix}").symlink_to(tmp_path / "victim")
    (root / f"new.h5.{suffix}").symlink_to(tmp_path / "absent")
    before = contents(tmp_path)
    for name in ("old.h5", "new.h5"):
        with pytest.raises(h5writerd.Rejected, match="symbolic link"):
            h5writerd.open(at(daemon, name), overwrite=True)
        with pytest.raises(PermissionError, match="symbolic link"):
            h5writerd.File(at(daemon, name), "w")
    assert contents(tmp_path) == before


def test_a_link_at_a_temporary_name_is_replaced_and_not_followed(daemon, root, tmp_path):
    (tmp_path / "victim").write_text("mine")
    (root / "x.h5.creating").symlink_to(tmp_path / "victim")
    write(at(daemon, "x.h5"), 1)
    assert ((tmp_path / "victim").read_text(), stored(root / "x.h5")) == ("mine", [1])


def test_a_daemon_with_one_store_serves_it_by_its_own_name_only(start_daemon, path):
    daemon = start_daemon(path)
    write(at(daemon, path.name, "unix"), 1)
    with pytest.raises(h5writerd.Rejected, match="serves only"):
        h5writerd.open(at(daemon, "other.h5", "unix"), overwrite=True)
    assert (
        "serves only" in ctl("stop", "--connect", at(daemon, "other.h5", "unix"), status=1).stderr
    )
    assert [each["committed"] for each in listed(daemon)["stores"]] == [1]


def test_a_private_daemon_for_h5py_opens_no_store(start_daemon, path):
    with raw.Wire(start_daemon("/", "--private").address()) as wire:
        assert wire.greet(file=encoded(path), create=True)["error"] == "unsupported"
    assert not path.exists()


def test_list_shows_the_open_files_of_both_kinds(daemon, root):
    assert "0 open files" in ctl("list", "--connect", daemon.address("tcp")).stdout
    with (
        h5writerd.open(at(daemon, "run 1/chunks\x1b.h5"), total=3) as store,
        h5writerd.File(at(daemon, "plain.h5"), "w") as file,
    ):
        store.put(0, x=np.ones(raw.MIB, "u1"))
        file["x"] = 1
        file.flush()
        found = listed(daemon)
        lines = ctl("list", "--connect", daemon.address("tcp")).stdout.splitlines()
        alone = ctl("status", "--connect", at(daemon, "plain.h5")).stdout
        assert "1 of 3 chunks" in ctl("status", "--connect", daemon.address()).stdout
    name = "run 1/chunks\x1b.h5"
    assert found["stores"] == [
        {"path": str(root / name), "name": name, "state": "open", "clients": 1}
        | {"total": 3, "committed": 1, "complete": False, "bytes": raw.MIB}
    ]
    assert [(each["name"], each["commits"]) for each in found["files"]] == [("plain.h5", 2)]
    assert "2 open files" in lines[0]
    assert re.match(r"run 1/chunks\\x1b.h5 +chunks +1 of 3 chunks +1 client +1.* MiB", lines[1])
    assert re.match(r"plain.h5 +h5py +2 commits", lines[2])
    assert "plain.h5" in alone and "chunks" not in alone
    assert listed(daemon) == {"root": str(root), "pid": daemon.pid, "files": [], "stores": []}
    assert "--connect" in ctl("list", status=2).stderr


def test_the_metrics_of_each_file_carry_its_name(serve):
    daemon = serve("--metrics", "127.0.0.1:0")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with contextlib.ExitStack() as stack:
        for count, name in enumerate(['a"\n.h5', "b.h5"], 1):
            store = stack.enter_context(h5writerd.open(at(daemon, name)))
            for _ in range(count):
                store.append(x=1)
        stack.enter_context(h5writerd.File(at(daemon, "c.h5"), "w"))
        with direct.open(daemon.address("http")) as response:
            text = response.read().decode()
    harness.run("promtool", "check", "metrics", input=text)
    assert {
        r'h5writerd_chunks_committed{file="a\"\n.h5"} 1',
        'h5writerd_dataset_commits_total{file="b.h5",dataset="x"} 2',
        'h5writerd_commit_seconds_bucket{file="b.h5",le="+Inf"} 2',
        'h5writerd_stalled{file="b.h5"} 0',
        'h5writerd_h5py_commits_total{file="c.h5"} 1',
        "h5writerd_open_files 3",
        "h5writerd_file_failures_total 0",
    } <= set(text.split("\n"))


def test_a_file_too_many_for_the_descriptors_is_refused_and_the_others_go_on(serve, root):
    daemon = serve(preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_NOFILE, (100, 100)))
    with contextlib.ExitStack() as stack:
        stores = []
        with pytest.raises(h5writerd.Unavailable, match="too many files.*ulimit -n"):
            for number in range(100):
                stores.append(stack.enter_context(h5writerd.open(at(daemon, f"{number}.h5"))))
        for store in stores:
            store.append(x=1)
    assert len(stores) > 4
    assert [stored(path) for path in root.glob("*.h5")] == [[1]] * len(stores)


def test_a_stop_amid_opens_and_closes_loses_nothing(daemon, root):
    address, acknowledged = daemon.address(), [0] * 6

    def churn(number):
        with contextlib.suppress(h5writerd.Error):
            while True:
                with h5writerd.open(f"{address}?file={number // 2}.h5", timeout=0) as store:
                    store.append(x=1)
                    acknowledged[number] += 1

    with ThreadPoolExecutor(len(acknowledged)) as pool:
        jobs = pool.map(churn, range(len(acknowledged)))
        try:
            wait_for(lambda: min(acknowledged) >= 5)
        finally:
            daemon.stop()
        list(jobs)
    for number in range(3):
        assert stored(root / f"{number}.h5") == [1] * sum(acknowledged[2 * number : 2 * number + 2])


def test_200_files_of_both_kinds_are_written_at_once(daemon, root):
    def data(number):
        return np.full(20_000 if number % 4 else 300_000, number + 1, "i4")

    def begin(number):
        address = at(daemon, f"{number}.h5")
        return h5writerd.open(address) if number < 100 else h5writerd.File(address, "x")

    def commit(number):
        if number < 100:
            opened[number].put(0, x=data(number))
        else:
            opened[number]["x"] = data(number)[None]
            opened[number].flush()

    with ThreadPoolExecutor(32) as pool:
        opened = list(pool.map(begin, range(200)))
        list(pool.map(commit, range(200)))
        found = listed(daemon)
        list(pool.map(lambda each: each.close(), opened))
    assert [each["committed"] for each in found["stores"]] == [1] * 100
    assert [each["commits"] for each in found["files"]] == [2] * 100
    for number in range(200):
        with h5py.File(root / f"{number}.h5") as file:
            assert np.array_equal(file["x"], data(number)[None])
