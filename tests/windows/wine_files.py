"""h5writerd.File and `python -m h5writerd --remote` on Windows."""

import contextlib
import os

import h5py
import numpy as np
import pytest
from under_wine import Server, press_ctrl_c, pythons, run, script, seen, shared, started, tell

import harness


@pytest.fixture
def server(start_daemon, tmp_path):
    (tmp_path / "root" / "Run 1").mkdir(parents=True)
    with shared(tmp_path / "root"):
        yield Server(start_daemon, tmp_path / "root", tmp_path)


def protected(server, folder="S:\\"):
    return "-m", "h5writerd", "--remote", f"{folder}={server.tls}", "--cafile", server.cafile


def names(path):
    """What stock h5py finds, once the daemon has closed the file."""

    def look():
        with contextlib.suppress(BlockingIOError), h5py.File(path) as file:
            return [sorted(file)]

    harness.wait_for(lambda: not os.path.exists(f"{path}.journal"), f"{path} to be closed")
    return harness.wait_for(look)[0]


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_a_file_is_written_in_transactions_and_read_by_its_address(server, tmp_path, scheme):
    code = """
        import contextlib, sys, h5writerd, numpy as np
        address, data = sys.argv[1] + "/Run%201/größe.h5", np.arange(1_500_000)
        with h5writerd.File(address, "x", cafile=sys.argv[2]) as file:
            with file.transaction():
                file.create_dataset("kept", data=data, compression="gzip").attrs["a"] = "é\\n"
                file.create_dataset("far", (5 << 30,), "u1")[-1] = 9
            with contextlib.suppress(KeyError), file.transaction():
                file["discarded"] = data
                file.flush()
                raise KeyError
        with h5writerd.File(address, cafile=sys.argv[2]) as file:
            assert np.array_equal(file["kept"], data) and file["far"][-1] == 9
        unclosed = h5writerd.File(address, "a", cafile=sys.argv[2])
        unclosed["at exit"] = data
    """
    run(script(tmp_path, code), getattr(server, scheme), server.cafile)
    path = server.path / "Run 1" / "größe.h5"
    assert names(path) == ["at exit", "far", "kept"]
    with h5py.File(path) as file:
        assert np.array_equal(file["kept"], np.arange(1_500_000))
        assert (file["kept"].attrs["a"], file["far"][-1]) == ("é\n", 9)


APPEND = """
    import os, pathlib, sys, h5py
    os.chdir(sys.argv[1])
    for number, name in enumerate(sys.argv[2:]):
        with h5py.File(pathlib.Path(name) if number % 2 else name, "a") as file:
            assert file.driver == "fileobj", name
            file[str(number)] = number
        with h5py.File(name) as file:
            assert len(file) == number + 1, name
"""
ON_THE_DRIVE = [
    r"S:\Run 1\Größe 表.h5",
    r"s:/Run 1/Größe 表.h5",
    r"S:\RUN 1\größe 表.H5",
    r"S:\Run 1\..\Run 1\.\Größe 表.h5",
    r"\\?\S:\Run 1\Größe 表.h5",
    r"\Run 1\Größe 表.h5",
    "S:Größe 表.h5",
    "Größe 表.h5",
]
ON_THE_SHARE = [
    r"\\nas\data\Run 1\Größe 表.h5",
    r"//NAS/Data/Run 1/Größe 表.h5",
    r"\\?\UNC\nas\data\Run 1\Größe 表.h5",
]


@pytest.mark.parametrize("folder", ["S:\\", "s:", "S:/", r"\\nas\data", "//NAS/data/"])
def test_every_spelling_of_a_path_leads_to_one_file(server, tmp_path, folder):
    spellings = ON_THE_DRIVE if ":" in folder else ON_THE_SHARE
    program = script(tmp_path, APPEND)
    run(*protected(server, folder), program, r"S:\Run 1", *spellings, cwd=server.path / "Run 1")
    assert names(server.path / "Run 1" / "Größe 表.h5") == list(map(str, range(len(spellings))))
    assert [each.name for each in server.path.rglob("*")] == ["Run 1", "Größe 表.h5"]


def test_the_folder_need_not_be_mounted(server, tmp_path):
    spellings = r"Q:\My Runs\x.h5", r"q:\my runs\x.h5"
    run(*protected(server, r"q:\MY RUNS"), script(tmp_path, APPEND), "C:\\", *spellings)
    assert names(server.path / "x.h5") == ["0", "1"]


def test_a_path_that_no_daemon_serves_is_refused_with_advice(server, tmp_path):
    code = """
        import sys, h5py, h5writerd
        for name in sys.argv[1:]:
            for opener in (h5py.File, h5writerd.File):
                try:
                    opener(name, "w")
                except h5writerd.Unsupported as error:
                    print(isinstance(error, OSError), error)
    """
    outside = seen(tmp_path / "x.h5"), r"\\nas\data2\x.h5"
    said = run(*protected(server, r"\\nas\data"), script(tmp_path, code), *outside).stdout
    for name, line in zip(np.repeat(outside, 2), said.splitlines(), strict=True):
        assert line.startswith(f"True {name}: ") and "tcp://" in line and "--remote" in line
    assert not list(tmp_path.rglob("*.h5"))


