"""Turns named arrays into commits, and stores whole arrays."""

from __future__ import annotations

import difflib
from collections import deque
from collections.abc import Callable, Iterable, Mapping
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
from h5writerd._errors import Conflict, Mismatch, Rejected, concerning
from h5writerd._log import log
from h5writerd._wire import Piece

Arrays = Mapping[str, Any]
_Commit = TypeVar("_Commit", bound=Commit)
_Result = TypeVar("_Result")

_COPIED_BYTES = 16 * wire.MIB
"""How much an assignment keeps of small chunks, which are copied, until they are answered."""


def with_fresh_layouts(client: Client, write: Callable[..., _Result], *arguments: Any) -> _Result:
    """Calls `write` again if it failed because a dataset has been redeclared or resized."""
    changes = client.layout_changes
    try:
        return write(*arguments)
    except Mismatch:
        client.describe()
        if client.layout_changes == changes:
            raise
    return write(*arguments)


def put(client: Client, chunk: int | None, arrays: Arrays, replace: bool, pad: bool) -> int:
    """Commits a chunk, or appends one if `chunk` is None, and returns its number."""
    return with_fresh_layouts(client, _put, client, chunk, arrays, replace, pad)


def append(client: Client, arrays: Arrays, pad: bool) -> int:
    """Warns of datasets that it leaves out, once. The caller may yet mean to put them."""
    names = frozenset(arrays)
    left_out = []
    if (names, len(client.layouts)) not in client.checked_appends:
        layouts, given = client.describe()[0], set(map(normal_name, names))
        if (names, len(layouts)) not in client.checked_appends:
            left_out = [name for name in layouts if layouts[name].chunked and name not in given]
    chunk = put(client, None, arrays, replace=False, pad=pad)
    client.checked_appends.add((names, len(client.layouts)))
    if left_out:
        log.warning(
            "%s: append left out %s, so chunk %d is not complete, and the next append makes "
            "another. Give every dataset to one append, or add the rest with put(%d, ...)",
            client.peer.target.name,
            ", ".join(map(repr, left_out)),
            chunk,
            chunk,
        )
    return chunk


def _put(client: Client, chunk: int | None, arrays: Arrays, replace: bool, pad: bool) -> int:
    request, _ = _prepare(Commit, client, chunk, arrays, replace, pad)
    stored: int = client.session.run(request).reply
    return stored


def put_each(client: Client, name: str, chunks: Iterable[tuple[int, Array]]) -> None:
    """Puts chunks of one dataset without waiting for each, so that they share their syncs.

    It raises the first failure once all that it sent has been answered. A Conflict concerns only
    its own chunk. After any other failure, it sends no more.
    """
    started: deque[tuple[Commit, int]] = deque()  # each with the size of its copy
    copied = 0
    failed: Commit | None = None
    gives_up = False

    def finish_oldest() -> None:
        nonlocal copied, failed, gives_up
        oldest, size = started[0]
        client.session.wait(lambda: oldest.done)
        started.popleft()
        copied -= size
        if oldest.error is not None:
            failed = failed or oldest
            gives_up = gives_up or not isinstance(oldest.error, Conflict)

    try:
        for chunk, array in chunks:
            request, size = _prepare(Commit, client, chunk, {name: array}, replace=False, pad=False)
            request.weight = 1  # only a weight lets later requests be batched
            started.append((request, size if isinstance(request.pieces, list) else 0))
            copied += started[-1][1]
            client.session.start(request, hold=True)
            while started and (started[0][0].done or copied > _COPIED_BYTES):
                finish_oldest()
            if gives_up:
                break
        client.session.wait_all(request for request, _ in started)
        while started:
            finish_oldest()
    except BaseException:
        for request, _ in started:
            request.abandoned = True
        raise
    if failed is not None:
        failed.raise_error()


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
        if pad and layout.ends_short_at(chunk):
            client.describe(layout.name)
            layout = writable(client, name)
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
    client.session.require_writable()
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
        raise Mismatch(
            f"{name!r} is a whole array, which has no chunks. To write chunks, declare a dataset "
            "of another name with require_dataset"
        )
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
