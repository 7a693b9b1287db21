"""h5writerd.File through `h5writerd --root`, over Unix, TCP and TLS on loopback."""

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


class Server:
    def __init__(self, folder, process, cafile):
        self.root, self.process, self.cafile = folder, process, cafile
        self.addresses = process.stdout.readline().split()[1:]

    def address(self, scheme, name):
        daemon = next(each for each in self.addresses if each.startswith(scheme))
        return daemon + ("?file=" if scheme == "unix" else "/") + quote(name)


@pytest.fixture
def server(tmp_path, runtime_dir, monkeypatch):
    monkeypatch.setenv("H5WRITERD_TOKEN", raw.TOKEN)
    (tmp_path / "root" / "run 1").mkdir(parents=True)
    cert, key = raw.certificate(tmp_path, "daemon")
    places = f"unix://{runtime_dir}/root.sock", "tcp://127.0.0.1:0", "tls://127.0.0.1:0"
    options = [word for place in places for word in ("--listen", place)]
    options += [*raw.token_option(tmp_path), "--tls-cert", cert, "--tls-key", key]
    with started(harness.DAEMON, "--root", tmp_path / "root", *options) as process:
        yield Server(tmp_path / "root", process, cert)


@pytest.mark.parametrize("scheme", ["unix", "tcp", "tls"])
def test_a_file_is_written_and_read_by_its_address(server, scheme):
    address, data = server.address(scheme, "run 1/x?.h5"), np.arange(1_500_000)
    with File(address, "x", cafile=server.cafile) as file:
        file["x"] = data
        with File(address, cafile=server.cafile) as reader:
            assert reader["x"][-1] == data[-1]
    with File(address, cafile=server.cafile) as file:
        assert (file.filename, file.mode) == (address, "r")
        assert np.array_equal(file["x"], data)
        with pytest.raises(OSError, match="for reading only"):
            File(address, "a", cafile=server.cafile)
    with h5py.File(server.root / "run 1" / "x?.h5") as stock:
        assert np.array_equal(stock["x"], data)
    assert not private_daemons()


def test_what_cannot_be_opened_raises_an_oserror_that_says_why(server, daemon):
    for address, options, kind, words in [
        (server.address("tcp", "x.h5"), {"token": "wrong"}, h5writerd.Denied, "token"),
        (server.address("tls", "x.h5"), {}, h5writerd.Denied, "cafile"),
        (server.address("tcp", "absent.h5"), {}, FileNotFoundError, "absent.h5"),
        (server.address("tcp", ""), {}, h5writerd.Rejected, "names no file"),
        (f"{daemon.address()}?file=x.h5", {}, h5writerd.Unsupported, "--root"),
        (f"unix://{server.root}/none?file=x.h5", {}, h5writerd.Unavailable, "no daemon answers"),
    ]:
        with pytest.raises(kind, match=words) as raised:
            File(address, "r+", **options)
        assert isinstance(raised.value, OSError) and isinstance(raised.value, h5writerd.Error)


def test_a_daemon_that_is_stopped_leaves_the_file_at_its_last_commit(server):
    file = File(server.address("tcp", "x.h5"), "w")
    file["kept"] = 1
    file.flush()
    file["lost"] = np.zeros(1_000_000)
    server.process.terminate()
    assert server.process.wait(harness.PATIENCE) == 0
    with pytest.raises(h5writerd.Unavailable):
        file.close()
    assert names(server.root / "x.h5") == ["kept"]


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
    options = "--remote", f"share={server.address('tls', 'run 1')}", "--cafile", server.cafile
    harness.run(*PROTECTED, *options, script(tmp_path, code), cwd=tmp_path, status=-signal.SIGKILL)
    wait_until_free(server.root / "run 1" / "x.h5")
    assert names(server.root / "run 1" / "x.h5") == ["flushed", "there"]
    assert names(tmp_path / "share.h5") == ["here"]
