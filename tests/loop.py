"""File systems of our own on loop devices, to fill up or to cut the power of."""

import contextlib
import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

MIB = 1 << 20
MKFS = {"ext4": ["mkfs.ext4", "-q", "-m0", "-b4096"], "xfs": ["mkfs.xfs", "-q"]}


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

    def cut_power(self) -> None:
        """Stop the file system at once, losing all that was not synced. Later I/O fails."""
        # The command stops whichever file system holds the path, so make sure that it is ours.
        device = _run("findmnt", "--noheadings", "--output=SOURCE", "--mountpoint", self.path)
        ours = _run("losetup", "--noheadings", "--output=NAME", "--associated", self.image)
        if device not in ours.split():
            raise OSError(f"{self.path} is not the mount point of {self.image}")
        _run("xfs_io", "-x", "-c", "shutdown", self.path)

    def reboot(self) -> None:
        """Mount it afresh. End every process that has a file open on it first."""
        _run("umount", self.path)
        self.mount()


@contextlib.contextmanager
def loop_disk(folder: Path, kind: str = "ext4", size: int = 320 * MIB) -> Iterator[LoopDisk]:
    """Mount a new sparse image of ext4 or xfs, which needs 300 MiB, in `folder`."""
    if os.geteuid() != 0:
        raise NoLoopMountsError("loop mounts need root")
    for tool in (MKFS[kind][0], "xfs_io"):
        if shutil.which(tool) is None:
            raise NoLoopMountsError(f"{tool} is not installed")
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
