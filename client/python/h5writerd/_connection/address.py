"""Parses the path or address that a user passes to open()."""

from __future__ import annotations

import os
import socket
import sys
from dataclasses import dataclass, field, replace
from urllib.parse import unquote, unquote_to_bytes, urlsplit

from h5writerd._connection import paths, runtime
from h5writerd._errors import Rejected, Unsupported

_ADDRESS_FORMS = "unix:///path, tcp://host:port or tls://host:port"


@dataclass(frozen=True)
class Target:
    name: str
    """The address, or the store's absolute path."""
    socket_path: str | None = None
    """The socket of a unix:// address, or where the daemon of a path usually listens."""
    is_path: bool = False
    host: str = ""
    port: int = 0
    tls: bool = False
    cafile: str | None = None
    token: str = field(default="", repr=False)
    file: bytes = b""
    """The name of a store under the daemon's root, if the address has one."""


def parse(
    target: str | bytes | os.PathLike[str], token: str | None, cafile: str | os.PathLike[str] | None
) -> Target:
    text = os.fsdecode(target)
    if "://" not in text:
        return _parse_path(text)
    daemon, file = _split(text)
    return replace(_parse_daemon(daemon, token, cafile), name=text, file=file)


def _split(address: str) -> tuple[str, bytes]:
    """The daemon's part of an address, and the name that follows it."""
    scheme, _, rest = address.rstrip("\r\n").partition("://")
    daemon, _, name = rest.partition("?file=" if scheme.strip().lower() == "unix" else "/")
    return f"{scheme}://{daemon}", unquote_to_bytes(os.fsencode(name.rstrip()))


def _parse_daemon(text: str, token: str | None, cafile: str | os.PathLike[str] | None) -> Target:
    scheme, _, rest = text.partition("://")
    scheme = scheme.strip().lower()
    if scheme == "unix" and hasattr(socket, "AF_UNIX"):
        path = os.fsdecode(unquote_to_bytes(os.fsencode(rest)))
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
        host=_decode_host(host),
        port=port,
        tls=scheme == "tls",
        cafile=None if cafile is None else os.path.abspath(cafile),
        token=token.lstrip("\ufeff").strip(),
    )


def is_address(name: str) -> bool:
    return name.lstrip().lower().startswith(("unix://", "tcp://", "tls://"))


def parse_file(
    address: str, token: str | None, cafile: str | os.PathLike[str] | None
) -> tuple[Target, bytes]:
    """Splits the address of a file, or of a folder, into its daemon and its path under the root."""
    if not is_address(address):
        raise Rejected(f"{address!r} is not an address. That is {_ADDRESS_FORMS}")
    daemon, path = _split(address.strip())
    return _parse_daemon(daemon, token, cafile), path


def _decode_host(host: str) -> str:
    """Undoes percent-encoding, but keeps the bare % of an IPv6 zone, as in fe80::1%12."""
    address, _, zone = host.partition("%")
    is_encoded = zone.startswith("25") and zone != "25"  # %25 is an encoded %
    if ":" in address and not is_encoded:
        return host
    return unquote(host)


def require_local_daemon(path: str) -> None:
    if sys.platform not in ("linux", "darwin"):
        raise Unsupported(
            f"{path}: a path needs a local daemon, which runs only on Linux and macOS. "
            "Run one on such a machine and open tcp://host:port, or for a share give "
            "`python -m h5writerd` the option --remote FOLDER=ADDRESS"
        )


def _parse_path(text: str) -> Target:
    require_local_daemon(text)
    if not text or "\0" in text:
        raise Rejected(f"{text!r} is not a path")
    path = paths.real(os.path.expanduser(text))
    return Target(path, socket_path=runtime.socket_path(path), is_path=True)
