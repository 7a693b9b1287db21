"""The check of layers, circles and system calls that scripts/lint runs, on small trees."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

CHECK = Path(__file__).parents[2] / "scripts/lib/check_structure.py"

SOUND = {
    "base/os/os.h": "int os_pipe(int *ends);\n",
    "base/os/linux.c": (
        "#include <fcntl.h>\n#include <linux/magic.h>\n#include <unistd.h>\n"
        "int os_pipe(int *ends) { return pipe2(ends, O_DIRECT); }\n"
    ),
    "base/each.c": "int each(int (*visit)(void)) { return visit(); }\n",
    "proto/frame.h": "int frame(void);\n",
    "proto/frame.c": (
        '#include "base/os/os.h"\n#include <stdio.h>\nint each(int (*visit)(void));\n'
        "/* Neither O_DIRECT nor /proc counts in a comment. */\n"
        "enum { MAP_OF_OURS };\n"
        'int frame(void) { return printf("%d /dev/null", os_pipe(0)) + each(frame); }\n'
    ),
    "daemon/h5/library.h": "#include <hdf5.h>\n",
    "daemon/store/store.h": '#include "proto/frame.h"\n#include <uv.h>\n',
    "daemon/server/server.h": "",
}
CIRCLE = {
    "proto/a.c": "int b(void);\nint a(void) { return b(); }\n",
    "proto/b.c": "extern int (*table)(void);\nint b(void) { return table(); }\n",
    "proto/c.c": "int a(void);\nint (*table)(void) = a;\n",
}


def build(root, files, *flags):
    for name, text in files.items():
        source = root / name
        source.parent.mkdir(parents=True, exist_ok=True)
        source.write_text(text)
        if source.suffix == ".c":
            made = (root / "build" / name).with_suffix(".o")
            made.parent.mkdir(parents=True, exist_ok=True)
            command = ["cc", "-D_GNU_SOURCE", *flags, f"-I{root}", "-c", source, "-o", made]
            subprocess.run(command, check=True)


def faults(root):
    done = subprocess.run(
        [sys.executable, CHECK, root, root / "build"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (1 if done.stdout else 0, "")
    return done.stdout.splitlines()


@pytest.mark.parametrize("flags", ["-O0", "-O2 -fPIC -D_FORTIFY_SOURCE=2 -fstack-protector-all"])
def test_a_sound_tree_passes(tmp_path, flags):
    build(tmp_path, SOUND, *flags.split())
    assert faults(tmp_path) == []


@pytest.mark.parametrize(
    ("file", "include", "fault"),
    [
        ("base/x.h", '"proto/frame.h"', "base may not include proto/frame.h"),
        ("base/x.h", "<proto/frame.h>", "base may not include proto/frame.h"),
        ("base/x.h", '"../proto/frame.h"', "../proto/frame.h is not the path of a header"),
        ("client/c/x.h", '"daemon/store/store.h"', "client/c may not include daemon/store/"),
        ("rescue/x.h", '"daemon/server/server.h"', "rescue may not include daemon/server/"),
        ("daemon/store/x.h", "<hdf5.h>", "daemon/store may not include hdf5.h"),
        ("rescue/x.h", '"daemon/h5/library.h"', "rescue may not include hdf5.h, which daemon/h5/"),
        ("daemon/h5/x.h", "<uv.h>", "daemon/h5 may not include uv.h"),
        ("client/c/x.h", "<uv.h>", "client/c may not include uv.h"),
    ],
)
def test_an_include_against_the_layers_fails(tmp_path, file, include, fault):
    headers = {name: text for name, text in SOUND.items() if name.endswith(".h")}
    build(tmp_path, headers | {file: f"\n#include {include}\n"})
    [found] = faults(tmp_path)
    assert found.startswith(f"{file}:2: {fault}")


def test_a_folder_that_is_no_layer_fails(tmp_path):
    build(tmp_path, {"daemon/new/x.h": ""})
    [found] = faults(tmp_path)
    assert found.startswith("daemon/new/x.h: daemon/new is not a layer")


def test_a_call_against_the_layers_fails_without_an_include(tmp_path):
    build(tmp_path, SOUND | {"base/x.c": "int frame(void); int x(void) { return frame(); }"})
    assert faults(tmp_path) == ["base/x.c:1: uses frame of proto/frame.c, against the layers"]


def test_a_circle_fails_until_a_file_of_it_is_removed(tmp_path):
    build(tmp_path, CIRCLE)
    assert faults(tmp_path) == [
        "proto/a.c: these files call each other in a circle:",
        "    proto/a.c:1: uses b of proto/b.c",
        "    proto/b.c:1: uses table of proto/c.c",
        "    proto/c.c:1: uses a of proto/a.c",
    ]
    (tmp_path / "proto/c.c").unlink()
    build(tmp_path, {"base/table.c": "int (*table)(void);\n"})
    assert (tmp_path / "build/proto/c.o").exists()
    assert faults(tmp_path) == []


def test_the_layer_of_another_system_needs_no_object(tmp_path):
    build(tmp_path, SOUND)
    (tmp_path / "base/os/darwin.c").write_text("#include <libproc.h>\n")
    assert faults(tmp_path) == []


def test_an_object_that_is_absent_or_old_fails(tmp_path):
    build(tmp_path, CIRCLE)
    (tmp_path / "build/proto/a.o").unlink()
    os.utime(tmp_path / "build/proto/b.o", (0, 0))
    assert [found.split(", so")[0] for found in faults(tmp_path)] == [
        "proto/a.c: it has no current object",
        "proto/b.c: it has no current object",
    ]


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("int x(void) { return fallocate(0, 0, 0, 1); }", "fallocate"),
        ("int x(void) { return fsync(0); }", "fsync"),
        ("int x(char *s, size_t n) { char b[9]; return getdomainname(b, n); }", "getdomainname"),
        ("int x = O_DIRECT;", "O_DIRECT"),
        ('const char *x = "/proc/self/exe";', "/proc/self/exe"),
        ("#include <linux/magic.h>", "<linux/magic.h>"),
    ],
)
def test_what_differs_between_systems_fails_outside_base_os(tmp_path, line, name):
    text = f"#include <fcntl.h>\n#include <unistd.h>\n{line}\n"
    build(tmp_path, {"base/x.c": text}, "-O2", "-D_FORTIFY_SOURCE=2", "-D_FILE_OFFSET_BITS=64")
    [found] = faults(tmp_path)
    assert found.startswith(f"base/x.c:3: {name} belongs in base/os/")
