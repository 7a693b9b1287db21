"""Reads any local HDF5 file as h5py does, but without filling the page cache."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import posixpath
from collections.abc import Iterator, Mapping
from typing import Any

import h5py

from h5writerd._errors import Unsupported
from h5writerd._local.boxes import BoxReader
from h5writerd._local.direct_io import drop_cached_pages
from h5writerd._local.open_file import OpenFile
from h5writerd._local.virtual import VirtualSources
from h5writerd._reader_missing import MissingChunksCheck, MissingChunksWarning

__all__ = ["MissingChunksWarning", "Reader"]

OPEN_DATASETS = 32
LINK_LIMIT = 16  # as in libhdf5


def _find(file: OpenFile, name: str, links: int = 0) -> Any:
    """Opens an object, following links here, since libhdf5 would bypass the DirectFile."""
    if links > LINK_LIMIT:
        raise KeyError(f"{file.path}: {name} goes through more than {LINK_LIMIT} links")
    found = file.h5["/"]
    parts = [part for part in name.split("/") if part not in ("", ".")]
    for depth, part in enumerate(parts, 1):
        link = found.get(part, getlink=True) if isinstance(found, h5py.Group) else None
        if link is None:
            raise KeyError(f"{file.path} has no {name}")
        if not isinstance(link, h5py.HardLink):
            external = isinstance(link, h5py.ExternalLink)
            target = posixpath.join("/" if external else found.name, link.path, *parts[depth:])
            return _find(file.linked(link.filename) if external else file, target, links + 1)
        found = found[part]
    if isinstance(found, h5py.Group):
        return Group(file, found)
    if not isinstance(found, h5py.Dataset):
        return found
    _load_filters(file, found)
    if found.is_virtual or found.external:
        return IndirectDataset(file, file.open_by_name(file.path)[found.name])
    return Dataset(file, found)


def _load_filters(file: OpenFile, dataset: h5py.Dataset) -> None:
    creation = dataset.id.get_create_plist()
    filters = [creation.get_filter(i)[0] for i in range(creation.get_nfilters())]
    lacking = [number for number in filters if not h5py.h5z.filter_avail(number)]
    if lacking or dataset.is_virtual:  # whose sources may use any filter
        try:
            importlib.import_module("hdf5plugin")
        except ImportError:
            if lacking:
                raise Unsupported(
                    f"{file.path}: {dataset.name} is compressed with HDF5 filter {lacking[0]}. "
                    "Run `pip install hdf5plugin` to read it."
                ) from None


def _reopen(path: str, name: str) -> Any:
    return _find(OpenFile(path), name)


class Dataset(h5py.Dataset):  # type: ignore[misc]
    """An h5py dataset that can be pickled, and that reads runs straight from the disk."""

    def __init__(self, file: OpenFile, dataset: h5py.Dataset) -> None:
        super().__init__(dataset.id, readonly=True)
        self._file = file
        self._boxes = BoxReader(dataset, file.direct)
        self._missing = MissingChunksCheck(dataset, file.path)

    def __getitem__(self, key: Any, new_dtype: Any = None) -> Any:
        if not self.id.valid:
            raise ValueError(f"{self._file.path}: the Reader is closed")
        values = self._read(key, new_dtype)
        self._missing.warn(key)
        return values

    def _read(self, key: Any, new_dtype: Any) -> Any:
        values = self._boxes.read(key) if new_dtype is None else None
        return super().__getitem__(key, new_dtype) if values is None else values

    def read_direct(self, dest: Any, source_sel: Any = None, dest_sel: Any = None) -> None:
        super().read_direct(dest, source_sel, dest_sel)
        self._missing.warn(() if source_sel is None else source_sel)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._file.path, self.name)


class IndirectDataset(Dataset):
    """Virtual or external data: libhdf5 reads the other files, and their pages are then dropped."""

    def __init__(self, file: OpenFile, dataset: h5py.Dataset) -> None:
        super().__init__(file, dataset)
        self._virtual = VirtualSources(dataset, file.open_by_name) if dataset.is_virtual else None
        names = {name for name, _offset, _size in dataset.external or ()}
        self._paths = [file.path, *filter(os.path.exists, map(file.resolve, names))]
        self._drop_pages()

    def _read(self, key: Any, new_dtype: Any) -> Any:
        with self._reading(key):
            return h5py.Dataset.__getitem__(self, key, new_dtype)

    def read_direct(self, dest: Any, source_sel: Any = None, dest_sel: Any = None) -> None:
        with self._reading(() if source_sel is None else source_sel):
            super().read_direct(dest, source_sel, dest_sel)

    @contextlib.contextmanager
    def _reading(self, key: Any) -> Iterator[None]:
        with self._virtual.reading(key) if self._virtual else contextlib.nullcontext():
            yield
        self._drop_pages()

    def _drop_pages(self) -> None:
        for path in self._paths:
            drop_cached_pages(path)


class Group(Mapping[str, Any]):
    """The datasets and groups under one name."""

    def __init__(self, file: OpenFile, group: h5py.Group) -> None:
        self._file = file
        self._group = group
        self._find = functools.lru_cache(OPEN_DATASETS)(functools.partial(_find, file))
        self.name: str = group.name
        self.attrs: Mapping[str, Any] = group.attrs

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getitem__(self, name: str) -> Any:
        if not self._group:
            raise ValueError(f"{self._file.path}: the Reader is closed")
        return self._find(posixpath.join(self.name, name))

    def __iter__(self) -> Iterator[str]:
        yield from self._group

    def __len__(self) -> int:
        return len(self._group)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._file.path, self.name)

    def __repr__(self) -> str:
        return f"<h5writerd.{type(self).__name__} {self.name!r} of {self._file.path!r}>"


class Reader(Group):
    """A local HDF5 file, as it was when opened: `reader[name][key]` reads like h5py.

    A reader and its datasets are thread-safe and fork-safe. Unpickling one opens the file again.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        file = OpenFile(os.path.realpath(os.path.expanduser(path)))
        super().__init__(file, file.h5["/"])
        self.filename = file.path

    def close(self) -> None:
        self._find.cache_clear()
        self._file.close()

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.filename,)
