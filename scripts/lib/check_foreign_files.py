"""Checks that doctor, repair and adopt do no harm to healthy HDF5 files.

Each file under the folders that h5py can read is copied, and the copy must pass these checks:

- doctor exits with status 0, and repair changes nothing;
- adopt either refuses and changes nothing, or changes no value, type, attribute or link, and no
  maxshape, tile shape, filter or fill value that it does not announce;
- adopt --undo restores every byte.

The exit status is 1 if any check fails.
"""

import argparse
import collections
import contextlib
import filecmp
import hashlib
import pickle
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import h5py
import numpy as np

with contextlib.suppress(ImportError):
    import hdf5plugin  # noqa: F401 (it registers more filters)

ROOT = Path(__file__).resolve().parents[2]
MARKS = {
    f"h5writerd_{name}"
    for name in ("store_id", "commit", "total", "fingerprint", "complete", "missing", "layout")
}
# The words with which adopt announces a change of each property.
ANNOUNCEMENTS = {"maxshape": "maxshape", "tile": "contiguous to chunked", "fill": "fill value"}
H5PY_ERRORS = (OSError, KeyError, ValueError, TypeError, RuntimeError)
UNREADABLE = "unreadable"
SLAB_SIZE = 256 << 20


def frozen(value):
    """A form that compares equal only for the same bits, whatever lies in padding."""
    if isinstance(value, (h5py.Empty, h5py.Reference, bytes, str)):
        return repr(value)
    array = np.asarray(value)
    if array.dtype.names:
        return [(name, frozen(array[name])) for name in array.dtype.names]
    if array.dtype.hasobject:
        return array.shape, [frozen(each) for each in array.ravel()]
    return array.dtype.str, array.shape, array.tobytes()


def attempt(read):
    try:
        return frozen(read())
    except H5PY_ERRORS:
        return UNREADABLE


def describe_type(stored):
    """Of text that varies in length, HDF5 compares the byte order of a byte, but no padding."""
    if stored.get_class() == h5py.h5t.STRING and stored.is_variable_str():
        return stored.get_cset(), stored.get_strpad()
    return stored.copy()


def describe_filter(code, _flags, params, _name):
    """Scale-offset has two parameters. libhdf5 adds the rest, and once left junk among them."""
    return code, params[:2] if code == h5py.h5z.FILTER_SCALEOFFSET else params


