"""open(), and the store that it returns."""

from __future__ import annotations

import contextlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from h5writerd import _h5py_habits as habits
from h5writerd._arrays.layout import as_count, normal_name
from h5writerd._client import commits, fetch, progress
from h5writerd._client.claims import Claimer
from h5writerd._client.client import Client
from h5writerd._client.commits import Arrays
from h5writerd._connection import address
from h5writerd._connection.peer import Peer
from h5writerd._errors import (
    Error,
    Incomplete,
    Mismatch,
    NoStore,
    NotFound,
    Unavailable,
    Unsupported,
)
from h5writerd._group import Group
from h5writerd._log import log
from h5writerd._ranges import Chunks
from h5writerd._stream import ChunkWriter
from h5writerd._wire import Json


def open(
    target: str | bytes | os.PathLike[str],
    mode: str = "a",
    *,
    total: int | None = None,
    fingerprint: Any = None,
    overwrite: bool = False,
    readonly: bool = False,
    token: str | None = None,
    cafile: str | os.PathLike[str] | None = None,
    timeout: float | None = 600,
) -> Store:
    """Opens a store.

    Args:
        target: A path, whose daemon is found or started, or the address of a running daemon:
            `unix:///path`, `tcp://host:port` or `tls://host:port`. For a daemon with `--root`,
            add the file, as in `tcp://host:port/run1/x.h5` or `unix:///path?file=run1/x.h5`.
        mode: "a", or "r" for `readonly`, as in h5py.
        total: The number of chunks, if it does not follow from the shapes.
        fingerprint: Any JSON value. A later run with another one is refused.
        overwrite: Start afresh, whatever the file holds. Closes this process's stores of that
            file that are in no `with` block, and is refused while any other client is connected.
        readonly: Never create or change the store. `total` and `fingerprint` are only checked.
        token: For TCP and TLS. The default is `$H5WRITERD_TOKEN`.
        cafile: Certificates to trust for TLS, in place of the system's.
        timeout: For how many seconds without progress to reconnect and resend. None is for ever.
    """
    readonly = habits.mode_is_readonly(mode) or readonly
    if readonly and overwrite:
        raise Mismatch("a store that is opened read-only cannot be overwritten")
    options: Json = {"overwrite": True} if overwrite else {"readonly": True} if readonly else {}
    if total is not None:
        options["total"] = as_count(total, "total")
    if fingerprint is not None:
        options["fingerprint"] = _canonical(fingerprint)
    if timeout is not None and not timeout >= 0:
        raise Mismatch(f"timeout must be a number of seconds or None, not {timeout!r}")
    seconds = math.inf if timeout is None else timeout
    place = address.parse(target, token, cafile)
    peer = Peer(place, seconds, overwrite=overwrite, readonly=readonly)
    client = Client(peer)
    try:
        if overwrite:
            client.close_predecessors()
        if readonly:
            _greet_existing(client)
        peer.epoch = client.session.call("open", **options)["epoch"]
    except BaseException:
        with contextlib.suppress(Error):
            client.close()
        raise
    return Store(client)


def _greet_existing(client: Client) -> None:
    target = client.peer.target
    # A daemon that was started for a missing file could only hinder the producer's.
    try:
        if target.is_path:
            os.stat(target.name)
    except FileNotFoundError:
        raise NoStore(
            f"there is no store at {target.name}, and opening it read-only creates none. "
            "Check the name, or start its producer first"
        ) from None
    except (PermissionError, NotADirectoryError) as error:
        raise Unavailable(f"{target.name}: {error.strerror}. Check the path") from None
    client.session.require_revision("readonly=True")


def _canonical(fingerprint: Any) -> str:
    """JSON text that is the same for equal fingerprints, whatever the order of their keys."""

    def plain(value: Any) -> Any:
        return value.tolist() if hasattr(value, "tolist") else os.fspath(value)

    try:
        value = json.loads(json.dumps(fingerprint, default=plain, allow_nan=False))
    except (TypeError, ValueError, RecursionError) as error:
        raise Mismatch(f"the fingerprint must be a JSON value: {error}") from None
    return json.dumps(value, sort_keys=True, ensure_ascii=False, separators=(",", ":"))


def _merged(arrays: Arrays | None, named: Arrays) -> Arrays:
    if arrays is None:
        return named
    if not isinstance(arrays, Mapping):
        raise Mismatch("an array needs the name of its dataset, as in put(0, logits=array)")
    if twice := arrays.keys() & named.keys():
        raise Mismatch(f"dataset {min(twice)!r} is given twice")
    return {**arrays, **named}


