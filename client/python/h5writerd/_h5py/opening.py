"""Opens a file through the daemon, joins one that is open already, or leaves it to h5py."""

from __future__ import annotations

import base64
import errno
import functools
import inspect
import math
import os
import random
import time
from typing import Any, NamedTuple

import h5py

from h5writerd._concurrency.signals import from_signal_handler
from h5writerd._connection.address import require_local_daemon
from h5writerd._connection.link import Lost
from h5writerd._errors import Error, Rejected, Unavailable, Unsupported
from h5writerd._h5py import daemons, open_file, pacing, places
from h5writerd._h5py.channel import Channel
from h5writerd._h5py.errors import FileError, as_file_error, file_error
from h5writerd._h5py.interrupts import exclusive
from h5writerd._h5py.open_file import OpenFile, plain_init
from h5writerd._h5py.places import Place
from h5writerd._log import log
from h5writerd._wire import Json

READER_NOTE = "_h5writerd_reader"  # set on a File in mode "r" that has joined a writer

OPTION_NAMES = [
    name
    for name, parameter in inspect.signature(plain_init).parameters.items()
    if parameter.kind is not parameter.VAR_KEYWORD
][3:]
"""The arguments of h5py.File that follow the name and the mode."""

_MODES = {"r": "r", "r+": "r+", "a": "a", "w": "w", "w-": "x", "x": "x"}
_CONNECTION_TRIES = 4
_LONGEST_PAUSE = 0.05
_QUIET_SECONDS = 10.0  # of waiting for another writer, before that is said
_jitter = random.SystemRandom()  # which leaves the program's own sequence alone


class Access(NamedTuple):
    token: str | None = None
    cafile: str | os.PathLike[str] | None = None
    timeout: float = 600.0

    @staticmethod
    def of(token: str | None, cafile: Any, timeout: float | None) -> Access:
        if timeout is not None and not timeout >= 0:
            raise ValueError(f"timeout must be a number of seconds, not {timeout!r}")
        return Access(token, cafile, math.inf if timeout is None else timeout)


class _Request(NamedTuple):
    file: h5py.File
    place: Place
    mode: str
    options: dict[str, Any]


def is_servable(name: object, options: dict[str, Any]) -> bool:
    """Whether it is a path or an address, for the default driver."""
    if not isinstance(name, (str, bytes, os.PathLike)) or hasattr(name, "read"):
        return False
    is_url = os.fsdecode(name).startswith(("http://", "https://", "s3://"))
    return not is_url and options.get("driver") in (None, "sec2")


def warn_if_unprotected(name: object, mode: str, options: dict[str, Any]) -> None:
    """For a file that is left to h5py because of its driver."""
    driver = options.get("driver")
    is_written = mode != "r" and options.get("backing_store", True)
    if is_written and isinstance(name, (str, bytes, os.PathLike)) and driver not in (None, "sec2"):
        _warn_once(os.fsdecode(name), driver)


@functools.lru_cache
def _warn_once(name: str, driver: str) -> None:
    log.warning(
        "%s is not protected against a crash, since it is opened with driver=%r. "
        "Leave that argument out to have it protected",
        name,
        driver,
    )


def open_as(
    file: h5py.File, name: Any, mode: str, options: dict[str, Any], access: Access, *, strict: bool
) -> None:
    """Initialises `file`. Without `strict`, h5py writes what the daemon cannot, as a device."""
    text = os.fsdecode(name)
    _check_arguments(text, mode, options)
    options = {key: value for key, value in options.items() if key != "driver"}
    try:
        place = places.locate(text, access.token, access.cafile)
        if mode != "r" and place.is_special():
            if strict:
                raise Unsupported(f"{text} is not a regular file in a folder. Use h5py.File for it")
            plain_init(file, name, mode, **options)
        elif mode == "r" and place.local_path is not None:
            _open_for_reading(_Request(file, place, mode, options))
        else:
            pacing.start_timer()
            _open_when_free(_Request(file, place, _MODES[mode], options), access.timeout)
    except FileError:
        raise
    except Error as error:
        raise as_file_error(error) from None


def _check_arguments(name: str, mode: str, options: dict[str, Any]) -> None:
    """Raises as h5py does for what it would not notice over a file object."""
    if mode not in _MODES:
        raise ValueError("Invalid mode; must be one of r, r+, w, w-, x, a")
    if not name:
        raise ValueError("Invalid file name")
    for key in options.keys() - OPTION_NAMES:
        raise TypeError(f"'{key}' is an invalid keyword argument for this function")
    if options.get("fs_strategy") and _MODES[mode] not in ("w", "x"):
        raise ValueError("Unable to set file space strategy of an existing file")
    if options.get("userblock_size") is not None and mode in ("r", "r+"):
        raise ValueError("User block may only be specified when creating a file")


