"""Spreads the chunks of one run over several stores, for the workers of a cluster."""

from __future__ import annotations

import contextlib
import itertools
import os
import pickle
from collections.abc import Container, Iterator, Sequence
from typing import Any

from h5writerd import _store
from h5writerd._store import Store

ShardTarget = str | os.PathLike[str]

STRIPE_BYTES = 64 << 20
TURNS = 8  # each shard gets this many stripes before stripes double


def stripe_shard(chunk: int, size: int, shards: int) -> int:
    """The shard for a chunk of `size` bytes. Shards take turns, a stripe of chunks each.

    Stripes should be long, because small chunks share tiles, and a tile with gaps is copied into
    every header. Yet a short run should use every shard. So the first stripes have one chunk, and
    later ones double in length until they reach STRIPE_BYTES.
    """
    longest = min(chunk // (TURNS * shards), STRIPE_BYTES // max(size, 1))
    stripe_length = 1 << max(longest.bit_length() - 1, 0)  # rounded down to a power of two
    return (chunk // stripe_length) % shards


class Shards:
    """Opens a store for each target. A pickled copy has no connection until it asks for one."""

    def __init__(self, targets: ShardTarget | Sequence[ShardTarget], **options: Any) -> None:
        names = [targets] if isinstance(targets, str | os.PathLike) else list(targets)
        if not names:
            raise ValueError("the list of targets is empty")
        self.remote = all(os.fspath(name).startswith(("tcp://", "tls://")) for name in names)
        with contextlib.ExitStack() as stack:
            stores = [stack.enter_context(_store.open(name, **options)) for name in names]
            self._pickles = [pickle.dumps(store) for store in stores]
            # These connections keep private daemons running between the workers' tasks.
            self._stack = stack.pop_all()
        self._idle: list[list[Store]] | None = [[] for _ in names]
        """For each shard, the connections that tasks in this process have used. None in a copy,
        which does not learn when the job ends."""
        self.held: list[Container[int]] = []
        """For each shard, the chunks that it had before the job."""

    def __len__(self) -> int:
        return len(self._pickles)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_stack": contextlib.ExitStack(), "_idle": None}

    def close(self) -> None:
        """Makes the files show what all tasks have committed."""
        idle, self._idle = self._idle, None
        with self._stack as stack:
            for store in itertools.chain.from_iterable(idle or []):
                stack.enter_context(store)

    def connect(self, shard: int) -> Store:
        """A connection for the caller to close. It never leads to another store or epoch."""
        store: Store = pickle.loads(self._pickles[shard])
        return store

    @contextlib.contextmanager
    def borrow(self, shard: int) -> Iterator[Store]:
        """A connection for one task. Its end publishes nothing, which would cost a header."""
        try:
            store = self._idle[shard].pop() if self._idle else self.connect(shard)
        except IndexError:
            store = self.connect(shard)
        with contextlib.ExitStack() as stack:
            yield stack.enter_context(store)
            if idle := self._idle:
                idle[shard].append(store)
                stack.pop_all()
            else:
                store._client.session.close(publish=False)

    def each(self) -> Iterator[Store]:
        for shard in range(len(self)):
            with self.connect(shard) as store:
                yield store

    def holder(self, chunk: int) -> int | None:
        return next((shard for shard, held in enumerate(self.held) if chunk in held), None)

    def route(self, chunk: int, size: int) -> int:
        """The shard that a chunk goes to. One that is stored already stays where it is, so targets
        may be added or reordered between runs."""
        holder = self.holder(chunk)
        return stripe_shard(chunk, size, len(self)) if holder is None else holder

    def missing(self, total: int) -> list[int]:
        return [chunk for chunk in range(total) if self.holder(chunk) is None]
