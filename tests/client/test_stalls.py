"""A TCP client waits for a daemon that is slow, and gives up on a machine that has vanished.

The limits are scaled down, unless $H5WRITERD_TEST_STALLS is set: stalls then last 80 s.
tests/client/c/test_dial.c has the quick one for the C client.
"""

import contextlib
import os
import signal
import socket
import stat
import time
from concurrent.futures import ThreadPoolExecutor

import h5py
import numpy as np
import pytest

import h5writerd
import harness
import raw
from h5writerd._connection import dial, tcp
from raw import MIB, TOKEN

WIDTH = 8 * MIB  # of int64: more than the sockets hold
IP_MINTTL = 21
LONG = bool(os.environ.get("H5WRITERD_TEST_STALLS"))


@pytest.fixture
def served(start_daemon, path, tmp_path, monkeypatch):
    monkeypatch.setenv("H5WRITERD_TOKEN", TOKEN)
    listen = "--listen", "tcp://127.0.0.1:0", *raw.token_option(tmp_path)
    return start_daemon(path, *listen, "--greeting-timeout", 1.5)


def connections_to(address):
    """Duplicates of this process's sockets that lead to a TCP address."""
    port = int(address.rpartition(":")[2])
    for fd in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            if stat.S_ISSOCK(os.fstat(fd).st_mode):
                with socket.socket(fileno=os.dup(fd)) as each:
                    if each.family == socket.AF_INET and each.getpeername()[1] == port:
                        yield each


def go_deaf(connection):
    """Drops all that comes to this one socket of ours, as if its peer had vanished."""
    connection.setsockopt(socket.IPPROTO_IP, IP_MINTTL, 255)  # more than any packet has


@pytest.mark.parametrize("seconds", [80 if LONG else 3])
def test_a_streamed_chunk_outlasts_a_stall(served, c, path, monkeypatch, caplog, seconds):
    if seconds < tcp.VANISHED_SECONDS:
        monkeypatch.setattr(tcp, "VANISHED_SECONDS", 0.5)
    address = served.address("tcp")
    x = c.start(address, [2, WIDTH], token=TOKEN)
    c("begin", chunk=1)
    with h5writerd.open(address) as store, ThreadPoolExecutor() as pool:
        # The kernel would end the connection after so long, however well its peer answers.
        option = socket.IPPROTO_TCP, socket.TCP_USER_TIMEOUT
        assert [each.getsockopt(*option) for each in connections_to(address)] == [0]
        with store.chunk(0) as chunk:
            served.process.send_signal(signal.SIGSTOP)
            try:
                c.send("write", {x: np.ones(WIDTH, "i8")}, step=MIB)
                written = pool.submit(chunk.write, "x", np.ones(WIDTH, "i8"))
                time.sleep(seconds)
                assert not written.done()
            finally:
                served.process.send_signal(signal.SIGCONT)
            written.result()
        c.receive()
        c("commit")
        c("close")
    assert (caplog.records, c.notices) == ([], [])
    with h5py.File(path) as file:
        assert file["x"][:].all()


def test_a_new_client_waits_for_a_stalled_daemon(served, c, monkeypatch, caplog):
    if not LONG:
        monkeypatch.setattr(dial, "_CONNECT_SECONDS", 0.5)
    address = served.address("tcp")
    with raw.Wire(address) as half_greeted, ThreadPoolExecutor() as pool:
        raw.greeted(address).close()  # so the first has been accepted
        served.process.send_signal(signal.SIGSTOP)
        try:
            c.send("open", target=address, token=TOKEN)
            opened = pool.submit(h5writerd.open, address)
            time.sleep(80 if LONG else 2)
        finally:
            served.process.send_signal(signal.SIGCONT)
        time.sleep(0.6)  # for the daemon to look at its clock again
        assert "error" not in half_greeted.greet()
        opened.result().close()
    c.receive()
    c("close")
    assert "still no greeting" in caplog.text


@pytest.mark.parametrize("width", [1, WIDTH // 4])
def test_a_vanished_peer_is_noticed_with_bytes_in_flight(served, monkeypatch, caplog, width):
    monkeypatch.setattr(tcp, "VANISHED_SECONDS", 0.5)
    with h5writerd.open(served.address("tcp"), timeout=harness.PATIENCE) as store:
        store.require_dataset("x", (None, width), "i8")
        for each in connections_to(served.address("tcp")):
            go_deaf(each)
        assert store.append(x=np.ones(width, "i8")) == 0
    assert "no longer answers" in caplog.text
