"""The hosts that use a share. Each has a mount, a runtime folder, and programs that it runs."""

import contextlib
import ctypes
import logging
import multiprocessing
import os
import shutil
import signal
import sys
import tempfile
import traceback
import uuid
from pathlib import Path

import harness

PATIENCE = 150  # seconds; a call may wait for a server, and then for a takeover
CLONE_NEWNS, CLONE_NEWUTS, CLONE_NEWUSER = 0x20000, 0x4000000, 0x10000000
MS_BIND, MS_REC, MS_SLAVE = 0x1000, 0x4000, 0x80000


class ProgramError(Exception):
    """A program raised. `classes` names the classes of its exception."""

    def __init__(self, message, classes, trace):
        super().__init__(trace)
        self.message, self.classes = message, classes


class Program:
    """An object in a process of its own, whose methods are called in the order of `send`.

    The first reply is the constructor's. It is forked, since imports are slow under emulation.
    """

    def __init__(self, host, make, *arguments, **options):
        self._pipe, theirs = multiprocessing.Pipe()
        self._process = multiprocessing.get_context("fork").Process(
            target=_serve, args=(host, theirs, lambda: make(host.path, *arguments, **options))
        )
        self._process.start()
        theirs.close()

    def send(self, method, *arguments):
        self._pipe.send((method, arguments))

    def reply(self):
        assert self._pipe.poll(PATIENCE), f"a program gave no answer in {PATIENCE} s"
        failure, value = self._pipe.recv()
        if failure:
            raise ProgramError(*failure)
        return value

    def call(self, method, *arguments):
        self.send(method, *arguments)
        return self.reply()

    def kill(self):
        """Replies that it had sent can still be had."""
        self._process.kill()
        self._process.join(PATIENCE)


def _serve(host, pipe, make):
    host.enter()
    try:
        served = make()
        pipe.send((None, None))
        while True:
            method, arguments = pipe.recv()
            pipe.send((None, getattr(served, method)(*arguments)))
    except Exception as error:
        classes = [each.__name__ for each in type(error).__mro__]
        pipe.send(((str(error), classes, traceback.format_exc()), None))
    while True:  # so that `send` need not know of the failure
        pipe.recv()


def _become_another_machine(name, boot_id_file):
    """Takes another host name and boot, so that nothing here can vouch for an owner's pid."""
    libc = ctypes.CDLL(None, use_errno=True)
    uid, gid = os.geteuid(), os.getegid()
    if libc.unshare(CLONE_NEWNS | CLONE_NEWUTS | (CLONE_NEWUSER if uid else 0)) != 0:
        print("no namespaces here, so this host has the same name and boot as the others")
        return
    if uid:
        Path("/proc/self/setgroups").write_text("deny")
        Path("/proc/self/uid_map").write_text(f"{uid} {uid} 1")
        Path("/proc/self/gid_map").write_text(f"{gid} {gid} 1")
    boot_id = b"/proc/sys/kernel/random/boot_id"
    if (
        libc.mount(None, b"/", None, MS_REC | MS_SLAVE, None) != 0
        or libc.mount(bytes(boot_id_file), boot_id, None, MS_BIND, None) != 0
        or libc.sethostname(name.encode(), len(name)) != 0
    ):
        print(f"this host may pass for one of the others: {os.strerror(ctypes.get_errno())}")


class Host:
    """Sees the file at `path`. If `foreign` is set, its programs have their own name and boot."""

    def __init__(self, name, path):
        self.name, self.path = name, path
        self.foreign = False
        self._runtime = Path(tempfile.mkdtemp(prefix="h5w-", dir="/tmp"))
        self.env = {"H5WRITERD_RUNTIME_DIR": str(self._runtime)}
        self.token_file = self._runtime / "token"
        self.token_file.touch(0o600)
        self.token_file.write_text(uuid.uuid4().hex)
        (self._runtime / "boot_id").write_text(f"{uuid.uuid4()}\n")
        self._programs, self._daemons = [], []

    def start(self, make, *arguments, **options):
        """Starts a Program that is make(path, ...)."""
        self._programs.append(Program(self, make, *arguments, **options))
        return self._programs[-1]

    def enter(self):
        """Makes the calling process, just forked, one of this host's."""
        os.environ.update(self.env)
        sys.stdout = sys.stderr = open(self._runtime / "programs.log", "a", 1)  # noqa: SIM115
        logging.basicConfig(level=logging.INFO, force=True)
        if self.foreign:
            _become_another_machine(self.name, self._runtime / "boot_id")

    def start_daemon(self, served):
        """One for a file or a folder, which also listens on TCP."""
        options = ["--listen", "tcp://127.0.0.1:0", "--token-file", self.token_file]
        self._daemons.append(harness.Daemon(served, *options, env=self.env))
        return self._daemons[-1]

    def run(self, *command, **options):
        return harness.run(*command, env=self.env, timeout=PATIENCE, **options)

    def ctl(self, command, *arguments):
        """Runs h5writerctl on the file, and gives its output."""
        return self.run(harness.CTL, command, "--store", self.path, *arguments).stdout

    def daemon_pids(self):
        return harness.processes_using(self._runtime)

    def _signal_daemons(self, number):
        for pid in self.daemon_pids():
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, number)

    def stop_daemons(self):
        """Cleanly, and sooner than private daemons would stop by themselves."""
        self._signal_daemons(signal.SIGTERM)
        harness.wait_for(lambda: not self.daemon_pids(), f"the daemons of '{self.name}' to end")

    def crash(self):
        """Kills everything. Daemons are frozen first, or they would tidy up after their clients."""
        self._signal_daemons(signal.SIGSTOP)
        for program in self._programs:
            program.kill()
        while pids := self.daemon_pids():
            for pid in pids:
                harness.kill(pid)

    def close(self):
        """Ends everything, and gives the logs."""
        self.crash()
        logs = [(log.name, log.read_text()) for log in sorted(self._runtime.glob("*.log"))]
        for daemon in self._daemons:
            logs.append((f"daemon {daemon.pid}", daemon.log))
            daemon.close()
        shutil.rmtree(self._runtime)
        return "".join(f"--- {self.name}: {name}\n{text}" for name, text in logs if text)
