"""The h5writerd program: its options, its start and its stop."""

import json
import os
import signal
import socket
import stat
import subprocess

import h5py
import pytest

import harness
import raw
from harness import DAEMON, run
from raw import MIB, greeted


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--bogus"], "--bogus is not an option"),
        (["--memory"], "--memory needs a value"),
        (["other.h5"], "after --store"),
        (["--store", "other.h5"], "one --store"),
        (["--memory", "64"], "from 8"),
        (["--memory", "4X"], "such as 256M"),
        (["--memory", "nan"], "such as 256M"),
        (["--memory", "-1G"], "such as 256M"),
        (["--overwrite", "--no-create"], "neither --no-create"),
        (["--peer-timeout", "0"], "seconds"),
        (["--listen", "127.0.0.1:0"], "tcp://"),
        (["--listen", "tcp://127.0.0.1:0"], "--token-file"),
        (["--metrics", "9100"], "HOST:PORT"),
        (["--tls-cert", "cert.pem"], "--tls-key"),
        (["--tls-cert", "absent.pem", "--tls-key", "key.pem"], "absent.pem: No such file"),
    ],
)
def test_wrong_usage_is_explained_and_creates_nothing(path, arguments, cause):
    assert cause in run(DAEMON, "--store", path, *arguments, status=2, cwd=path.parent).stderr
    assert os.listdir(path.parent) == []


def test_every_option_is_in_the_help_and_the_manual():
    options = {word for word in run(DAEMON, "--help").stdout.split() if word.startswith("--")}
    manual = (harness.ROOT / "docs" / "service.md").read_text()
    assert "--store" in options
    assert [option for option in options if f"`{option.rstrip(',')}" not in manual] == []
    assert run(DAEMON, "--version").stdout.startswith("h5writerd ")


@pytest.mark.parametrize("size", ["32M", "32MiB", "32 mb", "0.03125G", "33554432"])
def test_sizes_may_be_typed_as_people_type_them(start_daemon, path, size):
    with greeted(start_daemon(path, "--memory", size).address()) as wire:
        assert wire.welcome["message_limit"] == 16 * MIB


def test_a_port_in_use_is_named_and_leaves_no_store(path, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        address = f"tcp://127.0.0.1:{taken.getsockname()[1]}"
        result = run(
            DAEMON, "--store", path, "--listen", address, *raw.token_option(tmp_path), status=1
        )
    assert f"{address}: Address already in use" in result.stderr
    assert not path.exists()


def test_a_second_daemon_is_refused_naming_the_first(start_daemon, path, tmp_path):
    listen = "--listen", f"unix://{tmp_path}/a b.sock"
    first = start_daemon(path, *listen)
    assert str(first.pid) in run(DAEMON, "--store", path, *listen, status=3).stderr
    assert "a%20b.sock" in first.ready_line
    for address in first.addresses:
        greeted(address).close()


def test_a_socket_takes_the_place_of_a_dead_one_but_of_no_other_file(start_daemon, path, tmp_path):
    place = tmp_path / "s"
    place.write_text("mine")
    run(DAEMON, "--store", path, "--listen", f"unix://{place}", status=1)
    assert place.read_text() == "mine"
    place.unlink()
    start_daemon(path, "--listen", f"unix://{place}").kill()
    start_daemon(path, "--listen", f"unix://{place}")
    assert stat.S_IMODE(place.stat().st_mode) == 0o600
    greeted(f"unix://{place}").close()


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGINT, signal.SIGHUP])
def test_a_signal_stops_it_with_every_commit_answered_or_not_applied(
    start_daemon, path, runtime_dir, number
):
    daemon = start_daemon(path, prefix=("env", "--default-signal"))  # even if we run under nohup
    wire = greeted(daemon.address())
    dataset = wire.define("x", 300, 64)
    wire.send(b"".join(raw.put(wire.next(), dataset, i, b"\1" * 64) for i in range(300)))
    acknowledged = [wire.receive()[1]]
    daemon.process.send_signal(number)
    while (reply := wire.receive()[1]) != {"event": "stop"}:
        acknowledged.append(reply)
    assert daemon.wait() == 0
    assert os.listdir(runtime_dir) == []
    with h5py.File(path) as file:
        assert list(file["x"][:, 0].nonzero()[0]) == sorted(acknowledged)


def test_stop_is_answered_once_the_next_daemon_can_start(daemon, start_daemon, path, runtime_dir):
    idle = greeted(daemon.address())
    assert greeted(daemon.address()).call("stop") == {}
    successor = start_daemon(path)
    assert idle.last_word() == {"event": "stop"}
    assert daemon.wait() == 0
    assert sorted(file.suffix for file in runtime_dir.iterdir()) == [".sock", ".store"]
    greeted(successor.address()).close()


def test_a_storage_failure_is_reported_and_ends_it_with_status_5(daemon, path, runtime_dir):
    wire = greeted(daemon.address())
    dataset = wire.define("x", 2, 64)
    wire.call("flush")
    path.unlink()
    wire.send(raw.put(wire.next(), dataset, 0, bytes(64)))
    assert wire.receive()[1]["error"] == "storage"
    assert daemon.wait() == 5
    assert [file.suffix for file in runtime_dir.iterdir()] == [".store"]


def test_closed_standard_streams_never_become_the_store(path, runtime_dir):
    process = subprocess.Popen(["sh", "-c", 'exec "$0" --store "$1" <&- >&- 2>&-', DAEMON, path])
    harness.wait_for(lambda: list(runtime_dir.glob("*.sock")))
    assert {os.readlink(f"/proc/{process.pid}/fd/{fd}") for fd in (0, 1, 2)} == {"/dev/null"}
    process.kill()
    process.wait()


def test_a_private_daemon_lets_go_of_its_parent_and_stops_with_its_last_client(path, runtime_dir):
    command = [DAEMON, "--store", path, "--private"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        ready, address = process.stdout.read().decode().split()  # to the end of the pipe
        raw.Wire(address).close()  # a mere probe is no client
        first, last = greeted(address), greeted(address)
        assert (ready, last.welcome["private"]) == ("ready", True)
        assert first.call("bye") == {"stopping": False}
        last.ask("bye")
        assert last.last_word() == {"stopping": True}
        h5py.File(path, "r+").close()
        assert process.wait(harness.PATIENCE) == 0
    (log,) = runtime_dir.iterdir()
    assert "stopped cleanly" in log.read_text()


def test_a_private_daemon_reports_a_refusal_as_json(path):
    result = run(DAEMON, "--store", path, "--private", "--no-create", status=3)
    assert str(path) in json.loads(result.stdout)["message"]
    assert not path.exists()
