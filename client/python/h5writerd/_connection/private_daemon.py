"""The private daemon that a client starts for a path.

Nothing here takes a lock or needs a thread, so an interrupt may come at any point. A daemon whose
start was interrupted stops by itself, since no client comes.
"""

from __future__ import annotations

import _thread
import contextlib
import json
import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import time
from typing import IO

from h5writerd._concurrency.signals import from_signal_handler
from h5writerd._connection import runtime
from h5writerd._connection.link import Lost
from h5writerd._errors import Unavailable, from_reply

_EXIT_SECONDS = 10.0
_LOG_TAIL_BYTES = 1024

_children: dict[int, subprocess.Popen[bytes]] = {}
"""The daemons that we have started, by pid, until they are seen to have ended."""


def _program() -> str:
    if chosen := os.environ.get("H5WRITERD_DAEMON"):
        return os.path.abspath(chosen)
    package = os.path.dirname(os.path.dirname(__file__))
    places = [
        package,
        os.path.dirname(sys.executable),
        sysconfig.get_path("scripts"),
        *os.get_exec_path(),
    ]
    program = shutil.which("h5writerd", path=os.pathsep.join(places))
    if program is None:
        raise Unavailable(
            "the h5writerd program is not beside this package, beside Python or on PATH. "
            "Install it (on macOS, pip builds it only with Homebrew's libraries: see "
            "docs/install.md), set H5WRITERD_DAEMON, or open the address of a running daemon"
        )
    return os.path.abspath(program)


def start(store: str, socket: str, *options: str) -> None:
    """Starts the daemon of a store, and waits until it is ready.

    Raises Lost if a later try may succeed.
    """
    log_name = os.path.basename(socket).removesuffix(".sock") + ".log"
    _start(store, ["--store", store, "--private", *options], os.path.dirname(socket), log_name)


def start_for_files(subject: str) -> str:
    """Likewise for a daemon that serves any file to h5py. Returns its address."""
    return _start(subject, ["--root", "/", "--private"], runtime.best_folder(), "files.log")


def _start(subject: str, arguments: list[str], folder: str, log_name: str) -> str:
    for child in list(_children.values()):
        _reap(child)
    command = [_program(), *arguments]
    folder = runtime.usable_folder(folder)
    log_path = os.path.join(folder, log_name)
    with contextlib.ExitStack() as files:
        try:
            log = files.enter_context(open(log_path, "a+b", 0, opener=_open_privately))
            logged = log.tell()
            process = subprocess.Popen(
                command,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,  # for errors, such as the loader's, before the daemon opens its log
                cwd="/",
                env={**os.environ, "H5WRITERD_RUNTIME_DIR": folder},
                start_new_session=True,
            )
        except OSError as error:
            if from_signal_handler(error):
                raise
            raise Unavailable(f"{subject}: cannot run {command[0]}: {error}") from None
        _children[process.pid] = process
        assert process.stdout is not None
        line = files.enter_context(process.stdout).readline()
        if line.startswith(b"ready"):
            # Without a thread, a daemon that ends is a zombie until the next start or close.
            with contextlib.suppress(RuntimeError):
                _thread.start_new_thread(process.wait, ())
            return os.fsdecode(line.removeprefix(b"ready").strip())
        status = process.wait()
        with contextlib.suppress(ValueError):
            refusal = from_reply(json.loads(line))
            raise Lost(str(refusal)) if refusal.code == "busy" else refusal
        cause = _last_log_line(log, logged) or _describe_exit(status)
    report = f"{subject}: {command[0]} ended as it started: {cause}. See {log_path}"
    # Another daemon may fare better after a kill, but not after a fault of its own.
    was_killed = status < 0 and status != -signal.SIGABRT
    raise Lost(report) if was_killed else Unavailable(report)


def _open_privately(path: str, flags: int) -> int:
    return os.open(path, flags, 0o600)


def _last_log_line(log: IO[bytes], since: int) -> str:
    log.seek(max(since, log.seek(0, os.SEEK_END) - _LOG_TAIL_BYTES))
    line = log.read().decode(errors="replace").rstrip().rpartition("\n")[2]
    return "".join(each if each.isprintable() else "?" for each in line)


def _describe_exit(status: int) -> str:
    return f"exit status {status}" if status >= 0 else f"signal {-status}"


def _reap(child: subprocess.Popen[bytes]) -> bool:
    """Whether it has ended. Popen.poll() would not do: an interrupt can leave its lock taken."""
    if child.returncode is None:
        with contextlib.suppress(ChildProcessError):  # the thread that waits for it was first
            if not os.waitpid(child.pid, os.WNOHANG)[0]:
                return False
        child.returncode = 0  # only says that it has ended; nobody reads the status
    _children.pop(child.pid, None)
    return True


def await_exit(pid: int) -> None:
    """Waits for a daemon that is stopping, if this process started it."""
    child, deadline = _children.get(pid), time.monotonic() + _EXIT_SECONDS
    while child is not None and not _reap(child) and time.monotonic() < deadline:
        time.sleep(0.001)
