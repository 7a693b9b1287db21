"""open(), and the store that it returns."""

from __future__ import annotations

import contextlib
import json
import math
import os
from collections.abc import Iterator, Mapping
from concurrent.futures import Future
from typing import Any

from h5writerd._arrays.layout import as_count
from h5writerd._client import commits, fetch
from h5writerd._client.claims import Claimer
from h5writerd._client.client import Client
from h5writerd._client.commits import Arrays
from h5writerd._connection import address
from h5writerd._connection.peer import Peer
from h5writerd._errors import Error, Incomplete, Mismatch, Unsupported
from h5writerd._group import Group
from h5writerd._log import log
from h5writerd._ranges import Chunks
from h5writerd._stream import ChunkWriter
from h5writerd._wire import Json


def open(
    target: str | bytes | os.PathLike[str],
    *,
    total: int | None = None,
    fingerprint: Any = None,
    overwrite: bool = False,
    token: str | None = None,
    cafile: str | os.PathLike[str] | None = None,
    timeout: float | None = 600,
) -> Store:
    """Opens a store.

    Args:
        target: A path, whose daemon is found or started, or the address of a running daemon:
            `unix:///path`, `tcp://host:port` or `tls://host:port`. For a daemon with `--root`,
            add the file, as in `tcp://host:port/run1/x.h5` or `unix:///path?file=run1/x.h5`.
        total: The number of chunks, if it does not follow from the shapes.
        fingerprint: Any JSON value. A later run with another one is refused.
        overwrite: Start afresh, whatever the file holds. Closes this process's stores of that
            file that are in no `with` block, and is refused while any other client is connected.
        token: For TCP and TLS. The default is `$H5WRITERD_TOKEN`.
        cafile: Certificates to trust for TLS, in place of the system's.
        timeout: For how many seconds without progress to reconnect and resend. None is for ever.
    """
    options: Json = {"overwrite": True} if overwrite else {}
    if total is not None:
        options["total"] = as_count(total, "total")
    if fingerprint is not None:
        options["fingerprint"] = _canonical(fingerprint)
    if timeout is not None and not timeout >= 0:
        raise Mismatch(f"timeout must be a number of seconds or None, not {timeout!r}")
    seconds = math.inf if timeout is None else timeout
    peer = Peer(address.parse(target, token, cafile), seconds, overwrite=overwrite)
    client = Client(peer)
    try:
        if overwrite:
            client.close_predecessors()
        peer.epoch = client.session.call("open", **options)["epoch"]
    except BaseException:
        with contextlib.suppress(Error):
            client.close()
        raise
    return Store(client)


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
        return commits.put(self._client, None, _merged(arrays, named), replace=False, pad=pad)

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

    def missing(self) -> Chunks:
        """The chunks that are not complete. Raises Unsupported while the total is unknown."""
        reply = self._client.session.call("chunks")
        if reply["total"] is None:
            raise Unsupported(
                f"{self._client.peer.target.name}: the number of chunks is unknown. "
                "Pass total= to open(), declare a fixed shape, or use committed()"
            )
        return Chunks(reply["missing"])

    def committed(self) -> Chunks:
        """The chunks that are complete."""
        return Chunks(self._client.session.call("chunks")["committed"])

    def claim(self) -> Iterator[int]:
        """Iterates over the missing chunks, and shares them out among producers.

        A chunk stays with its producer until it is committed or released, or the producer is gone.
        If an earlier loop of this store left chunks uncommitted, a new loop gets them again.
        """
        return Claimer(lambda: self._client.claims)

    def release(self, i: int) -> None:
        """Gives up the claim on chunk `i`, so that another producer may have it."""
        self._client.session.call("release", chunk=as_count(i, "a chunk"))

    def status(self) -> dict[str, Any]:
        """What `h5writerctl status --json` prints."""
        return self._client.session.call("status")

    def get(self, i: int) -> dict[str, Any]:
        """Chunk `i` of every dataset, checked against its checksums, as `put` would take it."""
        chunk = as_count(i, "a chunk")
        layouts = [each for each in self._client.describe()[0].values() if each.chunked]
        if not layouts:
            raise Incomplete(f"{self._client.peer.target.name} has no chunks yet")
        return fetch.read_together(self._client.session, layouts, chunk)
