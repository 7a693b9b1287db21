"""status, resume, doctor and repair for files that h5py writes through the journal."""

import os

import h5py
import numpy as np
import pytest

import h5writerd
import harness
from harness import ctl, ctl_json
from raw_files import FileWire, image, leave_journal

ONE, TWO = image(x=np.arange(1000)), image(x=np.arange(2000), y=7)
MARK = 0x7F


@pytest.fixture
def file(tmp_path):
    (tmp_path / "root").mkdir()
    return tmp_path / "root" / "it's a.h5"


@pytest.fixture
def journal(start_daemon, file):
    """The file shows ONE, and its journal has TWO."""
    leave_journal(start_daemon, file, ONE, TWO)
    return file.with_name(f"{file.name}.journal")


def contents(folder):
    return {each.name: each.read_bytes() for each in folder.iterdir()}


def set_byte(file, offset, value):
    mode = file.stat().st_mode
    file.chmod(0o644)
    with file.open("r+b") as stream:
        stream.seek(offset)
        stream.write(bytes([value]))
    file.chmod(mode)


def follow(report):
    harness.run("sh", "-c", report["next"])


def test_status_shows_the_writer_and_its_last_commit(file):
    with h5writerd.File(file, "w") as written:
        written["x"] = 1
        written.flush()
        status = ctl_json("status", "--store", file)
        text = ctl("status", "--store", file).stdout
        assert "still open for writing" in ctl("doctor", file, status=1).stdout
        assert "open in another program" in ctl("resume", "--store", file, status=3).stderr
    assert f":{os.getpid()} " in status["writer"]
    assert (status["path"], status["commits"]) == (str(file), 2)  # the first made the file
    assert f"written by {status['writer']}" in text
    assert "2 commits since it was opened; the last was" in text


def test_status_shows_the_open_files_of_a_folder(start_daemon, file):
    daemon = start_daemon(file.parent)
    with FileWire(daemon.address()) as wire:
        wire.open(file.name, "w")
        listed = ctl_json("status", "--connect", daemon.address())
        assert "no commit since" in ctl("status", "--store", file).stdout
        assert "1 open file " in ctl("status", "--connect", daemon.address()).stdout
    assert (listed["pid"], [each["path"] for each in listed["files"]]) == (daemon.pid, [str(file)])


@pytest.mark.parametrize("marked", [False, True])
def test_status_and_doctor_explain_a_journal_and_their_advice_finishes_it(file, journal, marked):
    if marked:
        set_byte(file, 8, MARK)
        with pytest.raises(OSError, match="superblock version"):
            h5py.File(file, "r")
    before = contents(file.parent)
    status = ctl_json("status", "--store", file)
    assert (status["unpublished"], status["marked"], status["writer"]) == (1, marked, None)
    assert "h5writerctl resume" in ctl("status", "--store", file).stdout
    report = ctl_json("doctor", file, status=1)
    assert ("127" if marked else "last 1 commit yet") in report["problems"][0]
    assert not report["beyond_repair"]
    assert contents(file.parent) == before
    follow(report)
    assert contents(file.parent) == {file.name: TWO}
    assert os.stat(file).st_mode & 0o200


@pytest.mark.parametrize("command", [("resume", "--store"), ("repair",)])
def test_a_journal_is_finished_through_a_link_too(file, journal, tmp_path, command):
    (tmp_path / "link.h5").symlink_to(file)
    ctl(*command, tmp_path / "link.h5")
    assert contents(file.parent) == {file.name: TWO}


def edit_with_h5py(file, _):
    file.chmod(0o644)
    with h5py.File(file, "a") as edited:
        edited["z"] = np.arange(50)


def damage_header(_, journal):
    set_byte(journal, 30, 0x55)


@pytest.mark.parametrize(
    ("mishap", "words"), [(edit_with_h5py, "changed or replaced"), (damage_header, "damaged")]
)
def test_a_journal_that_cannot_be_applied_is_refused_and_repair_keeps_it(
    file, journal, mishap, words
):
    mishap(file, journal)
    before = contents(file.parent)
    assert "h5writerctl repair" in ctl("resume", "--store", file, status=4).stderr
    with pytest.raises(h5writerd.Corrupt):
        h5writerd.File(file, "a")
    assert words in ctl_json("doctor", file, status=1)["beyond_repair"][0]
    assert contents(file.parent) == before

    assert words in ctl_json("repair", file, status=1)["beyond_repair"][0]
    assert file.with_name(f"{journal.name}.unapplied-1").read_bytes() == before[journal.name]
    assert not journal.exists()
    with h5py.File(file, "r") as kept:
        assert kept["x"][:].tolist() == list(range(1000))


def test_a_new_file_takes_nothing_from_the_journal_of_a_deleted_one(file, journal):
    file.unlink()
    with h5writerd.File(file, "a") as fresh:
        assert not list(fresh)
    assert sorted(os.listdir(file.parent)) == [file.name, f"{journal.name}.unapplied-1"]


def old_format_with_wide_index(path):
    """Only a chunk index of another width gives a superblock of version 1."""
    whole = bytearray(image(x=np.arange(10)))
    wider = whole[:24] + b"\x40\0\0\0" + whole[24:96]
    wider[8] = 1
    # The root group's header makes way for the four more bytes.
    wider[68:76] = len(whole).to_bytes(8, "little")
    whole += whole[96:136]
    wider[44:52] = len(whole).to_bytes(8, "little")
    path.write_bytes(wider + whole[100:])


@pytest.mark.parametrize(
    ("version", "options"),
    [
        (0, {}),
        (0, {"userblock_size": 1024}),
        (1, None),
        (2, {"libver": ("v108", "latest")}),
        (3, {"libver": "latest"}),
        (3, {"libver": "latest", "userblock_size": 8192}),
    ],
)
def test_repair_takes_the_mark_off_a_file_whose_journal_is_lost(file, version, options):
    if options is None:
        old_format_with_wide_index(file)
    else:
        file.write_bytes(image(**options, x=np.arange(10)))
    place = (options or {}).get("userblock_size", 0) + 8
    whole = file.read_bytes()
    assert whole[place] == version
    set_byte(file, place, MARK)
    assert "is missing" in ctl("resume", "--store", file, status=4).stderr
    assert "version 127" in ctl("doctor", file, status=1).stdout
    assert "old in some places" in ctl_json("repair", file, status=1)["beyond_repair"][0]
    assert file.read_bytes() == whole
    with h5py.File(file, "r") as repaired:
        assert repaired["x"][:].tolist() == list(range(10))


def test_a_store_takes_in_an_edit_whose_writer_was_cut_off(start_daemon, file):
    with h5writerd.open(file) as store:
        store.require_dataset("x", (4, 3), "u1")
        store.put(0, x=np.ones(3, "u1"))
    daemon = start_daemon(file.parent)
    with h5writerd.File(f"{daemon.address()}?file=it%27s%20a.h5", "a") as edited:
        for note in ["first", "second"]:
            edited.attrs["note"] = note
            edited.flush()
        daemon.kill()
        with pytest.raises(OSError, match=r"a\.h5"):
            edited.close()
    assert ctl("resume", "--store", file).stdout == "1\n"
    with h5writerd.open(file) as store:
        store.put(1, x=np.full(3, 2, "u1"))
    with h5py.File(file, "r") as judged:
        assert (judged.attrs["note"], judged["x"][:2, 0].tolist()) == ("second", [1, 2])
