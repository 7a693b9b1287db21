"""h5writerd.File under signals, forks, exits and failures, each in a process of its own."""

import os
import random
import signal
import subprocess
import sys
import time

import h5py
import numpy as np
import pytest

import h5writerd
import harness
from file_helpers import (
    PROTECTED,
    kill_private_daemons,
    names,
    private_daemons,
    script,
    started,
    wait_until_free,
)
from loop import MIB, NoLoopMountsError, loop_disk

INTERRUPTS = int(os.environ.get("H5WRITERD_TEST_INTERRUPTS", "100"))

# Each round ends by an interrupt at a random moment. It prints how many items were done by then.
INTERRUPTED = """
    import gc, random, signal, sys, threading
    import h5py, numpy as np

    def write(path, transactions):
        global done
        with h5py.File(path, "w") as file:
            rows = file.create_dataset("rows", (0, 500), "i4", maxshape=(None, 500), chunks=True)
            signal.setitimer(signal.ITIMER_REAL, random.uniform(1e-5, 0.02))
            while True:
                with file.transaction() if transactions else memoryview(b""):
                    group = file.create_group(str(done))
                    group["large"] = np.full(40_000, done)
                    group.attrs["text"] = f"item {done}"
                    rows.resize(done + 1, 0)
                    rows[done] = done
                done += 1
                if done % 2:
                    file.flush()

    def interrupt(*_):
        raise KeyboardInterrupt

    random.seed(sys.argv[2])
    if sys.argv[3] == "thread":  # the first file is opened where no handler can be set
        signal.signal(signal.SIGALRM, interrupt)
        thread = threading.Thread(target=lambda: __import__("h5writerd").protect_h5py())
        thread.start(), thread.join()
    else:
        __import__("h5writerd").protect_h5py()
        signal.signal(signal.SIGALRM, interrupt)
    assert signal.getsignal(signal.SIGALRM) is interrupt
    for line in sys.stdin:
        done = 0
        try:
            write(sys.argv[1], line.strip() == "True")
        except KeyboardInterrupt:
            pass
        assert gc.isenabled()
        print(done, flush=True)
"""


def read_attributes(_, node):
    dict(node.attrs)  # returning it would end the visit


