"""Loops over claim(), and the chunks that they leave unfinished.

The daemon keeps a claim for as long as its connection lasts, and cannot know that the loop which
took it has ended. So a new loop first releases what ended loops left, and is given it again.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterator

from h5writerd._concurrency import threads
from h5writerd._connection.pipeline import PING_SECONDS
from h5writerd._connection.request import Message
from h5writerd._connection.session import Session
from h5writerd._log import log
from h5writerd._ranges import Chunks

_TIDY_AT = 4096  # chunks on record, most of them committed long ago


class _Loop:
    """What is remembered of one call of claim()."""

    def __init__(self) -> None:
        self.request: Message | None = None
        """A claim whose chunk has not been recorded yet."""
        self.runner: weakref.ref[Iterator[int]] | None = None
        """The iterator of its `for` statement, which drops it however the statement ends."""
        self.exhausted_in: int | None = None
        """The thread that came to its end, and may still be working on its last chunks."""

    def has_ended(self) -> bool:
        if self.exhausted_in is not None:
            return self.exhausted_in == threading.get_ident()
        return self.runner is not None and self.runner() is None


class Claims:
    """A session's claims. Each step is one operation on a dict or a set, and needs no lock."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._takers: dict[int, _Loop] = {}  # by chunk
        self._asking: set[_Loop] = set()
        self._tidy_at = _TIDY_AT
        self._beating = False

    def take(self, loop: _Loop) -> int | None:
        if len(self._takers) >= self._tidy_at:
            self._forget_committed()
        self._collect(loop)
        self._asking.add(loop)
        request = loop.request = Message({"op": "claim"})
        chunk: int | None = self._session.run(request).reply["chunk"]
        self._collect(loop)
        if chunk is not None:
            self._keep_alive()
        return chunk

    def release_leftovers(self, new: _Loop) -> None:
        def left(loop: _Loop) -> bool:
            return loop is not new and loop.has_ended()

        if any(map(left, self._takers.copy().values())):
            self._forget_committed()
            self._release(left)
        for loop in filter(left, self._asking.copy()):
            self._collect(loop)  # an interrupt came before the answer
            self._release(left)

    def _collect(self, loop: _Loop) -> None:
        """Records the answer to the loop's last claim, waiting for it if need be."""
        if (request := loop.request) is not None:
            self._session.wait_all([request])
            if (chunk := (request.reply or {}).get("chunk")) is not None:
                self._takers[chunk] = loop
            loop.request = None
        self._asking.discard(loop)

    def _release(self, left: Callable[[_Loop], bool]) -> None:
        for chunk, loop in self._takers.copy().items():
            if left(loop) and self._takers.get(chunk) is loop:
                self._session.call("release", chunk=chunk)
                if self._takers.get(chunk) is loop:
                    self._takers.pop(chunk, None)

    def _forget_committed(self) -> None:
        taken = self._takers.copy()
        missing = Chunks(self._session.call("chunks")["missing"])
        for chunk in taken:
            if chunk not in missing:
                self._takers.pop(chunk, None)
        self._tidy_at = _TIDY_AT + 2 * len(self._takers)

    def _keep_alive(self) -> None:
        """From now on, tells the daemon that we live while the caller computes."""
        if not self._beating:
            session = weakref.ref(self._session)
            if not threads.start(lambda: _beat(session), "h5writerd", daemon=True):
                log.warning(
                    "%s: no thread can be started to keep claims alive, so a chunk that takes "
                    "longer than the daemon's --peer-timeout may be given to another producer too",
                    self._session.peer.target.name,
                )
            self._beating = True


class Claimer(Iterator[int]):
    """What `Store.claim` gives. A chunk that is taken with next() alone stays the caller's."""

    def __init__(self, claims: Callable[[], Claims]) -> None:
        self._claims = claims  # a forked child has others
        self._loop = _Loop()
        self._begun = False
        self._closed = False

    def __iter__(self) -> Iterator[int]:
        runner = (chunk for chunk in iter(self._take, None))
        self._loop.runner = weakref.ref(runner)
        return runner

    def __next__(self) -> int:
        if (chunk := self._take()) is None:
            raise StopIteration
        return chunk

    def close(self) -> None:
        """Ends the loop, as a generator's close() does."""
        self._closed = True
        self._loop.exhausted_in = threading.get_ident()

    def _take(self) -> int | None:
        if self._closed:
            return None
        claims = self._claims()
        if not self._begun:
            claims.release_leftovers(self._loop)
            self._begun = True
        if (chunk := claims.take(self._loop)) is None:
            self.close()
        return chunk


def _beat(reference: weakref.ref[Session]) -> None:
    while (session := reference()) is not None and not session.closed:
        session.keep_alive()
        del session  # a store that is dropped must disconnect
        time.sleep(PING_SECONDS)
