"""Turns named arrays into commits, and stores whole arrays."""

from __future__ import annotations

import difflib
from collections.abc import Callable, Mapping
from concurrent.futures import Future
from typing import Any, TypeVar

from h5writerd import _wire as wire
from h5writerd._arrays import values
from h5writerd._arrays.convert import as_array
from h5writerd._arrays.dtypes import Array, type_fields
from h5writerd._arrays.layout import SMALL_BYTES, Layout, normal_name
from h5writerd._arrays.pieces import LazyPieces, pieces
from h5writerd._client.client import Client
from h5writerd._client.window import Submitted
from h5writerd._connection.request import Commit, Message
from h5writerd._errors import Mismatch, Rejected, concerning
from h5writerd._wire import Piece

Arrays = Mapping[str, Any]
_Commit = TypeVar("_Commit", bound=Commit)
_Result = TypeVar("_Result")


def with_fresh_layouts(client: Client, write: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls `write` again if it failed because another client has declared a dataset anew."""
    known = client.layouts
    try:
        return write(*arguments)
    except Mismatch:
        now = client.describe()[0]
        if all(name in now and now[name].id == old.id for name, old in known.copy().items()):
            raise
    return write(*arguments)


def put(client: Client, chunk: int | None, arrays: Arrays, replace: bool, pad: bool) -> int:
    """Commits a chunk, or appends one if `chunk` is None, and returns its number."""
    return with_fresh_layouts(client, _put, client, chunk, arrays, replace, pad)


def _put(client: Client, chunk: int | None, arrays: Arrays, replace: bool, pad: bool) -> int:
    request, _ = _prepare(Commit, client, chunk, arrays, replace, pad)
    stored: int = client.session.run(request).reply
    return stored


def put_each(client: Client, name: str, chunks: list[tuple[int, Array]]) -> None:
    """Puts chunks of one dataset, without waiting for one before sending the next."""
    started: list[Commit] = []
    try:
        for chunk, array in chunks:
            request, _ = _prepare(Commit, client, chunk, {name: array}, replace=False, pad=False)
            # It has no copy to account for, but only a weight lets later requests be batched.
            request.weight = 1
            started.append(request)
            client.session.start(request, hold=True)
        client.session.wait_all(started)
    except BaseException:
        for request in started:
            request.abandoned = True
        raise
    for request in started:
        request.raise_error()


def submit(client: Client, chunk: int, arrays: Arrays, replace: bool, pad: bool) -> Future[int]:
    client.window.raise_error()
    return client.window.submit(
        *with_fresh_layouts(client, _prepare, Submitted, client, chunk, arrays, replace, pad)
    )


def _prepare(
    kind: type[_Commit], client: Client, chunk: int | None, arrays: Arrays, replace: bool, pad: bool
) -> tuple[_Commit, int]:
    """Checks the arrays, and returns their commit and the size of its pieces.

    The pieces of a small chunk are copies, in a list. Those of a large one are cut as it is sent.
    """
    if not arrays:
        raise Mismatch("a chunk needs at least one array, as in put(0, logits=array)")
    parts, size = b"", 0
    ready: list[Piece] = []
    uncut: list[tuple[Layout, Array, int]] = []
    for name, value in arrays.items():
        layout = client.layouts.get(name)
        if layout is None or not layout.chunked:
            layout = writable(client, name, arrays)
        array = as_array(value, layout.dtype)
        if array.shape == layout.direct_shape and array.dtype == layout.dtype:
            data = array.tobytes()
            digest = wire.digest(data)
            form = wire.ROWS if layout.shared else wire.TILE
            ready.append(Piece(layout.id, form, digest, digest, data))
            parts += layout.full_part
            size += len(data)
        else:
            array = layout.check_slab(array)
            length = layout.check_length(len(array), chunk, pad)
            uncut.append((layout, array, length))
            parts += layout.part(length)
            size += layout.sent_bytes(1 if layout.rows is None else length)
    flags = wire.REPLACE if replace else 0
    if chunk is None:
        chunk, flags = 0, wire.APPEND
    if uncut and size > SMALL_BYTES:
        return kind(chunk, flags, parts, LazyPieces(ready, uncut)), size
    for each in uncut:
        ready += [piece._replace(payload=bytes(piece.payload)) for piece in pieces(*each)]
    return kind(chunk, flags, parts, ready), size


def writable(client: Client, name: str, first: Arrays | None = None) -> Layout:
    """Returns the layout of a dataset that takes chunks, or raises Mismatch.

    If the store has no such dataset yet, one is declared for each array of `first`.
    """
    name = normal_name(name)
    layout = client.layouts.get(name)
    if layout is None or not layout.chunked:
        layouts = client.describe()[0]  # another producer may have declared it
        if first and name not in layouts and not any(each.chunked for each in layouts.values()):
            layouts = _define_first(client, first)
        layout = layouts.get(name)
        if layout is None:
            close = difflib.get_close_matches(name, layouts, 1)
            advice = f"Did you mean {close[0]!r}?" if close else "Declare it with require_dataset"
            raise Mismatch(f"{client.peer.target.name} has no dataset {name!r}. {advice}")
    if layout.whole:
        raise Mismatch(f"{name!r} has no chunks. Replace it with store[{name!r}] = array")
    if layout.spans:
        raise Mismatch(f"{name!r} is written by the daemon, along with its ragged dataset")
    return layout


def _define_first(client: Client, arrays: Arrays) -> dict[str, Layout]:
    definitions = []
    for name, value in arrays.items():
        array = as_array(value)
        with concerning(f"dataset {name!r}"):
            fields = type_fields(array.dtype)
        shape = [None, *array.shape]
        definitions.append({"name": normal_name(name), **fields, "shape": shape, "rows": None})
    try:
        client.define(definitions, first=True)
    except Rejected:
        another_was_first = any(each.chunked for each in client.describe()[0].values())
        if not another_was_first:
            raise
    return client.layouts.copy()


def put_whole(client: Client, name: str, value: Any) -> None:
    """Stores a whole array: a small one inside the request, and a large one in pieces."""
    array = value if values.is_empty(value) else values.value_array(value)
    definition: wire.Json = {"name": name, "rows": "whole"}
    if not array.shape or array.dtype.hasobject or array.nbytes <= SMALL_BYTES:
        client.session.call("whole", dataset={**definition, "value": values.encode(value)})
        return
    definition |= {**type_fields(array.dtype), "shape": list(array.shape)}
    layout = Layout({**client.session.call("plan", dataset=definition)["dataset"], "id": 0})
    lazy = LazyPieces([], [(layout, array, len(array))])
    client.session.run(Message({"op": "whole", "dataset": definition}, lazy))
