"""A share: two mounts of one folder, as two hosts would have, and a server to stop and start."""

import contextlib
import os
import shutil
import subprocess
from pathlib import Path

from harness import run, wait_for


class NoShareError(Exception):
    """This machine or user cannot mount one. The message says why."""


class GuestShare:
    """What scripts/check-shares has mounted in its guest. A drive has no `server`."""

    def __init__(self, kind):
        self.kind = kind
        self.here, self.other = Path("/share/here"), Path("/share/other")
        self.server = Path("/share/server") if os.path.isdir("/share/server") else None
        self.stopped = False

    def stop(self):
        self.stopped = True
        run("share", "stop")

    def start(self):
        run("share", "start")
        self.stopped = False


class BindShare:
    """Two bindfs mounts. Each keeps its locks and leases to itself."""

    kind = "bindfs"

    def __init__(self, folder):
        self.here, self.other, self.server = (folder / name for name in ("here", "other", "server"))
        for each in (self.here, self.other, self.server):
            each.mkdir()
        self._drivers = {}
        self.stopped = True

    def stop(self):
        """Kills the open files, and takes the mounts away."""
        self.stopped = True
        while self._drivers:
            mount, driver = self._drivers.popitem()
            driver.kill()
            driver.communicate()
            run("fusermount", "-u", "-z", mount, status=None)

    def start(self):
        for mount in (self.here, self.other):
            self._mount(mount)
        self.stopped = False

    def _mount(self, mount):
        command = ["bindfs", "-f", "--no-allow-other", self.server, mount]
        # With the runtime folder of the test that restarts it, it would be ended with that test.
        env = {"PATH": os.environ["PATH"]}
        driver = subprocess.Popen(command, env=env, stderr=subprocess.PIPE, text=True)
        self._drivers[mount] = driver
        wait_for(lambda: mount.is_mount() or driver.poll() is not None, f"bindfs to mount {mount}")
        if driver.poll() is not None:
            raise NoShareError(f"bindfs cannot mount: {driver.stderr.read().strip()}")


@contextlib.contextmanager
def mounted_share(folder):
    """The guest's share, or else one of bindfs in that empty folder."""
    if kind := os.environ.get("H5WRITERD_TEST_SHARE"):
        yield GuestShare(kind)
        return
    if shutil.which("bindfs") is None:
        raise NoShareError("bindfs is not installed")
    if not os.access("/dev/fuse", os.R_OK | os.W_OK):
        raise NoShareError("bindfs needs /dev/fuse")
    share = BindShare(folder)
    try:
        share.start()
        yield share
    finally:
        share.stop()
        shutil.rmtree(share.server)
