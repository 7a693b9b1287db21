"""The daemon under systemd, and what it shows an operator."""

import re
import socket
import subprocess
import sys
import urllib.error
import urllib.request

import pytest

import h5writerd
import harness
import raw
from harness import DAEMON, run
from raw import greeted

needs_libsystemd = pytest.mark.skipif(
    "#define HAVE_SYSTEMD" not in (harness.BUILD / "config.h").read_text(),
    reason="built without libsystemd",
)


class Manager:
    """The socket on which systemd would hear the daemon."""

    def __init__(self, folder):
        self.socket = socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM)
        self.socket.bind(str(folder / "notify"))
        self.socket.settimeout(harness.PATIENCE)
        self.env = {"NOTIFY_SOCKET": str(folder / "notify")}

    def until(self, pattern):
        """Returns what it heard before a notification that matches."""
        heard = []
        while not re.search(pattern, state := self.socket.recv(4096).decode()):
            heard.append(state)
        return heard


@pytest.fixture
def manager(runtime_dir):
    manager = Manager(runtime_dir)
    with manager.socket:
        yield manager


@pytest.mark.parametrize("unit", ["h5writerd", "h5writerd-root"])
def test_systemd_accepts_the_units(tmp_path, unit):
    units = harness.ROOT / "systemd"
    service = (units / f"{unit}@.service.in").read_text().replace("@bindir@", str(harness.BUILD))
    (tmp_path / f"{unit}@.service").write_text(service)
    (tmp_path / f"{unit}@.socket").write_text((units / f"{unit}@.socket").read_text())
    instances = [tmp_path / f"{unit}@logits.{kind}" for kind in ("service", "socket")]
    result = run("systemd-analyze", "verify", "--man=no", *instances)
    assert "h5writerd" not in result.stdout + result.stderr


@needs_libsystemd
def test_systemd_hears_of_the_start_the_progress_and_the_stop(start_daemon, path, manager):
    daemon = start_daemon(path, env=manager.env)
    assert any(state.startswith("EXTEND_TIMEOUT_USEC=") for state in manager.until("^READY=1$"))
    wire = greeted(daemon.address())
    wire.put(wire.define("x", 4, 8), 0, bytes(8))
    manager.until("^STATUS=.*store.h5: 1 of 4 chunks, 1 connected$")
    daemon.stop()
    manager.until("^STOPPING=1$")


@needs_libsystemd
def test_systemd_hears_how_many_files_of_a_root_are_open(start_daemon, tmp_path, manager):
    daemon = start_daemon(tmp_path, env={**manager.env, "WATCHDOG_USEC": "4000000"})
    manager.until("^READY=1$")
    with h5writerd.open(f"{daemon.address()}?file=x.h5"):
        manager.until("^STATUS=.*: 1 open file, 1 connected$")
        manager.until("^WATCHDOG=1$")


@needs_libsystemd
def test_a_private_daemon_does_not_speak_for_the_unit_of_its_client(path, manager):
    code = f"import h5writerd; h5writerd.open({str(path)!r}).close()"
    run(sys.executable, "-c", code, env=manager.env)
    harness.ctl("status", "--store", path, env=manager.env)
    manager.socket.setblocking(False)
    with pytest.raises(BlockingIOError):
        manager.socket.recv(4096)


def test_the_units_umask_keeps_other_users_from_every_file(start_daemon, path):
    unit = (harness.ROOT / "systemd" / "h5writerd@.service.in").read_text()
    umask = re.search("^UMask=(.*)", unit, re.MULTILINE)
    daemon = start_daemon(path, umask=int(umask[1], 8) if umask else 0o022)
    with h5writerd.open(daemon.address()) as store:
        store.put(0, x=1)
        assert {each.stat().st_mode & 0o077 for each in path.parent.iterdir()} == {0o040}


@needs_libsystemd
def test_the_watchdog_is_fed_only_while_commits_move(start_daemon, path, manager, tmp_path):
    daemon = start_daemon(path, env={**manager.env, "WATCHDOG_USEC": "200000"})
    wire = greeted(daemon.address())
    dataset = wire.define("x", 1, 8)
    wire.call("flush")
    manager.until("^WATCHDOG=1$")
    stall = "fsync,fdatasync:delay_enter=600s"
    command = ["strace", "-f", "-o", tmp_path / "trace", f"--inject={stall}", f"-p{daemon.pid}"]
    with subprocess.Popen(command, stderr=subprocess.PIPE) as tracer:
        try:
            if b"attached" not in tracer.stderr.readline():
                pytest.skip("strace may not attach here")
            wire.send(raw.put(wire.next(), dataset, 0, bytes(8)))
            manager.socket.settimeout(1)
            with pytest.raises(TimeoutError):
                for _ in range(200):
                    manager.until("^WATCHDOG=1$")
            assert wire.call("ping") == {}  # the loop itself is well
        finally:
            tracer.kill()
    manager.socket.settimeout(harness.PATIENCE)
    manager.until("^WATCHDOG=1$")