def read_values(dataset):
    """A large dataset is hashed in slabs, unless it is a mere shape with no bytes in this file."""
    if dataset.shape is None or dataset.nbytes <= SLAB_SIZE or dataset.dtype.hasobject:
        return dataset[()]
    digest = hashlib.sha256()
    step = max(1, len(dataset) * SLAB_SIZE // dataset.nbytes)
    for start in range(0, len(dataset) if dataset.id.get_storage_size() else 0, step):
        digest.update(pickle.dumps(frozen(dataset[start : start + step])))
    return digest.digest()


def describe_dataset(dataset):
    creation = dataset.id.get_create_plist()
    filters = [creation.get_filter(i) for i in range(creation.get_nfilters())]
    return {
        "value": attempt(lambda: read_values(dataset)),
        "type": describe_type(dataset.id.get_type()),
        "shape": dataset.shape,
        "maxshape": dataset.maxshape,
        "tile": (creation.get_layout(), dataset.chunks),
        "filters": [describe_filter(*each) for each in filters],
        "fill": (creation.fill_value_defined(), attempt(lambda: dataset.fillvalue)),
    }


def describe(item, path, found, seen):
    found[path, "identity"] = seen.setdefault(item.id, path)
    if found[path, "identity"] != path:
        return
    for name in set(item.attrs) - MARKS:
        found[path, f"attribute {name!r}"] = attempt(lambda name=name: item.attrs[name])
        found[path, f"type of {name!r}"] = describe_type(item.attrs.get_id(name).get_type())
    if isinstance(item, h5py.Dataset):
        found.update({(path, key): value for key, value in describe_dataset(item).items()})
    for name in item if isinstance(item, h5py.Group) else ():
        link = item.get(name, getlink=True)
        found[f"{path}/{name}", "link"] = type(link), vars(link)
        if isinstance(link, h5py.HardLink):
            describe(item[name], f"{path}/{name}", found, seen)


def contents(path):
    """All that stock h5py shows of a file, by object and property."""
    found = {}
    with h5py.File(path) as file:
        describe(file["/"], "", found, {})
    return found


def differences(before, after, said):
    for key in sorted(before.keys() | after.keys()):
        old, new = before.get(key), after.get(key)
        announced = key[1] in ANNOUNCEMENTS and ANNOUNCEMENTS[key[1]] in said
        if old != new and not announced and not (isinstance(old, str) and old == UNREADABLE):
            yield f"{key[1]} of {key[0] or '/'}"


class Trial:
    """The checks of one file. Each works on a fresh copy, alone in a folder."""

    def __init__(self, original, program, folder):
        self.original = original
        self.program = program
        self.copy = folder / "file.h5"
        self.outcomes = []
        self.failures = []

    def start_afresh(self):
        for leftover in self.copy.parent.iterdir():
            leftover.unlink()
        shutil.copyfile(self.original, self.copy)

    def ctl(self, command, *options):
        words = [self.program, command, self.copy, *options]
        result = subprocess.run(words, capture_output=True, text=True, errors="replace")
        return result.returncode, (result.stdout + result.stderr).strip()

    def is_untouched(self):
        filecmp.clear_cache()
        alone = list(self.copy.parent.iterdir()) == [self.copy]
        return alone and filecmp.cmp(self.original, self.copy, shallow=False)

    def expect(self, holds, failure, detail=""):
        if not holds:
            self.failures.append((failure, detail))

    def check_doctor(self):
        self.start_afresh()
        status, said = self.ctl("doctor")
        self.expect(status == 0, "doctor raises an alarm", said)
        _, said = self.ctl("repair")
        self.expect(self.is_untouched(), "repair changes the file", said)

    def check_adopt(self, before):
        self.start_afresh()
        status, said = self.ctl("adopt")
        self.outcomes.append(("adopted", "") if status == 0 else ("refused", said))
        if status != 0:
            self.expect(status in (1, 4), "adopt breaks down", said)
            self.expect(self.is_untouched(), "a refusal changes the file", said)
            return
        try:
            changed = list(differences(before, contents(self.copy), said))
        except H5PY_ERRORS as error:
            changed = [f"h5py fails: {error}"]
        self.expect(not changed, "adopt changes the contents", ", ".join(changed))
        status, said = self.ctl("adopt", "--undo")
        self.expect(status == 0 and self.is_untouched(), "--undo does not restore it", said)

    def run(self):
        try:
            self.start_afresh()
            before = contents(self.copy)
        except H5PY_ERRORS as error:
            self.outcomes.append(("skipped, since h5py cannot read them", str(error)))
            return
        self.outcomes.append(("read by h5py", ""))
        self.check_doctor()
        self.check_adopt(before)


def main():
    parser = argparse.ArgumentParser(
        prog="scripts/check-foreign-files",
        description=__doc__,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("folders", metavar="FOLDER", nargs="+", type=Path)
    parser.add_argument("--build", type=Path, default=ROOT / "build", help="where h5writerctl is")
    parser.add_argument("--verbose", action="store_true", help="print the outcome of each file")
    arguments = parser.parse_args()
    files = [path for folder in arguments.folders for path in sorted(folder.rglob("*"))]
    outcomes, failures = collections.Counter(), collections.Counter()
    for path in filter(h5py.is_hdf5, filter(Path.is_file, files)):
        with tempfile.TemporaryDirectory() as folder:
            trial = Trial(path, arguments.build / "h5writerctl", Path(folder))
            trial.run()
        outcomes.update(what for what, _ in trial.outcomes)
        failures.update(what for what, _ in trial.failures)
        for what, detail in trial.outcomes * arguments.verbose + trial.failures:
            print(f"{path}: {what}", *detail.splitlines(), sep="\n    ", flush=True)
    if not outcomes["read by h5py"]:
        sys.exit("h5py reads no file under those folders")
    for what, count in outcomes.items():
        print(f"{count:5} {what}")
    for what, count in failures.items():
        print(f"{count:5} FAILED: {what}")
    print(f"{failures.total():5} failures")
    sys.exit(1 if failures else 0)


if __name__ == "__main__":
    main()
