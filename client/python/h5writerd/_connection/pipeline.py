"""Pipelined requests that survive lost connections.

One thread at a time works on a pipeline, in a *turn*: one call under the session's lock.

`_pending` is the one record of the requests that need a reply, and everything else is rebuilt from
it whenever the link is dropped. So nothing here guards against interrupts step by step. A turn
that an exception ends leaves `_in_turn` set, and the next turn treats that as a lost connection.
"""

from __future__ import annotations

import contextlib
import secrets
import time
from collections.abc import Callable, Iterable
from typing import TypeVar

from h5writerd import _wire as wire
from h5writerd._connection import tcp
from h5writerd._connection.link import TICK, Link, Lost
from h5writerd._connection.peer import Peer
from h5writerd._connection.request import Message, Request, Upload
from h5writerd._errors import TRANSIENT, Error, OutcomeUnknown, Rejected, Unavailable, from_reply
from h5writerd._log import log, report_notices
from h5writerd._wire import Bytes, Json, Piece

PENDING_LIMIT = 4096
PING_SECONDS = 1.0
_BATCH_BYTES = 256 << 10
_IDLE_SECONDS = 0.01  # after this long, look whether the link has died before trusting it
_STABLE_SECONDS = 10.0  # a link that lasted this long restarts the timeout, even with no reply
_STORAGE_TRIES = 5  # daemons in a row whose share may fail them, before we take it to be broken
_WORTH_RESENDING = (*TRANSIENT, "no_space")  # the next daemon may find room

_Result = TypeVar("_Result")


