"""The protocol for files that h5py writes, spoken by hand, with whole images of small files."""

import base64
import io
import os
import struct

import h5py
from xxhash import xxh3_64_intdigest as digest

import raw


def image(libver="earliest", userblock_size=0, **datasets):
    """The bytes of an HDF5 file with these datasets."""
    stream = io.BytesIO()
    with h5py.File(stream, "w", libver=libver, userblock_size=userblock_size) as file:
        for name, value in datasets.items():
            file[name] = value
    return stream.getvalue()


def writes(*entries, payload_hash=None):
    """One frame. An entry is (offset, bytes), and one with no bytes sets the length."""
    body = b"".join(struct.pack("<QI", offset, len(data)) for offset, data in entries)
    payload = b"".join(data for _, data in entries)
    payload_hash = digest(payload) if payload_hash is None else payload_hash
    return raw.frame(raw.WRITE, 1, body, payload, payload_hash=payload_hash)


class FileWire(raw.Wire):
    """A greeted connection to a daemon with --root."""

    def __init__(self, address):
        super().__init__(address)
        self.welcome = self.greet(files=True)
        assert "root" in self.welcome, self.welcome

    def open(self, name, mode):
        return self.call("file_open", path=base64.b64encode(os.fsencode(name)).decode(), mode=mode)

    def write(self, data, offset=0):
        for at in range(0, len(data), 4 * raw.MIB):
            self.send(writes((offset + at, data[at : at + 4 * raw.MIB])))

    def replace(self, data):
        """Makes these bytes the file's."""
        self.write(data)
        self.send(writes((len(data), b"")))

    def read(self, offset, size):
        assert self.call("file_read", offset=offset, size=size) == {}
        return bytes(self.payload)

    def commit(self, data):
        self.replace(data)
        assert "commit" in self.call("file_commit")


def leave_journal(start_daemon, path, first, second):
    """Kills a daemon while the file shows `first`, and only its journal has `second`."""
    while True:
        path.write_bytes(image())
        daemon = start_daemon(path.parent)
        with FileWire(daemon.address()) as wire:
            wire.open(path.name, "r+")
            wire.commit(first)
            wire.commit(second)
            daemon.kill()
        if path.read_bytes()[: len(first)] == first:
            return
        # The machine was so slow that the next publish began.
        path.unlink()
        path.with_name(f"{path.name}.journal").unlink()
