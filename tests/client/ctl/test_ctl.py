"""h5writerctl: finding the daemon, and the commands that look at and steer a run."""

import json
import os
import pty
import shlex
import subprocess
import termios

import h5py
import numpy as np
import pytest

import h5writerd
import harness
from harness import ctl, ctl_json


def produce(target, total=10, only=None):
    """Writes the missing chunks, or those of them in `only`, and returns their numbers."""
    with h5writerd.open(target) as store:
        store.require_dataset("logits", (total, 8), "f4")
        store.require_dataset("chunk_index", (total,), "i8", fillvalue=-1)
        todo = [i for i in store.missing() if only is None or i in only]
        for i in todo:
            store.submit(i, logits=np.full(8, i), chunk_index=i)
    return todo


def on_terminal(*arguments, columns):
    """What a short command writes to a terminal of that width."""
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, columns))
    subprocess.run([harness.CTL, *arguments], stdout=theirs, stderr=theirs, check=True)
    os.close(theirs)
    with open(ours, "rb", buffering=0) as screen:
        output = b""
        try:
            while True:
                output += screen.read(4096)
        except OSError:  # the end, on a terminal
            return output.decode()


@pytest.mark.parametrize("served", [True, False])
def test_resume_from_475_has_the_next_run_write_just_four_chunks(start_daemon, path, served):
    if served:
        start_daemon(path)
    produce(path, 479)
    result = ctl("resume", "--from", 475, *([] if served else ["--store", path]))
    assert result.stdout == "475\n"
    assert "475-478" in result.stderr
    with h5py.File(path) as file:
        assert list(file["chunk_index"][473:]) == [473, 474, -1, -1, -1, -1]
        assert np.isnan(file["logits"][475:]).all()
    assert produce(path, 479) == [475, 476, 477, 478]
    assert ctl("--store", path, "resume").stdout == "complete\n"


def test_resume_discards_nothing_and_names_gaps_below_its_start(daemon, path):
    produce(path, only=[0, 1, 2, 5, 8])
    daemon.kill()
    assert ctl("resume", "--store", path).stdout == "3\n"
    result = ctl("resume", "--from=6", "--store", path)
    assert (result.stdout, "below 6: 3-4" in result.stderr) == ("3\n", True)
    assert ctl_json("resume", "--store", path)["missing"] == [[3, 4], [6, 9]]


def test_undo_takes_back_each_rollback_until_trim(daemon, path):
    produce(path)
    for first in (8, 6, 4):
        ctl("resume", "--from", first)
    assert "4-5" in ctl("undo").stdout
    assert ctl_json("undo")["restored"] == [[6, 7]]
    assert "`undo` can take back 1 rollback" in ctl("status").stdout
    ctl("trim")
    ctl("undo", status=1)
    assert ctl_json("status")["missing"] == [[8, 9]]


def test_status_fits_its_terminal_and_is_plain_in_a_pipe(daemon, path):
    produce(path, only=range(7))
    title, count, missing, *datasets = ctl("status").stdout.splitlines()
    assert title.startswith(str(path))
    assert title.endswith(f"served by pid {daemon.pid}")
    assert (count, missing) == ("7 of 10 chunks", "missing: 7-9")
    assert datasets[0].split()[:6] == ["logits", "float32", "(10,", "8)", "7", "chunks"]
    for columns in (30, 120):
        bar = on_terminal("status", columns=columns).splitlines()[1]
        assert bar.startswith("█")
        assert bar.endswith("░  7 of 10 chunks")
        assert len(bar) < columns


def test_watch_keeps_each_line_to_one_row(tmp_path):
    path = tmp_path / f"{'名' * 20}.h5"
    produce(path)
    title = on_terminal("watch", "--store", path, columns=30).splitlines()[1]
    assert title == f"\x1b[K{'名' * 14}…"


