"""What users of h5py type, and the call that does the same for a store."""

from __future__ import annotations

from collections.abc import Mapping

from h5writerd._errors import NoSuchCall, NoSuchOption, Unsupported

_USE_FILE = "h5writerd.File has all of h5py's calls, for a file that is not a store"

_WHOLE_ARRAY = "store[name] = array stores an array at once"
_GROWING = "declare the shape (None, ...), which grows as chunks are put"
_GROUPS = (
    'A group is made by the first name under it, as in store.require_dataset("group/x", shape, '
    'dtype) or store["group/x"] = array. After that, store["group"] gives it'
)
_TREE = "Walk the store with keys() or items(), or read the file with h5py"
_SHUFFLE = 'compression="gzip" or "zstd" shuffles the bytes by itself, and takes no level'

GROUP_CALLS = {
    "create_dataset": (
        "Use require_dataset(name, shape, dtype), which also finds the dataset when the run is "
        f"resumed. In place of data=, {_WHOLE_ARRAY}. In place of maxshape=, {_GROWING}"
    ),
    "create_dataset_like": "Use require_dataset(name, other.shape, other.dtype)",
    "create_group": _GROUPS,
    "require_group": _GROUPS,
    "create_virtual_dataset": "`h5writerctl stitch` joins stores into one file",
    "copy": "To copy a dataset as it is now, use store[name] = dataset[...]",
    "move": "A dataset keeps its name",
    "visit": _TREE,
    "visititems": _TREE,
    "swmr_mode": "h5py can read a store at any time, and store.follow() waits for new chunks",
}

DATASET_CALLS = {
    "resize": (
        "store.resize(total) gives the whole run another number of chunks. A dataset with the "
        "shape (None, ...) needs no call, since it grows as chunks are put"
    ),
    "flush": "An assignment is durable when it returns, and store.flush() shows it to h5py",
    "refresh": "Every read sees the latest commit",
    "read_direct": "Use array[...] = dataset[key]",
    "write_direct": "Use dataset[key] = array",
    "dims": "A store has no dimension scales",
    "make_scale": "A store has no dimension scales",
}

_DATASET_OPTIONS = {
    "data": _WHOLE_ARRAY,
    "maxshape": f"For a run of unknown length, {_GROWING}. store.resize(total) changes a fixed one",
    "shuffle": _SHUFFLE,
    "compression_opts": _SHUFFLE,
    "fletcher32": "Every chunk has a checksum without it",
    "exact": "The shape and dtype are always compared exactly",
}

_OPEN = "open(path) creates the store or goes on with it"
_MODES = {
    "w": f"{_OPEN}. Only if all that it holds is to be discarded, add overwrite=True",
    "w-": _OPEN,
    "x": _OPEN,
    "r+": _OPEN,
}


def no_attribute(owner: object, name: str, calls: Mapping[str, str]) -> AttributeError:
    kind = type(owner).__name__
    if name not in calls:
        return AttributeError(f"{kind!r} object has no attribute {name!r}")
    return NoSuchCall(f"h5writerd.{kind} has no {name}. {calls[name]}. {_USE_FILE}")


def refuse_dataset_options(options: Mapping[str, object]) -> None:
    for name in options:
        if name not in _DATASET_OPTIONS:
            raise TypeError(f"require_dataset() got an unexpected keyword argument {name!r}")
        raise NoSuchOption(f"require_dataset takes no {name}=. {_DATASET_OPTIONS[name]}")


def mode_is_readonly(mode: object) -> bool:
    """Only "r" and "a" are taken. With "w", a rerun after a crash would discard the run."""
    if mode in ("r", "a"):
        return mode == "r"
    advice = _MODES.get(str(mode), f'Its modes are "r" and "a", and {_OPEN}')
    raise NoSuchOption(f"h5writerd.open takes no mode {mode!r}. {advice}. {_USE_FILE}")


def no_link(store: str, name: str) -> Unsupported:
    return Unsupported(
        f"{store}: h5py would make {name!r} a link, but a store has no links, and a copy would "
        "miss later chunks. For links, write the file with h5writerd.File. To copy a dataset as "
        "it is now, assign dataset[...]"
    )
