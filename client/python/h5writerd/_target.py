"""Where a store is served, and how to connect to it and greet its daemon."""

from __future__ import annotations

import hmac
import os
import secrets
import socket
import ssl
import sys
import time
from dataclasses import dataclass, field
from urllib.parse import unquote_to_bytes, urlsplit

from h5writerd import _private
from h5writerd import _wire as wire
from h5writerd._errors import TRANSIENT, Denied, Rejected, Unsupported, from_reply
from h5writerd._link import TICK, Link, Lost, TlsLink
from h5writerd._wire import Json

_CONNECT_SECONDS = 10.0
_SOCKET_PATH_LIMIT = 107
_ADDRESS_FORMS = "unix:///path, tcp://host:port or tls://host:port"
# A dead link is noticed after 25 s if idle, and after 60 s with bytes in flight.
_TCP_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": 10,
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 3,
    "TCP_USER_TIMEOUT": 60_000,
}


@dataclass(frozen=True)
class Target:
    name: str
    """The address, or the store's absolute path."""
    socket_path: str | None = None
    is_path: bool = False
    host: str = ""
    port: int = 0
    tls: bool = False
    cafile: str | None = None
    token: str = field(default="", repr=False)


def parse(
    target: str | bytes | os.PathLike[str], token: str | None, cafile: str | os.PathLike[str] | None
) -> Target:
    text = os.fsdecode(target)
    scheme, is_address, rest = text.partition("://")
    if not is_address:
        return _parse_path(text)
    scheme = scheme.strip().lower()
    if scheme == "unix" and hasattr(socket, "AF_UNIX"):
        path = os.fsdecode(unquote_to_bytes(os.fsencode(rest.rstrip("\r\n"))))
        return Target(text, socket_path=os.path.abspath(path))
    if scheme not in ("tcp", "tls"):
        raise Unsupported(f"{text}: cannot connect to that. Use a path, or {_ADDRESS_FORMS}")
    try:
        url = urlsplit(text.strip())
        host, port = url.hostname, url.port
    except ValueError as error:
        raise Rejected(f"{text}: {error}. An address is {_ADDRESS_FORMS}") from None
    if not host or not port:
        raise Rejected(f"{text} needs a host and a port, as in {scheme}://[::1]:7000")
    if token is None:
        token = os.environ.get("H5WRITERD_TOKEN", "")
    return Target(
        text,
        host=host,
        port=port,
        tls=scheme == "tls",
        cafile=None if cafile is None else os.path.abspath(cafile),
        token=token.lstrip("\ufeff").strip(),
    )


def _parse_path(text: str) -> Target:
    if sys.platform != "linux":
        raise Unsupported(
            f"{text}: a path needs a local daemon, which runs only on Linux. "
            "Serve the store from a Linux machine and open tcp://host:port"
        )
    if not text or "\0" in text:
        raise Rejected(f"{text!r} is not a path")
    path = os.path.realpath(os.path.expanduser(text))
    return Target(path, socket_path=_private.socket_path(path), is_path=True)


def dial(target: Target, serial: int, hello: Json, patience: float) -> tuple[Link, Json]:
    """Returns a greeted link and the welcome. An OSError means that a later try may succeed."""
    if target.is_path and target.socket_path:
        _private.check_runtime_dir(os.path.dirname(target.socket_path))
    if target.socket_path:
        link = _connect_unix(target.socket_path)
        # A local daemon may listen while it is still recovering.
        return link, _exchange(link, serial, hello, patience)
    patience = min(patience, _CONNECT_SECONDS)
    link = _connect_tcp(target, patience)
    return link, _authenticate(link, target, serial, hello, patience)


def _connect_unix(path: str) -> Link:
    link = Link(socket.AF_UNIX)
    link.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 4 * wire.MIB)
    if len(os.fsencode(path)) > _SOCKET_PATH_LIMIT and sys.platform == "linux":
        handle = os.open(path, os.O_PATH)
        try:
            link.socket.connect(f"/proc/self/fd/{handle}")
        finally:
            os.close(handle)
    else:
        link.socket.connect(path)
    link.socket.settimeout(TICK)
    return link


def _connect_tcp(target: Target, patience: float) -> Link:
    context = _tls_context(target) if target.tls else None
    failure = OSError(f"{target.host} has no address")
    for family, *_, address in socket.getaddrinfo(
        target.host, target.port, type=socket.SOCK_STREAM
    ):
        try:
            link = TlsLink(family, context, target.host) if context else Link(family)
            link.socket.settimeout(patience)
            link.socket.connect(address)
            break
        except OSError as error:
            failure = error
    else:
        raise failure
    # The send buffer is left alone: setting it would turn off the kernel's own tuning.
    link.socket.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for option, value in _TCP_OPTIONS.items():
        if hasattr(socket, option):
            link.socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, option), value)
    link.socket.settimeout(TICK)
    if isinstance(link, TlsLink):
        try:
            link.shake_hands(_Deadline(patience))
        except ssl.SSLCertVerificationError as error:
            raise Denied(
                f"{target.name}: the certificate was refused: {error.verify_message}. "
                "Check the host name, and pass the certificate of its issuer as cafile"
            ) from None
        except ssl.SSLError as error:
            raise Lost(f"TLS failed ({error.reason}); is it a tcp:// address?") from None
    return link


def _tls_context(target: Target) -> ssl.SSLContext:
    try:
        return ssl.create_default_context(cafile=target.cafile)
    except OSError as error:
        raise Denied(f"cafile {target.cafile}: no PEM certificate can be read: {error}") from None


def _authenticate(link: Link, target: Target, serial: int, hello: Json, patience: float) -> Json:
    """Each side proves that it has the token, without sending it."""
    nonce = secrets.token_hex(32)
    challenge = _exchange(link, serial, {**hello, "nonce": nonce}, patience).get("challenge")
    if not target.token:
        raise Denied(f"{target.name} needs a token. Pass token=, or set H5WRITERD_TOKEN")

    def proof(side: str) -> str:
        key = target.token.encode(errors="surrogateescape")
        return hmac.new(key, f"{side}:{nonce}:{challenge}".encode(), "sha256").hexdigest()

    welcome = _exchange(link, serial + 1, {"op": "auth", "proof": proof("client")}, patience)
    if not hmac.compare_digest(str(welcome.get("proof")).encode(), proof("daemon").encode()):
        raise Denied(f"{target.name} could not prove that it has the token. Check the address")
    return welcome


class _Deadline:
    def __init__(self, seconds: float) -> None:
        self._seconds = seconds
        self._end = time.monotonic() + seconds

    def __call__(self, _: Link) -> None:
        if time.monotonic() > self._end:
            raise Lost(f"no greeting within {self._seconds:g} s")


def _exchange(link: Link, serial: int, message: Json, patience: float) -> Json:
    check = _Deadline(patience)
    try:
        link.send([wire.message_frame(serial, wire.encode(message))], check)
    except Lost:
        link.abort()  # the daemon may have said why it hung up
    while not (replies := link.receive()):
        check(link)
    for _, reply, _ in replies:
        if "event" in reply:
            raise Lost("the daemon is stopping")
        if reply.get("error") in TRANSIENT:
            raise Lost(reply["message"])
        if "error" in reply:
            raise from_reply(reply)
    answer: Json = replies[0][1]
    return answer
