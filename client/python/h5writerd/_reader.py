"""Reads any local HDF5 file as h5py does, but without filling the page cache."""

from __future__ import annotations

import contextlib
import functools
import importlib
import os
import posixpath
import weakref
from collections.abc import Iterator, Mapping
from typing import Any

import h5py

from h5writerd._errors import Unsupported
from h5writerd._reader_io import DirectFile, drop_cached_pages
from h5writerd._reader_missing import MissingChunks, MissingChunksWarning
from h5writerd._reader_runs import BoxReader
from h5writerd._reader_virtual import VirtualSources

__all__ = ["MissingChunksWarning", "Reader"]

TILE_CACHE = 16 << 20  # decoded tiles, for each open dataset
OPEN_DATASETS = 32
LINK_LIMIT = 16  # as in libhdf5


class _Source:
    """One open file. It closes when nothing refers to it, and at exit, before libhdf5 does."""

    def __init__(self, path: str) -> None:
        self.path = path
        with contextlib.ExitStack() as stack:
            self.direct = stack.enter_context(contextlib.closing(DirectFile(path)))
            try:
                self.h5 = stack.enter_context(h5py.File(self.direct, "r", rdcc_nbytes=TILE_CACHE))
            except OSError as error:
                raise OSError(
                    f"{path}: {error}. `h5writerctl doctor` says what is wrong."
                ) from None
            self._stack = stack.pop_all()
        self.close = weakref.finalize(self, self._stack.close)
        self._linked: dict[str, _Source] = {}
        self._stock: dict[str, h5py.File] = {}

    def stock(self, path: str) -> h5py.File:
        """This file, or one that it names, as plain h5py opens it.

        libhdf5 can follow a name to another file only from a file that it opened by name.
        """
        if path not in self._stock:
            file = h5py.File(path, "r", rdcc_nbytes=TILE_CACHE)
            self._stock[path] = self._stack.enter_context(file)
        return self._stock[path]

    def beside(self, name: str) -> str:
        """The path of a file that this one names."""
        folder = os.path.dirname(self.path)
        places = (os.path.join(folder, name), os.path.join(folder, os.path.basename(name)), name)
        return next(filter(os.path.exists, places), places[0])

    def linked(self, name: str) -> _Source:
        if name not in self._linked:
            self._linked[name] = _Source(os.path.abspath(self.beside(name)))
            self._stack.callback(self._linked[name].close)
        return self._linked[name]


def _find(source: _Source, name: str, links: int = 0) -> Any:
    """Opens an object, following links here, since libhdf5 would bypass the DirectFile."""
    if links > LINK_LIMIT:
        raise KeyError(f"{source.path}: {name} goes through more than {LINK_LIMIT} links")
    found = source.h5["/"]
    parts = [part for part in name.split("/") if part not in ("", ".")]
    for depth, part in enumerate(parts, 1):
        link = found.get(part, getlink=True) if isinstance(found, h5py.Group) else None
        if link is None:
            raise KeyError(f"{source.path} has no {name}")
        if not isinstance(link, h5py.HardLink):
            external = isinstance(link, h5py.ExternalLink)
            target = posixpath.join("/" if external else found.name, link.path, *parts[depth:])
            return _find(source.linked(link.filename) if external else source, target, links + 1)
        found = found[part]
    if isinstance(found, h5py.Group):
        return Group(source, found)
    if not isinstance(found, h5py.Dataset):
        return found
    _load_filters(source, found)
    if found.is_virtual or found.external:
        return IndirectDataset(source, source.stock(source.path)[found.name])
    return Dataset(source, found)


def _load_filters(source: _Source, dataset: h5py.Dataset) -> None:
    creation = dataset.id.get_create_plist()
    filters = [creation.get_filter(i)[0] for i in range(creation.get_nfilters())]
    lacking = [number for number in filters if not h5py.h5z.filter_avail(number)]
    if lacking or dataset.is_virtual:  # whose sources may use any filter
        try:
            importlib.import_module("hdf5plugin")
        except ImportError:
            if lacking:
                raise Unsupported(
                    f"{source.path}: {dataset.name} is compressed with HDF5 filter {lacking[0]}. "
                    "Run `pip install hdf5plugin` to read it."
                ) from None


def _reopen(path: str, name: str) -> Any:
    return _find(_Source(path), name)


class Dataset(h5py.Dataset):  # type: ignore[misc]
    """An h5py dataset that can be pickled, and that reads runs straight from the disk."""

    def __init__(self, source: _Source, dataset: h5py.Dataset) -> None:
        super().__init__(dataset.id, readonly=True)
        self._source = source
        self._boxes = BoxReader(dataset, source.direct)
        self._missing = MissingChunks(dataset, source.path)

    def __getitem__(self, key: Any, new_dtype: Any = None) -> Any:
        if not self.id.valid:
            raise ValueError(f"{self._source.path}: the Reader is closed")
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
        return _reopen, (self._source.path, self.name)


class IndirectDataset(Dataset):
    """Virtual or external data: libhdf5 reads the other files, and their pages are then dropped."""

    def __init__(self, source: _Source, dataset: h5py.Dataset) -> None:
        super().__init__(source, dataset)
        self._virtual = VirtualSources(dataset, source.stock) if dataset.is_virtual else None
        names = {name for name, _offset, _size in dataset.external or ()}
        self._paths = [source.path, *filter(os.path.exists, map(source.beside, names))]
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

    def __init__(self, source: _Source, group: h5py.Group) -> None:
        self._source = source
        self._group = group
        self._find = functools.lru_cache(OPEN_DATASETS)(functools.partial(_find, source))
        self.name: str = group.name
        self.attrs: Mapping[str, Any] = group.attrs

    __eq__ = object.__eq__
    __hash__ = object.__hash__

    def __getitem__(self, name: str) -> Any:
        if not self._group:
            raise ValueError(f"{self._source.path}: the Reader is closed")
        return self._find(posixpath.join(self.name, name))

    def __iter__(self) -> Iterator[str]:
        yield from self._group

    def __len__(self) -> int:
        return len(self._group)

    def __reduce__(self) -> tuple[Any, ...]:
        return _reopen, (self._source.path, self.name)

    def __repr__(self) -> str:
        return f"<h5writerd.{type(self).__name__} {self.name!r} of {self._source.path!r}>"


class Reader(Group):
    """A local HDF5 file, as it was when opened: `reader[name][key]` reads like h5py.

    A reader and its datasets are thread-safe and fork-safe. Unpickling one opens the file again.
    """

    def __init__(self, path: str | os.PathLike[str]) -> None:
        source = _Source(os.path.realpath(os.path.expanduser(path)))
        super().__init__(source, source.h5["/"])
        self.filename = source.path

    def close(self) -> None:
        self._find.cache_clear()
        self._source.close()

    def __enter__(self) -> Reader:
        return self

    def __exit__(self, *_exception: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.filename,)
