"""What the tests of h5writerd.File share."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import h5py

import h5writerd
import harness

PROTECTED = sys.executable, "-m", "h5writerd"


def private_daemons():
    """The pids of this test's daemons that serve files for h5py."""
    pids = []
    for pid in harness.processes_using(os.environ["H5WRITERD_RUNTIME_DIR"]):
        with contextlib.suppress(OSError):
            if b"\0--root\0/\0--private" in Path(f"/proc/{pid}/cmdline").read_bytes():
                pids.append(pid)
    return pids


def kill_private_daemons():
    pids = private_daemons()
    assert pids
    for pid in pids:
        harness.kill(pid)


def after_a_crash(path, *files):
    """Kills the daemon under those open files, and returns the names that stock h5py then finds."""
    kill_private_daemons()
    for file in files:
        with contextlib.suppress(h5writerd.Error):
            file.close()
    h5writerd.File(path).close()
    return names(path)


def names(path):
    with h5py.File(path) as file:
        return sorted(file)


def wait_until_free(path):
    """Waits for the daemon to close the file of a program that has ended."""

    def is_free():
        with contextlib.suppress(BlockingIOError):
            return not os.path.exists(f"{path}.journal") and h5py.File(path).close() is None

    harness.wait_for(is_free, f"{path} to be closed")


def script(folder, code, name="script.py"):
    (folder / name).write_text(textwrap.dedent(code))
    return folder / name


@contextlib.contextmanager
def started(*command, **options):
    """A process with pipes to its input and output, which is killed at the end."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([str(word) for word in command], **pipes, **options) as process:
        try:
            yield process
        finally:
            process.kill()
