"""Finding the local daemon of a store. See "Finding a daemon" in docs/protocol.md."""

from __future__ import annotations

import contextlib
import json
import os
import socket
import struct
import sys
import tempfile
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from h5writerd._concurrency.signals import from_signal_handler, ignoring_system_errors
from h5writerd._errors import Denied
from h5writerd._wire import digest

_RECORD_LIMIT = 64 << 10
_FLOCK = struct.Struct("hhqqi0q")
_SOCKET_PATH_LIMIT = 103  # that of macOS. Linux takes four bytes more.


def _folders() -> list[str]:
    """The runtime folders, best first. proto/runtime.c has the same list."""
    own = f"/h5writerd-{os.geteuid()}"
    places = [
        (os.environ.get("H5WRITERD_RUNTIME_DIR"), ""),
        (os.environ.get("XDG_RUNTIME_DIR"), "/h5writerd"),
        ("/tmp", own),
        (os.environ.get("TMPDIR"), own),
        ("/dev/shm" if sys.platform == "linux" else None, own),
    ]
    return [os.path.abspath(base + name) for base, name in places if base]


def best_folder() -> str:
    return _folders()[0]


def socket_path(store: str) -> str:
    """Where the daemon listens if it has our environment, and could use the best folder."""
    return os.path.join(best_folder(), f"{digest(os.fsencode(store)):016x}.sock")


def _make_folder(folder: str) -> None:
    if not os.path.lexists(parent := os.path.dirname(folder)):
        _make_folder(parent)
    with contextlib.suppress(FileExistsError):
        os.mkdir(folder, 0o700)


def usable_folder(preferred: str) -> str:
    """The first runtime folder that is ours and can be written to. It is made if need be."""
    causes: dict[str, str] = {}
    for folder in [preferred, *_folders()]:
        try:
            _make_folder(folder)
            owner, link_owner = os.stat(folder).st_uid, os.lstat(folder).st_uid
        except OSError as error:
            if from_signal_handler(error):
                raise
            causes[folder] = str(error.strerror)
            continue
        if owner != os.geteuid() or link_owner not in (owner, 0):
            causes[folder] = "it belongs to another user"
        elif not os.access(f"{folder}/.", os.W_OK | os.X_OK, effective_ids=True):
            causes[folder] = "it is not a folder that can be written to"
        else:
            return folder
    listed = "; ".join(f"{folder}: {cause}" for folder, cause in causes.items())
    raise Denied(
        f"no runtime folder can be used ({listed}). "
        "Set H5WRITERD_RUNTIME_DIR to a folder of your own"
    )


def sockets(store: str, usual: str) -> Iterator[str]:
    """The paths at which the daemon may answer. Check whoever does with is_daemon()."""
    name = os.path.basename(usual)
    yield usual
    yield from _recorded_sockets(store, name)
    if sys.platform == "linux":
        yield from _held_sockets(store, name)


def _open_nonblocking(path: str, flags: int) -> int:
    return os.open(path, flags | os.O_NONBLOCK)


def _recorded_sockets(store: str, name: str) -> list[str]:
    """The sockets that STORE.owner names. The daemon may have another runtime folder than we."""
    text = b""
    with (
        ignoring_system_errors(),
        open(f"{store}.owner", "rb", 0, opener=_open_nonblocking) as file,
    ):
        text = file.read(_RECORD_LIMIT) or b""
    try:
        paths = [
            os.fsdecode(unquote_to_bytes(address.removeprefix("unix://")))
            for address in json.loads(text)["addresses"]
            if address.startswith("unix://")
        ]
    except (ValueError, TypeError, KeyError, AttributeError, RecursionError):
        return []  # it is absent, half written, or some other file
    return [path for path in paths if os.path.basename(path) == name and "\0" not in path]


def _held_sockets(store: str, name: str) -> list[str]:
    """A path through /proc to the socket of the process that has locked the manifest.

    The daemon keeps a descriptor of its socket, so this works even if the socket was removed.
    """
    import fcntl  # which Windows lacks

    with ignoring_system_errors():
        with open(f"{store}.manifest", "rb", 0, opener=_open_nonblocking) as manifest:
            question = _FLOCK.pack(fcntl.F_WRLCK, os.SEEK_SET, 0, 1, 0)
            holder = _FLOCK.unpack(fcntl.fcntl(manifest, fcntl.F_GETLK, question))[-1]
        for fd in os.listdir(f"/proc/{holder}/fd") if holder > 0 else ():
            path = f"/proc/{holder}/fd/{fd}"
            with contextlib.suppress(FileNotFoundError):
                if os.path.basename(os.readlink(path)) in (name, f"{name} (deleted)"):
                    return [path]
    return []


@contextlib.contextmanager
def short_path(path: str) -> Iterator[str]:
    """A path to the same socket that fits in a socket's address."""
    if len(os.fsencode(path)) <= _SOCKET_PATH_LIMIT:
        yield path
    elif sys.platform == "linux":
        handle = os.open(path, os.O_PATH)
        try:
            yield f"/proc/self/fd/{handle}"
        finally:
            os.close(handle)
    else:
        with tempfile.TemporaryDirectory(prefix="h5writerd-", dir="/tmp") as folder:
            os.symlink(path, link := f"{folder}/socket")
            yield link


def _peer_user(connected: socket.socket) -> int:
    if sys.platform == "linux":  # struct ucred
        level, option, size = socket.SOL_SOCKET, socket.SO_PEERCRED, 12
    else:  # SOL_LOCAL, LOCAL_PEERCRED and struct xucred of macOS
        level, option, size = 0, 1, 76
    return int(struct.unpack_from("4xI", connected.getsockopt(level, option, size))[0])


def is_daemon(connected: socket.socket, usual: str) -> bool:
    """Whether the peer is a process of this user that listens for the store.

    The kernel gives both facts. The peer's name is the one that it bound, whichever links led us
    to it, and that name is the hash of its store's path.
    """
    name = os.path.basename(connected.getpeername())
    return bool(_peer_user(connected) == os.geteuid() and name == os.path.basename(usual))
