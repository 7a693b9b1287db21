"""What a client knows of its daemon, and its rules for finding that daemon again."""

from __future__ import annotations

import base64
import math
import os
import socket
import time
from dataclasses import dataclass
from pathlib import PurePath

from h5writerd import _wire as wire
from h5writerd._concurrency.signals import from_signal_handler, ignoring_system_errors
from h5writerd._connection import private_daemon
from h5writerd._connection.address import Target
from h5writerd._connection.dial import TurnedAway, dial
from h5writerd._connection.link import Link, Lost
from h5writerd._errors import Error, Unavailable, Unsupported
from h5writerd._log import report_notices
from h5writerd._wire import Json

_GRACE_SECONDS = 3.0  # for a daemon that was not private to come back by itself
# A reader is slower to take that daemon's place, which would keep it from its producers.
_READER_GRACE_SECONDS = 30.0
_BUSY_SECONDS = 10.0  # for a daemon that is starting or stopping while we open its store


def _is_deleted(path: str, device: int) -> bool:
    """Whether the file is missing from a file system that is itself in its place."""
    for each in [path, *map(str, PurePath(path).parents)]:
        try:
            return os.stat(each).st_dev == device and each != path
        except OSError as error:
            if from_signal_handler(error):
                raise
            if not isinstance(error, FileNotFoundError):
                break
    return False


def _is_away(path: str, device: int) -> bool:
    return not os.path.exists(path) and not _is_deleted(path, device)


@dataclass
class Peer:
    """The daemon of one store, as the client last saw it. A pickled store holds only this."""

    target: Target
    timeout: float = math.inf
    store_id: str | None = None
    """None until a daemon has welcomed us."""
    epoch: int = 0
    private: bool = True
    """Nobody but a client would serve the store at its path again."""
    stopped: bool = False
    """The daemon said that it was told to stop, and none has answered since."""
    pid: int = 0
    message_limit: int = 32 * wire.MIB
    overwrite: bool = False
    """Whether the first daemon that we start, or ask to open the file, may replace whatever is not
    a sound store."""
    share: int | None = None
    """The device of a store that we opened by path on a shared file system, which may go away."""
    readonly: bool = False
    """We greet as an observer, which keeps nobody from overwriting, and never create a store."""
    revision: int = 0
    """Of the daemon's protocol. One of revision 0 ignores the arguments that came later."""

    def outlasts(self, error: Error) -> bool:
        """Whether an error may only mean that the share is away, so that a new daemon is due."""
        return self.share is not None and self.private and error.code in ("storage", "unavailable")

    def connect(self, client: str, serial: int, since: float, *, wait: bool = True) -> Link:
        """Returns a link to the daemon, or raises an Error.

        It keeps trying until `timeout` seconds after `since`, where waiting can help. Without
        `wait` it does not wait for a daemon that somebody else would have to start.
        """
        starts_at, ends_at = self._schedule(since, wait)
        pause = 0.01
        while True:
            try:
                return self._attempt_on_share(client, serial, start=time.monotonic() >= starts_at)
            except OSError as error:
                if not isinstance(error, Lost) and from_signal_handler(error):
                    raise
                left = ends_at - time.monotonic()
                if left <= 0:
                    raise Unavailable(self._explain(error)) from None
            time.sleep(min(pause, left))
            pause = min(pause * 1.5, 1.0)

    def _schedule(self, since: float, wait: bool) -> tuple[float, float]:
        """Returns when a private daemon may be started, and when to give up."""
        at_once, never = since, math.inf
        ours = self.target.is_path and self.private
        if self.store_id is None or not wait:  # the store is being opened or closed
            if ours and not self.stopped:
                return at_once, since + min(self.timeout, _BUSY_SECONDS)
            return never, at_once
        deadline = since + self.timeout
        if ours and self.stopped:  # nobody else would start it again
            return never, at_once
        if ours:
            return at_once, deadline
        if self.stopped or not self.target.is_path:
            return never, deadline
        grace = _READER_GRACE_SECONDS if self.readonly else _GRACE_SECONDS
        return since + min(grace, self.timeout / 2), deadline

    def _attempt_on_share(self, client: str, serial: int, *, start: bool) -> Link:
        if self.share is not None and _is_away(self.target.name, self.share):
            raise Lost("its file system is out of reach")
        try:
            return self._attempt(client, serial, start=start)
        except Error as error:
            deleted = self.share is not None and _is_deleted(self.target.name, self.share)
            if self.outlasts(error) and not deleted:
                raise Lost(str(error)) from None
            raise

    def _attempt(self, client: str, serial: int, *, start: bool) -> Link:
        hello: Json = {
            "op": "hello",
            "version": wire.VERSION,
            "client": client,
            "name": f"{socket.gethostname()}:{os.getpid()}",
        }
        if self.readonly:
            hello["observer"] = True
        if self.store_id is not None:
            hello |= {"store_id": self.store_id, "epoch": self.epoch}
        if self.target.file:
            hello["file"] = base64.b64encode(self.target.file).decode()
            if self._may_create():
                hello |= {"create": True, "overwrite": self.overwrite}
        timeout = max(self.timeout, 1.0)
        try:
            link, welcome = dial(self.target, serial, hello, timeout)
        except ConnectionRefusedError:
            if not start or self.target.socket_path is None:
                raise
            private_daemon.start(self.target.name, self.target.socket_path, *self._start_options())
            link, welcome = dial(self.target, serial, hello, timeout)
        if welcome.get("file") != hello.get("file"):
            link.socket.close()
            raise Unsupported(
                f"{self.target.name}: the daemon is of an earlier release, which takes no name of "
                "a file. Upgrade it, or leave the name out to use its one store"
            )
        self._learn(welcome)
        return link

    def _may_create(self) -> bool:
        return self.store_id is None and not self.readonly

    def _start_options(self) -> list[str]:
        if not self._may_create():
            return ["--no-create"]
        return ["--overwrite"] if self.overwrite else []

    def _learn(self, welcome: Json) -> None:
        if self.store_id is None:
            self.epoch = welcome["epoch"]  # first, so that no interrupt leaves an id without it
            self.store_id = welcome["store_id"]
        if welcome["pid"] != self.pid:
            report_notices(welcome)
        # A daemon with --root does not open a store again for a client that knows only its path.
        self.pid, self.private = welcome["pid"], welcome["private"] or "folder" in welcome
        if self.target.is_path and welcome.get("shared_disk"):
            with ignoring_system_errors():
                self.share = os.stat(self.target.name).st_dev
        self.message_limit = welcome["message_limit"]
        self.revision = welcome.get("revision", 0)
        self.stopped = False

    def _explain(self, error: OSError) -> str:
        if self.stopped:
            return f"{self.target.name}: the daemon was told to stop. Open the store again to go on"
        if isinstance(error, TurnedAway):
            return f"{self.target.name}: {error}"
        return f"{self.target.name}: no daemon answers: {error.strerror or error}"
