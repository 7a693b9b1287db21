"""Crashes an ordinary h5py script under `python -m h5writerd`, and has stock h5py judge its file.

After each fault the script goes on with the same file. Each count is for each file format.
"""

import argparse
import contextlib
import os
import random
import shutil
import signal
import stat
import subprocess
import sys
import tempfile
import time
from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from crash_judge import BrokenPromiseError, Judge, look

import harness
from loop import MIB, NoLoopMountsError, loop_disk

SCRIPT = Path(__file__).with_name("ordinary_script.py")
KILL, DAEMON_KILL, POWER_CUT, FULL_DISK = "kills", "daemon-kills", "power-cuts", "full-disks"
COUNTS = {KILL: 200, DAEMON_KILL: 200, POWER_CUT: 100, FULL_DISK: 20}
FORMATS = ("earliest", "latest")
FAULTS_PER_FILE = 10
# Root would write to a file that has no write permission, and so hide what a user would meet.
NO_OVERRIDE = ["setpriv", "--bounding-set=-dac_override", "--inh-caps=-dac_override"]
AS_A_USER = NO_OVERRIDE if os.geteuid() == 0 else []


class Run:
    """One run of the script, and the daemons that it starts. Its record is not on the image."""

    def __init__(self, arguments, protected):
        self._folder = Path(tempfile.mkdtemp(prefix="h5w-", dir="/tmp"))
        runner = ["-m", "h5writerd"] if protected else []
        command = [*AS_A_USER, sys.executable, *runner, SCRIPT, *arguments]
        ours = {
            "H5WRITERD_RUNTIME_DIR": str(self._folder),
            "H5WRITERD_DAEMON": str(harness.DAEMON),
            "PYTHONPATH": str(harness.ROOT / "client" / "python"),
        }
        with open(self._folder / "record", "w") as out, open(self._folder / "errors", "w") as err:
            self.script = subprocess.Popen(
                list(map(str, command)), stdout=out, stderr=err, env=os.environ | ours
            )

    def steps(self, event):
        lines = (self._folder / "record").read_text().split("\n")[:-1]
        return [int(line.split()[1]) for line in lines if line.split()[0] == event]

    def last_step(self):
        """The last that the script found in the file, or was told is safe."""
        return max(self.steps("opened") + self.steps("flushed"), default=0)

    def errors(self):
        return (self._folder / "errors").read_text()

    def has_ended(self):
        return self.script.poll() is not None

    def daemons(self):
        return [pid for pid in harness.processes_using(self._folder) if pid != self.script.pid]

    def wait_for(self, condition, what):
        """Returns the condition's value, which is false only if the script has ended."""
        found = []
        harness.wait_for(lambda: found.append(condition()) or found[-1] or self.has_ended(), what)
        return found[-1]

    def expect_error(self, *words):
        """The script must end by itself, with an exception that has one of those words."""
        status = self.script.wait(harness.PATIENCE)
        if status != 1 or "Traceback" not in self.errors():
            raise BrokenPromiseError("did not raise", f"status {status}: {self.errors()}")
        if not any(word in self.errors() for word in words):
            raise BrokenPromiseError("wrong error", self.errors())

    def kill_script(self):
        self.script.kill()
        self.script.wait()

    def kill_all(self):
        self.kill_script()
        while pids := self.daemons():
            for pid in pids:
                harness.kill(pid)

    def close(self):
        self.kill_all()
        shutil.rmtree(self._folder)


@dataclass
class Tally:
    outcomes: Counter = field(default_factory=Counter)
    failures: list = field(default_factory=list)
    flushes: int = 0
    opened_at_once: int = 0  # before any recovery
    lagged: int = 0  # of those, the ones that lacked a flush which recovery then brought
    slowest_open: float = 0  # seconds after a kill of the script


