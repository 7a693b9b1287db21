"""Real daemons and the real h5writerctl, for tests and benchmarks. conftest.py has the fixtures.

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
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote

ROOT = Path(__file__).resolve().parent.parent
BUILD = Path(os.environ.get("H5WRITERD_TEST_BUILD", ROOT / "build")).resolve()
DAEMON = BUILD / "h5writerd"
CTL = BUILD / "h5writerctl"
PATIENCE = 60  # seconds; only a failing test waits this long


def wait_for(
    condition: Callable[[], Any], what: str = "the condition", timeout: float = PATIENCE
) -> Any:
    """Polls until condition() is true, and returns its value."""
    deadline = time.monotonic() + timeout
    while not (value := condition()):
        assert time.monotonic() < deadline, f"waited {timeout} s for {what}"
        time.sleep(0.01)
    return value


def run(
    *command: object,
    status: int | None = 0,
    env: dict[str, str] | None = None,
    timeout: float = PATIENCE,
    **options: Any,
) -> subprocess.CompletedProcess[str]:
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


def ctl(*arguments: object, **options: Any) -> subprocess.CompletedProcess[str]:
    """Runs h5writerctl, as run() does."""
    return run(CTL, *arguments, **options)


def ctl_json(*arguments: object, **options: Any) -> Any:
    """Runs h5writerctl with --json, and returns what it printed."""
    return json.loads(ctl(*arguments, "--json", **options).stdout)


def _becomes_readable(descriptor: int) -> bool:
    watcher = select.poll()
    watcher.register(descriptor, select.POLLIN)
    return bool(watcher.poll(PATIENCE * 1000))


class Daemon:
    """An h5writerd that is ready. The `start_daemon` fixture makes these, and ends them.

    `addresses` are from the ready line, still percent-encoded. `prefix` goes before the
    program, as in ["ip", "netns", "exec", name]. If `store` is a folder, it is served with --root.
    Other options go to Popen.
    """

    def __init__(
        self,
        store: str | Path,
        *arguments: object,
        env: dict[str, str] | None = None,
        prefix: Sequence[object] = (),
        **options: Any,
    ) -> None:
        self.store = Path(store)
        self._log = tempfile.TemporaryFile("a+b")  # noqa: SIM115 - open until close()
        option = "--root" if self.store.is_dir() else "--store"
        self.process = subprocess.Popen(
            [str(word) for word in (*prefix, DAEMON, option, store, *arguments)],
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=self._log,
            env={**os.environ, **(env or {})},
            **options,
        )
        self.pid = self.process.pid
        assert self.process.stdout
        self._output = self.process.stdout
        answered = _becomes_readable(self._output.fileno())
        self.ready_line = self._output.readline().decode() if answered else ""
        if not self.ready_line.startswith("ready"):
            log = self.log
            self.close()
            raise AssertionError(f"h5writerd did not get ready ({self.process.returncode}):\n{log}")
        self.addresses = self.ready_line.split()[1:]

    def address(self, scheme: str = "unix") -> str:
        """The first address with that scheme."""
        return next(each for each in self.addresses if each.startswith(f"{scheme}://"))

    @property
    def socket_path(self) -> str:
        return unquote(self.address().removeprefix("unix://"))

    @property
    def log(self) -> str:
        """Standard error so far."""
        size = os.fstat(self._log.fileno()).st_size
        return os.pread(self._log.fileno(), size, 0).decode(errors="replace")

    def wait(self) -> int:
        """Waits for the exit, and returns its status."""
        return self.process.wait(PATIENCE)

    def stop(self) -> None:
        """Sends SIGTERM, and asserts a clean exit."""
        self.process.terminate()
        assert self.wait() == 0, self.log

    def kill(self) -> None:
        """Sends SIGKILL, and waits."""
        self.process.kill()
        self.wait()

    def close(self) -> None:
        self.kill()
        self._output.close()
        self._log.close()


def _proc_words(pid: int, name: str) -> list[bytes]:
    try:
        return Path(f"/proc/{pid}/{name}").read_bytes().split(b"\0")
    except OSError:
        return []


def processes_using(runtime_dir: str | Path) -> list[int]:
    """The pids of the other processes that were started with that runtime folder."""
    mark = os.fsencode(f"H5WRITERD_RUNTIME_DIR={runtime_dir}")
    pids = (int(name) for name in os.listdir("/proc") if name.isdigit())
    return [pid for pid in pids if pid != os.getpid() and mark in _proc_words(pid, "environ")]


def daemon_pid(store: str | Path) -> int | None:
    """The pid of this test's daemon for that store, private ones included, or None."""
    for pid in processes_using(os.environ["H5WRITERD_RUNTIME_DIR"]):
        words = [os.fsdecode(word) for word in _proc_words(pid, "cmdline")]
        if "--store" in words and Path(words[0]).name == DAEMON.name:
            served = Path(f"/proc/{pid}/cwd", words[words.index("--store") + 1])
            if os.path.realpath(served) == os.path.realpath(store):
                return pid
    return None


def kill(pid: int) -> None:
    """Sends SIGKILL, and waits until every thread has gone and its locks with it."""
    with contextlib.suppress(ProcessLookupError):
        handle = os.pidfd_open(pid)
        try:
            signal.pidfd_send_signal(handle, signal.SIGKILL)
            assert _becomes_readable(handle), f"process {pid} survived SIGKILL"
        finally:
            os.close(handle)


def kill_daemon(store: str | Path) -> int:
    """Kills the daemon of that store, and returns its pid."""
    pid: int = wait_for(lambda: daemon_pid(store), f"a daemon for {store}")
    kill(pid)
    return pid