def test_names_stay_text(tmp_path):
    path = tmp_path / "é 名\x1b[2J.h5"
    with h5writerd.open(path) as store:
        store.put(0, {"a\x1b]0;x\x07\nb": 1})
        for command in ("status", "stats", "verify", "resume"):
            result = ctl(command)
            assert "\x1b" not in result.stdout + result.stderr
        assert "é 名\\x1b[2J.h5" in ctl("status").stdout
        assert ctl_json("status")["store"] == str(path)


def test_several_daemons_are_listed_as_commands_to_copy(start_daemon, tmp_path):
    paths = [tmp_path / name for name in ("a's $x.h5", "b.h5", "dead.h5")]
    *_, dead = [start_daemon(path) for path in paths]
    dead.kill()
    listed = [
        line for line in ctl("status", "--json", status=2).stderr.splitlines() if line[0] == " "
    ]
    assert ["died" in line for line in listed] == [False, False, True]
    for line, path in zip(listed, paths, strict=True):
        assert json.loads(harness.run("sh", "-c", line).stdout)["store"] == str(path)
    assert ctl_json("status", env={"H5WRITERD_STORE": str(paths[1])})["store"] == str(paths[1])


def test_with_no_daemon_the_one_that_died_is_offered(daemon, path):
    daemon.kill()
    assert (
        f"h5writerctl resume --from 3 --store {path}" in ctl("resume", "--from", 3, status=3).stderr
    )


@pytest.mark.parametrize(
    "command", ["status", "watch", "resume", "verify", "stats", "trim", "stop"]
)
def test_only_import_creates_a_store(path, command):
    assert str(path) in ctl(command, "--store", path, status=3).stderr
    assert list(path.parent.iterdir()) == []


def test_stop_waits_for_the_daemon_and_never_starts_one(daemon, path):
    ctl("stop")
    assert daemon.process.poll() == 0
    result = ctl(
        "stop", "--store", path, "--json", status=3, env={"H5WRITERD_DAEMON": "/bin/false"}
    )
    assert "no daemon answers" in json.loads(result.stdout)["message"]


def test_the_daemons_notices_are_shown(path):
    produce(path)
    path.unlink()
    with h5writerd.open(path) as store:
        (notice,) = store.status()["notices"]
        assert ctl("status").stderr.count(notice) == 1


def test_a_token_file_may_come_from_windows(start_daemon, path, tmp_path):
    token = tmp_path / "token"
    token.write_text("secret")
    daemon = start_daemon(path, "--listen", "tcp://127.0.0.1:0", "--token-file", token)
    command = ("status", "--connect", daemon.address("tcp"), "--token-file", token)
    token.write_text("secret\r\n", encoding="utf-8-sig")
    assert ctl_json(*command)["pid"] == daemon.pid
    token.write_text("secret\r\n", encoding="utf-16")
    assert "UTF-16" in ctl(*command, status=2).stderr


def test_verify_names_a_flipped_byte_and_only_that_chunk_is_redone(path):
    data = np.random.default_rng(0).integers(0, 255, (40, 1 << 20), "u1")
    with h5writerd.open(path, total=40) as store:
        store["whole"] = data[:4]
        store["small"] = 1
        for i in range(40):
            store.submit(i, logits=data[i], index=i)
    assert ctl_json("verify", "--store", path)["bytes"] >= data.nbytes + data[:4].nbytes
    with h5py.File(path) as file:
        offsets = [file["logits"].id.get_chunk_info(i).byte_offset for i in (3, 39)]
    times = path.stat()
    with open(path, "r+b") as file:
        for offset in offsets:
            file.seek(offset + 5)
            file.write(b"\xff")
    os.utime(path, ns=(times.st_atime_ns, times.st_mtime_ns))  # bit rot leaves them alone
    bad = ctl_json("verify", "--store", path, status=1)["bad"]
    assert bad == [{"dataset": "logits", "chunk": 3}, {"dataset": "logits", "chunk": 39}]
    assert "logits: chunk 3 is" in ctl("verify", "--drop-bad", "--store", path, status=1).stdout
    assert ctl_json("status", "--store", path)["missing"] == [[3, 3], [39, 39]]
    ctl("verify", "--store", path)


