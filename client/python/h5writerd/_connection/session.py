"""One client of the protocol, shared by threads. It has the one lock of a store.

No thread belongs to the socket. A caller takes the lock for a turn of the pipeline, which sends,
takes the replies that have arrived, or reconnects. It waits for replies without the lock, on the
socket itself, so a lone caller gets its own reply with no switch of threads.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable
from typing import TypeVar

from h5writerd._concurrency.threads import Mutex
from h5writerd._concurrency.waiters import Ready, Waiters
from h5writerd._connection import private_daemon
from h5writerd._connection.link import TICK
from h5writerd._connection.peer import Peer
from h5writerd._connection.pipeline import Pipeline
from h5writerd._connection.request import Message, Request, Upload
from h5writerd._errors import Rejected, Unavailable, Unsupported
from h5writerd._log import log
from h5writerd._wire import Json, Piece

_TRY_LOCK_SECONDS = 0.01
"""How long a waiter tries for the lock. It is short, since the holder may receive its reply."""

_Result = TypeVar("_Result")


class Session:
    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.waiters = Waiters()
        self.pipeline = Pipeline(peer)
        """Anyone may query it. Everything else goes through take_turn()."""
        self._mutex = Mutex(peer.target.name)

    @property
    def closed(self) -> bool:
        return self.pipeline.closed

    @property
    def connected(self) -> bool:
        return self.pipeline.link is not None

    def require_revision(self, feature: str) -> None:
        """Refuses what a daemon of the first revision would misunderstand in silence."""
        if self.peer.revision < 1:
            self.call("ping")  # we may not have met the daemon yet, or it has been upgraded since
        if self.peer.revision < 1:
            raise Unsupported(
                f"{self.peer.target.name}: the daemon is of an earlier release, which does not "
                f"offer {feature}. Upgrade h5writerd, and start the daemon again"
            )

    def require_writable(self) -> None:
        if self.peer.readonly:
            raise Rejected(
                f"{self.peer.target.name} was opened read-only. To write to it, open it without "
                "readonly=True"
            )

    def call(self, op: str, **arguments: object) -> Json:
        """Sends a JSON request, and returns its reply."""
        reply: Json = self.run(Message({"op": op, **arguments})).reply
        if unpublished := reply.get("publish_error"):
            log.warning("h5py still sees the file as it was. %s", unpublished["message"])
        return reply

    def run(self, request: Request) -> Request:
        """Sends a request, waits for its reply, and raises its error."""
        try:
            self.start(request)
            self.wait(lambda: request.done)
        except BaseException:
            request.abandoned = True
            raise
        request.raise_error()
        return request

    def start(
        self, request: Request, *, hold: bool = False, weight_limit: float = math.inf
    ) -> None:
        """Sends a request once there is room, or fails it. With `hold` it may wait for others to
        join it, until the next reply."""
        if request.changes:
            self.require_writable()
        if isinstance(request, Message) and request.size > self.peer.message_limit:
            raise Unsupported(
                f"a request of {request.size} bytes is over the daemon's limit of "
                f"{self.peer.message_limit}. Keep large values in a dataset"
            )
        pipeline = self.pipeline
        while not self.take_turn(pipeline.start, request, hold, weight_limit):
            self.wait(lambda: pipeline.has_room(request, weight_limit))
        if not request.serial:  # the store is closed
            request.raise_error()

    def finish(self, request: Request) -> Request:
        """Waits for the reply to a request, and raises its error."""
        self.wait(lambda: request.done)
        request.raise_error()
        return request

    def wait(self, ready: Ready) -> None:
        """Takes replies, or lets another thread take them, until they make `ready` true."""
        pipeline = self.pipeline
        while not ready():
            if (link := pipeline.link) is not None:
                self.waiters.sleep(ready, TICK, link.descriptor)
                if ready():
                    return
            self.take_turn(pipeline.advance, timeout=_TRY_LOCK_SECONDS)

    def wait_all(self, requests: Iterable[Request]) -> None:
        """Waits until none of them is pending."""
        pipeline, unanswered = self.pipeline, list(requests)
        if any(map(pipeline.is_pending, unanswered)):
            self.take_turn(pipeline.flush)
        for request in reversed(unanswered):
            if pipeline.is_pending(request):
                self.wait(lambda: not pipeline.is_pending(request))  # noqa: B023 - used at once

    def take_turn(
        self, work: Callable[..., _Result], *arguments: object, timeout: float = -1
    ) -> _Result | None:
        """Calls `work` under the lock. An exception from it costs the connection.

        Returns None if the link was lost meanwhile, or if the lock was not free within `timeout`.
        """
        result = self._mutex.run(self.pipeline.turn, (work, arguments), timeout)
        self.waiters.wake()
        return result

    def keep_alive(self) -> None:
        """Shows the daemon that we live, unless another thread is doing so."""
        self.take_turn(self.pipeline.keep_alive, timeout=TICK)

    def begin_upload(self) -> Upload:
        self.require_writable()
        self.call("ping")  # replaces a link that died while idle, before a piece is lost on it
        upload = self.take_turn(self.pipeline.begin_upload)
        assert upload is not None
        return upload

    def stream(self, upload: Upload, pieces: Iterable[Piece]) -> None:
        if (error := self.take_turn(self.pipeline.stream, upload, pieces)) is not None:
            raise error
        if not self.pipeline.is_alive(upload):
            raise self.lost_upload()

    def lost_upload(self) -> Unavailable:
        return Unavailable(
            f"{self.peer.target.name}: the connection was lost in mid-chunk. "
            "Nothing of the chunk was stored: write it again"
        )

    def discard(self, upload: Upload) -> None:
        self.take_turn(self.pipeline.discard, upload)

    def close(self, *, publish: bool = True) -> None:
        """Sends `bye` and disconnects. An absent daemon is not waited for, since the next one that
        starts makes the file show every commit."""
        publish = publish and not self.peer.readonly
        try:
            if (bye := self.take_turn(self.pipeline.say_bye, publish)) is not None:
                self._await_bye(bye)
        finally:
            self.take_turn(self.pipeline.close)
            self.waiters.close()

    def _await_bye(self, bye: Request) -> None:
        self.wait_all([bye])
        if bye.reply is None:
            if bye.error is not None and not self.peer.stopped and not self.peer.readonly:
                log.warning(
                    "%s. The file will show every commit once a daemon has started", bye.error
                )
            return
        bye.raise_error()
        if bye.reply.get("stopping"):
            self.wait(lambda: not self.connected)
            private_daemon.await_exit(self.peer.pid)
