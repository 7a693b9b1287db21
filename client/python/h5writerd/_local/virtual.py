"""Makes sure that libhdf5 can reach the sources of a virtual dataset.

For a source that it cannot open, whatever the cause, libhdf5 gives the fill value and no error. So
we open each source that a read needs beforehand, and keep it open. libhdf5 then shares our handle,
but for a moment it still needs the file's name and one more descriptor. Opening the name again
after the read shows that it had both.
"""

from __future__ import annotations

import contextlib
import errno
import os
import re
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import h5py
import numpy as np

from h5writerd._errors import Incomplete, Unsupported
from h5writerd._local.direct_io import drop_cached_pages
from h5writerd._local.gaps import read_gaps
from h5writerd._local.rows import NO_ROW, Rows, Runs, joined, one_run, selected_rows

NESTING_LIMIT = 16

Opener = Callable[[str], h5py.File]
"""Opens a path, and keeps it open for as long as the Reader is."""


class _Checked(NamedTuple):
    """A mapping whose source is open."""

    paths: list[str]  # of its file, then of the others that it leads to
    lost: Runs  # rows of the virtual dataset that the shard no longer has


def _rows_of(space: h5py.h5s.SpaceID) -> Runs:
    """At least the rows that a mapping selects, and exactly those if `stitch` made it."""
    if space.get_select_type() != h5py.h5s.SEL_HYPERSLABS:
        return one_run(0, NO_ROW)
    if not space.is_regular_hyperslab():
        first, last = space.get_select_bounds()
        return one_run(first[0], last[0] + 1)
    start, stride, count, block = (sizes[0] for sizes in space.get_regular_hyperslab())
    if h5py.h5s.UNLIMITED in (count, block):
        return one_run(start, NO_ROW)
    if stride == block or count == 1:
        return one_run(start, start + count * block)
    starts = start + stride * np.arange(count, dtype=np.int64)
    return Runs(starts, starts + block)


def _is_pattern(mapping: Any) -> bool:
    """Whether its names stand for as many files or datasets as happen to exist."""
    return "%b" in re.findall("%.", f"{mapping.file_name} {mapping.dset_name}")


class VirtualSources:
    """The sources of one virtual dataset, which must have been opened by its file's path."""

    def __init__(self, dataset: h5py.Dataset, open_file: Opener, depth: int = 0) -> None:
        self._dataset = dataset
        self._open_file = open_file
        self._depth = depth
        self._path: str = dataset.file.filename
        self._label = f"{self._path}: {dataset.name}"
        self._stitched = "h5writerd_shards" in dataset.file.attrs
        self._mappings = [each for each in dataset.virtual_sources() if not _is_pattern(each)]
        rows = [_rows_of(mapping.vspace) for mapping in self._mappings]
        self._rows = joined(rows)
        self._mapping_of_run = np.repeat(np.arange(len(rows)), [len(runs.starts) for runs in rows])
        self._checked: dict[int, _Checked] = {}

    @contextlib.contextmanager
    def reading(self, key: Any) -> Iterator[None]:
        """Surrounds a read of `key`, and raises if that would give fill in place of data."""
        try:
            rows = selected_rows(key, self._dataset.shape)
        except (TypeError, ValueError, OverflowError):
            rows = range(NO_ROW)  # h5py says what is wrong with the key
        paths = self._open_sources(rows)
        yield
        for path in paths:
            with self._explained(path):
                drop_cached_pages(path)

    def _open_sources(self, rows: Rows) -> set[str]:
        paths = set()
        for number in np.unique(
            self._mapping_of_run[self._rows.first_hits(rows) != NO_ROW]
        ).tolist():
            if number not in self._checked:
                self._checked[number] = self._check(self._mappings[number])
            checked = self._checked[number]
            if (row := checked.lost.first_hit(rows)) is not None:
                raise Incomplete(
                    f"{self._label}: the shard {checked.paths[0]} no longer has row {row}. "
                    "Finish that shard, or run `h5writerctl stitch` again."
                )
            paths.update(checked.paths)
        return paths

    def _check(self, mapping: Any) -> _Checked:
        path = self._locate(mapping.file_name.replace("%%", "%"))
        name = mapping.dset_name.replace("%%", "%")
        with self._explained(path):
            source = self._open_file(path).get(name)
        if not isinstance(source, h5py.Dataset):
            raise Incomplete(
                f"{self._label}: its source {path} has no dataset {name}. Put the right file "
                "there, with any that it links to."
            )
        paths = [path, os.path.abspath(source.file.filename)]  # an external link may lie between
        if source.is_virtual:
            if self._depth == NESTING_LIMIT:
                raise Unsupported(f"{self._label} is virtual over {NESTING_LIMIT} levels deep")
            inner = VirtualSources(source, self._open_file, self._depth + 1)
            paths += inner._open_sources(range(NO_ROW))
        return _Checked(paths, _lost_rows(mapping, source) if self._stitched else joined([]))

    def _locate(self, name: str) -> str:
        """Searches as H5F_prefix_open_file does."""
        if name == ".":
            return self._path
        folder = os.path.dirname(self._path)
        prefixes = os.environ.get("HDF5_VDS_PREFIX", "").split(":")
        prefixes.append(os.fsdecode(self._dataset.id.get_access_plist().get_virtual_prefix()))
        prefixes.append(folder)
        if not self._stitched:  # a file there with a shard's name belongs to some other run
            prefixes.append(os.getcwd())
        places = [name] if os.path.isabs(name) else []
        tail = os.path.basename(name) if places else name
        places += [os.path.join(prefix, tail) for prefix in prefixes if prefix]
        return next(filter(os.path.exists, places), os.path.join(folder, name))

    @contextlib.contextmanager
    def _explained(self, path: str) -> Iterator[None]:
        try:
            yield
        except OSError as error:
            if error.errno in (errno.EMFILE, errno.ENFILE):
                advice = "Each source that has been read stays open, so raise `ulimit -n`"
            elif error.errno == errno.ENOENT:
                advice = "Move or copy a file and its sources together"
            else:
                advice = "`h5writerctl doctor` says what is wrong with it"
            cause = os.strerror(error.errno) if error.errno else error
            message = f"{self._label}: cannot open its source {path}: {cause}. {advice}."
            raise (OSError(error.errno, message) if error.errno else OSError(message)) from None


def _lost_rows(mapping: Any, source: h5py.Dataset) -> Runs:
    """The rows of a stitched dataset that their shard has dropped since."""
    mapped = _rows_of(mapping.src_space)
    held = one_run(0, len(source))
    gaps = read_gaps(source).rows.within(held)
    lost = mapped.within(joined([gaps, one_run(len(source), NO_ROW)]))
    shift = _rows_of(mapping.vspace).starts[0] - mapped.starts[0]
    return Runs(lost.starts + shift, lost.stops + shift)