def test_stats_counts_and_filters(daemon, path):
    produce(path)
    stats = ctl_json("stats", "--include", "log*", "--include", "chunk*", "--exclude", "*index")
    assert {name: each["commits"] for name, each in stats["datasets"].items()} == {"logits": 10}
    rows = [line.split() for line in ctl("stats").stdout.splitlines()]
    assert next(row for row in rows if row[:1] == ["logits"])[1:4] == ["320", "B", "10"]


def start_watch(*arguments):
    return subprocess.Popen([harness.CTL, "watch", *arguments], stdout=subprocess.PIPE, text=True)


def test_watch_follows_a_run_through_a_kill_to_its_end(daemon, start_daemon, path):
    produce(path, only=[0])
    with start_watch("--json") as watch:
        assert json.loads(watch.stdout.readline())["committed"] == 1
        daemon.kill()
        start_daemon(path)
        produce(path)
        assert json.loads(watch.stdout.readlines()[-1])["complete"]
    assert watch.returncode == 0


def test_watch_does_not_keep_a_private_daemon_alive(path):
    store = h5writerd.open(path, total=5)
    with start_watch() as watch:
        assert "served by" in watch.stdout.readline()
        store.put(0, x=0)
        store.close()
        assert "1 of 5 chunks" in watch.stdout.readlines()[-1]
    assert watch.returncode == 0
    harness.wait_for(lambda: harness.daemon_pid(path) is None)


def test_watch_does_not_stand_in_the_way_of_overwrite(daemon, path):
    produce(path, only=[0])
    with start_watch() as watch:
        watch.stdout.readline()
        h5writerd.open(path, overwrite=True).close()
        daemon.stop()
    assert watch.returncode == 0


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("", "command is needed"),
        ("stauts", "no command 'stauts'"),
        ("status --frobnicate", "no option --frobnicate"),
        ("status --from 3", "status has no option --from"),
        ("status a.h5 b.h5", "one file"),
        ("status a.h5 --store b.h5", "not both"),
        ("resize a.h5", "--total"),
        ("wait a.h5 --timeout soon", "whole number"),
        ("status --store a --connect unix:///b", "not both"),
        ("status --connect localhost:1", "tcp://HOST:PORT"),
        ("resume --from", "needs a value"),
        ("resume --from -1", "whole number"),
        ("resume --from 4.5", "whole number"),
        ("resume --from 1 --from 2", "twice"),
        ("resume --from 99999999999999999999", "limit"),
        ("import a.npy", "--dataset"),
    ],
)
def test_wrong_usage_exits_with_2_and_names_the_cause(words, cause):
    assert cause in ctl(*words.split(), status=2).stderr


def complete(line):
    script = harness.ROOT / "client/ctl/h5writerctl.bash"
    program = f"""
        source {shlex.quote(str(script))}
        COMP_WORDS=({line}); COMP_CWORD=$((${{#COMP_WORDS[@]}} - 1))
        _h5writerd_complete "${{COMP_WORDS[0]}}" "${{COMP_WORDS[-1]}}" "${{COMP_WORDS[-2]}}"
        echo "${{COMPREPLY[@]}}"
    """
    return harness.run("bash", "-c", program).stdout.split()


def test_every_command_has_help_completion_and_a_place_in_the_manuals():
    commands = complete("h5writerctl ''")
    assert {"status", "resume", "import"} <= set(commands)
    manual = (harness.BUILD / "h5writerctl.1").read_text()
    page = (harness.ROOT / "docs/h5writerctl.md").read_text()
    for command in commands:
        assert ctl(command, "--help").stdout.startswith(f"Usage: h5writerctl {command} ")
        assert f".SS {command}\n" in manual
        assert f"| `{command}" in page
    assert complete("h5writerctl --json resume --f") == ["--from"]
    assert complete("h5writerctl --store ''") == []
    assert complete("h5writerd --tls") == ["--tls-cert", "--tls-key"]
