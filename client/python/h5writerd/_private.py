"""The runtime folder, and the private daemon that a client starts for a path."""

from __future__ import annotations

import contextlib
import json
import os
import shutil
import subprocess
import sys
import sysconfig
import threading

from h5writerd._errors import Denied, Unavailable, from_reply
from h5writerd._link import Lost
from h5writerd._wire import digest

_reapers: dict[int, threading.Thread] = {}


def socket_path(store: str) -> str:
    folder = os.environ.get("H5WRITERD_RUNTIME_DIR")
    if not folder:
        base = os.environ.get("XDG_RUNTIME_DIR")
        folder = os.path.join(base, "h5writerd") if base else f"/tmp/h5writerd-{os.geteuid()}"
    return os.path.join(os.path.abspath(folder), f"{digest(os.fsencode(store)):016x}.sock")


def check_runtime_dir(folder: str) -> None:
    """Whoever owns the folder could pose as the daemon."""
    if os.stat(folder).st_uid != os.geteuid():
        raise Denied(
            f"the runtime folder {folder} belongs to another user. "
            "Set H5WRITERD_RUNTIME_DIR to a folder of your own"
        )


def _program() -> str:
    if chosen := os.environ.get("H5WRITERD_DAEMON"):
        return os.path.abspath(chosen)
    near = [os.path.dirname(__file__), os.path.dirname(sys.executable)]
    places = [*near, sysconfig.get_path("scripts"), *os.get_exec_path()]
    program = shutil.which("h5writerd", path=os.pathsep.join(places))
    if program is None:
        raise Unavailable(
            "the h5writerd program is not beside this package, beside Python or on PATH. "
            "Install it, set H5WRITERD_DAEMON, or open the address of a running daemon"
        )
    return os.path.abspath(program)


def start(store: str, socket: str, *options: str) -> None:
    """Starts a daemon and waits until it is ready. Raises Lost if a later try may succeed."""
    command = [_program(), "--store", store, "--private", *options]
    try:
        process = subprocess.Popen(
            command,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
            cwd="/",
            env={**os.environ, "H5WRITERD_RUNTIME_DIR": os.path.dirname(socket)},
            start_new_session=True,
        )
    except OSError as error:
        raise Unavailable(f"cannot run {command[0]}: {error.strerror}") from None
    reaper = threading.Thread(target=_reap, args=(process,), name="h5writerd-reaper", daemon=True)
    _reapers[process.pid] = reaper
    reaper.start()
    assert process.stdout is not None
    with process.stdout:
        line = process.stdout.readline()
    if line.startswith(b"ready"):
        return
    reaper.join()
    with contextlib.suppress(ValueError):
        refusal = from_reply(json.loads(line))
        raise Lost(str(refusal)) if refusal.code == "busy" else refusal
    log = socket.removesuffix(".sock") + ".log"
    report = f"{command[0]} ended with status {process.returncode} as it started. See {log}"
    raise Lost(report) if process.returncode < 0 else Unavailable(report)


def _reap(process: subprocess.Popen[bytes]) -> None:
    process.wait()
    del _reapers[process.pid]


def await_exit(pid: int) -> None:
    """Waits for a daemon that is stopping, if this process started it."""
    if reaper := _reapers.get(pid):
        reaper.join(10)
