"""One process's use of a store: its session, its window and the layouts that it has seen."""

from __future__ import annotations

import atexit
import os
import threading
import time
import weakref

from h5writerd._errors import Error, Mismatch, NotFound
from h5writerd._layout import Layout
from h5writerd._peer import Peer, log, report_notices
from h5writerd._session import PING_SECONDS, Session
from h5writerd._window import Window
from h5writerd._wire import Json

_clients: weakref.WeakSet[Client] = weakref.WeakSet()


class Client:
    """A pickled or forked copy is another client of the same store and epoch."""

    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.layouts: dict[str, Layout] = {}
        self._begin()
        _clients.add(self)

    def _begin(self) -> None:
        self.session = Session(self.peer)
        self.window = Window(self.session)
        self._closing = threading.RLock()
        self._beating = False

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
        if not name:
            self.layouts = dict(found)
        elif name in found:
            self.layouts[name] = found[name]
        else:
            self.layouts.pop(name, None)
        return found, reply["groups"]

    def current(self, name: str) -> Layout:
        """The dataset as it is now."""
        layout = self.describe(name)[0].get(name)
        if layout is None:
            raise NotFound(f"{self.peer.target.name} has no dataset {name!r}")
        return layout

    def define(self, definitions: list[Json], *, first: bool = False) -> None:
        reply = self.session.call("define", datasets=definitions, first=first)
        report_notices(reply)
        self.layouts.update((each["name"], Layout(each)) for each in reply["datasets"])

    def keep_claims(self) -> None:
        """From now on, tells the daemon that we live while the caller computes."""
        if not self._beating:
            self._beating = True
            session = weakref.ref(self.session)
            threading.Thread(target=_beat, args=(session,), name="h5writerd", daemon=True).start()

    def flush(self) -> None:
        self.window.drain()
        try:
            self.session.call("flush")
        finally:
            self.window.raise_error()

    def close(self) -> None:
        with self._closing:
            if self.session.closed:
                return
            try:
                self.window.drain()
                self.session.close()
            finally:
                self.window.raise_error()


def _beat(reference: weakref.ref[Session]) -> None:
    while (session := reference()) is not None and not session.closed:
        session.keep_alive()
        del session  # a store that is dropped must disconnect
        time.sleep(PING_SECONDS)


def _start_afresh() -> None:
    for client in _clients:
        closed = client.session.closed
        client._begin()
        client.session.closed = closed


@atexit.register
def _close_all() -> None:
    for client in list(_clients):
        try:
            client.close()
        except Error as error:
            log.error("%s", error)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_start_afresh)
