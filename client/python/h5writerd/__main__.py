"""`python -m h5writerd`: runs a Python program with h5py protected.

It replaces itself with a new Python that runs the program in the ordinary way. So arguments,
signals, tracebacks and the exit status are the program's own. The protection travels in the
environment (see _startup/), and so reaches the program's children too.
"""

from __future__ import annotations

import argparse
import json
import math
import os
import re
import subprocess
import sys

from h5writerd._connection import address, paths
from h5writerd._errors import Error

_USAGE = """\
python -m h5writerd [OPTION]... SCRIPT [ARGUMENT]...
       python -m h5writerd [OPTION]... -m MODULE [ARGUMENT]..."""

_DESCRIPTION = """\
Runs a Python program, unchanged, so that a crash cannot damage the HDF5 files that it writes with
h5py. Each flush or close commits all changes since the last one, or none. The Python processes that
it starts are protected too."""


def _seconds(text: str) -> float:
    try:
        if 0 <= (seconds := float(text)) < math.inf:
            return seconds
    except ValueError:
        pass
    raise argparse.ArgumentTypeError(f"{text!r} is not a number of seconds")


def _remote(text: str) -> tuple[str, str]:
    if sys.platform == "win32" and text.startswith("'"):  # or no file would ever be under it
        raise argparse.ArgumentTypeError(f"{text}: cmd.exe keeps single quotes. Use double ones")
    if not (match := re.fullmatch(r"(.+?)=(\s*\w+://.*)", text, re.DOTALL)):
        raise argparse.ArgumentTypeError(f"{text!r} is not like /mnt/share=tcp://host:7000")
    folder, target = match.groups()
    try:
        address.parse_file(target, None, None)
    except Error as error:
        raise argparse.ArgumentTypeError(str(error)) from None
    return paths.folder(os.path.expanduser(folder)), target


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        "python -m h5writerd", _USAGE, _DESCRIPTION, allow_abbrev=False
    )
    parser.add_argument(
        "--every",
        type=_seconds,
        metavar="SECONDS",
        help="also commit this often, between two h5py calls, for a program that never flushes; "
        "such a commit can fall in the middle of an item",
    )
    parser.add_argument(
        "--remote",
        type=_remote,
        action="append",
        default=[],
        metavar="FOLDER=ADDRESS",
        help="write the files under FOLDER through the `h5writerd --root` at ADDRESS, with the "
        "token in $H5WRITERD_TOKEN; may be repeated",
    )
    parser.add_argument(
        "--cafile",
        type=os.path.abspath,
        metavar="FILE",
        help="the certificate to trust for a tls:// address",
    )
    parser.add_argument(
        "--timeout",
        type=_seconds,
        default=600.0,
        metavar="SECONDS",
        help="how long to wait for another writer of a file (default: 600)",
    )
    return parser


def _split(words: list[str]) -> tuple[list[str], list[str]]:
    """Our options, and the program with its own. Each of ours has a value, except for the help."""
    at = 0
    while at < len(words) and (words[at].startswith("--") or words[at] == "-h"):
        if words[at] == "--":
            return words[:at], words[at + 1 :]
        at += 1 if "=" in words[at] or words[at] in ("-h", "--help") else 2
    return words[:at], words[at:]


def _interpreter_flags(environment: dict[str, str]) -> list[str]:
    """This Python's own flags. -E and -I would hide the protection, so we do their work here."""
    flags: list[str] = subprocess._args_from_interpreter_flags()  # type: ignore[attr-defined]
    if getattr(sys.stdout, "write_through", False):
        flags.append("-u")
    if sys.flags.ignore_environment:
        for name in [name for name in environment if name.startswith("PYTHON")]:
            del environment[name]
    if sys.flags.isolated:
        flags += ["-s", "-P"]
    return [flag for flag in flags if flag not in ("-E", "-I")]


def main() -> None:
    parser = _parser()
    ours, program = _split(sys.argv[1:])
    options = parser.parse_args(ours)
    if program in ([], ["-m"]):
        parser.error("name a script, or a module after -m")
    if program[0].startswith("-") and program[0][:2] not in ("-", "-m", "-c"):
        parser.error(f"no option is called {program[0]}. Python's own go before -m h5writerd")
    if options.every == 0:
        parser.error("--every needs more than 0 seconds")
    if sys.flags.no_site:
        parser.error("h5py cannot be protected under Python's -S")
    if sys.flags.isolated and sys.version_info < (3, 11):
        parser.error("h5py can be protected under Python's -I only from Python 3.11 on")

    environment = dict(os.environ)
    command = [sys.executable, *_interpreter_flags(environment), *program]
    startup = os.path.join(os.path.dirname(os.path.abspath(__file__)), "_startup")
    folders = filter(None, [startup, environment.get("PYTHONPATH")])
    environment["PYTHONPATH"] = os.pathsep.join(folders)
    settings = vars(options) | {"remote": dict(options.remote), "prefix": sys.prefix}
    environment["H5WRITERD_PROTECT"] = json.dumps(settings)
    if sys.platform == "win32":
        from h5writerd._startup import windows

        windows.execute(command, environment)
    os.execve(sys.executable, command, environment)


if __name__ == "__main__":
    main()
