"""Asks which chunks are committed, once or as a run goes on."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from time import sleep

from h5writerd._arrays.layout import normal_name
from h5writerd._connection.session import Session
from h5writerd._errors import Conflict, NotFound, looking_up
from h5writerd._log import log
from h5writerd._wire import Json

Names = tuple[str, ...]
"""The datasets that count, in order and each once. Without any, all of them do."""

_FIRST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.002, 0.2  # between two looks of a follower


def as_names(session: Session, given: Iterable[object]) -> Names:
    names = tuple(sorted(set(map(normal_name, given))))
    if names:
        session.require_revision("naming datasets")
    return names


def names_argument(names: Names) -> Json:
    return {"names": list(names)} if names else {}


def chunks(session: Session, names: Names, **arguments: object) -> Json:
    with looking_up():
        return session.call("chunks", **names_argument(names), **arguments)


class Follower(Iterator[int]):
    """What `Store.follow` gives. After an exception it goes on with the chunk that was due."""

    def __init__(self, get_session: Callable[[], Session], names: Names, start: int) -> None:
        self._get_session = get_session  # a function, because a forked child gets a new session
        self._names = names
        self._due = start
        self._has_warned = False

    def __next__(self) -> int:
        # Every chunk is asked about anew, since a rollback or a drop may have come meanwhile.
        pause = _FIRST_PAUSE_SECONDS
        while True:
            total, first_missing = self._look()
            if total is not None and self._due >= total:
                raise StopIteration
            if self._due < first_missing:
                self._due += 1
                return self._due - 1
            sleep(pause)
            pause = min(pause * 1.5, _LONGEST_PAUSE_SECONDS)

    def _look(self) -> tuple[int | None, int]:
        """The total, and the first chunk from the due one on that is not committed."""
        session = self._get_session()
        try:
            reply = chunks(session, self._names, **{"from": self._due})
        except NotFound as error:
            reply = self._look_while_undeclared(session, error)
        if reply["epoch"] != session.peer.epoch:
            raise Conflict(
                f"{session.peer.target.name} was rolled back or started afresh after it was "
                "opened, so the chunks that were followed may have changed. Open it again"
            )
        return reply["total"], reply["next"]

    def _look_while_undeclared(self, session: Session, error: NotFound) -> Json:
        """A producer declares its datasets one by one, so a name is wrong only once it writes."""
        status = session.call("status")
        with_chunks = (each for each in status["datasets"].values() if each["rows"] != "whole")
        if any(each["committed"] for each in with_chunks) and status["epoch"] == session.peer.epoch:
            return chunks(session, self._names, **{"from": self._due})  # it may be there by now
        if not self._has_warned:
            self._has_warned = True
            log.warning("%s. Waiting for it, since the run has no chunk yet", error)
        return {**status, "next": self._due}
