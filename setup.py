"""Adds h5writerd and h5writerctl to the Python package, by running the Autotools build.

The client is installed alone on systems other than Linux, or if $H5WRITERD_CLIENT_ONLY is 1.
"""

import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from setuptools import Command, Distribution, setup
from setuptools.command.bdist_wheel import bdist_wheel

SOURCE = Path(__file__).resolve().parent
PROGRAMS = ["h5writerd", "h5writerctl"]
TOOLS = ["autoreconf", "automake", "libtoolize", "pkg-config", "make", os.environ.get("CC", "cc")]


def give_up(cause: str) -> SystemExit:
    lines = (SOURCE / "scripts/lib/packages.txt").read_text().splitlines()
    packages = [name for line in lines if line.startswith("build ") for name in line.split()[1:]]
    return SystemExit(
        f"h5writerd: {cause}.\nOn Debian or Ubuntu, this installs all that the build needs:\n"
        f"  sudo apt-get install {' '.join(packages)}\n"
        "To install only the client, for a daemon on another machine, set H5WRITERD_CLIENT_ONLY=1."
    )


def run(*command: str | Path, folder: str | Path) -> None:
    if subprocess.run(command, cwd=folder).returncode != 0:
        raise give_up(f"{Path(command[0]).name} failed, as shown above")


class BuildPrograms(Command):  # type: ignore[misc]
    """Takes the place of build_scripts, whose output pip puts in the environment's bin/."""

    def initialize_options(self) -> None:
        self.build_dir = ""
        self.executable = None

    def finalize_options(self) -> None:
        self.build_dir = self.build_dir or self.get_finalized_command("build").build_scripts

    def get_source_files(self) -> list[str]:
        return []

    def run(self) -> None:
        if absent := [tool for tool in TOOLS if not shutil.which(tool.split()[0])]:
            raise give_up(f"cannot build without {', '.join(absent)}")
        if not (SOURCE / "configure").exists():
            (SOURCE / "m4").mkdir(exist_ok=True)
            run("autoreconf", "--install", folder=SOURCE)
        self.mkpath(self.build_dir)
        with tempfile.TemporaryDirectory() as folder:
            flags = f"CFLAGS={os.environ.get('CFLAGS', '-O2')}"
            run(SOURCE / "configure", "--quiet", "--disable-shared", flags, folder=folder)
            run("make", f"-j{os.cpu_count() or 1}", *PROGRAMS, folder=folder)
            for program in PROGRAMS:
                shutil.copy(Path(folder, program), self.build_dir)


class WithPrograms(Distribution):  # type: ignore[misc]
    def has_ext_modules(self) -> bool:
        return True  # makes the wheel specific to the platform


class AnyPythonWheel(bdist_wheel):  # type: ignore[misc]
    def get_tag(self) -> tuple[str, str, str]:
        return "py3", "none", super().get_tag()[2]  # the programs do not link with Python


options = {"build": {"build_base": "build-python"}}
if sys.platform == "linux" and os.environ.get("H5WRITERD_CLIENT_ONLY") != "1":
    commands = {"build_scripts": BuildPrograms, "bdist_wheel": AnyPythonWheel}
    setup(scripts=PROGRAMS, distclass=WithPrograms, cmdclass=commands, options=options)
else:
    setup(options=options)
