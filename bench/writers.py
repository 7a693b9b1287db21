"""h5writerd and its peers behind one interface. Each `put` is durable when it returns."""

import contextlib
import os
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Any

import h5py
import tensorstore
import zarr

import h5writerd
from bench.measure import MIB, Chunk


def sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


class Writer(ABC):
    """Writes `count` chunks of `length` uint32 as the rows of an array whose fill value is 0."""

    @abstractmethod
    def __init__(self, target: Any, count: int, length: int) -> None: ...

    @abstractmethod
    def put(self, index: int, chunk: Chunk) -> None: ...

    def flush(self) -> None:  # noqa: B027 - most have nothing left to do
        """Waits for whatever `put` left unfinished."""

    def close(self) -> None:  # noqa: B027
        pass

    @staticmethod
    def reader(path: Path) -> contextlib.AbstractContextManager[Any]:
        """The format's stock reader, in which "x" is the array."""
        file: contextlib.AbstractContextManager[Any] = h5py.File(path)
        return file


class Put(Writer):
    """The target is a daemon's address."""

    def __init__(self, target: str, count: int, length: int, **options: Any) -> None:
        self.store = h5writerd.open(target, timeout=60, **options)
        self.store.require_dataset("x", (count, length), "u4")

    def put(self, index: int, chunk: Chunk) -> None:
        self.store.put(index, x=chunk)

    def close(self) -> None:
        self.store.close()


class Submit(Put):
    """Each chunk is still a commit of its own, but the producer does not wait for it."""

    def put(self, index: int, chunk: Chunk) -> None:
        self.store.submit(index, x=chunk)

    def flush(self) -> None:
        self.store.flush()


class H5py(Writer):
    """A contiguous dataset, which costs no metadata and no copy for each chunk."""

    chunked = False

    def __init__(self, target: Path, count: int, length: int) -> None:
        self.file = h5py.File(target, "w", rdcc_nbytes=0)
        chunks = (1, length) if self.chunked else None
        self.array = self.file.create_dataset(
            "x", (count, length), "u4", chunks=chunks, fill_time="never"
        )
        self.descriptor = self.file.id.get_vfd_handle()
        self.commit()
        sync(target.parent)

    def commit(self) -> None:
        self.file.flush()
        os.fsync(self.descriptor)

    def put(self, index: int, chunk: Chunk) -> None:
        self.array[index] = chunk
        self.commit()

    def close(self) -> None:
        self.file.close()


class H5pyDirect(H5py):
    chunked = True

    def put(self, index: int, chunk: Chunk) -> None:
        self.array.id.write_direct_chunk((index, 0), chunk)
        self.commit()


class ZarrFormat(Writer):
    """Uncompressed Zarr 3 in one folder. A large chunk is several files, written in parallel."""

    def __init__(self, target: Path, count: int, length: int) -> None:
        self.folder = target / "x"
        self.file_length = min(length, 16 * MIB // 4)
        self.array = zarr.create_group(target).create_array(
            "x",
            shape=(count, length),
            dtype="u4",
            chunks=(1, self.file_length),
            compressors=None,
            chunk_key_encoding={"name": "default", "separator": "."},
            config={"write_empty_chunks": True},
        )
        for path in (*target.rglob("*"), target, target.parent):
            sync(path)

    @staticmethod
    def reader(path: Path) -> contextlib.AbstractContextManager[Any]:
        return contextlib.nullcontext(zarr.open_group(path, mode="r"))


class Zarr(ZarrFormat):
    def put(self, index: int, chunk: Chunk) -> None:
        self.array[index : index + 1] = chunk[None]
        for part in range(len(chunk) // self.file_length):
            sync(self.folder / f"c.{index}.{part}")
        sync(self.folder)


class TensorStore(ZarrFormat):
    io_mode = "default"

    def __init__(self, target: Path, count: int, length: int) -> None:
        super().__init__(target, count, length)
        specification = {
            "driver": "zarr3",
            "kvstore": {"driver": "file", "path": str(self.folder)},
            "context": {"file_io_sync": True, "file_io_mode": {"mode": self.io_mode}},
            "store_data_equal_to_fill_value": True,
        }
        self.array = tensorstore.open(specification).result()

    def put(self, index: int, chunk: Chunk) -> None:
        self.array[index].write(chunk, can_reference_source_data_indefinitely=True).result()


class TensorStoreDirect(TensorStore):
    io_mode = "direct"


PEERS: dict[str, type[Writer]] = {
    "h5py": H5py,
    "h5py write_direct_chunk": H5pyDirect,
    "TensorStore": TensorStore,
    "TensorStore, direct I/O": TensorStoreDirect,
    "Zarr": Zarr,
}
