"""Chunks whose every value follows from a version number, and stock h5py as their judge."""

import re
import shutil
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np
import pytest

import h5writerd
from harness import run, wait_for

WIDTH = 1 << 16  # 256 KiB of logits

needs_strace = pytest.mark.skipif(shutil.which("strace") is None, reason="strace is not installed")


def arrays(version, width=WIDTH):
    """One chunk of own tiles, shared tiles, and compressed ragged rows."""
    return {
        "logits": np.arange(width, dtype="f4") + version + 1,
        "version": np.int64(version),
        "tokens": np.arange(version % 7 * 1000, dtype="i4") + version,
    }


def declare(store, total, width=WIDTH):
    store.require_dataset("logits", (total, width), "f4")
    store.require_dataset("version", (total,), "i8", fillvalue=-1)
    store.require_dataset("tokens", (None,), "i4", rows="ragged", compression="gzip")


def write(target, chunks, total=10):
    """Commits chunk i as version i, and closes."""
    with h5writerd.open(target) as store:
        declare(store, total)
        for i in chunks:
            store.put(i, arrays(i))


def read(path):
    """The version of each chunk in the file, which must be whole, or fill and listed as missing."""
    with h5py.File(path, "r") as file:
        if "tokens" not in file:  # the last to be declared
            return {}
        logits, versions, tokens = file["logits"], file["version"][:], file["tokens"][:]
        bounds = file.attrs.get("h5writerd_missing", np.empty(0, int)).reshape(-1, 2)
        missing = [i for first, last in bounds for i in range(first, last + 1)]
        assert missing == np.flatnonzero(versions < 0).tolist()
        for i, (start, stop) in enumerate(file["tokens_spans"][:]):
            if i in missing:
                assert np.isnan(logits[i]).all() and start == -1, f"chunk {i} is half there"
            else:
                expected = arrays(versions[i], logits.shape[1])
                assert np.array_equal(logits[i], expected["logits"]), f"chunk {i} is wrong"
                assert np.array_equal(tokens[start:stop], expected["tokens"]), f"chunk {i} is wrong"
        return {i: int(version) for i, version in enumerate(versions) if version >= 0}


def written(chunks):
    """What read() gives after write()."""
    return {i: i for i in chunks}


def manifest_of(path):
    return Path(f"{path}.manifest")


def lines_of(path):
    """The manifest's lines, without the padding that follows them while a daemon writes."""
    return manifest_of(path).read_bytes().rstrip(b" ").splitlines(keepends=True)


def offset_of(path, chunk):
    """Where the chunk's logits begin in the file."""
    with h5py.File(path, "r") as file:
        return file["logits"].id.get_chunk_info_by_coord((chunk, 0)).byte_offset


def overwrite(path, offset, data):
    path.chmod(0o644)
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def flip(path, offset):
    overwrite(path, offset, bytes([path.read_bytes()[offset] ^ 0x10]))


def fingerprint(folder):
    """All that there is to know of a folder's files, to show that nothing changed."""
    return {
        each.name: (each.read_bytes(), each.stat().st_mtime_ns, each.stat().st_mode)
        for each in folder.iterdir()
    }


@contextmanager
def tracing(daemon, *options):
    """Has strace attached to the daemon."""
    command = ["strace", "-qq", "-f", *options, "-p", str(daemon.pid)]

    def attached():
        if tracer.poll() is not None:
            pytest.skip("strace may not attach to a process here")
        threads = Path(f"/proc/{daemon.pid}/task").glob("*/status")
        return all(f"TracerPid:\t{tracer.pid}\n" in each.read_text() for each in threads)

    with subprocess.Popen(command) as tracer:
        try:
            wait_for(attached, "strace to attach")
            yield
        finally:
            tracer.terminate()


def failing(daemon, call):
    """Makes every such system call of the daemon fail with EIO."""
    return tracing(
        daemon, "-o", "/dev/null", "-e", f"trace={call}", "-e", f"inject={call}:error=EIO"
    )


def compact(store, path):
    """Makes the daemon compact the manifest."""
    inode = manifest_of(path).stat().st_ino
    for value in range(20):
        store.attrs["ballast"] = np.full(1 << 20, value, "u1")
        del store.attrs["ballast"]
        if manifest_of(path).stat().st_ino != inode:
            return
    pytest.fail("the manifest was not compacted")


def hold_back_publishes(store):
    """Has a reader, which the caller keeps open, pin so many headers that none comes unasked."""
    for turn in range(20):
        store.attrs["bulk"] = np.full(1 << 17, turn)
        store.flush()


def traced_bytes(path, *command):
    """Runs a command, and gives how many bytes of the file all its processes read and wrote."""
    with tempfile.TemporaryDirectory() as logs:
        calls = "trace=read,pread64,write,pwrite64"
        run("strace", "-ff", "-qq", "-s0", "-P", path, "-e", calls, "-o", f"{logs}/log", *command)
        text = "".join(each.read_text() for each in Path(logs).iterdir())
    return [
        sum(map(int, re.findall(rf"^p?{verb}.* = (\d+)$", text, re.MULTILINE)))
        for verb in ("read", "write")
    ]