class Store(Group):
    """One HDF5 file, behind its daemon. Thread-safe, picklable and fork-safe."""

    def __repr__(self) -> str:
        return f"<h5writerd.Store {self._client.peer.target.name}>"

    def __enter__(self) -> Store:
        self._client.in_with_block = True
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        self._client.in_with_block = False
        try:
            self.close()
        except Error as error:
            if kind is None:
                raise
            log.warning("%s", error)  # the exception that ended the block matters more

    def put(
        self,
        i: int,
        arrays: Arrays | None = None,
        /,
        *,
        replace: bool = False,
        pad: bool = False,
        **named: Any,
    ) -> None:
        """Commits the arrays as chunk `i`, all or none, and returns when they are durable.

        Other bytes for a complete chunk raise Conflict, unless `replace`. A first axis that is
        too short raises Mismatch, unless `pad` extends it with the fill value.
        """
        commits.put(self._client, as_count(i, "a chunk"), _merged(arrays, named), replace, pad)

    def submit(
        self,
        i: int,
        arrays: Arrays | None = None,
        /,
        *,
        replace: bool = False,
        pad: bool = False,
        **named: Any,
    ) -> Future[int]:
        """As `put`, but blocks only while the window is full. The arrays may be reused at once.

        The future gives `i`. Its error is also raised by the next `submit`, `flush` or `close`.
        """
        chunk = as_count(i, "a chunk")
        return commits.submit(self._client, chunk, _merged(arrays, named), replace, pad)

    def append(self, arrays: Arrays | None = None, /, *, pad: bool = False, **named: Any) -> int:
        """As `put`, but as the chunk after the highest one. Returns that chunk's number."""
        return commits.append(self._client, _merged(arrays, named), pad)

    def chunk(self, i: int, *, replace: bool = False, pad: bool = False) -> ChunkWriter:
        """A context manager that streams chunk `i`, and commits it on exit."""
        return ChunkWriter(self._client, as_count(i, "a chunk"), replace, pad)

    def drop(self, i: int) -> None:
        """Makes chunk `i` missing, and frees its space."""
        chunk = as_count(i, "a chunk")
        self._client.window.drain()
        self._client.session.call("drop", chunks=[[chunk, chunk]])

    def flush(self) -> None:
        """Waits for submitted chunks, and makes the file show every commit."""
        self._client.flush()

    def close(self) -> None:
        """Flushes and disconnects. A private daemon's last client waits until it has stopped."""
        self._client.close()

    def finish(self, total: int | None = None) -> None:
        """Flushes and marks the run complete, or raises Incomplete, naming the gaps."""
        options = {} if total is None else {"total": as_count(total, "total")}
        self._client.window.drain()
        self._client.window.raise_error()
        self._client.session.call("finish", **options)

    def resize(self, total: int, *, length: int | None = None) -> None:
        """Makes the run longer or shorter, in all its datasets, as one commit.

        It raises Mismatch rather than cut off a committed chunk. For a short last chunk, give
        `length`: the datasets in which that many rows make `total` chunks then have that many.
        """
        options = {"total": as_count(total, "total")}
        if length is not None:
            options["length"] = as_count(length, "length")
        self._client.session.require_revision("resize")
        self._client.window.drain()
        self._client.session.call("resize", **options)
        self._client.describe()

    def missing(self, *names: str) -> Chunks:
        """The chunks that are not complete, or that one of the named datasets lacks.

        Raises Unsupported while the total is unknown.
        """
        reply = progress.chunks(self._client.session, self._names(names))
        if reply["total"] is None:
            raise Unsupported(
                f"{self._client.peer.target.name}: the number of chunks is unknown. "
                "Pass total= to open(), declare a fixed shape, or use committed()"
            )
        return Chunks(reply["missing"])

    def committed(self, *names: str) -> Chunks:
        """The chunks that are complete, or that all of the named datasets have."""
        return Chunks(progress.chunks(self._client.session, self._names(names))["committed"])

    def follow(self, *names: str, start: int = 0) -> Iterator[int]:
        """Yields each chunk's number in order, once it is committed, up to the run's last one.

        With names, only those datasets count. It waits for as long as it takes, also while the
        total is unknown. After a rollback or an overwrite it raises Conflict.
        """
        first = as_count(start, "start")
        self._client.session.require_revision("follow")
        return progress.Follower(lambda: self._client.session, self._names(names), first)

    def claim(self, *names: str) -> Iterator[int]:
        """Iterates over the chunks of `missing(*names)`, and shares them out among producers.

        A chunk stays with its producer until it is committed or released, or the producer is gone.
        If an earlier loop of this store left chunks uncommitted, a new loop gets them again.
        """
        self._client.session.require_writable()
        return Claimer(lambda: self._client.claims, self._names(names))

    def release(self, i: int, *names: str) -> None:
        """Gives up the claim on chunk `i`, so that another producer may have it.

        With names, only the claim that was made with those.
        """
        self._client.claims.release(as_count(i, "a chunk"), self._names(names))

    def status(self) -> dict[str, Any]:
        """What `h5writerctl status --json` prints."""
        return self._client.session.call("status")

    def get(self, i: int, *names: str) -> dict[str, Any]:
        """Chunk `i` of the named datasets, or of all, as `put` would take it.

        It is checked against its checksums.
        """
        if isinstance(i, str):  # as h5py's get() would take it
            raise Mismatch(f"get() takes the number of a chunk. For a dataset, use store[{i!r}]")
        chunk = as_count(i, "a chunk")
        store = self._client.peer.target.name
        layouts = {name: each for name, each in self._client.describe()[0].items() if each.chunked}
        wanted = list(map(normal_name, names)) or list(layouts)
        if not wanted:
            raise Incomplete(f"{store} has no chunks yet")
        if unknown := set(wanted) - layouts.keys():
            raise NotFound(f"{store} has no dataset {min(unknown)!r} with chunks")
        return fetch.read_together(self._client.session, [layouts[name] for name in wanted], chunk)

    def _names(self, names: tuple[str, ...]) -> progress.Names:
        return progress.as_names(self._client.session, names)
