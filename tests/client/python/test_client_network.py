"""The Python client over connections that drop, and over TCP and TLS on loopback."""

import contextlib
import errno
import os
import pickle
import socket
import ssl
import sys
import threading

import h5py
import numpy as np
import pytest

import h5writerd
import harness
import raw
from h5writerd import Denied, Unavailable
from network import Relay, namespace

TOKEN = "a token for these tests only"


@pytest.fixture
def relay(daemon, runtime_dir):
    with contextlib.closing(Relay(daemon, runtime_dir / "relay")) as started:
        yield started


@pytest.mark.parametrize("width", [1, 400_000])
def test_a_commit_whose_acknowledgement_is_lost_is_stored_once(relay, path, width):
    with h5writerd.open(relay.address) as store:
        for n in range(3):
            relay.acks_to_drop = n
            assert store.append(x=np.full(width, n)) == n
        relay.acks_to_drop = 1
        store.put(3, x=np.full(width, 3))
        relay.acks_to_drop = 1
        with store.chunk(4) as chunk:
            chunk.write("x", np.full(width, 4))
        assert relay.acks_to_drop == 0
    with h5py.File(path) as file:
        assert list(file["x"][:, -1]) == [0, 1, 2, 3, 4]


def test_a_call_that_timed_out_leaves_the_next_its_whole_timeout(relay):
    with h5writerd.open(relay.address, timeout=1) as store:
        relay.acks_to_drop = relay.silences = 1
        with pytest.raises(h5writerd.OutcomeUnknown):
            store.append(x=0)
        assert store.append(x=1) == 1


@pytest.mark.parametrize("compression", [None, "zstd"])
def test_chunks_that_are_cut_off_are_sent_again(relay, compression):
    data = np.random.default_rng(0).integers(0, 1 << 40, (6, 1_000_000))
    buffer = np.empty_like(data[0])
    with h5writerd.open(relay.address) as store:
        dataset = store.require_dataset("x", data.shape, "i8", compression=compression)
        relay.cut_after = 3 << 20
        store.put(0, x=data[0])
        assert relay.cut_after is None
        relay.cut_after, relay.acks_to_drop = 12 << 20, 1
        for i in range(1, 6):
            buffer[:] = data[i]
            store.submit(i, x=buffer)
        buffer[:] = 0
        store.flush()
        assert (relay.cut_after, relay.acks_to_drop) == (None, 0)
        assert np.array_equal(dataset[:], data)


def test_a_submitted_chunk_of_many_tiles_is_sent_again_from_its_copy(relay):
    data = np.random.default_rng(0).integers(0, 1 << 32, (4096, 384), "u4")
    buffer = data.copy()
    with h5writerd.open(relay.address) as store:
        dataset = store.require_dataset("x", (None, 384), "u4", rows=4096)
        relay.acks_to_drop = 2
        store.submit(0, x=buffer)
        buffer[:] = 0
        store.flush()
        assert relay.acks_to_drop == 0
        assert np.array_equal(dataset[:], data)


@pytest.mark.parametrize("width", [2, 1_000_000])
def test_a_streamed_chunk_is_lost_with_its_connection(relay, width):
    with h5writerd.open(relay.address) as store:
        store.require_dataset("x", (1, 4, width), "i8")
        with pytest.raises(Unavailable, match="write it again"), store.chunk(0) as chunk:
            relay.cut_after = 0
            chunk.write("x", np.ones((4, width), "i8"))
        assert store.missing() == [0]


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_an_address_is_waited_for_through_a_restart(daemon, start_daemon, path, end):
    with h5writerd.open(daemon.address()) as store:
        store.put(0, x=0)
        getattr(daemon, end)()
        appended = []
        producer = threading.Thread(target=lambda: appended.append(store.append(x=1)))
        producer.start()
        start_daemon(path)
        producer.join()
    assert appended == [1]


def test_an_address_never_starts_a_daemon(daemon, path):
    with h5writerd.open(daemon.address(), timeout=0.2) as store:
        store.put(0, x=0)
        daemon.kill()
        with pytest.raises(Unavailable):
            store.put(1, x=1)
    with pytest.raises(Unavailable):
        h5writerd.open(daemon.address(), timeout=None)
    assert harness.daemon_pid(path) is None


@pytest.mark.parametrize("address", ["tcp://127.0.0.1", "tcp://:1", "tls://[::1:2", "ftp://"])
def test_a_malformed_address_is_refused_with_the_right_form(address):
    with pytest.raises(h5writerd.Rejected, match="tcp://"):
        h5writerd.open(address)


