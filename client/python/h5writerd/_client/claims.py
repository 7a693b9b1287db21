"""Loops over claim(), and the chunks that they leave unfinished.

The daemon keeps a claim for as long as its connection lasts, and cannot know that the loop which
took it has ended. So a new loop first releases what ended loops left, and is given it again.

Claims for different sets of datasets have nothing to do with each other, so a claim is known by
its names and its chunk.
"""

from __future__ import annotations

import threading
import time
import weakref
from collections.abc import Callable, Iterator

from h5writerd._client import progress
from h5writerd._client.progress import Names, names_argument
from h5writerd._concurrency import threads
from h5writerd._connection.pipeline import PING_SECONDS
from h5writerd._connection.request import Message
from h5writerd._connection.session import Session
from h5writerd._errors import NotFound, looking_up
from h5writerd._log import log
from h5writerd._ranges import Chunks

_PRUNE_AT = 4096  # when this many claims are on record, forget those that have been committed


class _Loop:
    """What is remembered of one call of claim()."""

    def __init__(self, names: Names) -> None:
        self.names = names
        self.request: Message | None = None
        """A claim whose chunk has not been recorded yet."""
        self.iterator: weakref.ref[Iterator[int]] | None = None
        """The iterator of its `for` statement, which drops it however the statement ends."""
        self.exhausted_in: int | None = None
        """The thread that came to its end, and may still be working on its last chunks."""

    def has_ended(self) -> bool:
        if self.exhausted_in is not None:
            return self.exhausted_in == threading.get_ident()
        return self.iterator is not None and self.iterator() is None


class Claims:
    """A session's claims. Each step is one operation on a dict or a set, and needs no lock."""

    def __init__(self, session: Session) -> None:
        self._session = session
        self._loop_of: dict[tuple[Names, int], _Loop] = {}  # the loop that took each claim
        self._asking: set[_Loop] = set()  # the loops whose last answer is not yet recorded
        self._prune_at = _PRUNE_AT
        self._has_heartbeat = False

    def take(self, loop: _Loop) -> int | None:
        """Claims a chunk for the loop. Returns None once no chunk is missing."""
        if len(self._loop_of) >= self._prune_at:
            self._forget_committed()
        self._record_answer(loop)
        self._asking.add(loop)
        request = loop.request = Message({"op": "claim", **names_argument(loop.names)})
        with looking_up():
            chunk: int | None = self._session.run(request).reply["chunk"]
        self._record_answer(loop)
        if chunk is not None:
            self._keep_alive()
        return chunk

    def release(self, chunk: int, names: Names) -> None:
        """Without names, gives up the chunk for whichever datasets it was claimed."""
        taken = {of for of, number in self._loop_of.copy() if number == chunk and not names}
        for each in taken | {names}:
            self._send_release(chunk, each)

    def release_leftovers(self, new: _Loop) -> None:
        """Releases the chunks that ended loops took and never committed."""

        def is_over(loop: _Loop) -> bool:
            return loop is not new and loop.has_ended()

        if any(map(is_over, self._loop_of.copy().values())):
            self._forget_committed()
            self._release(is_over)
        for loop in filter(is_over, self._asking.copy()):
            self._record_answer(loop)  # an interrupt came before the answer
            self._release(is_over)

    def _record_answer(self, loop: _Loop) -> None:
        """Records the answer to the loop's last claim, waiting for it if need be."""
        if (request := loop.request) is not None:
            self._session.wait_all([request])
            if (chunk := (request.reply or {}).get("chunk")) is not None:
                self._loop_of[loop.names, chunk] = loop
            loop.request = None
        self._asking.discard(loop)

    def _release(self, is_over: Callable[[_Loop], bool]) -> None:
        for claim, loop in self._loop_of.copy().items():
            if is_over(loop) and self._loop_of.get(claim) is loop:
                self._send_release(claim[1], loop.names)
                if self._loop_of.get(claim) is loop:
                    self._loop_of.pop(claim, None)

    def _send_release(self, chunk: int, names: Names) -> None:
        with looking_up():
            self._session.call("release", chunk=chunk, **names_argument(names))

    def _missing(self, names: Names) -> Chunks:
        try:
            return Chunks(progress.chunks(self._session, names)["missing"])
        except NotFound:  # one of the datasets has been deleted
            return Chunks([])

    def _forget_committed(self) -> None:
        taken = self._loop_of.copy()
        missing = {names: self._missing(names) for names in {names for names, _ in taken}}
        for names, chunk in taken:
            if chunk not in missing[names]:
                self._loop_of.pop((names, chunk), None)
        self._prune_at = _PRUNE_AT + 2 * len(self._loop_of)

    def _keep_alive(self) -> None:
        """From now on, tells the daemon that we live while the caller computes."""
        if not self._has_heartbeat:
            session = weakref.ref(self._session)
            if not threads.start(lambda: _heartbeat(session), "h5writerd", daemon=True):
                log.warning(
                    "%s: no thread can be started to keep claims alive, so a chunk that takes "
                    "longer than the daemon's --peer-timeout may be given to another producer too",
                    self._session.peer.target.name,
                )
            self._has_heartbeat = True


class Claimer(Iterator[int]):
    """What `Store.claim` gives. A chunk that is taken with next() alone stays the caller's."""

    def __init__(self, claims: Callable[[], Claims], names: Names) -> None:
        self._claims = claims  # a function, because a forked child gets new Claims
        self._loop = _Loop(names)
        self._begun = False
        self._closed = False

    def __iter__(self) -> Iterator[int]:
        iterator = (chunk for chunk in iter(self._take, None))
        self._loop.iterator = weakref.ref(iterator)
        return iterator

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


def _heartbeat(reference: weakref.ref[Session]) -> None:
    while (session := reference()) is not None and not session.closed:
        session.keep_alive()
        del session  # a store that is dropped must disconnect
        time.sleep(PING_SECONDS)
