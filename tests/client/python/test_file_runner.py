"""`python -m h5writerd` and protect_h5py(), on programs that know only h5py."""

import signal
import sys

import h5py
import pytest

import harness
from file_helpers import PROTECTED, kill_private_daemons, names, script, started, wait_until_free

SHOW = """
    import sys
    print(__name__, __file__, sys.argv, sys.path, sys.flags.optimize, sys.stdin.read())
    print([name for name in ("h5py", "numpy") if name in sys.modules], getattr(sys, "site", 0))
    if "fail" in sys.argv:
        raise ValueError("the program's own")
    sys.exit(5)
"""


@pytest.mark.parametrize(
    ("flags", "program"),
    [
        ([], ["script.py", "--every", "1", "-m", "--help", "a b"]),
        (["-O"], ["-m", "script", "fail"]),
        (["-I" if sys.version_info >= (3, 11) else "-E"], ["script.py"]),
        ([], ["absent.py"]),
    ],
    ids=str,
)
def test_a_program_cannot_tell_that_it_is_run_by_us(tmp_path, flags, program):
    script(tmp_path, SHOW)
    (tmp_path / "site").mkdir()
    script(tmp_path / "site", "import sys; sys.site = 'its own'", "sitecustomize.py")
    options = {
        "env": {"PYTHONPATH": f"{harness.ROOT}/client/python:{tmp_path}/site"},
        "cwd": tmp_path,
        "input": "typed",
        "status": None,
    }
    plain = harness.run(sys.executable, *flags, *program, **options)
    ours = harness.run(sys.executable, *flags, "-m", "h5writerd", "--every=9", *program, **options)
    assert plain.returncode != 0
    assert (ours.returncode, ours.stdout, ours.stderr) == (
        plain.returncode,
        plain.stdout,
        plain.stderr,
    )


@pytest.mark.parametrize(
    "words", ["", "-m", "--every 0 x.py", "--every soon x.py", "--remote /a x.py", "-u x.py"]
)
def test_a_wrong_command_line_gets_the_usage(words):
    assert "usage: python -m h5writerd" in harness.run(*PROTECTED, *words.split(), status=2).stderr


def test_the_help_says_that_every_can_split_an_item():
    assert "middle of an item" in " ".join(harness.run(*PROTECTED, "--help").stdout.split())


def test_children_are_protected_however_they_are_started(tmp_path):
    code = """
        import multiprocessing, os, signal
        import h5py

        def work(method):
            with h5py.File("shared.h5", "a") as shared:  # plain h5py would fail on the lock
                shared[method] = 1
            file = h5py.File(f"{method}.h5", "w")
            file["flushed"] = 1
            file.flush()
            del file["flushed"]
            file["half"] = [2] * 100_000
            os.kill(os.getpid(), signal.SIGKILL)

        if __name__ == "__main__":
            h5py.File("shared.h5", "w").close()
            children = [
                multiprocessing.get_context(method).Process(target=work, args=(method,))
                for method in ("fork", "spawn", "forkserver")
            ]
            [child.start() for child in children]
            [child.join() for child in children]
    """
    harness.run(*PROTECTED, script(tmp_path, code), cwd=tmp_path)
    assert names(tmp_path / "shared.h5") == ["fork", "forkserver", "spawn"]
    for method in ("fork", "spawn", "forkserver"):
        wait_until_free(tmp_path / f"{method}.h5")
        with h5py.File(tmp_path / f"{method}.h5") as file:
            assert list(file) == ["flushed"] and file["flushed"][()] == 1


def test_only_files_by_path_with_the_default_driver_are_protected(tmp_path):
    code = """
        import io, pathlib, tempfile
        from h5py import File
        import h5writerd

        class Own(File):
            pass

        h5writerd.protect_h5py()
        with Own(pathlib.Path("a.h5"), "w", None, "latest") as file, File(name="a.h5") as reader:
            file["x"] = 1
            assert file.driver == "fileobj" and list(reader) == ["x"]
            assert file.libver[0] != "earliest"
        with File("a.h5") as reader, File("b.h5", "w", driver="core") as core:
            assert (reader.driver, core.driver) == ("sec2", "core")
        with File(buffer := io.BytesIO(), "w") as file:
            file["x"] = 1
        with tempfile.NamedTemporaryFile(dir=".") as named:
            with File(named.name, "w") as file:
                file["x"] = 1
            assert list(File(named.name)) == list(File(buffer)) == ["x"]
        File("memory.h5", "w", driver="core", backing_store=False).close()
        File("b.h5", driver="core").close()
    """
    said = harness.run(sys.executable, script(tmp_path, code), cwd=tmp_path).stderr
    [warning] = said.splitlines()
    assert "b.h5 is not protected" in warning and "'core'" in warning
    assert sorted(each.name for each in tmp_path.iterdir()) == ["a.h5", "b.h5", "script.py"]


def test_every_commits_for_a_program_that_never_flushes_but_not_in_a_transaction(tmp_path, path):
    code = """
        import os, signal, sys, time
        import h5py

        def is_published():
            with open(sys.argv[1], "rb") as raw:
                return b"by the clock" in raw.read()

        file = h5py.File(sys.argv[1], "w")
        file["by the clock"] = 1
        while not is_published():
            time.sleep(0.01)
        with file.transaction():
            file["half"] = 1
            time.sleep(0.2)
            os.kill(os.getpid(), signal.SIGKILL)
    """
    harness.run(*PROTECTED, "--every", 0.02, script(tmp_path, code), path, status=-signal.SIGKILL)
    wait_until_free(path)
    assert names(path) == ["by the clock"]


@pytest.mark.parametrize(
    ("options", "flushes", "warnings"),
    [([], False, 1), ([], True, 0), (["--every", 999], False, 0)],
)
def test_a_long_stretch_without_a_commit_gets_one_warning(path, options, flushes, warnings):
    code = f"""
import sys, time, h5py
with h5py.File(sys.argv[1], "w") as file:
    for item in range(5):
        file.create_group(str(item))
        {flushes} and file.flush()
        time.monotonic = lambda earlier=time.monotonic: earlier() + 100
"""
    lines = harness.run(*PROTECTED, *options, "-c", code, path).stderr.splitlines()
    assert len(lines) == warnings and all("--every" in line and str(path) in line for line in lines)


def test_a_program_that_first_reads_finds_the_last_commit_of_a_killed_daemon(tmp_path, path):
    code = """
        import sys, h5py
        file = h5py.File(sys.argv[1], "w")
        for item in range(3):
            file[str(item)] = item
            file.flush()
        print(flush=True)
        input()
    """
    with started(*PROTECTED, script(tmp_path, code), path) as job:
        job.stdout.readline()
        kill_private_daemons()
    reader = "import sys, h5py; print(*h5py.File(sys.argv[1]))"
    assert harness.run(*PROTECTED, "-c", reader, path).stdout == "0 1 2\n"
