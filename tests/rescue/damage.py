"""Makes damaged HDF5 files, and judges repaired ones with stock h5py."""

import functools
import json
import os
import shlex
import shutil
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

from harness import ctl, ctl_json, run
from rescue.writer import row

HERE = Path(__file__).parent


@functools.cache
def _shim(name):
    folder = tempfile.TemporaryDirectory()
    library = Path(folder.name, f"{name}.so")
    run("cc", "-D_GNU_SOURCE", "-shared", "-fPIC", "-o", library, HERE / f"{name}.c")
    return folder, library


def preload(name="kill_before_write"):
    """The environment in which a shim of this folder takes effect."""
    asan = os.environ.get("ASAN_OPTIONS", "") + ":verify_asan_link_order=0"
    return {"LD_PRELOAD": str(_shim(name)[1]), "ASAN_OPTIONS": asan, "OPENBLAS_NUM_THREADS": "1"}


def killed_writers(folder, form, compression, tile_rows, start, stop):
    """The files that writer.py leaves, in the order of their kills."""
    arguments = (folder, form, compression, tile_rows, start, stop)
    run(sys.executable, HERE / "writer.py", *arguments, env=preload(), timeout=3600)
    return sorted(folder.glob("*.h5"), key=lambda path: int(path.stem))


def abandon(file):
    """Flushes an open h5py file, and leaves it as a kill at that moment would."""
    path = Path(file.filename)
    file.flush()
    run("cp", "--sparse=always", path, f"{path}.open")
    file.close()
    shutil.move(f"{path}.open", path)


def overwrite(path, offset, data):
    with open(path, "r+b") as file:
        file.seek(offset)
        file.write(data)


def expand(pairs):
    return {i for first, last in np.reshape(pairs, (-1, 2)) for i in range(first, last + 1)}


def named_rows(dataset):
    return expand(dataset.attrs.get("h5writerd_missing", np.zeros(0, int)))


def read_row(dataset, i):
    """None if h5py cannot read it."""
    try:
        return dataset[i]
    except (OSError, IndexError):
        return None


def right_rows(dataset):
    """The rows that read as writer.py wrote them."""
    try:
        rows = dataset[:]
    except OSError:
        rows = [read_row(dataset, i) for i in range(len(dataset))]
    return {i for i, values in enumerate(rows) if np.array_equal(values, row(i))}


def parse(result):
    assert result.stdout, result.stderr
    return json.loads(result.stdout)


def follow(report, status=0):
    """Runs the command that a report advises, and returns what that reports."""
    program, *words = shlex.split(report["next"])
    assert program == "h5writerctl"
    return parse(ctl(*words, "--json", status=status))


def repair(path, *options):
    """Repairs a file, checking that doctor foretells the result and then finds nothing."""
    before = path.read_bytes()
    diagnosis = ctl_json("doctor", path, status=1)
    assert path.read_bytes() == before
    report = ctl_json("repair", path, *options)
    if not options:
        assert diagnosis["problems"] == report["problems"]
        assert diagnosis["lost_rows"] == report["lost_rows"]
    assert ctl_json("doctor", path)["problems"] == []
    with h5py.File(path) as file:
        for name, lost in report["lost_rows"].items():
            assert named_rows(file[name]) >= expand(lost)
    return report
