"""Runs the Windows Python that scripts/check-wine has set up. The wine_*.py tests share it.

Programs run under Wine, with the installed client. The daemons and the judge, stock h5py, do not.
"""

import contextlib
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import harness
import raw

PYTHON = "wine", r"C:\venv\Scripts\python.exe"
ENVIRONMENT = {"PYTHONPATH": "", "PYTHONIOENCODING": "utf-8", "H5WRITERD_TOKEN": raw.TOKEN}


def seen(path):
    """What Windows calls a path of this machine."""
    return "Z:" + str(path).replace("/", "\\")


def script(folder, code):
    (folder / "my script.py").write_text(textwrap.dedent(code))
    return seen(folder / "my script.py")


def run(*arguments, env=None, **options):
    return harness.run(*PYTHON, *arguments, env=ENVIRONMENT | (env or {}), input="", **options)


@contextlib.contextmanager
def started(*arguments):
    """A Python with pipes to its input and output. All that it has started is killed at the end."""
    # Also for errors: Python under Wine does not start with pytest's own file for those.
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [str(word) for word in (*PYTHON, *arguments)]
    with subprocess.Popen(command, env=os.environ | ENVIRONMENT, text=True, **pipes) as process:
        try:
            yield process
        finally:
            for pid in pythons():
                harness.kill(pid)
            sys.stderr.write(process.stderr.read())


def tell(process):
    """Lets a program go on that waits in input()."""
    print(file=process.stdin, flush=True)


def pythons():
    """The pids of this test's Windows Pythons, launchers included."""
    pids = []
    for pid in harness.processes_using(os.environ["H5WRITERD_RUNTIME_DIR"]):
        with contextlib.suppress(OSError):
            if Path(f"/proc/{pid}/comm").read_text() == "python.exe\n":
                pids.append(pid)
    return pids


def press_ctrl_c():
    """Wine turns SIGINT into the console's event, which a console sends to all of its processes."""
    for pid in pythons():
        os.kill(pid, signal.SIGINT)


class Server:
    """A daemon for a store or a folder, on TCP and TLS, which restarts at the same addresses."""

    def __init__(self, start_daemon, target, folder):
        (keys := folder / "clés 鍵").mkdir()
        cert, key = raw.certificate(keys, "daemon")
        options = *raw.token_option(keys), "--tls-cert", cert, "--tls-key", key
        self._start = lambda *listen: start_daemon(target, *listen, *options)
        self.path, self.cafile = target, seen(cert)
        self.tcp, self.tls = "tcp://127.0.0.1:0", "tls://127.0.0.1:0"
        self.start()

    def start(self):
        self.daemon = self._start("--listen", self.tcp, "--listen", self.tls)
        self.tcp, self.tls = self.daemon.address("tcp"), self.daemon.address("tls")


@contextlib.contextmanager
def shared(folder):
    r"""Shows a folder as the drive S: and as the share \\nas\data."""
    devices = Path(os.environ["WINEPREFIX"], "dosdevices")
    links = devices / "s:", devices / "unc" / "nas" / "data"
    for link in links:
        link.parent.mkdir(parents=True, exist_ok=True)
        link.unlink(missing_ok=True)
        link.symlink_to(folder)
    try:
        yield
    finally:
        for link in links:
            link.unlink()