@pytest.mark.parametrize("installer", ["main", "thread"])
def test_an_interrupt_ends_in_a_normal_close(tmp_path, path, installer):
    print("seed", seed := random.randrange(2**32))
    with started(sys.executable, script(tmp_path, INTERRUPTED), path, seed, installer) as job:
        for attempt in range(INTERRUPTS // 2):
            transactions = attempt % 2 == 1
            print(transactions, file=job.stdin, flush=True)
            done = int(job.stdout.readline())
            with h5py.File(path) as file:
                count = len(file) - 1
                assert count in (done, done + 1)
                whole = count if transactions else done
                assert not transactions or len(file["rows"]) == count
                for item in range(whole):
                    assert (file[f"{item}/large"][:] == item).all()
                    assert file[str(item)].attrs["text"] == f"item {item}"
                    assert (file["rows"][item] == item).all()
                file.visititems(read_attributes)
        job.communicate()
        assert job.returncode == 0


def test_a_handler_runs_once_and_may_interrupt_the_programs_own_code_inside_h5py(path):
    code = """
import asyncio, faulthandler, signal, sys, h5writerd
class Lazy:
    def __array__(self, *_, **__):
        signal.raise_signal(signal.SIGINT)
        sys.exit("it was deferred")
faulthandler.register(signal.SIGINT, chain=True)
with h5writerd.File(sys.argv[1], "w") as file:
    try:
        file["lazy"] = Lazy()
    except KeyboardInterrupt:
        pass
    async def main():
        seen = []
        asyncio.get_running_loop().add_signal_handler(signal.SIGALRM, seen.append, "asyncio")
        signal.signal(signal.SIGPROF, lambda *_: seen.append("plain"))
        signal.setitimer(signal.ITIMER_REAL, 0.005), signal.setitimer(signal.ITIMER_PROF, 0.005)
        while len(set(seen)) < 2:
            file[str(len(file))] = bytes(range(1, 100)) * 10_000
            file.flush()
            await asyncio.sleep(0)
        print(*sorted(seen))
    asyncio.run(main())
"""
    result = harness.run(sys.executable, "-c", code, path)
    assert result.stdout == "asyncio plain\n" and "most recent call first" in result.stderr


def test_several_signals_may_wait_at_once_again_and_again(path):
    code = """
import signal, sys, h5writerd, numpy as np
seen = set()
for number in (signal.SIGALRM, signal.SIGVTALRM, signal.SIGPROF):
    signal.signal(number, lambda number, _: seen.add(number))
with h5writerd.File(sys.argv[1], "w") as file:
    [signal.setitimer(timer, 0.001, 0.001) for timer in range(3)]
    while len(file) < 30 or len(seen) < 3:
        file[str(len(file))] = np.full(100_000, len(file))
        file.flush()
    [signal.setitimer(timer, 0) for timer in range(3)]
"""
    harness.run(sys.executable, "-c", code, path)
    with h5py.File(path) as file:
        assert len(file) >= 30 and all((file[name][:] == int(name)).all() for name in file)


def test_a_sigterm_handler_may_flush_in_the_middle_of_any_call(tmp_path, path):
    code = """
        import os, signal, sys
        import h5py, numpy as np

        def save(*_):
            file.attrs["done"] = done
            file.flush()
            os._exit(3)

        file, done = h5py.File(sys.argv[1], "w"), 0
        signal.signal(signal.SIGTERM, save)
        while True:
            file[str(done)] = np.full(200_000, done)
            done += 1
            if done == 2:
                print(flush=True)
    """
    for _ in range(3):
        with started(*PROTECTED, script(tmp_path, code), path) as job:
            job.stdout.readline()
            time.sleep(random.uniform(0, 0.02))
            job.terminate()
            assert job.wait(harness.PATIENCE) == 3
        wait_until_free(path)
        with h5py.File(path) as file:
            assert file.attrs["done"] >= 2
            assert all((file[str(item)][:] == item).all() for item in range(file.attrs["done"]))


ENDINGS = {
    "falling off the end": ("", 0),
    "sys.exit": ("sys.exit(7)", 7),
    "an exception": ("1 / 0", 1),
    "Ctrl-C": ("signal.raise_signal(signal.SIGINT)", -signal.SIGINT),
    "a daemon thread that holds it": (
        "threading.Thread(target=lambda f=file: time.sleep(99), daemon=True).start()",
        0,
    ),
    "a daemon thread that opens files": (
        "def spin():\n"
        "    while True: h5py.File(sys.argv[1] + '2', 'a').close()\n"
        "threading.Thread(target=spin, daemon=True).start(); time.sleep(0.05)",
        0,
    ),
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_an_exit_without_close_keeps_everything_and_leaves_no_process(path, ending):
    code = f"""
import atexit, signal, sys, threading, time
atexit.register(lambda: file.create_group("at exit"))
import h5py
file = h5py.File(sys.argv[1], "w")
dataset = file.create_dataset("x", (100,), "i4", chunks=(10,))
dataset[:] = 5
{ENDINGS[ending][0]}
"""
    result = harness.run(*PROTECTED, "-c", code, path, status=ENDINGS[ending][1])
    assert result.stderr.count("Traceback") == (ending in ("an exception", "Ctrl-C"))
    with h5py.File(path) as file:
        assert list(file) == ["at exit", "x"] and (file["x"][:] == 5).all()
    harness.wait_for(lambda: not private_daemons(), "the daemon to end")


def test_h5py_is_taken_apart_only_after_the_last_exit_handler_and_thread(path):
    # Strings need the converters that h5py removes at exit. Beside a thread, the removal may crash.
    code = """
import atexit, sys, threading
def stop():
    stopping.set()
    writer.join()
    file["at exit"] = "text"
atexit.register(stop)
import h5py
file, stopping = h5py.File(sys.argv[1], "w"), threading.Event()
def write():
    stopping.wait()
    file["by the thread"] = "text"
writer = threading.Thread(target=write, daemon=True)
writer.start()
"""
    assert harness.run(*PROTECTED, "-c", code, path).stderr == ""
    with h5py.File(path) as file:
        assert file["at exit"][()] == file["by the thread"][()] == b"text"


def test_a_file_that_is_first_opened_by_an_exit_handler_is_closed_too(path):
    code = """
import atexit, ctypes, sys, h5py
def save():
    import h5writerd
    file = h5writerd.File(sys.argv[1], "w")
    file["result"] = "text"
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(file))  # as a daemon thread would keep it
atexit.register(save)
"""
    assert harness.run(sys.executable, "-c", code, path).stderr == ""
    with h5py.File(path) as file:
        assert file["result"][()] == b"text"


def test_dropping_the_exit_handlers_leaves_open_files_alone(path):
    code = """
import atexit, os, sys, h5writerd
with h5writerd.File(sys.argv[1], "w") as file:
    atexit._clear()  # as multiprocessing does in a child, which it then ends like this
    file["after"] = "text"
os._exit(0)
"""
    assert harness.run(sys.executable, "-c", code, path).stderr == ""
    assert names(path) == ["after"]


def test_an_exit_while_a_thread_is_in_a_transaction_discards_that(path):
    code = """
import sys, threading, time, h5writerd
file, begun = h5writerd.File(sys.argv[1], "w"), threading.Event()
file["before"] = 1
def write():
    with file.transaction():
        file["half"] = 1
        begun.set()
        time.sleep(99)
threading.Thread(target=write, daemon=True).start()
begun.wait()
"""
    harness.run(sys.executable, "-c", code, path)
    assert names(path) == ["before"]


def test_a_forked_child_neither_commits_nor_holds_its_parents_file(tmp_path, path):
    code = """
        import os, signal, sys
        import h5py, h5writerd

        file = h5py.File(sys.argv[1], "w")
        file["committed"] = 1
        file.flush()
        file["half"] = 1
        for ending in ("close", "exit", "use"):
            if not os.fork():
                if ending == "close":
                    file.close()
                for use in (file.flush, lambda: file["half"][()], lambda: file.create_group("x")):
                    if ending == "use":
                        try:
                            use()
                            os._exit(1)
                        except h5writerd.Error as error:
                            assert "forked" in str(error)
                with h5py.File(sys.argv[2], "a") as own:
                    own[ending] = 1
                sys.exit()
            assert os.wait()[1] == 0
        assert file["half"][()] == 1
        if os.fork():
            os.kill(os.getpid(), signal.SIGKILL)
        sys.stdin.read()
    """
    with started(*PROTECTED, script(tmp_path, code), path, tmp_path / "own.h5") as job:
        assert job.wait(harness.PATIENCE) == -signal.SIGKILL
        wait_until_free(path)  # while the last child lives
    assert names(path) == ["committed"]
    assert names(tmp_path / "own.h5") == ["close", "exit", "use"]


# Writes until a call raises, and then tries to go on.
UNTIL_FAILURE = """
    import sys
    import h5writerd, numpy as np

    file, flushed = h5writerd.File(sys.argv[1], "w", libver=sys.argv[2]), 0
    rows = file.create_dataset("rows", (10_000, 9), "i4", chunks=(2, 9), compression="gzip")
    try:
        for item in range(10_000):
            file.create_dataset(f"{item}/x", data=np.full(30_000, item), chunks=(1000,))
            file[f"{item}/text"] = ["one", "two"]
            rows[item] = file[f"{item // 2}/x"][0]
            if item % 3 == 2:
                file.flush()
                flushed = item + 1
                if item == 2:
                    print(flush=True)
    except OSError as error:
        assert isinstance(error, h5writerd.Error)
        print(flushed, type(error).__name__, error.errno)
    for call in (lambda: file.create_group("late"), lambda: rows[0], file.flush, file.close):
        try:
            call()
            sys.exit("a call passed after the failure")
        except h5writerd.Error:
            pass
    assert not file
"""


def check_last_commit(path, flushed):
    h5writerd.File(path).close()
    with h5py.File(path) as file:
        count = len(file) - 1
        assert count in (flushed, flushed + 3)
        assert all((file[f"{item}/x"][:] == item).all() for item in range(count))
        assert list(file["rows"][:count, 0]) == [item // 2 for item in range(count)]
    return count


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_lost_daemon_raises_from_h5pys_call_and_nothing_crashes(tmp_path, path, libver, capfd):
    for _ in range(3):
        with started(sys.executable, script(tmp_path, UNTIL_FAILURE), path, libver) as job:
            job.stdout.readline()
            time.sleep(random.uniform(0, 0.1))
            kill_private_daemons()
            flushed, kind, _ = job.stdout.readline().split()
            assert job.wait(harness.PATIENCE) == 0
        count = check_last_commit(path, int(flushed))
        assert kind == "OutcomeUnknown" or (kind, count) == ("Unavailable", int(flushed))
    assert capfd.readouterr().err == ""


@pytest.mark.parametrize("first", ["file.flush()", "rows = None"])
@pytest.mark.parametrize("ending", ["file.close()", "del rows; file.close()", "pass"])
def test_a_dataset_that_cannot_read_its_index_is_closed_without_a_crash(
    tmp_path, path, first, ending
):
    code = f"""
        import contextlib, sys, h5py, h5writerd
        file = h5writerd.File(sys.argv[1], "w")
        cache = file.id.get_mdc_config()
        cache.set_initial_size, cache.initial_size, cache.min_size, cache.max_size = 1, *[4096] * 3
        file.id.set_mdc_config(cache)
        rows = file.create_dataset("rows", (1000,), "i4", chunks=(2,))
        rows[:500] = 1
        file.flush()
        rows[700] = 2
        for item in range(50):  # which pushes the index out of libhdf5's cache
            file.create_group(str(item))
        print(flush=True)
        input()
        with contextlib.suppress(h5writerd.Error):
            {first}
        with contextlib.suppress(h5writerd.Error):
            {ending}
        h5py.File(sys.argv[1] + "2", "w").close()
    """
    with started(sys.executable, script(tmp_path, code), path) as job:
        job.stdout.readline()
        kill_private_daemons()
        job.communicate("\n")
        assert job.returncode == 0


def test_a_dropped_dataset_that_is_the_first_to_meet_a_failure_crashes_nothing(tmp_path, path):
    with h5py.File(path, "w") as file:
        file.create_dataset("x", data=np.ones(300_000), maxshape=(None,), chunks=(4096,))
    code = """
        import sys, h5writerd
        file = h5writerd.File(sys.argv[1], "a")
        rows = file["x"]
        rows.resize((400_000,))
        rows[-4096:] = 1  # which stays in the chunk cache
        print(flush=True)
        input()
        del rows
        file.flush()
    """
    with started(sys.executable, script(tmp_path, code), path, stderr=subprocess.PIPE) as job:
        job.stdout.readline()
        kill_private_daemons()
        assert "the daemon was lost" in job.communicate("\n")[1]
        assert job.returncode == 1


@pytest.mark.parametrize("lose_daemon", [True, False])
def test_an_open_that_fails_inside_libhdf5_crashes_nothing_at_exit(tmp_path, path, lose_daemon):
    with h5py.File(path, "w") as file:
        file["x"] = 1
    code = """
        import sys, h5py, h5writerd
        from h5writerd._connection import private_daemon
        def lose_daemon_and_open(*arguments, plain=h5py._hl.files.make_fid, **options):
            for daemon in private_daemon._children.values():
                daemon.kill()
                daemon.wait()
            return plain(*arguments, **options)
        h5writerd.protect_h5py()
        if sys.argv[2] == "True":
            h5py._hl.files.make_fid = lose_daemon_and_open
        h5py.File(sys.argv[1], "a", userblock_size=512)
    """
    result = harness.run(sys.executable, script(tmp_path, code), path, lose_daemon, status=1)
    assert ("the daemon was lost" if lose_daemon else "does not match") in result.stderr


@pytest.mark.parametrize("libver", ["earliest", "latest"])
def test_a_failure_at_any_read_raises_and_leaves_nothing_open(tmp_path, path, libver):
    with h5py.File(path, "w", libver=libver) as file:
        file.create_dataset("x", data=np.ones(3000), maxshape=(None,), chunks=(16,))
        for item in range(20):
            file.attrs[f"a{item}"] = file[f"group/{item}"] = f"text {item}"
    code = """
        import itertools, sys, h5py, h5writerd
        from h5writerd._h5py.driver import Driver
        def failing_read(self, *arguments, plain=Driver._read):
            if next(reads) == fatal:
                raise ConnectionError
            plain(self, *arguments)
        Driver._read = failing_read
        kept = []  # as a notebook keeps its tracebacks
        for fatal in itertools.count():
            reads = itertools.count()
            try:
                with h5writerd.File(sys.argv[1], "a", libver=sys.argv[2]) as file:
                    file["x"].resize((3100,))
                    file["x"][2990:] = 2
                    file["group/new"] = file["group/7"][()] + file.attrs["a9"].encode()
                    del file["group/3"]
                break
            except h5writerd.Error as error:
                kept.append(error)
            assert not h5py.h5f.get_obj_ids(types=h5py.h5f.OBJ_FILE), fatal
        print(fatal, next(reads))
    """
    result = harness.run(sys.executable, script(tmp_path, code), path, libver)
    failures, reads = map(int, result.stdout.split())
    assert failures == reads > 10
    with h5py.File(path) as file:
        assert (file["group/new"][()], file["x"][-1]) == (b"text 7text 9", 2)


def test_a_lost_daemon_raises_even_where_sigpipe_would_kill(tmp_path, path):
    code = """
        import signal, sys, h5writerd
        signal.signal(signal.SIGPIPE, signal.SIG_DFL)
        file = h5writerd.File(sys.argv[1], "w")
        file["x"] = 1
        print(flush=True)
        input()
        file.close()
    """
    with started(sys.executable, script(tmp_path, code), path, stderr=subprocess.PIPE) as job:
        job.stdout.readline()
        kill_private_daemons()
        assert "the daemon was lost" in job.communicate("\n")[1]
        assert job.returncode == 1


def test_a_full_disk_raises_enospc_with_the_file_at_its_last_commit(tmp_path):
    try:
        with loop_disk(tmp_path, "ext4", 32 * MIB) as disk:
            path = disk.path / "x.h5"
            result = harness.run(sys.executable, script(tmp_path, UNTIL_FAILURE), path, "earliest")
            flushed, kind, number = result.stdout.split()
            assert (kind, number, result.stderr) == ("NoSpace", "28", "")
            assert names(path) and check_last_commit(path, int(flushed)) == int(flushed) > 0
    except NoLoopMountsError as reason:
        pytest.skip(str(reason))


def test_the_next_call_after_the_daemon_is_lost_raises_and_a_new_open_goes_on(path):
    file = h5writerd.File(path, "w")
    file["kept"] = np.arange(3)
    file.flush()
    kill_private_daemons()
    with pytest.raises(h5writerd.Unavailable, match="last commit"):
        file.attrs["late"] = 1
    with h5writerd.File(path, "a") as again:
        again["new"] = 1
    with pytest.raises(OSError):
        file.close()
    assert names(path) == ["kept", "new"]


def test_the_failure_of_a_file_that_is_never_closed_is_logged(path, caplog):
    file = h5writerd.File(path, "w")
    file["lost"] = 1
    kill_private_daemons()
    del file
    assert "the daemon was lost" in caplog.text


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ("h5py.__version__ = '3.8.0'", "3.8.0 is too old"),
        ("del h5py.Dataset.flush", "Dataset.flush"),
        ("del h5py._unregister_converters", "_unregister_converters"),
    ],
)
def test_an_h5py_that_cannot_be_hooked_is_refused_by_name(path, change, named):
    code = f"import h5py, h5writerd; {change}; h5writerd.File({str(path)!r}, 'w')"
    last_line = harness.run(sys.executable, "-c", code, status=1).stderr.splitlines()[-1]
    assert last_line.startswith("h5writerd.Unsupported: h5py") and named in last_line
    assert not path.exists()
