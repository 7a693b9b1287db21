"""Real daemons and the real h5writerctl, for tests. conftest.py has the fixtures.

The programs come from build/, or from the folder that $H5WRITERD_TEST_BUILD names.
"""

import contextlib
import json
import os
import select
import signal
import subprocess
import tempfile
import time
from pathlib import Path
from urllib.parse import unquote

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("H5WRITERD_TEST_BUILD", ROOT / "build")).resolve()
DAEMON = BUILD / "h5writerd"
CTL = BUILD / "h5writerctl"
PATIENCE = 60  # seconds; only a failing test waits this long


def wait_for(condition, what="the condition", timeout=PATIENCE):
    """Polls until condition() is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.01)
    return value


def run(*command, status=0, env=None, timeout=PATIENCE, **options):
    """Runs a command, capturing text. Asserts its exit status, unless that is None.

    `env` adds to the environment.
    """
    result = subprocess.run(
        [str(word) for word in command],
        capture_output=True,
        text=True,
        errors="replace",
        timeout=timeout,
        env={**os.environ, **(env or {})},
        **options,
    )
    assert status in (None, result.returncode), (
        f"{result.args} exited with {result.returncode}, not {status}\n"
        f"{result.stdout}{result.stderr}"
    )
    return result


def ctl(*arguments, **options):
    """Runs h5writerctl, as run() does."""
    return run(CTL, *arguments, **options)


def ctl_json(*arguments, **options):
    """Runs h5writerctl with --json, and returns what it printed."""
    return json.loads(ctl(*arguments, "--json", **options).stdout)


class Daemon:
    """An h5writerd that is ready. The `start_daemon` fixture makes these, and ends them.

    `addresses` are from the ready line, still percent-encoded. `prefix` goes before the
    program, as in ["ip", "netns", "exec", name]. Other options go to Popen.
    """

    def __init__(self, store, *arguments, env=None, prefix=(), **options):
        self.store = Path(store)
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - open until close()
        self.process = subprocess.Popen(
            [str(word) for word in (*prefix, DAEMON, "--store", store, *arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **(env or {})},
            **options,
        )
        self.pid = self.process.pid
        answered, _, _ = select.select([self.process.stdout], [], [], PATIENCE)
        self.ready_line = self.process.stdout.readline().decode() if answered else ""
        if not self.ready_line.startswith("ready"):
            log = self.log
            self.close()
            raise AssertionError(f"h5writerd did not get ready ({self.process.returncode}):\n{log}")
        self.addresses = self.ready_line.split()[1:]

    def address(self, scheme="unix"):
        """The first address with that scheme."""
        return next(each for each in self.addresses if each.startswith(f"{scheme}://"))

    @property
    def socket_path(self):
        return unquote(self.address().removeprefix("unix://"))

    @property
    def log(self):
        """Standard error so far."""
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), size, 0).decode(errors="replace")

    def wait(self):
        """Waits for the exit, and returns its status."""
        return self.process.wait(PATIENCE)

    def stop(self):
        """Sends SIGTERM, and asserts a clean exit."""
        self.process.terminate()
        assert self.wait() == 0, self.log

    def kill(self):
        """Sends SIGKILL, and waits."""
        self.process.kill()
        self.wait()

    def close(self):
        self.kill()
        self.process.stdout.close()
        self._log.close()


def _proc_words(pid, name):
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes().split(b"\0")
    except OSError:
        return []


def processes_using(runtime_dir):
    """The pids of the other processes that were started with that runtime folder."""
    mark = os.fsencode(f"H5WRITERD_RUNTIME_DIR={runtime_dir}")
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if pid != os.getpid() and mark in _proc_words(pid, "environ")]


def daemon_pid(store):
    """The pid of this test's daemon for that store, private ones included, or None."""
    for pid in processes_using(os.environ["H5WRITERD_RUNTIME_DIR"]):
        words = [os.fsdecode(word) for word in _proc_words(pid, "cmdline")]
        if "--store" in words and Path(words[0]).name == DAEMON.name:
            served = Path(f"/proc/{pid}/cwd", words[words.index("--store") + 1])
            if os.path.realpath(served) == os.path.realpath(store):
                return pid
    return None


def kill(pid):
    """Sends SIGKILL, and waits until every thread has gone and its locks with it."""
    with contextlib.suppress(ProcessLookupError):
        handle = os.pidfd_open(pid)
        try:
            signal.pidfd_send_signal(handle, signal.SIGKILL)
            watcher = select.poll()
            watcher.register(handle, select.POLLIN)
            assert watcher.poll(PATIENCE * 1000), f"process {pid} survived SIGKILL"
        finally:
            os.close(handle)


def kill_daemon(store):
    """Kills the daemon of that store, and returns its pid."""
    pid = wait_for(lambda: daemon_pid(store), f"a daemon for {store}")
    kill(pid)
    return pid