@dataclass
class Campaign:
    fault: str
    libver: str
    seed: int = 1
    longest: float = 1.3  # seconds until a fault; the daemon's timer publishes after one
    protected: bool = True

    def run(self, folder, count):
        """Raises NoLoopMountsError if the fault needs an image, and none can be mounted."""
        self._chance = random.Random(f"{self.seed} {self.fault} {self.libver}")
        self._tally = Tally()
        with contextlib.ExitStack() as stack:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(dir=folder)))
            if self.fault in (POWER_CUT, FULL_DISK):
                self._disk = stack.enter_context(loop_disk(folder, "ext4", 2048 * MIB))
                folder = self._disk.path
            self._path = folder / "run" / "data.h5"
            while (left := count - self._tally.outcomes.total()) > 0:
                self._wear_out_a_file(min(left, FAULTS_PER_FILE))
        return self._tally

    def _wear_out_a_file(self, count):
        self._path.parent.mkdir()
        harness.run("sync", "--file-system", self._path.parent)
        self._judge, self._must_exist = Judge(self._chance.getrandbits(32)), False
        suffer = {
            KILL: self._kill,
            DAEMON_KILL: self._kill_daemon,
            POWER_CUT: self._cut_power,
            FULL_DISK: self._fill_disk,
        }[self.fault]
        try:
            for _ in range(count):
                suffer()
                self._tally.outcomes["intact"] += 1
        except BrokenPromiseError as error:
            kind, details = error.args
            self._tally.outcomes[kind] += 1
            self._tally.failures.append(f"trial {self._tally.outcomes.total()}: {kind}: {details}")
        finally:
            self._judge.close()
        shutil.rmtree(self._path.parent)

    @contextlib.contextmanager
    def _start(self, *steps):
        arguments = [self._path, self.libver, self._judge.seed, *steps]
        with contextlib.closing(Run(arguments, self.protected)) as run:
            try:
                yield run
            finally:
                self._tally.flushes += len(run.steps("flushed"))

    def _wait_for_a_moment(self, run):
        """One in five falls in or near the open, which would otherwise seldom be hit."""
        longest = self.longest / 10 if self._chance.random() < 0.2 else self.longest
        run.wait_for(lambda: run.steps("opening"), "the script to start")
        time.sleep(self._chance.uniform(0, longest))
        if run.has_ended():
            raise BrokenPromiseError("cannot go on", run.errors())

    def _last_step(self, run):
        self._must_exist |= bool(run.steps("opened"))
        return max(self._judge.step, run.last_step())

    def _was_never_made(self):
        return not self._must_exist and not self._path.exists()

    def _kill(self):
        with self._start() as run:
            self._wait_for_a_moment(run)
            killed_at = time.monotonic()
            run.kill_script()
            safe = self._last_step(run)
            if self._was_never_made():
                return
            sight = look(self._path, 20 if self.protected else 0)
            self._judge.accept(sight, safe, safe + 1)
            self._tally.slowest_open = max(self._tally.slowest_open, sight.opened_at - killed_at)
            self._expect_plain()

    def _kill_daemon(self):
        with self._start() as run:
            self._wait_for_a_moment(run)
            # An open outlives the kill, by starting another daemon. Then that one is killed.
            while pids := run.wait_for(run.daemons, "a daemon"):
                opens = len(run.steps("opened"))
                for pid in pids:
                    harness.kill(pid)
                run.wait_for(lambda n=opens: len(run.steps("opened")) > n, "the script to notice")
            run.expect_error("Unavailable", "OutcomeUnknown")
            safe = self._last_step(run)
        self._judge_around_recovery(safe, safe + 1)

    def _cut_power(self):
        with self._start() as run:
            self._wait_for_a_moment(run)
            before = []
            self._disk.cut_power(lambda: before.append(self._last_step(run)))
            run.kill_all()
            last = max(before[0], run.last_step()) + 1
        self._disk.reboot()
        self._judge_around_recovery(before[0], last)

    def _fill_disk(self):
        ballast = self._disk.path / "ballast"
        room = int(2 ** self._chance.uniform(16, 25))  # 64 KiB to 32 MiB
        try:
            size = shutil.disk_usage(self._disk.path).free - room
            harness.run("fallocate", "--length", size, ballast)
            with self._start() as run:
                run.expect_error("[Errno 28]", "errno = 28")
                safe = self._last_step(run)
                if not self._was_never_made():
                    self._judge.accept(look(self._path, 20 if self.protected else 0), safe, safe)
                    self._expect_plain()
        finally:
            ballast.unlink()
            harness.run("sync", "--file-system", self._disk.path)

    def _judge_around_recovery(self, safe, last):
        sight = look(self._path)
        if not sight.refusal:
            self._judge.accept(sight, 0, last)
            self._tally.opened_at_once += 1
            self._tally.lagged += sight.step < safe
        elif self._must_exist and not self._path.exists():
            raise BrokenPromiseError("lost the file", sight.refusal)
        self._recover()
        self._judge.accept(look(self._path), safe, last)
        self._expect_plain()

    def _recover(self):
        """With `h5writerctl resume`, or by having the script open the file and close it."""
        by_command = self._chance.random() < 0.5
        if by_command and self._path.with_suffix(".h5.journal").exists():
            command = [*AS_A_USER, harness.CTL, "resume", "--store", self._path]
            result = harness.run(*command, status=None)
            status, errors = result.returncode, result.stderr
        else:
            with self._start(0) as run:
                status, errors = run.script.wait(harness.PATIENCE), run.errors()
        if status != 0:
            raise BrokenPromiseError("will not resume", errors)
        self._must_exist = True

    def _expect_plain(self):
        if (names := os.listdir(self._path.parent)) != [self._path.name]:
            raise BrokenPromiseError("not plain", f"the folder has {names}")
        if not self._path.stat().st_mode & stat.S_IWUSR:
            raise BrokenPromiseError("not plain", "the file has no write permission")


