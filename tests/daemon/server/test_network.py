"""TCP and TLS: who gets in, how many, and what survives a broken link."""

import contextlib
import os
import random
import resource
import socket
import subprocess
import sys
import threading
from pathlib import Path

import h5py
import numpy as np
import pytest

import h5writerd
import harness
import raw
from harness import DAEMON, run
from network import namespace
from raw import MIB, TOKEN, Wire, greeted


@pytest.fixture
def served(start_daemon, path, tmp_path):
    cert, key = raw.certificate(tmp_path, "ours")
    daemon = start_daemon(
        path,
        *("--listen", "tcp://127.0.0.1:0", "--listen", "tls://127.0.0.1:0"),
        *("--tls-cert", cert, "--tls-key", key, *raw.token_option(tmp_path)),
        *("--greeting-timeout", "2"),
    )
    daemon.cafile = cert
    return daemon


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_large_and_small_chunks_arrive_and_come_back(served, path, scheme):
    data = np.random.default_rng(0).random((3, 1_500_001))
    with h5writerd.open(served.address(scheme), token=TOKEN, cafile=served.cafile) as store:
        for i, row in enumerate(data):
            store.submit(i, x=row, index=i)
        store.flush()
        assert np.array_equal(store["x"][:], data)
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], data)


def test_ipv6_works(start_daemon, path, tmp_path):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        pytest.skip("this machine has no IPv6 loopback")
    daemon = start_daemon(path, "--listen", "tcp://[::1]:0", *raw.token_option(tmp_path))
    assert greeted(daemon.address("tcp")).welcome["store"] == str(path)


def test_strangers_are_turned_away_while_a_producer_goes_on(served, path, tmp_path, caplog):
    tcp, tls = served.address("tcp"), served.address("tls")
    done, appended = threading.Event(), []

    def produce():
        with h5writerd.open(tls, token=TOKEN, cafile=served.cafile) as store:
            while not done.wait(0.005):
                appended.append(store.append(x=len(appended)))

    producer = threading.Thread(target=produce)
    producer.start()
    try:
        silent, silent_on_tls = Wire(tcp), Wire(tls)
        other_cafile, _ = raw.certificate(tmp_path, "other")
        for address, options in [
            (tcp, {"token": "wrong"}),
            (tcp, {}),
            (tls, {"token": "wrong", "cafile": served.cafile}),
            (tls, {"token": TOKEN, "cafile": other_cafile}),
            (tls, {"token": TOKEN}),
            (tls.replace("127.0.0.1", "localhost"), {"token": TOKEN, "cafile": served.cafile}),
            (tls.replace("tls:", "tcp:"), {"token": TOKEN}),
        ]:
            with pytest.raises(h5writerd.Denied):
                h5writerd.open(address, **options)
        for address in (tcp, tls):
            with Wire(address) as noise, contextlib.suppress(ConnectionError):
                noise.send(random.Random(0).randbytes(100_000))
                assert len(noise.socket.makefile("rb").read()) < 200
        assert "--greeting-timeout" in silent.last_word()["message"]
        assert silent_on_tls.socket.recv(1) == b""
        count = len(appended)
        harness.wait_for(lambda: len(appended) > count)
    finally:
        done.set()
        producer.join()
    assert not caplog.records  # it never had to reconnect
    with h5py.File(path) as file:
        assert list(file["x"]) == appended == list(range(len(appended)))
    assert TOKEN not in served.log + Path(f"/proc/{served.pid}/cmdline").read_text()


def test_nothing_is_served_or_told_before_the_proof(served):
    hello = {"version": 1, "client": "0" * 15 + "1", "store_id": "f" * 16}
    for data, code in [
        (raw.message(1, "status"), "protocol"),
        (raw.commit(1, 0, {"id": 1}, 0), "protocol"),
        (raw.message(1, "hello", **hello), "denied"),
        (raw.frame(raw.MESSAGE, 1, body_size=4096), "limit"),
    ]:
        with Wire(served.address("tcp")) as wire:
            wire.send(data)
            assert wire.last_word()["error"] == code
    with Wire(served.address("tcp")) as wire:
        assert list(wire.call("hello", **hello, nonce="0" * 64)) == ["challenge"]
        wire.ask("stop")
        assert wire.last_word()["error"] == "denied"


def test_both_sides_prove_the_token_and_a_proof_is_good_only_once(served):
    first = greeted(served.address("tcp"))
    assert first.welcome["proof"] == first.proof(TOKEN, "daemon")
    second = Wire(served.address("tcp"))
    second.call("hello", version=1, client="0" * 15 + "1", nonce=first.nonce)
    assert second.call("auth", proof=first.proof(TOKEN, "client"))["error"] == "denied"


@pytest.mark.parametrize("scheme", ["unix", "tcp"])
def test_another_protocol_version_is_told_both(served, scheme):
    refusal = Wire(served.address(scheme)).greet(version=7)["message"]
    assert "version 7" in refusal
    assert "version 1" in refusal


def test_a_flood_of_strangers_does_not_flood_the_log(served):
    for _ in range(200):
        assert Wire(served.address("tcp")).greet(token="wrong")["error"] == "denied"
    assert 10 < served.log.count("the token is wrong") < 40


