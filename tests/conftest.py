"""Gives each test its own runtime folder, and ends whatever it leaves running."""

import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import pytest

import c_calls
import harness

# Tests, and the processes that they start, use this checkout's client and the build under test.
CLIENT = str(harness.ROOT / "client" / "python")
sys.path.insert(0, CLIENT)
os.environ["PYTHONPATH"] = CLIENT
os.environ["H5WRITERD_DAEMON"] = str(harness.DAEMON)
os.environ["PATH"] = os.pathsep.join(
    [str(harness.BUILD), str(Path(sys.executable).parent), os.environ["PATH"]]
)
for name in ("H5WRITERD_STORE", "H5WRITERD_TOKEN"):
    os.environ.pop(name, None)

# A shell's background job ignores SIGINT, and so would each process that a test starts.
signal.signal(signal.SIGINT, signal.default_int_handler)


def own_runtime_dir():
    # Not under tmp_path, whose length would leave no room in a socket address.
    folder = tempfile.mkdtemp(prefix="h5w-", dir="/tmp")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("H5WRITERD_RUNTIME_DIR", folder)
        yield Path(folder)
    # A producer that is left may start its daemon again.
    while pids := harness.processes_using(folder):
        for pid in pids:
            harness.kill(pid)
    shutil.rmtree(folder, ignore_errors=True)


@pytest.fixture(scope="session", autouse=True)
def session_runtime_dir():
    """The runtime folder of fixtures that outlive one test."""
    yield from own_runtime_dir()


@pytest.fixture(autouse=True)
def runtime_dir():
    yield from own_runtime_dir()


@pytest.fixture
def path(tmp_path):
    """A place for a store that does not exist yet."""
    return tmp_path / "store.h5"


@pytest.fixture
def start_daemon(runtime_dir):
    """start_daemon(store, *arguments, env=None, prefix=()) returns a ready harness.Daemon."""
    started = []

    def start(*arguments, **options):
        started.append(harness.Daemon(*arguments, **options))
        return started[-1]

    yield start
    for each in started:
        sys.stderr.write(each.log)  # pytest shows it if the test failed
        each.close()


@pytest.fixture
def daemon(start_daemon, path):
    """A daemon with default options that serves `path`."""
    return start_daemon(path)


@pytest.fixture
def c(tmp_path):
    """A process that calls the C client."""
    client = c_calls.Client(tmp_path)
    yield client
    try:
        client.process.communicate(timeout=10)
    finally:
        client.process.kill()
    assert client.process.returncode == 0
