"""What os.execve does elsewhere. Windows's own returns to the shell while the program still runs.

So this process stays, and stands for the program: it ends when that does, with the same status, and
killing it kills the program.
"""

from __future__ import annotations

import ctypes
import signal
import subprocess
import sys
from ctypes import wintypes
from typing import NoReturn

assert sys.platform == "win32"

_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_JOB_CLOSE = 0x2000
_SILENT_BREAKAWAY_OK = 0x1000  # the program's own children outlive it, as they would without us


class _Limits(ctypes.Structure):
    """JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with a name only for the field that is set."""

    _fields_ = (
        ("times", ctypes.c_int64 * 2),
        ("flags", wintypes.DWORD),
        ("working_set_to_affinity", ctypes.c_size_t * 4),
        ("classes", wintypes.DWORD * 2),
        ("io", ctypes.c_uint64 * 6),
        ("memory", ctypes.c_size_t * 4),
    )


def _end_with_us(program: subprocess.Popen[bytes]) -> None:
    """Puts it in a job whose only handle is ours. If Windows refuses that, it runs all the same."""
    kernel = ctypes.WinDLL("kernel32")
    kernel.CreateJobObjectW.restype = wintypes.HANDLE
    job = wintypes.HANDLE(kernel.CreateJobObjectW(None, None))
    limits = _Limits(flags=_KILL_ON_JOB_CLOSE | _SILENT_BREAKAWAY_OK)
    kernel.SetInformationJobObject(
        job, _EXTENDED_LIMIT_INFORMATION, ctypes.byref(limits), ctypes.sizeof(limits)
    )
    kernel.AssignProcessToJobObject(job, wintypes.HANDLE(program._handle))  # type: ignore[attr-defined]


def execute(command: list[str], environment: dict[str, str]) -> NoReturn:
    # The console sends these to the program too, which may take its time, or go on.
    for number in (signal.SIGINT, signal.SIGBREAK):
        signal.signal(number, lambda *_: None)
    program = subprocess.Popen(command, env=environment, close_fds=False)
    _end_with_us(program)
    # Python would turn a status such as 0xC000013A into -1, unless it is given as negative.
    sys.exit(ctypes.c_int32(program.wait()).value)
