"""Stock h5py as the judge of what ordinary_script.py leaves.

The file must hold just what the same steps leave in memory, with no h5writerd and no fault.
"""

import multiprocessing
import time
import zlib
from dataclasses import dataclass, field

import h5py
import numpy as np
from ordinary_script import take_step

from harness import PATIENCE


class BrokenPromiseError(Exception):
    """The arguments are the kind of failure, and its details."""


@dataclass
class Sight:
    """What a reader saw."""

    refusal: str = ""  # why the file did not open
    damage: str = ""  # what went wrong after it did
    opened_at: float = 0
    step: int = 0
    contents: dict = field(default_factory=dict)


def contents_of(file):
    """Every link, attribute and value. An object goes by the first name under which it is met."""
    names, contents = {}, {}

    def visit(name, thing):
        if thing.id in names:
            contents[name] = ("hard link", names[thing.id][0])
            return
        names[thing.id] = name, thing
        for key in sorted(thing) if isinstance(thing, h5py.Group) else ():
            if isinstance(link := thing.get(key, getlink=True), h5py.SoftLink):
                contents[f"{name}/{key}"] = ("soft link", link.path)
            else:
                visit(f"{name}/{key}", thing[key])

    def plain(value):
        if isinstance(value, h5py.Reference):
            target = file[value]
            region = plain(target[value]) if isinstance(value, h5py.RegionReference) else None
            return names[target.id][0], region
        if not isinstance(value, np.ndarray):
            return value
        return [plain(each) for each in value] if value.dtype == object else zlib.crc32(value)

    visit("", file["/"])
    for name, thing in names.values():
        contents[name] = [{key: plain(value) for key, value in thing.attrs.items()}]
        if isinstance(thing, h5py.Dataset):
            contents[name] += [thing.shape, thing.dtype.str, thing.compression, plain(thing[()])]
    return contents


def _read(path, deadline):
    while True:
        try:
            file = h5py.File(path, "r")
            break
        except OSError as error:
            if time.monotonic() > deadline:
                return Sight(refusal=str(error))
            time.sleep(0.005)
    opened_at = time.monotonic()
    try:
        with file:
            step = int(file.attrs.get("step", 0))
            return Sight(opened_at=opened_at, step=step, contents=contents_of(file))
    except Exception as error:
        return Sight(damage=repr(error))


def look(path, seconds=0):
    """Tries for that long to open the file. A damaged one may crash or hang its reader: fork."""
    processes, deadline = multiprocessing.get_context("fork"), time.monotonic() + seconds
    ours, theirs = processes.Pipe()
    reader = processes.Process(target=lambda: theirs.send(_read(path, deadline)))
    reader.start()
    theirs.close()
    try:
        return ours.recv() if ours.poll(seconds + PATIENCE) else Sight(damage="the reader hung")
    except EOFError:
        return Sight(damage="the reader crashed")
    finally:
        reader.kill()
        reader.join()
        ours.close()


class Judge:
    """Follows one file, which may never go back behind a step that it has shown."""

    def __init__(self, seed):
        self.seed, self.step = seed, 0
        self._model = h5py.File(f"model-{id(self)}", "w", driver="core", backing_store=False)

    def close(self):
        self._model.close()

    def accept(self, sight, first, last):
        """Raises unless the file was exactly as after one of those steps."""
        if sight.refusal:
            raise BrokenPromiseError("will not open", sight.refusal)
        if sight.damage:
            raise BrokenPromiseError("damaged", sight.damage)
        if sight.step < (first := max(first, self.step)):
            raise BrokenPromiseError("lost a flush", f"it is at step {sight.step}, not {first}")
        if sight.step > last:
            raise BrokenPromiseError("misread", f"it shows step {sight.step}, after {last}")
        while self.step < sight.step:
            self.step += 1
            take_step(self._model, self.seed, self.step)
        expected, found = contents_of(self._model), sight.contents
        if found != expected:
            wrong = sorted(key for key in expected | found if expected.get(key) != found.get(key))
            raise BrokenPromiseError("misread", f"at step {sight.step}, these differ: {wrong[:5]}")
