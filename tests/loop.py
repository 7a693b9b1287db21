"""File systems of our own on loop devices, to fill up or to cut the power of."""

import contextlib
import fcntl
import os
import shutil
import struct
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path

MIB = 1 << 20
SHUTDOWN = 0x8004587D  # the ioctl of `xfs_io -x -c shutdown`, which ext4 has too
WITHOUT_LOG_FLUSH = struct.pack("I", 2)
RELEASE_SECONDS = 120
MKFS = {
    "ext4": ["mkfs.ext4", "-q", "-m0", "-b4096"],
    "xfs": ["mkfs.xfs", "-q"],
    "ext3": ["mkfs.ext3", "-q", "-m0", "-b4096"],
    "btrfs": ["mkfs.btrfs", "-q"],
}


class NoLoopMountsError(Exception):
    """This machine or user cannot mount an image. The message says why."""


def _run(*command: str | Path) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode != 0:
        raise OSError(f"{command[0]}: {done.stderr.strip()}")
    return done.stdout.strip()


class LoopDisk:
    """A mounted image. Its files are under `path`."""

    def __init__(self, image: Path, path: Path) -> None:
        self.image = image
        self.path = path

    def mount(self) -> None:
        _run("mount", "-o", "loop", self.image, self.path)

    def _devices(self) -> list[str]:
        return _run("losetup", "--noheadings", "--output=NAME", "--associated", self.image).split()

    def cut_power(self, last_moment: Callable[[], object] = lambda: None) -> None:
        """Stop the file system at once, losing all that was not synced. Later I/O fails.

        Processes outlive this, and on ext4 a sync that is under way may then report success for
        bytes that are lost. Only what was acknowledged by `last_moment`, called just before, holds.
        """
        # The call stops whichever file system holds the path, so make sure that it is ours.
        device = _run("findmnt", "--noheadings", "--output=SOURCE", "--mountpoint", self.path)
        if device not in self._devices():
            raise OSError(f"{self.path} is not the mount point of {self.image}")
        root = os.open(self.path, os.O_RDONLY)
        try:
            if os.fstat(root).st_dev != os.stat(device).st_rdev:
                raise OSError(f"{self.path} is not on {device}")
            last_moment()
            fcntl.ioctl(root, SHUTDOWN, WITHOUT_LOG_FLUSH)
        finally:
            os.close(root)

    def reboot(self) -> None:
        """Mount it afresh. End every process that has a file open on it first."""
        _run("umount", self.path)
        # A mount namespace that another test has made meanwhile has a copy of the mount. Until that
        # ends, mounting the image would give the stopped file system again.
        deadline = time.monotonic() + RELEASE_SECONDS
        while self._devices():
            if time.monotonic() > deadline:
                raise OSError(f"{self.image} is still mounted in another namespace")
            time.sleep(0.05)
        self.mount()


@contextlib.contextmanager
def loop_disk(folder: Path, kind: str = "ext4", size: int = 320 * MIB) -> Iterator[LoopDisk]:
    """Mount a new sparse image in `folder`. One of xfs needs 300 MiB."""
    if os.geteuid() != 0:
        raise NoLoopMountsError("loop mounts need root")
    if shutil.which(MKFS[kind][0]) is None:
        raise NoLoopMountsError(f"{MKFS[kind][0]} is not installed")
    disk = LoopDisk(folder.resolve() / f"{kind}.img", folder.resolve() / kind)
    with contextlib.ExitStack() as undo:
        disk.path.mkdir()
        undo.callback(disk.path.rmdir)
        disk.image.touch(exist_ok=False)
        undo.callback(disk.image.unlink)
        os.truncate(disk.image, size)
        _run(*MKFS[kind], disk.image)
        try:
            disk.mount()
        except OSError as error:
            raise NoLoopMountsError(f"cannot mount an image of {kind}: {error}") from error
        undo.callback(_run, "umount", "--lazy", disk.path)
        yield disk
