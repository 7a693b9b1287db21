"""Gives out connections, keeps the idle ones, and starts this process's private daemon.

Nothing here takes a lock. Two threads may each start a daemon; the spare one ends by itself.
"""

from __future__ import annotations

import contextlib
import os
import socket

from h5writerd._concurrency.signals import ignoring_system_errors
from h5writerd._connection import address, private_daemon
from h5writerd._connection.address import Target
from h5writerd._connection.link import Lost
from h5writerd._h5py.channel import Channel

_IDLE_LIMIT = 8  # connections to one daemon

_idle: dict[Target, list[Channel]] = {}
_private: dict[object, Target] = {}
"""The private daemons, by the rights that this process had when it started each."""


def _rights() -> object:
    """What decides which files a daemon can open, and how it creates them."""
    status = b""
    # os.umask() can only be read by setting it, which other threads would notice.
    with ignoring_system_errors(), open("/proc/self/status", "rb", 0) as file:
        status = file.read(256)
    return os.geteuid(), os.getegid(), status.partition(b"\nUmask:")[2][:5]


def take_idle(daemon: Target | None) -> Channel | None:
    """A connection that was used before, and may have ended since. None is the private daemon."""
    try:
        return _idle[daemon or _private[_rights()]].pop()
    except LookupError:
        return None


def keep_idle(channel: Channel) -> None:
    idle = _idle.setdefault(channel.daemon, [])
    if len(idle) < _IDLE_LIMIT:
        idle.append(channel)
    else:
        channel.close()


def connect(daemon: Target | None, subject: str) -> Channel:
    if daemon is not None:
        return Channel(daemon)
    rights = _rights()
    if (known := _private.get(rights)) is not None:
        with contextlib.suppress(ConnectionRefusedError, FileNotFoundError, Lost):
            return Channel(known)
        _idle.pop(known, None)
        remove_dead_sockets()
    _private[rights] = started = address.parse(private_daemon.start_for_files(subject), None, None)
    return Channel(started)


def remove_dead_sockets() -> None:
    """Removes the sockets of private daemons that were killed."""
    for daemon in list(_private.values()):
        assert daemon.socket_path is not None
        with socket.socket(socket.AF_UNIX) as probe, ignoring_system_errors():
            probe.setblocking(False)
            try:
                probe.connect(daemon.socket_path)
            except ConnectionRefusedError:
                os.unlink(daemon.socket_path)


def forget() -> None:
    """For a forked child, which starts a daemon of its own."""
    _idle.clear()
    _private.clear()
