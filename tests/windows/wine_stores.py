"""h5writerd.open on Windows."""

import signal

import h5py
import hdf5plugin  # noqa: F401 - lets the judge read zstd
import numpy as np
import pytest
from under_wine import Server, press_ctrl_c, run, script, started, tell

import harness


@pytest.fixture
def server(start_daemon, path, tmp_path):
    return Server(start_daemon, path, tmp_path)


def stored(server, name):
    server.daemon.stop()
    with h5py.File(server.path) as file:
        return file[name][()]


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_every_way_to_write_and_read_a_chunk(server, tmp_path, scheme):
    code = """
        import sys, h5writerd, numpy as np
        assert sys.platform == "win32" and h5writerd.__file__.startswith("C:\\\\venv")
        values = np.arange(6 * 1_500_000, dtype="f4").reshape(6, 1500, 1000)
        ways = {"plain": None, "gzip": "gzip", "größe/zstd": "zstd"}
        chunk = lambda i: dict.fromkeys(ways, values[i])
        with h5writerd.open(sys.argv[1], cafile=sys.argv[2]) as store:
            for name, compression in ways.items():
                store.require_dataset(name, values.shape, "f4", compression=compression)
            store.attrs.update(text="é\\r\\n\\x1a", large=1 << 40, list=[1, 2])
            store.put(0, chunk(0))
            assert store.submit(1, chunk(1)).result() == 1
            assert store.append(chunk(2)) == 2
            with store.chunk(3) as writer:
                for name in ways:
                    for half in np.split(values[3], 2):
                        writer.write(name, half)
            assert list(store.missing()) == [4, 5]
            for i in store.claim():
                store.submit(i, chunk(i))
            store.finish()
            for name in ways:
                assert np.array_equal(store[name][1:3, ::7], values[1:3, ::7])
                assert np.array_equal(store.get(5)[name], values[5])
            assert store.attrs["large"] == 1 << 40
    """
    run(script(tmp_path, code), getattr(server, scheme), server.cafile)
    server.daemon.stop()
    with h5py.File(server.path) as file:
        for name in ("plain", "gzip", "größe/zstd"):
            assert np.array_equal(file[name][()].ravel(), np.arange(9_000_000, dtype="f4"))
        assert file["gzip"].compression == "gzip"
        assert file["größe/zstd"].id.get_storage_size() < file["plain"].id.get_storage_size()
        assert (file.attrs["text"], file.attrs["large"]) == ("é\r\n\x1a", 1 << 40)
        assert file.attrs["list"].tolist() == [1, 2]


def test_processes_and_threads_share_a_run_by_claims(server, tmp_path):
    code = """
        import sys, h5writerd, multiprocessing, multiprocessing.pool

        def claim(store):
            return [store.put(i, x=i) or i for i in store.claim()]

        def work(store):
            with multiprocessing.pool.ThreadPool(3) as threads:
                return sum(threads.map(claim, [store] * 3), [])

        if __name__ == "__main__":
            with h5writerd.open(sys.argv[1]) as store, multiprocessing.Pool(2) as pool:
                store.require_dataset("x", (200,), "i8")
                assert sorted(sum(pool.map(work, [store] * 2), [])) == list(range(200))
    """
    run(script(tmp_path, code), server.tcp)
    assert stored(server, "x").tolist() == list(range(200))


PRODUCER = """
    import sys, h5writerd, numpy as np
    with h5writerd.open(sys.argv[1], cafile=sys.argv[2]) as store:
        store.require_dataset("x", (40, 100_000), "i4")
        for i in store.claim():
            with store.chunk(i) as writer:
                writer.write("x", np.full(50_000, i))
                if i == 20 and "pause" in sys.argv:
                    print("paused", flush=True)
                    input()
                writer.write("x", np.full(50_000, i))
            print(i, flush=True)
"""


def test_a_killed_producer_goes_on_with_what_is_missing(server, tmp_path):
    command = script(tmp_path, PRODUCER), server.tls, server.cafile
    with started(*command, "pause") as producer:
        for expected in (*range(20), "paused"):
            assert producer.stdout.readline() == f"{expected}\n"
    assert run(*command).stdout.split() == [str(i) for i in range(20, 40)]
    assert (stored(server, "x") == np.arange(40)[:, None]).all()


@pytest.mark.parametrize("scheme", ["tcp", "tls"])
def test_each_chunk_is_appended_once_though_the_daemon_is_killed(server, tmp_path, scheme):
    code = """
        import sys, h5writerd, numpy as np
        with h5writerd.open(sys.argv[1], cafile=sys.argv[2]) as store:
            store.require_dataset("x", (None, 100_000), "i4")
            for i in range(90):
                if i % 30 == 0:
                    input()
                print(store.append(x=np.full(100_000, i)), flush=True)
    """
    with started(script(tmp_path, code), getattr(server, scheme), server.cafile) as producer:
        for i in range(90):
            if i % 30 == 0:
                tell(producer)
            assert producer.stdout.readline() == f"{i}\n"
            if i in (5, 35):
                server.daemon.kill()
                server.start()
        assert producer.wait(harness.PATIENCE) == 0
    assert np.array_equal(stored(server, "x"), np.arange(90).repeat(100_000).reshape(90, -1))


@pytest.mark.parametrize(
    ("call", "waits_in"), [("put(1, x=1)", "poll"), ("submit(1, x=1).result()", "wait")]
)
def test_ctrl_c_ends_a_wait_for_the_daemon(server, tmp_path, call, waits_in):
    code = f"""
        import sys, threading, time, h5writerd

        def report():
            calling.wait()
            while sys._current_frames()[main].f_code.co_name != "{waits_in}":
                time.sleep(0.01)
            print("waiting", flush=True)

        main, calling = threading.get_ident(), threading.Event()
        with h5writerd.open(sys.argv[1]) as store:
            store.require_dataset("x", (2,), "i4")
            store.put(0, x=7)
            print("ready", flush=True)
            input()
            threading.Thread(target=report).start()
            try:
                calling.set()
                store.{call}
            except KeyboardInterrupt:
                print("interrupted", flush=True)
            store.put(1, x=1)
    """
    with started(script(tmp_path, code), server.tcp) as producer:
        assert producer.stdout.readline() == "ready\n"
        server.daemon.process.send_signal(signal.SIGSTOP)
        tell(producer)
        assert producer.stdout.readline() == "waiting\n"
        press_ctrl_c()
        assert producer.stdout.readline() == "interrupted\n"
        server.daemon.process.send_signal(signal.SIGCONT)
        assert producer.wait(harness.PATIENCE) == 0
    assert stored(server, "x").tolist() == [7, 1]


def test_what_cannot_be_opened_says_why(server, tmp_path):
    code = """
        import sys, h5writerd
        for target in sys.argv[1:]:
            try:
                h5writerd.open(target)
            except h5writerd.Error as error:
                print(type(error).__name__, error)
    """
    program = script(tmp_path, code)
    path, untrusted = run(program, r"C:\x.h5", server.tls).stdout.splitlines()
    assert path.startswith(r"Unsupported C:\x.h5: ") and "tcp://" in path
    assert untrusted.startswith("Denied") and "cafile" in untrusted
    server.daemon.stop()
    assert "refused" in run(program, server.tcp).stdout
