"""One process's use of a store: its session, its window and the layouts that it has seen."""

from __future__ import annotations

import atexit
import weakref
from collections.abc import Callable

from h5writerd._arrays.layout import Layout
from h5writerd._client.claims import Claims
from h5writerd._client.window import Window
from h5writerd._concurrency import threads
from h5writerd._connection.peer import Peer
from h5writerd._connection.session import Session
from h5writerd._errors import Error, Mismatch, NotFound
from h5writerd._log import log, report_notices
from h5writerd._wire import Json

# Not a WeakSet, which cannot be listed while another thread adds to it.
_clients: weakref.WeakValueDictionary[int, Client] = weakref.WeakValueDictionary()


class Client:
    """A pickled or forked copy is another client of the same store and epoch."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.layouts: dict[str, Layout] = {}
        self.layout_changes = 0
        """Rises whenever the cache turns out to have been stale."""
        self.checked_appends: set[tuple[frozenset[str], int]] = set()
        """The names of earlier appends, each with the number of datasets that were known then."""
        self.in_with_block = False
        self._reset()
        _clients[id(self)] = self

    def _reset(self) -> None:
        self.session = Session(self.peer)
        self.window = Window(self.session, _weakly(self.forget_stale_layouts))
        self.claims = Claims(self.session)

    def __reduce__(self) -> tuple[object, ...]:
        return Client, (self.peer,)

    def describe(self, name: str | None = None) -> tuple[dict[str, Layout], list[str]]:
        """Asks for the datasets and groups at or under a name, or for all."""
        try:
            reply = self.session.call("describe", **({"name": name} if name else {}))
        except Mismatch as error:
            if error.code != "not_found":
                raise
            reply = {"datasets": [], "groups": []}
        found = {each["name"]: Layout(each) for each in reply["datasets"]}
        for each in [name] if name else list(self.layouts):
            self._compare(each, found.get(each))
        if not name:
            self.layouts = dict(found)
        elif name in found:
            self.layouts[name] = found[name]
        else:
            self.layouts.pop(name, None)
        return found, reply["groups"]

    def _compare(self, name: str, now: Layout | None) -> None:
        cached = self.layouts.get(name)
        if cached is not None and (now is None or now.version != cached.version):
            self.layout_changes += 1

    def forget_layouts(self) -> None:
        self.layout_changes += 1
        self.layouts = {}

    def current(self, name: str) -> Layout:
        """Asks the daemon for a dataset's layout, whatever the cache has."""
        layout = self.describe(name)[0].get(name)
        if layout is None:
            raise NotFound(f"{self.peer.target.name} has no dataset {name!r}")
        return layout

    def define(self, definitions: list[Json], *, first: bool = False) -> None:
        """Creates or checks datasets. `first` marks those that a first put declares."""
        reply = self.session.call("define", datasets=definitions, first=first)
        report_notices(reply)
        self.layouts.update((each["name"], Layout(each)) for each in reply["datasets"])

    def forget_stale_layouts(self, error: BaseException) -> None:
        """Empties the cache if it may be why a commit failed, so that the caller's next try works.

        This is for submitted and streamed chunks, which the client cannot cut again by itself.
        """
        if isinstance(error, Mismatch):  # another client may have redeclared or resized a dataset
            self.forget_layouts()

    def close_predecessors(self) -> None:
        """Closes what this process has left open on the same store, as a notebook cell does that
        is run again. A store inside its `with` block is evidently still wanted, and one that is
        read-only is in nobody's way."""
        self.session.call("ping")  # to learn which store it is, and to keep its daemon going
        ours = (self.peer.store_id, self.peer.pid)
        for other in _all_clients():
            same = other.session.connected and (other.peer.store_id, other.peer.pid) == ours
            if same and other is not self and not other.in_with_block and not other.peer.readonly:
                _close_and_log(other)

    def flush(self) -> None:
        self.window.drain()
        try:
            if not self.peer.readonly:
                self.session.call("flush", brief=True)
        finally:
            self.window.raise_error()

    def close(self) -> None:
        try:
            self.window.drain()
            self.session.close()
        finally:
            self.window.raise_error()


def _weakly(method: Callable[[BaseException], None]) -> Callable[[BaseException], None]:
    """Wraps a method without keeping its object alive.

    A store that is dropped must disconnect at once, so a client may be in no cycle of references.
    """
    reference = weakref.WeakMethod(method)

    def call(error: BaseException) -> None:
        if (alive := reference()) is not None:
            alive(error)

    return call


def _all_clients() -> list[Client]:
    return [client for each in _clients.valuerefs() if (client := each()) is not None]


def _close_and_log(client: Client) -> None:
    try:
        client.close()
    except Error as error:
        log.error("%s", error)


def _reset_all() -> None:
    """Gives each client in a forked child a session of its own."""
    for client in _all_clients():
        closed = client.session.closed
        client._reset()
        if closed:
            client.session.close()


@atexit.register
def _close_all() -> None:
    for client in _all_clients():
        _close_and_log(client)


threads.after_fork_in_child(_reset_all)
