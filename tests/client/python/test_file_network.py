"""h5writerd.File through `h5writerd --root`, over Unix, TCP and TLS on loopback."""

import os
import signal
from urllib.parse import quote

import h5py
import numpy as np
import pytest

import h5writerd
import harness
import raw
from file_helpers import PROTECTED, names, private_daemons, script, started, wait_until_free
from h5writerd import File
from network import namespace


def address_of(server, scheme, name):
    return server.address(scheme) + ("?file=" if scheme == "unix" else "/") + quote(name)


@pytest.fixture
def server(start_daemon, tmp_path, runtime_dir, monkeypatch):
    monkeypatch.setenv("H5WRITERD_TOKEN", raw.TOKEN)
    (tmp_path / "root" / "run 1").mkdir(parents=True)
    cert, key = raw.certificate(tmp_path, "daemon")
    places = f"unix://{runtime_dir}/root.sock", "tcp://127.0.0.1:0", "tls://127.0.0.1:0"
    options = [word for place in places for word in ("--listen", place)]
    options += [*raw.token_option(tmp_path), "--tls-cert", cert, "--tls-key", key]
    daemon = start_daemon(tmp_path / "root", *options)
    daemon.cafile = cert
    return daemon


@pytest.mark.parametrize("scheme", ["unix", "tcp", "tls"])
def test_a_file_is_written_and_read_by_its_address(server, scheme):
    address, data = address_of(server, scheme, "run 1/x?.h5"), np.arange(1_500_000)
    with File(address, "x", cafile=server.cafile) as file:
        file["x"] = data
        with File(address, cafile=server.cafile) as reader:
            assert reader["x"][-1] == data[-1]
    with File(address, cafile=server.cafile) as file:
        assert (file.filename, file.mode) == (address, "r")
        assert np.array_equal(file["x"], data)
        with pytest.raises(OSError, match="for reading only"):
            File(address, "a", cafile=server.cafile)
    with h5py.File(server.store / "run 1" / "x?.h5") as stock:
        assert np.array_equal(stock["x"], data)
    assert not private_daemons()


def test_what_cannot_be_opened_raises_an_oserror_that_says_why(server, daemon):
    for address, options, kind, words in [
        (address_of(server, "tcp", "x.h5"), {"token": "wrong"}, h5writerd.Denied, "token"),
        (address_of(server, "tls", "x.h5"), {}, h5writerd.Denied, "cafile"),
        (address_of(server, "tcp", "absent.h5"), {}, FileNotFoundError, "absent.h5"),
        (address_of(server, "tcp", ""), {}, h5writerd.Rejected, "must name a file"),
        (f"{daemon.address()}?file=x.h5", {}, h5writerd.Rejected, "--root"),
        (f"unix://{server.store}/none?file=x.h5", {}, h5writerd.Unavailable, "no daemon answers"),
    ]:
        with pytest.raises(kind, match=words) as raised:
            File(address, "r+", **options)
        assert isinstance(raised.value, OSError) and isinstance(raised.value, h5writerd.Error)


def test_a_daemon_that_is_stopped_leaves_the_file_at_its_last_commit(server):
    file = File(address_of(server, "tcp", "x.h5"), "w")
    file["kept"] = 1
    file.flush()
    file["lost"] = np.zeros(1_000_000)
    server.stop()
    with pytest.raises(h5writerd.Unavailable):
        file.close()
    assert names(server.store / "x.h5") == ["kept"]


def test_remote_sends_the_files_of_one_folder_through_its_daemon(server, tmp_path):
    code = """
        import os, signal, h5py
        with h5py.File("share.h5", "w") as local, h5py.File("share/x.h5", "w") as file:
            local["here"] = file["there"] = 1
        with h5py.File("share/x.h5") as file:
            assert list(file) == ["there"]
        file = h5py.File("share/x.h5", "a")
        file["flushed"] = 1
        file.flush()
        file["half"] = 1
        os.kill(os.getpid(), signal.SIGKILL)
    """
    options = "--remote", f"share={address_of(server, 'tls', 'run 1')}", "--cafile", server.cafile
    harness.run(*PROTECTED, *options, script(tmp_path, code), cwd=tmp_path, status=-signal.SIGKILL)
    wait_until_free(server.store / "run 1" / "x.h5")
    assert names(server.store / "run 1" / "x.h5") == ["flushed", "there"]
    assert names(tmp_path / "share.h5") == ["here"]


def test_the_certificate_of_a_remote_folder_serves_every_way_to_open_it(server, tmp_path):
    code = """
        import h5py, h5writerd
        h5py.File("share/linked.h5", "w").close()
        with h5writerd.File("share/x.h5", "w") as file:
            file["link"] = h5py.ExternalLink("linked.h5", "/")
            file["link/there"] = 1
    """
    (tmp_path / "share").symlink_to(server.store)
    options = "--remote", f"share={server.address('tls')}", "--cafile", server.cafile
    harness.run(*PROTECTED, *options, script(tmp_path, code), cwd=tmp_path)
    assert names(server.store / "linked.h5") == ["there"]


RESUMABLE = """
    import sys, h5py, numpy as np
    with h5py.File("share/x.h5", "a") as file:
        for number in range(6):
            if str(number) not in file:
                file[str(number)] = np.full(300_000, number)
                print(number, flush=True)
                sys.stdin.readline()
                file.flush()
"""


def test_remote_through_a_cut_link_leaves_the_last_flush_and_a_rerun_finishes(
    start_daemon, tmp_path, monkeypatch
):
    monkeypatch.setenv("H5WRITERD_TOKEN", raw.TOKEN)
    (root := tmp_path / "root").mkdir()
    address = "tcp://192.0.2.1:7000"
    with namespace() as (_, at_disk), namespace() as (gpu_pid, at_gpu):
        link = "ip", "link", "add", "disk0", "type", "veth", "peer", "gpu0", "netns", gpu_pid
        harness.run(*at_disk, *link)
        for inside, device, host in [(at_disk, "disk0", 1), (at_gpu, "gpu0", 2)]:
            harness.run(*inside, "ip", "address", "add", f"192.0.2.{host}/24", "dev", device)
            harness.run(*inside, "ip", "link", "set", device, "up")
        options = "--listen", address, "--peer-timeout", 1, *raw.token_option(tmp_path)
        start_daemon(root, *options, prefix=at_disk)
        job = *at_gpu, *PROTECTED, "--remote", f"share={address}", script(tmp_path, RESUMABLE)
        with started(*job, cwd=tmp_path) as first:
            print("\n\n", file=first.stdin, flush=True)
            assert [first.stdout.readline() for _ in range(4)] == ["0\n", "1\n", "2\n", "3\n"]
            harness.run(*at_disk, "ip", "link", "set", "disk0", "down")
            print(file=first.stdin, flush=True)  # the flush of item 3 meets the cut
            harness.wait_for(lambda: os.listdir(root) == ["x.h5"], "the daemon to give up")
            wait_until_free(root / "x.h5")
            assert names(root / "x.h5") == ["0", "1", "2"]
            harness.run(*at_disk, "ip", "link", "set", "disk0", "up")
            assert first.wait(harness.PATIENCE) == 1
        assert harness.run(*job, cwd=tmp_path, input="").stdout.split() == ["3", "4", "5"]
    with h5py.File(root / "x.h5") as file:
        for number in range(6):
            assert np.array_equal(file[str(number)], np.full(300_000, number))
