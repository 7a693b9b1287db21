"""Gives out connections, keeps the idle ones, and starts this process's private daemon.

Nothing here takes a lock. Two threads may each start a daemon; the spare one ends by itself.
"""

from __future__ import annotations

import contextlib
import os
import socket

from h5writerd._connection import address, private_daemon
from h5writerd._connection.address import Target
from h5writerd._connection.link import Lost
from h5writerd._h5py.channel import Channel

_IDLE_LIMIT = 8  # connections to one daemon

_idle: dict[Target | None, list[Channel]] = {}
_private: Target | None = None


def take_idle(daemon: Target | None) -> Channel | None:
    """A connection that was used before, and may have ended since. None is the private daemon."""
    try:
        return _idle[daemon].pop()
    except LookupError:
        return None


def keep_idle(daemon: Target | None, channel: Channel) -> None:
    idle = _idle.setdefault(daemon, [])
    if len(idle) < _IDLE_LIMIT:
        idle.append(channel)
    else:
        channel.close()


def connect(daemon: Target | None, subject: str) -> Channel:
    global _private
    if daemon is not None:
        return Channel(daemon)
    if _private is not None:
        with contextlib.suppress(ConnectionRefusedError, FileNotFoundError, Lost):
            return Channel(_private)
        remove_dead_socket()
    address.require_local_daemon(subject)
    _private = address.parse(private_daemon.start_for_files(subject), None, None)
    return Channel(_private)


def remove_dead_socket() -> None:
    """Removes the socket of the private daemon, if that was killed."""
    if _private is None or _private.socket_path is None:
        return
    with socket.socket(socket.AF_UNIX) as probe, contextlib.suppress(OSError):
        probe.setblocking(False)
        try:
            probe.connect(_private.socket_path)
        except ConnectionRefusedError:
            os.unlink(_private.socket_path)


def forget() -> None:
    """For a forked child, which starts a daemon of its own."""
    global _private
    _idle.clear()
    _private = None
