"""Adds h5writerd and h5writerctl to the Python package, by running the Autotools build.

The client is installed alone if $H5WRITERD_CLIENT_ONLY is 1, on a Mac that lacks what the build
needs from Homebrew, and on systems other than Linux and macOS.
"""

import contextlib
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
ON_MACOS = sys.platform == "darwin"
LIBTOOLIZE = "glibtoolize" if ON_MACOS else "libtoolize"
TOOLS = ["autoreconf", "automake", LIBTOOLIZE, "pkg-config", "make", os.environ.get("CC", "cc")]


def packages(group: str) -> list[str]:
    lines = (SOURCE / "scripts/lib/packages.txt").read_text().splitlines()
    return [name for line in lines if line.startswith(f"{group} ") for name in line.split()[1:]]


def give_up(cause: str) -> SystemExit:
    systems, command, group = (
        ("macOS", "brew install", "homebrew")
        if ON_MACOS
        else ("Debian or Ubuntu", "sudo apt-get install", "build")
    )
    return SystemExit(
        f"h5writerd: {cause}.\nOn {systems}, this installs all that the build needs:\n"
        f"  {command} {' '.join(packages(group))}\n"
        "To install only the client, for a daemon on another machine, set H5WRITERD_CLIENT_ONLY=1."
    )


def homebrew_prefix() -> Path | None:
    if not shutil.which("brew"):
        return None
    return Path(subprocess.check_output(["brew", "--prefix"], text=True).strip())


def use_homebrew(prefix: Path) -> None:
    """Apple's compiler looks there only on Intel Macs, and liblzf has no pkg-config file."""
    found = [str(prefix / "opt" / name / "lib/pkgconfig") for name in packages("homebrew")]
    for name, separator, ours in [
        ("PKG_CONFIG_PATH", ":", found),
        ("CPPFLAGS", " ", [f"-I{prefix}/opt/liblzf/include"]),
        ("LDFLAGS", " ", [f"-L{prefix}/opt/liblzf/lib"]),
    ]:
        os.environ[name] = separator.join(filter(None, [os.environ.get(name), *ours]))


def why_client_only() -> str | None:
    if os.environ.get("H5WRITERD_CLIENT_ONLY") == "1":
        return "H5WRITERD_CLIENT_ONLY is 1"
    if not ON_MACOS:
        return None if sys.platform == "linux" else "they run only on Linux and macOS"
    prefix = homebrew_prefix()
    absent = [
        name for name in packages("homebrew") if not (prefix and (prefix / "opt" / name).exists())
    ]
    if not absent:
        return None
    return (
        f"{'Homebrew lacks some of what they need' if prefix else 'they need Homebrew'}.\n"
        f"To write files on this Mac, run this and install h5writerd again:\n"
        f"  brew install {' '.join(absent)}"
    )


def tell(news: str) -> None:
    """pip shows what a build prints only with -v, so this goes to the terminal as well."""
    print(news, file=sys.stderr)
    if not sys.stderr.isatty():
        with contextlib.suppress(OSError), open(os.open("/dev/tty", os.O_WRONLY), "w") as terminal:
            print(f"\n{news}", file=terminal)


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
        if ON_MACOS and (prefix := homebrew_prefix()):
            use_homebrew(prefix)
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
if (cause := why_client_only()) is None:
    commands = {"build_scripts": BuildPrograms, "bdist_wheel": AnyPythonWheel}
    setup(scripts=PROGRAMS, distclass=WithPrograms, cmdclass=commands, options=options)
else:
    if "bdist_wheel" in sys.argv:  # pip runs this file several times
        tell(f"h5writerd: installing only the client, and not the programs, since {cause}")
    setup(options=options)
