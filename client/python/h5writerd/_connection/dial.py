"""Makes one try to connect to a daemon, to greet it and to authenticate."""

from __future__ import annotations

import errno
import hmac
import math
import os
import secrets
import socket
import ssl
import time
from collections.abc import Iterator
from contextlib import contextmanager

from h5writerd import _wire as wire
from h5writerd._concurrency.signals import from_signal_handler, ignoring_system_errors
from h5writerd._connection import runtime, tcp
from h5writerd._connection.address import Target
from h5writerd._connection.link import TICK, Link, Lost, TlsLink
from h5writerd._errors import TRANSIENT, Denied, from_reply
from h5writerd._log import log
from h5writerd._wire import Json

_CONNECT_SECONDS = 10.0
# X509_V_ERR_INVALID_CA, and the rules for extensions that Python enforces since 3.13
_STRICT_CERTIFICATE_RULES = frozenset(range(79, 95))


class TurnedAway(Lost):
    """A daemon answered, but has no store for us now. The text is its reason."""


def dial(target: Target, serial: int, hello: Json, timeout: float) -> tuple[Link, Json]:
    """Returns a greeted link and the welcome. An OSError means that a later try may succeed."""
    if target.socket_path:
        path = target.socket_path
        link = _connect_store(target.name, path) if target.is_path else _connect_unix(path)
        with _closed_on_failure(link):
            # A local daemon may listen while it is still recovering.
            return link, _exchange(link, serial, hello, _Deadline(target, timeout))
    connect_timeout = min(timeout, _CONNECT_SECONDS)
    with _closed_on_failure(_connect_tcp(target, connect_timeout)) as link:
        # A stalled disk holds up the greeting. A client that is reconnecting will try again, so it
        # can give up early. A new client has only this try.
        reconnecting = "store_id" in hello
        deadline = _Deadline(target, connect_timeout if reconnecting else timeout)
        if isinstance(link, TlsLink):
            _handshake(link, target, deadline)
        return link, _authenticate(link, target, serial, hello, deadline)


@contextmanager
def _closed_on_failure(link: Link) -> Iterator[Link]:
    """Closes the link on an exception. Otherwise a traceback that is kept, as in a notebook, would
    keep the connection open, and with it a private daemon."""
    try:
        yield link
    except BaseException:
        link.socket.close()
        raise


def _connect_store(store: str, usual: str) -> Link:
    """Raises ConnectionRefusedError if the store has no daemon that we can reach."""
    cause = errno.ENOENT
    for path in runtime.sockets(store, usual):
        try:
            with _closed_on_failure(_connect_unix(path)) as link:
                if runtime.is_daemon(link.socket, usual):
                    return link
                link.socket.close()
        except OSError as error:
            if from_signal_handler(error):
                raise
            if cause == errno.ENOENT and error.errno:  # any other cause says more
                cause = error.errno
    raise ConnectionRefusedError(cause, os.strerror(cause))


def _connect_unix(path: str) -> Link:
    with _closed_on_failure(Link(socket.AF_UNIX)) as link:
        with ignoring_system_errors():
            link.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * wire.MIB)
        with runtime.short_path(path) as short:
            link.socket.connect(short)
        link.socket.settimeout(TICK)
        return link


def _connect_tcp(target: Target, timeout: float) -> Link:
    context = _tls_context(target) if target.tls else None
    name = target.host.partition("%")[0]  # a certificate knows no zone
    cause = f"{target.host} has no address"
    for family, *_, address in socket.getaddrinfo(
        target.host, target.port, type=socket.SOCK_STREAM
    ):
        try:
            link = TlsLink(family, context, name) if context else Link(family)
        except OSError as error:
            if from_signal_handler(error):
                raise
            cause = str(error.strerror)
            continue
        with _closed_on_failure(link):
            link.socket.settimeout(timeout)
            if not (failure := link.socket.connect_ex(address)):
                tcp.tune(link.socket)
                link.socket.settimeout(TICK)
                return link
            link.socket.close()
        cause = tcp.describe_failure(errno.ETIMEDOUT if failure == errno.EWOULDBLOCK else failure)
    raise Lost(cause)


def _handshake(link: TlsLink, target: Target, deadline: _Deadline) -> None:
    try:
        link.handshake(deadline)
    except ssl.SSLCertVerificationError as error:
        advice = "Check the host name, and pass the certificate of its issuer as cafile"
        if error.verify_code in _STRICT_CERTIFICATE_RULES:
            advice = (
                "Python 3.13 and later hold issuers to RFC 5280. Pass the daemon's own certificate "
                "as cafile, or make the issuer's again with `openssl req -x509 -addext "
                "basicConstraints=critical,CA:TRUE -addext keyUsage=critical,keyCertSign`, and "
                "give the daemon's an authorityKeyIdentifier"
            )
        raise Denied(
            f"{target.name}: the certificate was refused: {error.verify_message}. {advice}"
        ) from None
    except ssl.SSLError as error:
        raise Lost(f"TLS failed ({error.reason}); is it a tcp:// address?") from None


def _tls_context(target: Target) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=target.cafile)
    except OSError as error:
        if from_signal_handler(error):
            raise
        raise Denied(f"cafile {target.cafile}: no PEM certificate can be read: {error}") from None


def _authenticate(
    link: Link, target: Target, serial: int, hello: Json, deadline: _Deadline
) -> Json:
    """Each side proves that it has the token, without sending it."""
    nonce = secrets.token_hex(32)
    challenge = _exchange(link, serial, {**hello, "nonce": nonce}, deadline).get("challenge")
    if not target.token:
        raise Denied(f"{target.name} needs a token. Pass token=, or set H5WRITERD_TOKEN")

    def proof(side: str) -> str:
        key = target.token.encode(errors="surrogateescape")
        return hmac.new(key, f"{side}:{nonce}:{challenge}".encode(), "sha256").hexdigest()

    welcome = _exchange(link, serial + 1, {"op": "auth", "proof": proof("client")}, deadline)
    if not hmac.compare_digest(str(welcome.get("proof")).encode(), proof("daemon").encode()):
        raise Denied(f"{target.name} could not prove that it has the token. Check the address")
    return welcome


class _Deadline:
    """Is called while a greeting is awaited. It warns of a long wait, and in the end raises."""

    def __init__(self, target: Target, seconds: float) -> None:
        self._name = target.name
        self._seconds = seconds
        self._began = time.monotonic()
        self._warns_after = _CONNECT_SECONDS

    def __call__(self, _: Link) -> None:
        waited = time.monotonic() - self._began
        if waited > self._seconds:
            raise Lost(f"no greeting within {self._seconds:g} s")
        if waited > self._warns_after:
            self._warns_after = math.inf
            log.warning(
                "%s: still no greeting. The daemon is held up, or the address is wrong", self._name
            )


def _exchange(link: Link, serial: int, message: Json, check: _Deadline) -> Json:
    """Sends one message of the greeting, and returns its reply."""
    try:
        link.send([wire.message_frame(serial, wire.encode(message))], check)
    except Lost:
        link.abort()  # but read on, since the daemon may have said why it hung up
    while not (replies := link.receive()):
        check(link)
    for _, reply, _ in replies:
        if "event" in reply:
            raise Lost("the daemon is stopping")
        if reply.get("error") in TRANSIENT:
            raise TurnedAway(reply["message"])
        if "error" in reply:
            raise from_reply(reply)
    answer: Json = replies[0][1]
    return answer
