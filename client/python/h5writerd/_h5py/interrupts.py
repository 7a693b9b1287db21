"""Keeps signal handlers and the garbage collector out of code that must run to its end.

Python runs a handler at the first bytecode after its signal. With plain h5py that is after libhdf5
has returned, but with our file object it would be the start of a callback, before any `try`. So
each handler is wrapped. If the stack holds a function that is marked `uninterrupted`, the wrapper
leaves the signal pending, and Python offers it again until the stack is clear.
"""

from __future__ import annotations

import _signal  # type: ignore[import-not-found]
import _thread
import contextlib
import ctypes
import functools
import gc
import signal
import sys
import weakref
from collections.abc import Callable, Iterator
from types import CodeType, FrameType
from typing import Any, ClassVar, TypeVar, cast

from h5py._objects import phil

_Function = TypeVar("_Function", bound=Callable[..., Any])

_LIBRARIES = {"h5py", "h5writerd", "numpy", *sys.stdlib_module_names}
_SIGACTION_BYTES = 512  # more than any system's struct sigaction

_marked: set[CodeType] = set()
_whole_calls: set[CodeType] = set()
_set_handler, _get_handler = _signal.signal, _signal.getsignal


def uninterrupted(function: _Function) -> _Function:
    """Signal handlers wait until this function has returned. It costs nothing for each call."""
    _marked.add(function.__code__)
    return function


def whole_call(function: _Function) -> _Function:
    """Likewise, except while it runs the program's own code, such as a lazy array's __array__."""
    _whole_calls.add(function.__code__)
    return function


def exclusive(function: _Function) -> _Function:
    """Makes it uninterrupted, and runs it under h5py's lock with the garbage collector off."""

    @functools.wraps(function)
    @uninterrupted
    def run(*arguments: Any, **options: Any) -> Any:
        with phil:
            collects = gc.isenabled()
            gc.disable()
            try:
                return function(*arguments, **options)
            finally:
                if collects:
                    gc.enable()

    return cast(_Function, run)


class _Deferring:
    """Stands in for the program's handler of one signal.

    Signals also arrive inside it. So that they cannot pile up there, one call at a time decides for
    all that have come, and leaves only one of them pending.
    """

    _arrived: ClassVar[dict[int, _Deferring]] = {}
    _is_deciding = False

    def __init__(self, number: int, handler: Callable[[int, FrameType | None], object]) -> None:
        self.handler = handler
        # A signal that we made pending ourselves would be handled at once, inside __call__. So that
        # returns an object which does it, in C, when Python discards it.
        resend = staticmethod(functools.partial(_thread.interrupt_main, cast(Any, number)))
        self._resending = type("Resending", (), {"__del__": resend})

    def __call__(self, number: int, frame: FrameType | None) -> object:
        if _Deferring._is_deciding:
            self._arrived[number] = self
            return None
        _Deferring._is_deciding = True
        try:
            self._arrived[number] = self
            if _must_wait(frame):
                return self._arrived.popitem()[1]._resending()
        finally:
            _Deferring._is_deciding = False
        self._run_handlers(frame)
        return None

    def _run_handlers(self, frame: FrameType | None) -> None:
        try:
            number, deferring = self._arrived.popitem()
        except KeyError:  # a later signal has run them
            return
        try:
            deferring.handler(number, frame)
        finally:
            if self._arrived:
                self._run_handlers(frame)


def _must_wait(frame: FrameType | None) -> bool:
    # h5py runs a weak reference's callback after closing any object, and Python would drop an
    # exception there. A signal that has waited for a slow close would often meet that.
    if frame is not None and frame.f_globals is vars(weakref):
        return True
    in_libraries = True
    while frame is not None:
        if frame.f_code in _marked or (in_libraries and frame.f_code in _whole_calls):
            return True
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        in_libraries = in_libraries and package in _LIBRARIES
        frame = frame.f_back
    return False


def _needs_wrapping(handler: object) -> bool:
    # asyncio's does nothing. Its loop counts the signals instead, and would count each resend.
    return callable(handler) and getattr(handler, "__name__", "") != "_sighandler_noop"


def _unwrapped(handler: object) -> object:
    return handler.handler if isinstance(handler, _Deferring) else handler


def _set_wrapped(number: int, handler: Any, /) -> object:
    wrapped = _Deferring(number, handler) if _needs_wrapping(handler) else handler
    return _unwrapped(_set_handler(number, wrapped))


def _get_unwrapped(number: int, /) -> object:
    return _unwrapped(_get_handler(number))


def _wrap_present_handlers(_: object = None) -> int:
    for number in signal.valid_signals():
        if _needs_wrapping(handler := _get_unwrapped(number)):
            with _keeping_c_handler(number):
                _set_wrapped(number, handler)
    return 0


@contextlib.contextmanager
def _keeping_c_handler(number: int) -> Iterator[None]:
    """A C library, or faulthandler, may have put a handler of its own in front of Python's."""
    if sys.platform == "win32":
        yield
        return
    sigaction, saved = ctypes.CDLL(None).sigaction, ctypes.create_string_buffer(_SIGACTION_BYTES)
    is_saved = sigaction(int(number), None, saved) == 0
    yield
    if is_saved:
        sigaction(int(number), saved, None)


_wrap_from_c = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p)(_wrap_present_handlers)


def defer_handlers() -> None:
    """Wraps the handlers that are set now or later. The program still sees its own."""
    # The functions of `signal` look these up at each call, however they were imported.
    _signal.signal, _signal.getsignal = _set_wrapped, _get_unwrapped
    try:
        _wrap_present_handlers()
    except ValueError:  # only the main thread may, so it is asked to
        ctypes.pythonapi.Py_AddPendingCall(_wrap_from_c, None)
