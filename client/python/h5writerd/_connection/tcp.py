"""Tells a peer that has vanished from one that is only slow.

TCP_USER_TIMEOUT cannot do that. It also ends a connection whose peer answers every probe but has
no room for more data, as when its disk stalls.
"""

from __future__ import annotations

import ctypes
import os
import socket
import struct
import sys

from h5writerd._concurrency.signals import ignoring_system_errors

VANISHED_SECONDS = 60.0
_UNANSWERED_TRIES = 3
_TCP_RTO_MAX_MS = 44  # since Linux 6.15. Before that, probes slow down to one in two minutes.
# tcpi_retransmits, tcpi_probes and tcpi_last_ack_recv of Linux's struct tcp_info
_TCP_INFO = struct.Struct("2xBB52xI")
# Keepalives notice a dead link after 25 s, but only while nothing waits to be sent.
_OPTIONS = {
    "TCP_NODELAY": 1,
    "TCP_KEEPIDLE": 10,
    "TCP_KEEPALIVE": 10,  # macOS's name for it
    "TCP_KEEPINTVL": 5,
    "TCP_KEEPCNT": 3,
}


def tune(connected: socket.socket) -> None:
    """Sets the options that this system knows and allows. The link works without any of them."""
    # The send buffer is left alone: setting it would turn off the kernel's own tuning.
    options = [(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)]
    for name, value in _OPTIONS.items():
        if hasattr(socket, name):
            options.append((socket.IPPROTO_TCP, getattr(socket, name), value))
    if sys.platform == "linux":
        options.append((socket.IPPROTO_TCP, _TCP_RTO_MAX_MS, 10_000))
    for option in options:
        with ignoring_system_errors():
            connected.setsockopt(*option)


def describe_failure(number: int) -> str:
    """The words for a result of connect_ex(). Windows's strerror has none for sockets."""
    if sys.platform == "win32":
        return ctypes.FormatError(number).rstrip(".")
    else:
        return os.strerror(number)


def has_vanished(connected: socket.socket) -> bool:
    """Whether the peer's machine has long answered nothing, though it was asked again and again."""
    if sys.platform != "linux" or connected.family == socket.AF_UNIX:
        return False
    info = b""
    with ignoring_system_errors():
        info = connected.getsockopt(socket.IPPROTO_TCP, socket.TCP_INFO, _TCP_INFO.size)
    resends, probes, silence_ms = _TCP_INFO.unpack(info.ljust(_TCP_INFO.size, b"\0"))
    return bool(resends + probes >= _UNANSWERED_TRIES and silence_ms > VANISHED_SECONDS * 1000)
