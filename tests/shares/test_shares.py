"""Files on shared and foreign file systems: bindfs here, and the real ones in scripts/check-shares.

share_scenes.py says what `yield` means in these tests.
"""

import functools
import json
import os
import re
import sys
import time
from subprocess import PIPE, Popen

import pytest
from share_hosts import ProgramError
from share_job import (
    RAMP,
    TOTAL,
    ChunkWriter,
    FileWriter,
    Producer,
    Reader,
    judge,
    open_with_h5py,
    versions,
)
from share_mounts import NoShareError, mounted_share
from share_scenes import side_by_side

import h5writerd
from harness import DAEMON, wait_for

# The guest has the default lease, of which users must be able to expect these times.
IN_GUEST = "H5WRITERD_TEST_SHARE" in os.environ
LEASE = 10 if IN_GUEST else 2
TAKEOVER_LIMIT = 60 if IN_GUEST else 30
NAMES = {"nfs": "NFS", "smb": "SMB", "9p": "9p", "ntfs": "NTFS|FUSE", "exfat": "exFAT|FUSE"}

both_ways = pytest.mark.parametrize("way", [ChunkWriter, FileWriter], ids=["chunks", "h5py"])


@pytest.fixture(scope="module")
def share(tmp_path_factory):
    try:
        with pytest.MonkeyPatch.context() as patch:
            if not IN_GUEST:
                patch.setenv("H5WRITERD_LEASE_SECONDS", str(LEASE))
            with mounted_share(tmp_path_factory.mktemp("share")) as mounted:
                yield mounted
    except NoShareError as reason:
        pytest.skip(str(reason))


def close(host, producer):
    producer.call("close")
    host.stop_daemons()


def finish(host, way, producer):
    """Writes only the chunks that were never acknowledged, and has the file judged."""
    producer.wait()
    producer.write(versions(sorted(set(range(TOTAL)) - set(producer.acknowledged)), [11]))
    close(host, producer)
    producer.check(judge(host))
    if way is ChunkWriter:
        host.ctl("verify")


@both_ways
@side_by_side
def test_a_killed_job_resumes(scene, way):
    host = scene.here
    first = Producer(host, way)
    first.keep_busy()
    host.crash()
    first.take_last_words()
    second = Producer(host, way, after=first)
    yield
    finish(host, way, second)


@both_ways
@side_by_side
def test_a_file_is_reopened_and_then_replaced(scene, way):
    host, producer = scene.here, None
    for chunks in ([0, 1], [1 + TOTAL, 2]):
        producer = Producer(host, way, after=producer)
        producer.write(chunks)
        close(host, producer)
    assert judge(host) == producer.acknowledged

    producer = Producer(host, way, afresh=True)
    producer.write([5])
    close(host, producer)
    assert judge(host) == {5: 5}


@side_by_side
def test_a_store_is_compacted_cut_back_and_trimmed(scene):
    host = scene.here
    producer = Producer(host, ChunkWriter)
    producer.write(range(4))
    producer.call("compact", host.path)
    producer.write(range(4, 8))
    close(host, producer)
    assert judge(host) == producer.acknowledged

    assert host.ctl("resume", "--from", 6).strip() == "6"
    host.ctl("trim")
    host.ctl("verify")
    host.stop_daemons()
    assert judge(host) == {chunk: chunk for chunk in range(6)}


# If the runner did nothing, the kill would leave the last change, or a file that does not open.
KILLED_SCRIPT = """
import os, sys, h5py
file = h5py.File(sys.argv[1], "a")
file["values"][1] = file["values"][0] + file["values"].shape[1]
file["version"][1] = 1
file.flush()
file["values"][0] = 7
os.kill(os.getpid(), 9)
"""


@side_by_side
def test_an_unchanged_script_is_killed_at_its_last_flush(scene):
    host = scene.here
    producer = Producer(host, FileWriter)
    producer.write([0])
    close(host, producer)
    host.run(sys.executable, "-m", "h5writerd", "-c", KILLED_SCRIPT, host.path, status=-9)
    host.stop_daemons()
    assert judge(host) == {0: 0, 1: 1}


def outlast_the_lease():
    time.sleep(1.5 * LEASE)  # the length of the outage, and no wait for anything


@both_ways
@side_by_side
def test_a_job_outlives_a_restart_of_the_server(scene, way):
    host = scene.here
    producer = Producer(host, way)
    producer.wait()
    yield
    producer.keep_busy()
    yield scene.share.stop
    producer.order(versions(range(4, 8), [10]))  # however fast it was, these meet the outage
    yield outlast_the_lease
    yield scene.share.start
    try:
        producer.wait()
    except ProgramError as failure:
        # A File may raise, and is then opened again.
        if way is ChunkWriter or not {"OSError", "Error"} <= set(failure.classes):
            raise
        producer.program.kill()
        producer = Producer(host, way, after=producer)
    yield
    finish(host, way, producer)


def start_second_daemon(path):
    daemon = Popen([DAEMON, "--store", path], stdout=PIPE, stderr=PIPE, text=True)
    if not daemon.stdout.readline().startswith("ready"):
        message = daemon.stderr.read()
        assert daemon.wait() == 3, message
        raise OSError(message)


def open_second_file(path):
    h5writerd.File(path, "a", timeout=LEASE / 2)


