"""One client of the protocol: pipelined requests that survive lost connections.

No thread belongs to the socket. Whoever waits for a reply and finds nobody reading reads for
all, so a lone caller gets its own reply with no switch of threads. `_sending` orders requests
and guards the link; it is taken before `_reading`, never after.
"""

from __future__ import annotations

import contextlib
import secrets
import threading
import time
from collections.abc import Callable, Iterable, Iterator

from h5writerd import _private
from h5writerd import _wire as wire
from h5writerd._errors import (
    TRANSIENT,
    Error,
    OutcomeUnknown,
    Rejected,
    Unavailable,
    Unsupported,
    from_reply,
)
from h5writerd._link import TICK, Link, Lost
from h5writerd._peer import Peer, log
from h5writerd._request import Message, Request, Upload
from h5writerd._wire import Bytes, Json, Piece

PENDING_LIMIT = 4096
PING_SECONDS = 1.0
_BATCH_BYTES = 256 << 10
_STABLE_SECONDS = 10.0  # a link that lasted this long was progress, even with no reply


class Session:
    def __init__(self, peer: Peer) -> None:
        self.peer = peer
        self.closed = False
        self._client = secrets.token_hex(8)
        self._sending = threading.Lock()
        self._reading = threading.Lock()
        self._turn = threading.Condition(threading.Lock())
        self._waiters = 0
        self._link: Link | None = None
        self._pending: dict[int, Request] = {}
        self._serial = 2  # the first hello and auth take 1 and 2
        self._floor = 1
        self._held: list[Request] = []
        self._batch: list[Bytes] = []
        self._batch_bytes = 0
        self._pinged = 0.0
        self._connected = 0.0
        self._troubled: float | None = None  # since when connections have brought no reply
        self._verdict: Error | None = None  # why the link ended, if resending would not help
        self._leaving = False

    def call(self, op: str, **arguments: object) -> Json:
        reply: Json = self.run(Message({"op": op, **arguments})).reply
        return reply

    def run(self, request: Request) -> Request:
        self.start(request)
        return self.finish(request)

    def start(self, request: Request, *, hold: bool = False) -> None:
        """Sends a request, or fails it. With `hold` it may wait for others to join it, until
        send_held()."""
        if isinstance(request, Message) and request.size > self.peer.message_limit:
            raise Unsupported(
                f"a request of {request.size} bytes is over the daemon's limit of "
                f"{self.peer.message_limit}. Keep large values in a dataset"
            )
        while True:
            with self._sending:
                if self.closed:
                    raise Unavailable(f"{self.peer.target.name}: this store is closed")
                if len(self._pending) < PENDING_LIMIT:
                    self._start(request, hold)
                    return
            self.send_held()
            self.wait(lambda: len(self._pending) < PENDING_LIMIT)

    def finish(self, request: Request) -> Request:
        """Waits for the reply to a request, and raises its error."""
        try:
            self.wait(lambda: request.done)
        except BaseException:
            self.forget(request)
            raise
        if request.error is not None:
            try:
                raise request.error
            finally:
                request.error = None  # a cycle through the traceback would keep the arrays
        return request

    def forget(self, request: Request) -> None:
        """Never resends the request, whose buffers return to an interrupted caller."""
        self._pending.pop(request.serial, None)

    def wait(self, ready: Callable[[], object]) -> None:
        """Reads replies, or lets another thread read them, until they make `ready` true."""
        while not ready():
            link = self._link
            if link is None:
                self._recover(link, "the connection was closed")
                time.sleep(0.001)  # what we wait for may not have been started yet
            elif self._reading.acquire(blocking=False):
                try:
                    if not self._read(link, ready):
                        self._check_silence(link)
                        self._ping_if_quiet(link)
                except Lost as lost:
                    self._recover(link, str(lost))
            else:
                with self._turn:
                    self._waiters += 1
                    try:
                        if self._reading.locked() and not ready():
                            self._turn.wait(TICK)
                    finally:
                        self._waiters -= 1

    def wait_all(self, requests: Iterable[Request]) -> None:
        unanswered = list(requests)

        def all_done() -> bool:
            while unanswered and unanswered[-1].done:
                unanswered.pop()
            return not unanswered

        self.wait(all_done)

    @property
    def held(self) -> int:
        return len(self._held)

    def send_held(self) -> None:
        # Whoever else sends takes these along, so there is no need to queue behind a long send.
        while self._held:
            if self._sending.acquire(timeout=0.01):
                try:
                    self._guarded(self._flush)
                finally:
                    self._sending.release()

    def keep_alive(self) -> None:
        """Shows the daemon that we live, and takes its answer."""
        if (link := self._link) is not None:
            self._ping_if_quiet(link)
            with contextlib.suppress(Lost):
                if self._reading.acquire(blocking=False):
                    self._read(link)

    def begin_upload(self) -> Upload:
        self.call("ping")  # a link that died while idle has lost nothing yet
        with self._sending:
            self._serial += 1
            return Upload(self._serial, self._link)

    def stream(self, upload: Upload, pieces: Iterator[Piece]) -> None:
        with self._sending:
            if self.holds(upload):
                self._guarded(lambda: self._add_pieces(upload.serial, pieces))
            if not self.holds(upload):
                raise self.lost_upload()

    def holds(self, upload: Upload) -> bool:
        return upload.link is self._link is not None

    def lost_upload(self) -> Unavailable:
        return Unavailable(
            f"{self.peer.target.name}: the connection was lost in mid-chunk. "
            "Nothing of the chunk was stored: write it again"
        )

    def discard(self, upload: Upload) -> None:
        with self._sending:
            if self.holds(upload):
                self._add_unawaited({"op": "discard", "upload": upload.serial})
                self._guarded(self._flush)

    def close(self) -> None:
        """Says goodbye. A daemon that is away is not waited for: it publishes when it starts."""
        self._leaving = True
        try:
            if self._connected and not self.peer.stopped and self.call("bye")["stopping"]:
                self._await_stop()
        except Error as error:
            if self._link is not None:
                raise
            if not self.peer.stopped:
                log.warning("%s. The file will show every commit once a daemon has started", error)
        finally:
            with self._sending:
                self.closed = True
                self._retire_link()
                self._fail_pending(Unavailable(f"{self.peer.target.name}: this store is closed"))

    def _await_stop(self) -> None:
        link = self._link
        with contextlib.suppress(Lost):
            while link is not None:
                self._reading.acquire()
                self._read(link)
                self._check_silence(link)
        _private.await_exit(self.peer.pid)

    # Sending. All of these run under `_sending`, but for those that take it.

    def _start(self, request: Request, hold: bool) -> None:
        self._serial = request.serial = self._serial + 1
        self._pending[request.serial] = request
        try:
            if self._link is None:
                self._reconnect()
                return
            self._link.progress = time.monotonic()
            try:
                self._add(request)
                if not hold or self._batch_bytes >= _BATCH_BYTES:
                    self._flush()
            except Lost as lost:
                self._replace_link(str(lost))
        except BaseException:
            self.forget(request)
            self._retire_link()  # it may have been left in mid-frame
            raise

    def _guarded(self, send: Callable[[], None]) -> None:
        try:
            send()
        except Lost as lost:
            self._replace_link(str(lost))

    def _add(self, request: Request) -> None:
        try:
            self._add_pieces(request.serial, request.pieces)
        except Rejected as error:  # a value did not convert
            self._add_unawaited({"op": "discard", "upload": request.serial})
            self._settle(request, error)
            return
        while self._floor < request.serial and self._floor not in self._pending:
            self._floor += 1
        self._batch.append(request.frame(self._floor))
        self._held.append(request)

    def _add_pieces(self, upload: int, pieces: Iterable[Piece]) -> None:
        at_once = isinstance(pieces, list)
        for piece in pieces:
            self._batch += (wire.piece_header(upload, piece), piece.payload)
            self._batch_bytes += len(piece.payload)
            if not at_once:
                self._flush()

    def _add_unawaited(self, message: Json) -> None:
        self._serial += 1
        self._batch.append(wire.message_frame(self._serial, wire.encode(message)))

    def _flush(self) -> None:
        link, batch, held = self._link, self._batch, self._held
        self._batch, self._held, self._batch_bytes = [], [], 0
        if link is None:
            return
        link.progress = time.monotonic()
        last = held[-1] if held else None
        for request in held:
            request.sent = request is not last
        try:
            link.send(batch, self._stalled)
        except BaseException:
            link.abort()  # it may have been left in mid-frame
            raise
        if last is not None:
            last.sent = True

    def _stalled(self, link: Link) -> None:
        """The daemon may have stopped reading until we take its replies."""
        if self._reading.acquire(blocking=False):
            self._read(link)
        self._check_silence(link)

    def _ping_if_quiet(self, link: Link) -> None:
        now = time.monotonic()
        due = now - self._pinged >= min(PING_SECONDS, self.peer.timeout / 4)
        if due and self._sending.acquire(blocking=False):
            try:
                if link is self._link:
                    self._pinged, progress = now, link.progress
                    self._add_unawaited({"op": "ping"})
                    with contextlib.suppress(Lost):  # the next read finds that out
                        self._flush()
                    link.progress = progress  # only the answer counts
            finally:
                self._sending.release()

    # Receiving

    def _read(self, link: Link, ready: Callable[[], object] = bool) -> bool:
        """Takes over `_reading` from the caller, and releases it. False after a silent tick."""
        try:
            if ready() or link is not self._link:
                return True
            progress = link.progress
            self._dispatch(link)
            return link.progress != progress
        except BaseException:
            link.abort()  # after an interrupt, too, since it may have cost us a reply
            raise
        finally:
            self._reading.release()
            self._wake()

    def _wake(self) -> None:
        if self._waiters:
            with self._turn:
                self._turn.notify_all()

    def _dispatch(self, link: Link) -> None:
        for serial, reply, payload in link.receive():
            error = from_reply(reply) if type(reply) is dict and "error" in reply else None
            if (request := self._pending.get(serial)) is not None:
                self._troubled = None
                request.reply, request.payload = reply, payload
                self._settle(request, error)
            elif serial == 0 and error is None:
                self.peer.stopped = self.peer.stopped or reply.get("event") == "stop"
            elif serial == 0 and reply["error"] not in TRANSIENT:
                self._verdict = error

    def _settle(self, request: Request, error: Error | None) -> None:
        if self._pending.pop(request.serial, None) is not None:
            request.error = error
            if request.on_done is not None:
                request.on_done(request)
            request.done = True

    def _check_silence(self, link: Link) -> None:
        if time.monotonic() - link.progress > max(self.peer.timeout, 1.0):
            silence = f"the daemon has not answered for {self.peer.timeout:g} s"
            self._verdict = Unavailable(f"{self.peer.target.name}: {silence}")
            link.abort()
            raise Lost(silence)

    # Reconnecting

    def _recover(self, link: Link | None, cause: str) -> None:
        with self._sending:
            if link is self._link:
                self._replace_link(cause)

    def _replace_link(self, cause: str) -> None:
        if self._retire_link() and self._pending:
            if not (self.peer.stopped and self._leaving):
                log.warning("%s: lost the daemon (%s); reconnecting", self.peer.target.name, cause)
            self._reconnect()

    def _retire_link(self) -> bool:
        """Takes the link's last replies, and closes it. False if the rest are not to be resent."""
        if (link := self._link) is not None:
            link.abort()
            with self._reading:
                with contextlib.suppress(Lost):
                    while True:
                        self._dispatch(link)
                self._link = None
                link.socket.close()
            if time.monotonic() - self._connected > _STABLE_SECONDS:
                self._troubled = None
        self._batch, self._held, self._batch_bytes = [], [], 0
        for request in list(self._pending.values()):
            request.in_doubt |= request.sent and request.changes and not self.peer.stopped
            request.sent = False
        verdict, self._verdict = self._verdict, None
        if verdict is not None:
            self._fail_pending(verdict)
        self._wake()
        return verdict is None

    def _reconnect(self) -> None:
        """Connects and resends until that works, or else fails all that is pending."""
        while self._pending:
            try:
                self._connect()
            except Error as error:
                self._troubled = None
                self._fail_pending(error)
                return
            try:
                for request in list(self._pending.values()):
                    self._add(request)
                    self._flush()
                return
            except Lost:
                self._retire_link()
            except BaseException:
                self._retire_link()
                raise

    def _connect(self) -> None:
        now = time.monotonic()
        if self._troubled is None:
            self._troubled = now
        elif now - self._troubled > self.peer.timeout:
            raise Unavailable(f"{self.peer.target.name}: the daemon keeps dropping the connection")
        else:
            time.sleep(min((now - self._troubled) / 4, 1.0))
        if self._connected:
            self._serial += 2  # for hello and auth
        serial = self._serial - 1 if self._connected else 1
        self._link = self.peer.connect(self._client, serial, self._troubled, wait=not self._leaving)
        self._connected = time.monotonic()

    def _fail_pending(self, cause: Error) -> None:
        for request in list(self._pending.values()):
            if request.in_doubt:
                error: Error = OutcomeUnknown(
                    f"{cause}. The change had been sent, so it may or may not be stored"
                )
            else:
                error = type(cause)(str(cause))
            error.code = cause.code
            self._settle(request, error)
        self._wake()