def test_tls_options_that_cannot_work_are_refused(path, tmp_path):
    (cert, key), (_, other_key) = (raw.certificate(tmp_path, name) for name in "ab")
    start = DAEMON, "--store", path, *raw.token_option(tmp_path), "--listen"
    for arguments, cause in [
        (["tls://127.0.0.1:0"], "--tls-cert"),
        (["tcp://127.0.0.1:0", "--tls-cert", cert, "--tls-key", key], "tls://"),
        (["tls://127.0.0.1:0", "--tls-cert", cert, "--tls-key", other_key], "mismatch"),
        (["tls://127.0.0.1:0", "--tls-cert", key, "--tls-key", cert], "PEM"),
    ]:
        assert cause in run(*start, *arguments, status=2).stderr


@pytest.mark.parametrize(("scheme", "size"), [("unix", 4096), ("tcp", 64 << 10)])
def test_2000_connections_each_commit_a_chunk(start_daemon, path, tmp_path, scheme, size):
    _, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
    daemon = start_daemon(path, "--listen", "tcp://127.0.0.1:0", *raw.token_option(tmp_path))
    wires = [greeted(daemon.address(scheme), name=f"p{i}") for i in range(2000)]
    dataset = wires[0].define("x", 2000, size)
    for i, wire in enumerate(wires):
        wire.send(raw.put(wire.next(), dataset, i, i.to_bytes(2, "big") * (size // 2)))
    assert [wire.receive()[1] for wire in wires] == list(range(2000))
    producers = wires[0].call("stats")["producers"].values()
    assert len(producers) == 1025
    assert sum(each["commits"] for each in producers) == 2000
    assert raw.peak_memory(daemon) < 200 * MIB
    print(f"peak memory: {raw.peak_memory(daemon) / MIB:.0f} MiB")
    for wire in wires:
        wire.close()
    daemon.stop()
    with h5py.File(path) as file:
        assert list(file["x"][:, -2:].view(">u2")[:, 0]) == list(range(2000))


def test_at_the_descriptor_limit_it_refuses_by_name_and_keeps_serving(start_daemon, path):
    daemon = start_daemon(path, prefix=["prlimit", "--nofile=64"])
    wires = [greeted(daemon.address())]
    dataset = wires[0].define("x", 2, 8)
    while "error" not in (reply := (wire := Wire(daemon.address())).greet()):
        wires.append(wire)
    assert len(wires) > 10
    assert "limit of 64 open file descriptors" in reply["message"]
    crowd = [Wire(daemon.address()) for _ in range(100)]
    assert "descriptors" in crowd[-1].last_word()["message"]
    assert wires[0].put(dataset, 0, bytes(8)) == 0
    assert wires[0].call("flush")["unpublished"] == 0
    for wire in crowd + wires[1:]:
        wire.close()
    harness.wait_for(lambda: len(os.listdir(f"/proc/{daemon.pid}/fd")) < 30)
    assert greeted(daemon.address()).put(dataset, 1, bytes(8)) == 1


# It appends one chunk for each line of its input, and has no retry code.
APPENDER = """
import sys
import h5writerd, numpy as np

with h5writerd.open(sys.argv[1], cafile=sys.argv[2]) as store:
    for line in sys.stdin:
        print(store.append(x=np.full(100_000, int(line))), flush=True)
"""


def test_a_producer_outlasts_a_cut_link_and_a_killed_daemon(start_daemon, path, tmp_path):
    address = "tls://192.0.2.1:7000"
    cert, key = raw.certificate(tmp_path, "disk", "IP:192.0.2.1")
    arguments = "--listen", address, "--tls-cert", cert, "--tls-key", key, "--peer-timeout", "1"
    arguments += raw.token_option(tmp_path)
    with namespace() as (_, at_disk), namespace() as (gpu_pid, at_gpu):
        run(
            *at_disk, "ip", "link", "add", "disk0", "type", "veth", "peer", "gpu0", "netns", gpu_pid
        )
        for inside, device, host in [
            (at_disk, "disk0", "192.0.2.1"),
            (at_gpu, "gpu0", "192.0.2.2"),
        ]:
            run(*inside, "ip", "address", "add", f"{host}/24", "dev", device)
            run(*inside, "ip", "link", "set", device, "up")
        daemon = start_daemon(path, *arguments, prefix=at_disk)
        producer = subprocess.Popen(
            [*at_gpu, sys.executable, "-c", APPENDER, address, cert],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env={**os.environ, "H5WRITERD_TOKEN": TOKEN},
            bufsize=0,
        )
        values, chunks = iter(range(90)), []

        def get_going():
            producer.stdin.write(b"".join(b"%d\n" % next(values) for _ in range(30)))
            while len(chunks) % 30 != 5:
                chunks.append(int(producer.stdout.readline()))
            chunks.append(int(producer.stdout.readline()))

        get_going()
        run(*at_disk, "ip", "link", "set", "disk0", "down")
        # When it gives up, the kernel names the last error that a retransmission met, if any.
        causes = "timed out", "No route", "Network is unreachable"
        harness.wait_for(lambda: any(cause in daemon.log for cause in causes), "keepalives")
        run(*at_disk, "ip", "link", "set", "disk0", "up")
        get_going()
        daemon.kill()
        daemon = start_daemon(path, *arguments, prefix=at_disk)
        get_going()
        chunks += map(int, producer.communicate(timeout=harness.PATIENCE)[0].split())
        assert (producer.returncode, chunks) == (0, list(range(90)))
        daemon.stop()
    with h5py.File(path) as file:
        assert np.array_equal(file["x"], np.arange(90)[:, None].repeat(100_000, 1))