@needs_libsystemd
def test_a_damaged_store_gives_a_status_that_prevents_a_restart(start_daemon, path, manager):
    start_daemon(path).stop()
    with open(path, "r+b") as file:
        file.write(bytes(48))
    status = run(DAEMON, "--store", path, env=manager.env, status=4).returncode
    assert "READY=1" not in manager.until("^STATUS=.*repair")
    unit = (harness.ROOT / "systemd" / "h5writerd@.service.in").read_text()
    assert str(status) in re.search("RestartPreventExitStatus=(.*)", unit)[1].split()


@needs_libsystemd
def test_a_client_starts_it_through_the_socket_which_outlives_it(path, runtime_dir):
    place = runtime_dir / "activated"
    command = ["systemd-socket-activate", "-l", place, "-E", "H5WRITERD_RUNTIME_DIR", DAEMON]
    with subprocess.Popen([*command, "--store", path], stderr=subprocess.PIPE) as process:
        try:
            assert b"Listening" in process.stderr.readline()
            assert not path.exists()
            with h5writerd.open(f"unix://{place}") as store:
                assert store.append(x=1) == 0
        finally:
            process.terminate()
    assert process.returncode == 0
    assert place.is_socket()


@needs_libsystemd
def test_an_inherited_tcp_socket_needs_a_token_like_any_other(start_daemon, path, tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as listener:
        fd, port = listener.fileno(), listener.getsockname()[1]
        prefix = "bash", "-c", f'LISTEN_PID=$$ LISTEN_FDS=1 exec "$@" 3<&{fd}', "-"
        refused = run(*prefix, DAEMON, "--store", path, pass_fds=[fd], status=2)
        daemon = start_daemon(path, *raw.token_option(tmp_path), prefix=prefix, pass_fds=[fd])
    assert "--token-file" in refused.stderr
    assert daemon.address("tcp") == f"tcp://127.0.0.1:{port}"
    assert raw.Wire(daemon.address("tcp")).greet(token="wrong")["error"] == "denied"
    greeted(daemon.address("tcp")).close()


def fetch(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as response:
        return response.read().decode()


def test_promtool_accepts_the_metrics_whatever_the_names(start_daemon, path):
    daemon = start_daemon(path, "--metrics", "127.0.0.1:0")
    url = daemon.address("http")
    run("promtool", "check", "metrics", input=fetch(url))
    wire = greeted(daemon.address(), name='gpu "0"\n')
    wire.put(wire.define('say "é"\\\nup 1', 3, 8), 0, bytes(8))
    text = fetch(url)
    run("promtool", "check", "metrics", input=text)
    assert {
        r'h5writerd_dataset_commits_total{dataset="say \"é\"\\\nup 1"} 1',
        r'h5writerd_producer_committed_bytes_total{producer="gpu \"0\"\n"} 8',
        "h5writerd_chunks_expected 3",
        "h5writerd_chunks_committed 1",
        "h5writerd_connections 1",
    } <= set(text.split("\n"))
    assert 'h5writerd_sync_seconds_bucket{le="+Inf"}' in text
    with pytest.raises(urllib.error.HTTPError, match="404") as refusal:
        fetch(url.replace("/metrics", "/store.h5"))
    refusal.value.close()


def test_no_control_character_reaches_the_metrics(start_daemon, path):
    daemon = start_daemon(path, "--metrics", "127.0.0.1:0")
    names = ["a\x1b[2J", r"a\x1b[2J", "b\r\x7f\x9b"]
    for name in names:
        greeted(daemon.address(), name=name).define(name, 3, 8)
    text = fetch(daemon.address("http"))
    assert text.replace("\n", "").isprintable()
    run("promtool", "check", "metrics", input=text)
    for label in ("dataset", "producer"):
        assert len(set(re.findall(f'{{{label}="(.*)"}}', text))) == len(names)


def test_stats_count_for_each_producer_and_dataset_and_can_be_filtered(daemon):
    gpu, cpu = (greeted(daemon.address(), name=name) for name in ("gpu0", "cpu0"))
    logits = gpu.define("logits", 3, 100)
    gpu.put(logits, 0, b"\1" * 100)
    gpu.put(logits, 1, b"\1" * 100)
    assert cpu.put(logits, 0, b"\2" * 100)["error"] == "conflict"
    tool = greeted(daemon.address(), observer=True)
    stats = tool.call("stats")
    assert {
        name: (each["bytes"], each["commits"], each["rejections"], each["connections"])
        for name, each in stats["producers"].items()
    } == {"gpu0": (200, 2, 0, 1), "cpu0": (0, 0, 1, 1)}
    assert stats["producers"]["gpu0"]["commit_seconds"] > 0
    assert stats["datasets"]["logits"]["commits"] == 2
    some = tool.call("stats", include=["?pu*", "log*"], exclude=["c*"])
    assert [*some["datasets"], *some["producers"]] == ["logits", "gpu0"]
    assert tool.call("stats", include=["gpu0"])["datasets"] == {}


def test_a_name_cannot_forge_a_line_of_the_log(daemon):
    wire = greeted(daemon.address(), name="a\nh5writerd: stopped cleanly\x1b[2J")
    wire.send(bytes(40))
    wire.last_word()
    assert "\x1b" not in daemon.log
    assert "\nh5writerd: stopped" not in daemon.log
    assert "stopped cleanly" in daemon.log
