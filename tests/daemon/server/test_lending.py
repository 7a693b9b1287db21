"""A daemon with --store lends its file to h5py programs, while the store has no client."""

import os
import urllib.error
import urllib.request

import h5py
import numpy as np
import pytest

import h5writerd
import harness
import raw
from raw_files import FileWire, image

ONE, TWO = image(x=np.arange(1000)), image(x=np.arange(2000), y=7)


def write_chunk(address, number):
    with h5writerd.open(address) as store:
        store.require_dataset("x", (4, 3), "u1")
        store.put(number, x=np.full(3, number + 1, "u1"))


@pytest.mark.parametrize("name", ["", "store.h5"])
def test_a_blank_store_makes_way_for_a_plain_file(daemon, path, name):
    with FileWire(daemon.address()) as wire:
        assert wire.open(name, "x") == {"length": 0, "new": True, "replaces": False}
        wire.commit(ONE)
        assert "written by raw" in harness.ctl("status", "--store", path).stdout
        assert "written by raw" in harness.ctl("status", "--connect", daemon.address()).stdout
        wire.call("file_close", commit=True)
    with h5py.File(path, "a") as unlocked:
        assert not unlocked.attrs
    with pytest.raises(h5writerd.Rejected, match="not a store"):
        h5writerd.open(daemon.address())
    harness.ctl("stop", "--store", path)
    assert daemon.wait() == 0
    assert sorted(os.listdir(path.parent)) == ["store.h5", "store.h5.owner"]


def test_no_other_file_can_be_reached(daemon, path):
    with FileWire(daemon.address()) as wire:
        assert "--root" in wire.open("other.h5", "w")["message"]
    assert path.exists()
    assert not path.with_name("other.h5").exists()


@pytest.mark.parametrize("mode", ["r", "a"])
def test_a_file_that_was_put_in_the_place_of_a_blank_store_is_kept(daemon, path, mode):
    path.with_name("mine.h5").write_bytes(ONE)
    path.with_name("mine.h5").replace(path)
    with FileWire(daemon.address()) as wire:
        assert wire.open("", mode)["length"] == len(ONE)
    assert path.read_bytes() == ONE


@pytest.mark.parametrize("end", ["kill", "stop"])
def test_the_same_command_serves_the_plain_file_again(start_daemon, daemon, path, end):
    with FileWire(daemon.address()) as wire:
        wire.open("", "w")
        for state in [ONE, ONE[:-8] + b"whatever", TWO]:
            wire.commit(state)
        getattr(daemon, end)()
    again = start_daemon(path)
    assert path.read_bytes() == TWO
    assert "another daemon" in harness.run(harness.DAEMON, "--store", path, status=3).stderr
    with FileWire(again.address()) as wire:
        assert wire.open("", "a")["length"] == len(TWO)


def test_the_two_ways_of_writing_take_turns(daemon, path):
    write_chunk(daemon.address(), 0)
    with FileWire(daemon.address()) as wire:
        with raw.greeted(daemon.address()):
            assert wire.open("", "a")["error"] == "busy"
        harness.wait_for(lambda: "length" in wire.open("", "r"))
        with raw.Wire(daemon.address()) as producer:
            assert producer.greet()["error"] == "busy"
        wire.call("file_close", commit=False)
    with h5writerd.File(daemon.address(), "a") as edited:
        edited.attrs["note"] = "between"
    write_chunk(daemon.address(), 1)
    daemon.stop()
    with h5py.File(path, "r") as judged:
        assert (judged.attrs["note"], judged["x"][:2, 0].tolist()) == ("between", [1, 2])
    assert sorted(os.listdir(path.parent)) == ["store.h5", "store.h5.manifest"]


def test_a_store_with_only_an_attribute_is_not_blank(daemon, path):
    with h5writerd.open(daemon.address()) as store:
        store.attrs["model"] = "demo"
    with h5writerd.File(daemon.address(), "a") as edited:
        assert edited.attrs["model"] == "demo"


def test_a_scraper_is_told_that_a_lent_file_has_no_metrics(start_daemon, path):
    daemon = start_daemon(path, "--metrics", "127.0.0.1:0")
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with FileWire(daemon.address()) as wire:
        wire.open("", "w")
        with pytest.raises(urllib.error.HTTPError, match="503") as caught:
            direct.open(daemon.address("http"))
        caught.value.close()


def test_the_private_daemon_of_a_store_lends_nothing(start_daemon, path):
    with raw.Wire(start_daemon(path, "--private").address()) as wire:
        assert wire.greet(files=True)["error"] == "unsupported"