def _open_for_reading(request: _Request) -> None:
    """Plain h5py reads a file that this machine can see, once any journal has been finished."""
    place = request.place
    assert place.local_path is not None
    has_journal = os.path.exists(f"{place.local_path}.journal")
    if place.daemon is not None and (has_journal or not os.path.exists(place.local_path)):
        _open_when_free(request, 0)
        return
    if _join(request):
        return
    if has_journal:
        _finish_journal(place)
    _join_or_read(request)


@exclusive
def _join_or_read(request: _Request) -> None:
    if not _join(request):
        plain_init(request.file, request.place.name, "r", **request.options)


def _finish_journal(place: Place) -> None:
    try:
        _with_channel(_open_and_close, place, place)
    except FileError as error:
        # h5py then says so itself, or reads the last commit that the file shows.
        if error.errno not in (errno.EAGAIN, errno.ENOENT, errno.EACCES, errno.EPERM, errno.EROFS):
            raise
        if error.errno not in (errno.EAGAIN, errno.ENOENT):
            log.warning("%s. It is read as it is, perhaps without its last commits", error.strerror)
    except Unsupported:
        log.warning(
            "%s has a journal, which no daemon can finish on this system. It is read as it is, "
            "perhaps without its last commits. Open it by its address to get those",
            place.name,
        )


@exclusive
def _open_and_close(channel: Channel, place: Place) -> None:
    _ask_to_open(channel, place, "r")
    channel.request({"op": "file_close", "commit": False})
    daemons.keep_idle(channel)


def _open_when_free(request: _Request, timeout: float) -> None:
    """Waits for another writer, outside h5py's lock and open to interrupts."""
    deadline, pause = time.monotonic() + timeout, 0.001
    warns_at = time.monotonic() + _QUIET_SECONDS
    while not _join(request):
        try:
            _with_channel(_join_or_open, request.place, request)
            return
        except FileError as error:
            left = deadline - time.monotonic()
            if error.code != "busy" or request.mode == "r" or left <= 0 or _is_ours(request.place):
                raise
            if time.monotonic() > warns_at:
                warns_at = math.inf
                log.warning("%s. Waiting for up to %.0f s more", error.strerror or error, left)
        time.sleep(min(left, pause * (0.5 + _jitter.random())))
        pause = min(2 * pause, _LONGEST_PAUSE)


def _is_ours(place: Place) -> bool:
    """Whether we hold the name for a file that has been removed since. No wait would end that."""
    return any(
        (file.place.daemon, file.place.path) == (place.daemon, place.path)
        and file.driver.failure is None
        and file.identity != place.identity()
        for file in list(open_file.files.values())
    )


def _with_channel(work: Any, place: Place, argument: object) -> None:
    """Calls `work` with a connection, and again with another if that turns out to have ended."""
    if place.daemon is None:
        require_local_daemon(place.name)
    tries = 0
    while True:
        channel = daemons.take_idle(place.daemon)
        tries += channel is None
        try:
            channel = channel or daemons.connect(place.daemon, place.name)
        except OSError as error:
            if isinstance(error, Error) or (
                not isinstance(error, Lost) and from_signal_handler(error)
            ):
                raise
            cause = error.strerror or str(error)
        else:
            try:
                work(channel, argument)
                return
            except Lost as error:
                channel.close()
                cause = str(error)
        if tries == _CONNECTION_TRIES:
            raise file_error(Unavailable, f"{place.name}: no daemon answers: {cause}")
        time.sleep(0.01 * tries)


def _ask_to_open(channel: Channel, place: Place, mode: str) -> Json:
    path = base64.b64encode(place.path).decode()
    try:
        return channel.request({"op": "file_open", "path": path, "mode": mode})
    except FileError:
        daemons.keep_idle(channel)
        raise


@exclusive
def _join_or_open(channel: Channel, request: _Request) -> None:
    file, place, mode, options = request
    if _join(request):  # another thread was first
        daemons.keep_idle(channel)
        return
    reply = _ask_to_open(channel, place, mode)
    opened = OpenFile(place, channel, reply["length"], writable=mode != "r")
    try:
        opened.attach(file, "w" if reply["new"] else mode, options)
        if reply["new"] and not reply["replaces"]:
            opened.flush(file.id)
    except BaseException:
        opened.close_all(commit=False)
        opened.raise_failure()
        raise


@exclusive
def _join(request: _Request) -> bool:
    """Shares the file if this process has it open, with the refusals of libhdf5."""
    file, place, mode, _ = request
    if (opened := open_file.at(place)) is None:
        return False
    if (handle := opened.handle()) is None:  # only a property list has kept the file object
        opened.abandon()
        return False
    if mode == "x":
        raise file_error(Rejected, f"{place.name} exists, and is open", errno.EEXIST)
    if mode == "w":
        raise file_error(Rejected, f"{place.name}: unable to truncate a file which is already open")
    if mode != "r" and not opened.writable:
        raise file_error(Rejected, f"{place.name}: the file is already open for reading only")
    plain_init(file, handle.reopen())
    setattr(file, READER_NOTE, mode == "r")
    return True