@pytest.mark.parametrize(
    ("owner", "newcomer"), [("here", "other"), ("here", "server"), ("server", "here")]
)
@both_ways
@side_by_side
def test_a_second_owner_is_refused_until_the_first_is_killed(scene, way, owner, newcomer):
    owner, newcomer = getattr(scene, owner), getattr(scene, newcomer)
    newcomer.foreign = scene.share.kind not in ("ntfs", "exfat")  # a drive is in one machine
    daemon = owner.start_daemon(owner.path if way is ChunkWriter else owner.path.parent)
    address = daemon.address("tcp")
    target = address if way is ChunkWriter else f"{address}/{owner.path.name}"
    token = owner.token_file.read_text()
    first = Producer(owner, lambda _path: way(target, token=token))
    first.write(range(4))
    wait_for(newcomer.path.exists, "the file to show on the other mount")
    yield

    intruder = newcomer.start(start_second_daemon if way is ChunkWriter else open_second_file)
    yield
    with pytest.raises(ProgramError) as refusal:
        intruder.reply()
    assert "OSError" in refusal.value.classes, refusal.value
    assert re.search(rf"\b{daemon.pid}\b", refusal.value.message)
    # The owner may call its host by name.
    assert re.search(rf"tcp://\S+:{address.rpartition(':')[2]}\b", refusal.value.message)
    yield

    first.keep_busy()
    killed_at = time.monotonic()
    owner.crash()
    first.take_last_words()
    second = Producer(newcomer, way, after=first)
    yield
    if scene.share.kind.startswith("smb") and owner is scene.server:
        # The owner had made the file read-only, and no SMB client can change a file's Unix mode.
        with pytest.raises(ProgramError, match="resume.* where the disk is"):
            second.wait()
        newcomer.crash()
        owner.ctl("resume")
        owner.stop_daemons()
        second = Producer(newcomer, way, after=first)
    else:
        assert second.call("opened_at") - killed_at < TAKEOVER_LIMIT
    yield
    finish(newcomer, way, second)


OPENERS = {
    "h5py": open_with_h5py,
    "unlocked": functools.partial(open_with_h5py, locking=False),
    "Reader": h5writerd.Reader,
}


@pytest.mark.parametrize("habit", ["keeps", "reopens"])
@pytest.mark.parametrize("opener", OPENERS)
@side_by_side
def test_a_reader_elsewhere_is_right_while_chunks_are_replaced(scene, opener, habit):
    chunks = range(3)
    producer = Producer(scene.here, ChunkWriter)
    producer.write(chunks)
    producer.call("publish")
    wait_for(scene.other.path.exists, "the file to show on the other mount")
    locks_are_mandatory = scene.share.kind.startswith("smb")
    reader = None
    for turn in range(1, 9):
        producer.order(versions(chunks, [turn]))
        try:
            if reader is None:
                reader = scene.other.start(Reader, OPENERS[opener], keep=habit == "keeps")
                reader.reply()
            held = reader.call("look")
        except ProgramError as failure:
            if not (locks_are_mandatory and opener == "h5py" and "lock" in failure.message):
                raise
            reader = None
        else:
            assert list(held) == list(chunks)
            assert max(held.values()) < (turn + 1) * TOTAL
        producer.call("publish")
    close(scene.here, producer)
    scene.other.crash()
    assert judge(scene.here) == producer.acknowledged


@side_by_side
def test_a_reader_elsewhere_is_right_between_the_turns_of_an_h5py_writer(scene):
    """Nobody may read such a file while it is open for writing."""
    producer = None
    for turn in range(3):
        producer = Producer(scene.here, FileWriter, after=producer)
        producer.write(versions(range(3), [turn]))
        close(scene.here, producer)
        wait_for(scene.other.path.exists, "the file to show on the other mount")
        # A mount may go on showing what it has cached for a while.
        wait_for(
            lambda expected=producer.acknowledged: judge(scene.other) == expected,
            "the last commit to show on the other mount",
        )


@both_ways
@side_by_side
def test_status_names_the_file_system_and_what_is_reduced(scene, way):
    producer = Producer(scene.here, way)
    producer.write(versions(range(2), range(3)))
    text = scene.here.ctl("status").replace(str(scene.here.path), "")
    reduced = json.loads(scene.here.ctl("status", "--json")).get("reduced")
    assert isinstance(reduced, list) and reduced, text
    for sentence in reduced:
        assert " ".join(sentence.split()) in " ".join(text.split())
    name = next((NAMES[each] for each in NAMES if scene.share.kind.startswith(each)), "FUSE")
    assert re.search(name, text)


@side_by_side
def test_dead_space_is_blamed_on_no_reader_and_is_trimmed_on_request(scene):
    host = scene.here
    producer = Producer(host, ChunkWriter)
    for turn in range(4):
        producer.write(versions(range(3), [turn]))
        producer.call("publish")
    assert "reader that keeps" not in host.ctl("status")
    close(host, producer)

    assert json.loads(host.ctl("status", "--json"))["dead_bytes"] > 9 * RAMP.nbytes
    host.ctl("trim", "--no-readers")
    host.stop_daemons()

    # Few of these file systems have holes, so the space must serve the next daemon.
    before = host.path.stat().st_size
    producer = Producer(host, ChunkWriter, after=producer)
    producer.write(range(3, 7))
    close(host, producer)
    assert host.path.stat().st_size < before + 2 * RAMP.nbytes
    assert judge(host) == producer.acknowledged
    host.ctl("verify")