def test_the_single_quotes_that_cmd_keeps_are_refused():
    result = run("-m", "h5writerd", "--remote", r"'S:\=tcp://127.0.0.1:1/a'", "x.py", status=2)
    assert "double" in result.stderr


def test_children_are_protected_and_take_turns(server, tmp_path):
    code = """
        import multiprocessing, h5py

        def work(i):
            with h5py.File("S:/x.h5", "a") as file:
                file[str(i)] = file.driver

        if __name__ == "__main__":
            with multiprocessing.Pool(2) as pool:
                pool.map(work, range(10), 1)
    """
    run(*protected(server), script(tmp_path, code))
    assert names(server.path / "x.h5") == list("0123456789")
    with h5py.File(server.path / "x.h5") as file:
        assert {each[()] for each in file.values()} == {b"fileobj"}


def test_arguments_input_and_the_whole_exit_status_pass_through(tmp_path):
    code = """
        import subprocess, sys
        words = ["a b", 'c"d', "e\\\\", "", "表"]
        echo = "import os, sys; print(ascii(sys.argv[2:]), input(), flush=True); "
        for status in (0, 3, 0xC000013A):
            result = subprocess.run(
                [sys.executable, "-m", "h5writerd", "-c", f"{echo}os._exit(int(sys.argv[1]))"]
                + [str(status - (status >> 31 << 32)), *words],
                input="typed", stdout=subprocess.PIPE, text=True,
            )
            assert (result.returncode, result.stdout) == (status, f"{words!a} typed\\n"), result
    """
    run(script(tmp_path, code))


ITEMS = """
    import sys, time, h5py, numpy as np
    with h5py.File("S:/x.h5", "a") as file:
        for name in "abcd":
            if name not in file:
                file[name] = np.full(500_000, ord(name))
                if name == "c" and "pause" in sys.argv:
                    print("paused", flush=True)
                    input()
                file.flush()
"""


def assert_a_rerun_finishes(server, program):
    run(*protected(server), program)
    with h5py.File(server.path / "x.h5") as file:
        assert all((file[name][()] == ord(name)).all() for name in "abcd")


def test_killing_the_command_kills_the_program_and_leaves_the_last_flush(server, tmp_path):
    program = script(tmp_path, ITEMS)
    with started(*protected(server), program, "pause") as command:
        assert command.stdout.readline() == "paused\n"
        assert len(pythons()) > 1
        command.kill()
        harness.wait_for(lambda: not pythons(), "the program to end with the command")
    assert names(server.path / "x.h5") == ["a", "b"]
    assert_a_rerun_finishes(server, program)


def test_a_killed_daemon_fails_the_program_and_a_rerun_finishes(server, tmp_path):
    program = script(tmp_path, ITEMS)
    with started(*protected(server), program, "pause") as command:
        assert command.stdout.readline() == "paused\n"
        server.daemon.kill()
        tell(command)
        assert command.wait(harness.PATIENCE) == 1
    look = script(server.path, "import h5writerd; assert 'c' not in h5writerd.File('S:/x.h5')")
    assert "perhaps without its last commits" in run(look).stderr
    server.start()
    run(*protected(server), look)
    assert names(server.path / "x.h5") == ["a", "b"]
    assert_a_rerun_finishes(server, program)


@pytest.mark.parametrize("first", ["file.flush()", "del rows"])
def test_a_dataset_that_cannot_read_its_index_is_closed_without_a_crash(server, tmp_path, first):
    code = f"""
        import contextlib, h5py, h5writerd
        file = h5py.File("S:/x.h5", "w")
        cache = file.id.get_mdc_config()
        cache.set_initial_size, cache.initial_size, cache.min_size, cache.max_size = 1, *[4096] * 3
        file.id.set_mdc_config(cache)
        rows = file.create_dataset("rows", (1000,), "i4", chunks=(2,))
        rows[:500] = 1
        file.flush()
        rows[700] = 2
        for item in range(50):  # which pushes the index out of libhdf5's cache
            file.create_group(str(item))
        print("paused", flush=True)
        input()
        with contextlib.suppress(h5writerd.Error):
            {first}
        try:
            file.close()
        except h5writerd.Error:
            print("raised", len(h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_DATASET)))
    """
    with started(*protected(server), script(tmp_path, code)) as command:
        assert command.stdout.readline() == "paused\n"
        server.daemon.kill()
        tell(command)
        assert command.stdout.read() == "raised 0\n"
        assert command.wait(harness.PATIENCE) == 0


def test_ctrl_c_reaches_the_program_between_calls_and_it_may_take_its_time(server, tmp_path):
    code = """
        import itertools, sys, time, h5py, numpy as np
        with h5py.File("S:/x.h5", "w") as file:
            try:
                for i in itertools.count():
                    file[str(i)] = np.full(100_000, i)
                    file.flush()
                    if i == 3:
                        print("running", flush=True)
            except KeyboardInterrupt:
                time.sleep(1)  # longer than subprocess.call allows
                file.attrs["reached"] = i
        sys.exit(5)
    """
    with started(*protected(server), script(tmp_path, code)) as command:
        assert command.stdout.readline() == "running\n"
        press_ctrl_c()
        assert command.wait(harness.PATIENCE) == 5
    with h5py.File(server.path / "x.h5") as file:
        assert len(file) >= file.attrs["reached"] >= 3
        assert all((file[name][()] == int(name)).all() for name in file)