@pytest.fixture
def remote(start_daemon, path, tmp_path):
    (tmp_path / "token").write_text(TOKEN)
    (tmp_path / "token").chmod(0o600)
    certificate, key = tmp_path / "cert.pem", tmp_path / "key.pem"
    request = "openssl req -x509 -nodes -newkey ed25519 -subj /CN=test -addext"
    harness.run(
        *request.split(), "subjectAltName=IP:127.0.0.1", "-out", certificate, "-keyout", key
    )
    return start_daemon(
        path,
        *("--listen", "tcp://127.0.0.1:0", "--listen", "tls://127.0.0.1:0"),
        *("--token-file", tmp_path / "token", "--tls-cert", certificate, "--tls-key", key),
    )


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_a_remote_store_needs_its_token_and_carries_it(remote, tmp_path, monkeypatch, scheme):
    address, cafile = remote.address(scheme), tmp_path / "cert.pem"
    for token in (None, "wrong"):
        with pytest.raises(Denied, match="token"):
            h5writerd.open(address, token=token, cafile=cafile)
    data = np.random.default_rng(0).random((8, 700_000))
    monkeypatch.setenv("H5WRITERD_TOKEN", f" {TOKEN}\r\n")
    with h5writerd.open(address, cafile=cafile) as store:
        monkeypatch.delenv("H5WRITERD_TOKEN")
        for i, row in enumerate(data):
            store.submit(i, x=row)
        store.flush()
        with pickle.loads(pickle.dumps(store)) as copy:
            assert np.array_equal(copy["x"][:], data)


def test_a_certificate_that_is_not_trusted_is_denied(remote):
    with pytest.raises(Denied, match="cafile"):
        h5writerd.open(remote.address("tls"), token=TOKEN)


def test_a_system_that_refuses_socket_options_still_connects(remote, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOPROTOOPT, os.strerror(errno.ENOPROTOOPT))

    monkeypatch.setattr(socket.socket, "setsockopt", refuse)
    for chunk, scheme in enumerate(["tcp", "unix"]):
        with h5writerd.open(remote.address(scheme), token=TOKEN) as store:
            assert store.append(x=1) == chunk


@pytest.mark.parametrize("zone", ["%25lo", "%lo", "%251"])
def test_an_ipv6_address_may_have_a_zone(start_daemon, path, tmp_path, zone):
    cert, key = raw.certificate(tmp_path, "disk", "IP:fe80::1")
    address, token = f"tls://[fe80::1{zone}]:7000", raw.token_option(tmp_path)
    with namespace() as (_, inside):
        harness.run(*inside, "ip", "link", "set", "lo", "up")
        add = "ip", "address", "add", "fe80::1/64", "dev", "lo", "nodad"
        if harness.run(*inside, *add, status=None).returncode != 0:
            pytest.skip("this machine has no IPv6")
        tls = "--tls-cert", cert, "--tls-key", key
        start_daemon(path, "--listen", address, *tls, *token, prefix=inside)
        code = f"import h5writerd; h5writerd.open({address!r}, cafile='{cert}').put(0, x=1)"
        harness.run(*inside, sys.executable, "-c", code, env={"H5WRITERD_TOKEN": raw.TOKEN})
        harness.run(*inside, harness.CTL, "status", "--connect", address, "--cafile", cert, *token)


def test_both_cures_for_an_issuer_without_key_usage_work(start_daemon, path, tmp_path, monkeypatch):
    def as_in_python_3_13(make=ssl.create_default_context, **options):
        context = make(**options)
        context.verify_flags |= ssl.VERIFY_X509_STRICT | ssl.VERIFY_X509_PARTIAL_CHAIN
        return context

    def certify(words):
        harness.run("openssl", "req", "-x509", "-nodes", *words.split(), cwd=tmp_path)

    monkeypatch.setattr(ssl, "create_default_context", as_in_python_3_13)
    certify("-newkey ed25519 -keyout ca.key -subj /CN=ca -out ca.pem")
    certify(
        "-newkey ed25519 -keyout own.key -subj /CN=own -out own.pem -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE"
    )
    tls = "--tls-cert", tmp_path / "own.pem", "--tls-key", tmp_path / "own.key"
    daemon = start_daemon(path, "--listen", "tls://127.0.0.1:0", *tls, *raw.token_option(tmp_path))
    with pytest.raises(Denied, match="key usage.*own certificate") as refusal:
        h5writerd.open(daemon.address("tls"), token=raw.TOKEN, cafile=tmp_path / "ca.pem")
    advised = str(refusal.value).split("`")[1].removeprefix("openssl req -x509")
    certify(f"-key ca.key -subj /CN=ca -out mended.pem {advised}")
    for cafile in ("own.pem", "mended.pem"):
        h5writerd.open(daemon.address("tls"), token=raw.TOKEN, cafile=tmp_path / cafile).close()