def report(campaign, tally):
    """Prints the counts, and returns whether all targets were met."""
    count, met = tally.outcomes.total(), not tally.failures
    outcomes = ", ".join(f"{number} {kind}" for kind, number in tally.outcomes.most_common())
    print(f"{count} {campaign.fault}, libver {campaign.libver}: {outcomes}")
    print(f"    {tally.flushes} flushes returned")
    if campaign.fault == KILL:
        met &= tally.slowest_open <= 1
        print(f"    the slowest file opened after {tally.slowest_open:.2f} s (target: 1 s)")
    elif campaign.fault != FULL_DISK:
        is_cut = campaign.fault == POWER_CUT
        met &= not is_cut or tally.opened_at_once >= 0.75 * count
        print(
            f"    {tally.opened_at_once} opened before recovery{' (target: 3 in 4)' * is_cut}, "
            f"{tally.lagged} of them at an earlier flush"
        )
    for failure in tally.failures:
        print(f"    {failure}")
    sys.stdout.flush()
    return met


def main():
    parser = argparse.ArgumentParser(prog="scripts/check-crashes", description=__doc__)
    for fault, count in COUNTS.items():
        parser.add_argument(
            f"--{fault}", dest=fault, type=int, default=count, metavar="N", help=f"default: {count}"
        )
    parser.add_argument("--libver", choices=FORMATS, help="only this file format")
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--dir", type=Path, default=harness.BUILD, help="a folder on the disk")
    parser.add_argument("--unprotected", action="store_true", help="run without h5writerd")
    options = vars(parser.parse_args())
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the image is unmounted
    print(f"Seed {options['seed']}.", flush=True)
    met, protected = True, not options["unprotected"]
    for fault in COUNTS:
        if options[fault] <= 0 or (fault == DAEMON_KILL and not protected):
            continue
        for libver in [options["libver"]] if options["libver"] else FORMATS:
            campaign = Campaign(fault, libver, options["seed"], protected=protected)
            try:
                met &= report(campaign, campaign.run(options["dir"], options[fault]))
            except NoLoopMountsError as reason:
                sys.exit(f"{reason}. Pass --{fault} 0 to go without them")
    print("Every target was met." if met else "A target was missed.")
    return 0 if met else 1


if __name__ == "__main__":
    sys.exit(main())
