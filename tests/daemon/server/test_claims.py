"""How the daemon shares out missing chunks, and how loops over claim() take them."""

import contextlib
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

import h5writerd
from raw import greeted


@pytest.fixture
def pair(daemon):
    """Two connections, and a dataset of three chunks."""
    first, second = greeted(daemon.address()), greeted(daemon.address())
    return first, second, first.define("x", 3, 8)


def claim(wire):
    return wire.call("claim")["chunk"]


def start_waiting(wire):
    """Sends a claim, and shows that it waits: a later request is answered first."""
    serial = wire.ask("claim")
    wire.call("status")
    wire.call("status")
    return serial


def test_each_missing_chunk_goes_to_one_producer(pair):
    first, second, dataset = pair
    first.put(dataset, 1, bytes(8))
    assert [claim(first), claim(second)] == [0, 2]
    first.put(dataset, 0, bytes(8))
    waiting = start_waiting(first)
    second.put(dataset, 2, bytes(8))
    assert first.reply_to(waiting) == {"chunk": None}


@pytest.mark.parametrize("how", ["close", "release"])
def test_a_claim_that_is_given_up_goes_to_a_waiter(pair, how):
    first, second, _ = pair
    assert [claim(first) for _ in range(3)] == [0, 1, 2]
    waiting = start_waiting(second)
    first.close() if how == "close" else first.call("release", chunk=0)
    assert second.reply_to(waiting) == {"chunk": 0}


def test_claims_end_when_every_holder_is_itself_waiting(pair):
    first, second, _ = pair
    assert [claim(first), claim(first), claim(second)] == [0, 1, 2]
    waiting = start_waiting(first)
    assert claim(second) is None
    assert first.reply_to(waiting) == {"chunk": None}


def test_a_silent_holder_loses_its_claim(start_daemon, path):
    daemon = start_daemon(path, "--peer-timeout", "0.3")
    silent, other = greeted(daemon.address()), greeted(daemon.address())
    silent.define("x", 1, 8)
    assert [claim(silent), claim(other)] == [0, 0]


def test_a_daemon_that_stood_still_takes_no_claims_for_it(start_daemon, path):
    daemon = start_daemon(path, "--peer-timeout", "2")
    holder, other = greeted(daemon.address()), greeted(daemon.address())
    holder.define("x", 2, 8)
    assert claim(holder) == 0
    daemon.process.send_signal(signal.SIGSTOP)
    time.sleep(2.2)
    ping = holder.ask("ping")
    daemon.process.send_signal(signal.SIGCONT)
    holder.reply_to(ping)
    assert claim(other) == 1


def test_a_dropped_chunk_can_be_claimed_again(pair):
    first, _, dataset = pair
    assert first.put(dataset, claim(first), bytes(8)) == 0
    first.call("drop", chunks=[[0, 0]])
    assert claim(first) == 0


def test_a_rollback_voids_claims_and_the_producers_from_before(pair, daemon):
    first, second, dataset = pair
    assert [claim(first) for _ in range(3)] == [0, 1, 2]
    first.put(dataset, 0, bytes(8))
    waiting = start_waiting(second)
    operator = greeted(daemon.address())
    operator.call("rollback", **{"from": 0})
    assert second.reply_to(waiting)["error"] == "stale"
    assert first.call("claim")["error"] == first.put(dataset, 1, bytes(8))["error"] == "stale"
    assert greeted(daemon.address(), epoch=0).put(dataset, 1, bytes(8))["error"] == "stale"
    assert [claim(operator) for _ in range(3)] == [0, 1, 2]


def test_claims_need_a_total(daemon):
    assert greeted(daemon.address()).call("claim")["error"] == "unsupported"


@pytest.fixture
def store(daemon):
    with h5writerd.open(daemon.address()) as opened:
        opened.require_dataset("x", (4,), "i4")
        yield opened


def write_all(store):
    written = []
    for i in store.claim():
        store.put(i, x=i)
        written.append(i)
    return written


def fail_after(count, chunks):
    with contextlib.suppress(MemoryError):
        for taken, _ in enumerate(chunks, 1):
            if taken == count:
                raise MemoryError


@pytest.mark.parametrize("count", [1, 3, 5], ids=["one", "a batch", "to the end"])
def test_a_new_loop_gets_what_an_earlier_one_left(store, count):
    kept = store.claim()
    fail_after(count, kept)
    fail_after(1, store.claim())
    store.submit(1, x=1)
    assert write_all(store) == [0, 2, 3]


def test_a_loop_that_failed_may_be_entered_again_by_another_thread(store):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(fail_after, 2, store.claim()).result()
        assert write_all(store) == [0, 1, 2, 3]


def test_a_new_loop_leaves_alone_what_is_still_being_worked_on(store):
    assert [next(store.claim()), next(store.claim())] == [0, 1]
    for i in store.claim():
        assert (i, write_all(store)) == (2, [3])


def test_a_chunk_that_is_granted_to_an_interrupted_loop_goes_to_the_next(store, daemon):
    def interrupt(*_):
        raise KeyboardInterrupt

    holder = greeted(daemon.address())
    assert [claim(holder) for _ in range(4)] == [0, 1, 2, 3]
    before = signal.signal(signal.SIGALRM, interrupt)
    try:
        with pytest.raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 0.2)
            write_all(store)
    finally:
        signal.signal(signal.SIGALRM, before)
    holder.close()
    assert write_all(store) == [0, 1, 2, 3]


def test_claims_of_other_datasets_are_shared_out_apart(pair):
    first, second, x = pair
    for i in range(2):
        first.put(x, i, bytes(8))
    y = first.define("y", 3, 8)
    first.put(y, 1, bytes(8))

    def claim_of(wire, *names):
        return wire.call("claim", names=names)["chunk"]

    assert [claim_of(first, "x"), claim_of(second, "y"), claim_of(first, "/y")] == [2, 0, 2]
    first.call("release", chunk=2, names=["x"])
    assert claim_of(second, "x") == 2
    waiting = first.ask("claim", names=["x"])
    first.call("status")
    second.put(y, 2, bytes(8))
    second.call("release", chunk=2, names=["x"])
    assert first.reply_to(waiting) == {"chunk": 2}
    assert first.call("claim", names=["z"])["error"] == "not_found"


def test_the_sets_of_datasets_that_are_claimed_at_once_are_limited(pair):
    wire = pair[0]
    names = [wire.define(f"d{i}", 3, 8)["name"] for i in range(65)]
    replies = [wire.call("claim", names=[name]) for name in names]
    assert [reply.get("error") for reply in replies] == [None] * 64 + ["limit"]
    wire.call("release", chunk=0, names=names[:1])
    wire.call("status")
    assert wire.call("claim", names=names[-1:]) == {"chunk": 0}


def test_a_resize_gives_waiting_claims_its_new_chunks(pair):
    first, second, _ = pair
    assert [claim(first) for _ in range(3)] == [0, 1, 2]
    waiting = start_waiting(second)
    first.call("resize", total=4)
    assert second.reply_to(waiting) == {"chunk": 3}