class Pipeline:
    """Any thread may read the public attributes, and call the queries."""

    def __init__(self, peer: Peer) -> None:
        self.link: Link | None = None
        self.closed = False
        self.weight = 0  # the sum of the weights of the pending requests
        self._peer = peer
        self._client_name = secrets.token_hex(8)
        self._pending: dict[int, Request] = {}  # by rising serial
        self._in_turn = False
        self._serial = 2  # the first hello and auth take 1 and 2
        self._floor = 1  # no request below this serial is pending
        self._batch: list[Bytes] = []  # frames that are yet to be sent
        self._batch_bytes = 0
        self._batched: list[Request] = []  # the requests among them
        self._batched_weight = 0
        self._bye: Request | None = None
        self._pinged_at = 0.0
        self._connected_at = 0.0  # stays 0 until the first connection
        self._failing_since: float | None = None  # since when no link has brought a reply
        self._fatal_error: Error | None = None  # why the link ended, if a resend would not help
        self._storage_error: Error | None = None  # with which this link's daemon is ending
        self._storage_failures = 0  # links that ended so since the last reply

    # Queries, which need no turn

    def is_pending(self, request: Request) -> bool:
        return request.serial in self._pending

    def pending(self) -> list[Request]:
        return list(self._pending.copy().values())

    def has_room(self, request: Request, weight_limit: float) -> bool:
        return len(self._pending) < PENDING_LIMIT and self.weight + request.weight <= weight_limit

    def is_alive(self, upload: Upload) -> bool:
        """Whether the link that carries the upload is still the present one."""
        return self.link is not None and upload.link is self.link

    # Turns

    def turn(self, work: Callable[..., _Result], arguments: tuple[object, ...]) -> _Result | None:
        """Calls one of the methods below. Returns None if it lost the link."""
        if self._in_turn:
            self._failing_since = None  # the daemon is not to blame
            self._drop_link()
        self._in_turn = True
        result = None
        try:
            result = work(*arguments)
        except Lost as lost:
            self._replace_link(lost)
        self._in_turn = False
        return result

    def start(self, request: Request, hold: bool, weight_limit: float) -> bool:
        """Sends the request, or fails it. Returns False if there is no room for it yet.

        With `hold` it may stay in the batch, but only while the reply to an earlier request with
        a weight is due. That reply makes advance() send the batch.
        """
        if self.closed or self._bye is not None:
            request.error, request.done = self._closed_error(), True
            return True
        if not self.has_room(request, weight_limit):
            return False
        try:
            self._start(request, hold and self.weight > self._batched_weight)
        except BaseException:
            request.abandoned = True  # its pieces may be half made, so no other thread may try
            raise
        return True

    def advance(self) -> None:
        """Takes one step for a thread that waits: reconnects, takes replies, pings or sends."""
        if self.link is None:
            self._reconnect()
        elif not self._receive(self.link):
            self._check_silence(self.link)
            self._ping_if_due(self.link)
        elif self._batch:
            self.flush()

    def keep_alive(self) -> None:
        if self.link is not None:
            self._receive(self.link)
            self.flush()
            self._ping_if_due(self.link)

    def flush(self) -> None:
        """Sends the batch."""
        link, batch, batched = self.link, self._batch, self._batched
        self._clear_batch()
        if link is None or not batch:
            return
        link.last_progress = time.monotonic()
        for request in batched:
            request.sent = True
        try:
            link.send(batch, self._stalled)
        except Lost:
            if batched:
                batched[-1].sent = False  # the end of the batch did not go out
            raise

    def begin_upload(self) -> Upload:
        self._serial += 1
        return Upload(self._serial, self.link)

    def stream(self, upload: Upload, pieces: Iterable[Piece]) -> Rejected | None:
        """Sends pieces ahead of their commit. Returns the error if a value did not convert."""
        return self._add_pieces(upload.serial, pieces) if self.is_alive(upload) else None

    def discard(self, upload: Upload) -> None:
        if self.is_alive(upload):
            self._add_one_way({"op": "discard", "upload": upload.serial})
            self.flush()

    def say_bye(self, publish: bool) -> Request | None:
        """Starts the last request, once. Returns None if there is no daemon to tell."""
        if self._bye is None and self._connected_at and not self._peer.stopped and not self.closed:
            self._bye = Message({"op": "bye", "publish": publish})
            self._start(self._bye, hold=False)
        return None if self.closed else self._bye

    def close(self) -> None:
        self.closed = True
        self._drop_link()
        self._fail_pending(self._closed_error())

    # Sending

    def _start(self, request: Request, hold: bool) -> None:
        link = self.link
        if link and not self._pending and time.monotonic() - link.last_progress > _IDLE_SECONDS:
            self._drop_link_if_dead(link)
        self._serial = request.serial = self._serial + 1
        self._pending[request.serial] = request
        self.weight += request.weight
        if self.link is None:
            self._reconnect()
            return
        try:
            self._add(request)
            if not hold or self._batch_bytes >= _BATCH_BYTES:
                self.flush()
        except Lost as lost:
            self._replace_link(lost)

    def _add(self, request: Request) -> None:
        """Adds a request to the batch, after its pieces."""
        error = self._add_pieces(request.serial, request.pieces)
        # The caller of an abandoned request may have changed the arrays while we sent them.
        if error is not None or request.abandoned:
            self._add_one_way({"op": "discard", "upload": request.serial})
            self._complete(request, error)
            self.flush()
            return
        while self._floor < request.serial and self._floor not in self._pending:
            self._floor += 1
        self._batch.append(request.frame(self._floor))
        self._batched.append(request)
        self._batched_weight += request.weight

    def _add_pieces(self, upload: int, pieces: Iterable[Piece]) -> Rejected | None:
        """Pieces in a list join the batch. Others are sent as they are made, to bound memory, and
        all before it returns, since their bytes may be the caller's."""
        if isinstance(pieces, list):
            for piece in pieces:
                self._add_piece(upload, piece)
            return None
        error, is_long = None, False
        try:
            for piece in pieces:
                self._add_piece(upload, piece)
                del piece  # so that the next can have its memory
                if self._batch_bytes >= _BATCH_BYTES:
                    self.flush()
                    if is_long and self.link is not None:
                        self._receive(self.link)  # no other thread can, until this chunk is out
                    is_long = True
        except Rejected as unconverted:
            error = unconverted
        self.flush()
        return error

    def _add_piece(self, upload: int, piece: Piece) -> None:
        self._batch += (wire.piece_header(upload, piece), piece.payload)
        self._batch_bytes += len(piece.payload)

    def _add_one_way(self, message: Json) -> None:
        """Adds a message whose reply is ignored, and which is never sent again."""
        self._serial += 1
        self._batch.append(wire.message_frame(self._serial, wire.encode(message)))

    def _clear_batch(self) -> None:
        self._batch, self._batch_bytes, self._batched, self._batched_weight = [], 0, [], 0

    def _stalled(self, link: Link) -> None:
        """Called while the socket is full. The daemon may read on only once we take its replies."""
        self._receive(link)
        self._check_silence(link)

    def _ping_if_due(self, link: Link) -> None:
        now = time.monotonic()
        if now - self._pinged_at >= min(PING_SECONDS, self._peer.timeout / 4):
            self.flush()
            self._pinged_at, last_progress = now, link.last_progress
            self._add_one_way({"op": "ping"})
            self.flush()
            link.last_progress = last_progress  # sending a ping does not show that the daemon lives

    # Receiving

    def _receive(self, link: Link) -> bool:
        """Takes the replies that have arrived. Returns False if there were none."""
        replies = link.receive(wait=False)
        for serial, reply, payload in replies:
            error = from_reply(reply) if type(reply) is dict and "error" in reply else None
            if error is not None and self._is_worth_a_new_daemon(error):
                self._storage_error = error  # the request stays pending, as after a kill
            elif (request := self._pending.get(serial)) is not None:
                self._failing_since, self._storage_failures = None, 0
                request.reply, request.payload = reply, payload
                self._complete(request, error)
            elif serial == 0 and error is None:  # an event, which answers no request
                self._peer.stopped = self._peer.stopped or reply.get("event") == "stop"
                report_notices(reply)
            elif serial == 0 and reply["error"] not in _WORTH_RESENDING:
                self._fatal_error = error
        return bool(replies)

    def _is_worth_a_new_daemon(self, error: Error) -> bool:
        has_tries = self._storage_failures < _STORAGE_TRIES
        return error.code == "storage" and has_tries and self._peer.outlasts(error)

    def _complete(self, request: Request, error: BaseException | None) -> None:
        """The request leaves `_pending` last, so _drop_link() can redo this after an interrupt."""
        request.error = error
        request.done = True
        if request.on_done is not None:
            request.on_done(request)
        del self._pending[request.serial]
        self.weight -= request.weight

    def _check_silence(self, link: Link) -> None:
        silent = time.monotonic() - link.last_progress
        if silent >= TICK and tcp.has_vanished(link.socket):
            raise Lost("the daemon's machine no longer answers")
        if silent > max(self._peer.timeout, 1.0):
            silence = f"the daemon has not answered for {self._peer.timeout:g} s"
            self._fatal_error = Unavailable(f"{self._peer.target.name}: {silence}")
            raise Lost(silence)

    # Reconnecting

    def _drop_link_if_dead(self, link: Link) -> None:
        """What ended a link while it was idle says nothing about the request that comes next."""
        try:
            while self._receive(link):
                pass
        except Lost as lost:
            self._report(lost)
            self._drop_link()

    def _replace_link(self, lost: Lost) -> None:
        self._drop_link()
        if self._pending:
            self._report(lost)
            self._reconnect()

    def _report(self, lost: Lost) -> None:
        if self._bye is None or not (self._bye.done or self._peer.stopped):
            log.warning("%s: lost the daemon (%s); reconnecting", self._peer.target.name, lost)

    def _drop_link(self) -> None:
        """Takes the link's last replies and closes it. Works from any state, and can be redone."""
        self._clear_batch()
        for request in self.pending():
            if request.done:
                self._complete(request, request.error)
        if (link := self.link) is not None:
            link.abort()
            with contextlib.suppress(Lost):
                while True:
                    self._receive(link)
            link.socket.close()
            self.link = None
            if self._storage_error is not None:
                cause, self._storage_error = self._storage_error, None
                self._storage_failures += 1
                log.warning("a new daemon will take over from one that failed: %s", cause)
            if time.monotonic() - self._connected_at > _STABLE_SECONDS:
                self._failing_since = None
        for request in self.pending():
            # A daemon that stops in good order has answered all that it applied.
            if request.sent and request.changes and not self._peer.stopped:
                request.maybe_applied = True
            request.sent = False
            if request.abandoned:
                self._complete(request, None)
        self.weight = sum(request.weight for request in self._pending.values())
        fatal, self._fatal_error = self._fatal_error, None
        if fatal is not None:
            self._fail_pending(fatal)
        if not self._pending:
            self._failing_since = None  # the next request gets the whole timeout

    def _reconnect(self) -> None:
        """Connects and resends until that works, or else fails all that is pending."""
        while self._pending:
            try:
                self._connect()
            except Error as error:
                self._failing_since = None
                self._fail_pending(error)
                return
            try:
                for request in self.pending():
                    self._add(request)
                    self.flush()
                return
            except Lost:
                self._drop_link()

    def _connect(self) -> None:
        now, peer, bye = time.monotonic(), self._peer, self._bye
        if self.closed or (bye is not None and bye.done):
            raise self._closed_error()
        if self._failing_since is None:
            self._failing_since = now
        elif now - self._failing_since > peer.timeout:
            raise Unavailable(f"{peer.target.name}: the daemon keeps dropping the connection")
        else:
            time.sleep(min((now - self._failing_since) / 4, 1.0))
        if bye is not None and self._floor == bye.serial:
            # The daemon may have had this bye already, and then it has forgotten our name.
            self._client_name = secrets.token_hex(8)
        serial = 1  # of the hello. The auth takes the next.
        if self._connected_at:
            serial = self._serial + 1
            self._serial += 2
        link = peer.connect(self._client_name, serial, self._failing_since, wait=bye is None)
        link.socket.setblocking(False)
        self._connected_at = time.monotonic()
        self.link = link

    def _fail_pending(self, cause: Error) -> None:
        # A daemon whose disk fails as it starts reports OutcomeUnknown. But the outcome of a
        # request that no daemon has been sent is known: nothing was stored.
        certain = Unavailable if isinstance(cause, OutcomeUnknown) else type(cause)
        for request in self.pending():
            if request.maybe_applied:
                error: Error = OutcomeUnknown(
                    f"{cause}. The change had been sent, so it may or may not be stored"
                )
            else:
                error = certain(str(cause))
            error.code = cause.code
            self._complete(request, error)

    def _closed_error(self) -> Unavailable:
        return Unavailable(f"{self._peer.target.name}: this store is closed")
