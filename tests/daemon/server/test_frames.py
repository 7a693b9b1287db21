"""Whatever a client sends, the daemon answers clearly, stays small and serves the others."""

import contextlib
import random
import socket
import struct
import threading

import h5py
import pytest

import harness
import raw
from raw import COMMIT, MESSAGE, MIB, PIECE, frame, greeted, message

PING = message(9, "ping")
PIECE_BODY = struct.pack("<IIQ", 1, 0, 0)

MALFORMED = {
    "magic": (b"GET / HTTP/1.1\r\n" + bytes(40), "not the h5writerd protocol"),
    "checksum": (PING[:-2] + b"?}", "checksum"),
    "kind": (frame(9, 9), "kind 9"),
    "ack": (frame(raw.ACK, 9, bytes(8)), "only the daemon"),
    "payload": (frame(MESSAGE, 9, b"{}", b"x"), "only the daemon"),
    "id": (message(0, "ping"), "start at 1"),
    "json": (frame(MESSAGE, 9, b'{"op":'), "malformed message"),
    "utf8": (frame(MESSAGE, 9, b'{"op":"\xff"}'), "malformed message"),
    "no op": (frame(MESSAGE, 9, b'{"op":1}'), "'op'"),
    "nesting": (frame(MESSAGE, 9, b'{"a":' * 200 + b"1" + b"}" * 200), "nested"),
    "size": (frame(MESSAGE, 9, body_size=2**32 - 1), "--memory"),
    "piece size": (raw.HEADER.pack(b"H5WD", 0, 9, 0, 16, 2**32 - 1, PIECE), "limit of 2"),
    "empty piece": (frame(PIECE, 9, PIECE_BODY), "malformed frame"),
    "piece kind": (frame(PIECE, 9, struct.pack("<IIQ", 1, 7, 0), b"x"), "kind 7"),
    "parts": (frame(COMMIT, 9, struct.pack("<QQQII", 0, 0, 0, 0, 2**31)), "malformed commit"),
    "uploads": (b"".join(frame(PIECE, i + 1, PIECE_BODY, b"x") for i in range(1025)), "1024"),
}


def test_a_malformed_frame_ends_its_own_connection_with_the_cause(daemon):
    good = greeted(daemon.address())
    dataset = good.define("x", len(MALFORMED), 8)
    for chunk, (name, (data, cause)) in enumerate(MALFORMED.items()):
        with greeted(daemon.address()) as wire:
            wire.send(message(5, "status") + data)
            assert wire.reply_to(5)["committed"] == chunk, name
            assert cause in wire.last_word()["message"], name
        assert good.put(dataset, chunk, bytes(8)) == chunk
    daemon.stop()


def test_a_bad_request_is_refused_and_the_connection_goes_on(daemon):
    wire = greeted(daemon.address())
    dataset = wire.define("x", 1, 8)
    for op, arguments in [
        ("dance", {}),
        ("hello", {}),
        ("release", {"chunk": -1}),
        ("discard", {}),
        ("stats", {"include": [1]}),
        ("read", {"size": 2**40}),
        ("drop", {"chunks": [[]] * 600_000}),
    ]:
        assert "error" in wire.call(op, **arguments), op
    wire.send(raw.commit(wire.next(), 77, dataset, 0))
    assert "error" in wire.reply_to(wire.serial)
    wire.send(raw.pieces(78, dataset, b"discard!"))
    assert wire.call("discard", upload=78) == {}
    wire.send(raw.pieces(78, dataset, bytes(8))[:-1] + b"\1")
    wire.send(raw.commit(wire.next(), 78, dataset, 0))
    assert "error" in wire.reply_to(wire.serial)
    assert wire.put(dataset, 0, bytes(8)) == 0


@pytest.mark.parametrize("size", [3, 5000, 40_000, 3 * MIB])
def test_frames_may_be_cut_anywhere(daemon, path, size):
    rng = random.Random(size)
    wire = greeted(daemon.address())
    dataset = wire.define("x", 6, size)
    chunks = [rng.randbytes(size) for _ in range(6)]
    stream = memoryview(
        b"".join(
            raw.put(wire.next(), dataset, i, data)
            + message(wire.next(), "ping", pad=" " * 4000 * i)
            for i, data in enumerate(chunks)
        )
    )
    other = greeted(daemon.address())
    while stream:
        cut = rng.choice([1, 7, 39, 41, 1000, size])
        wire.send(stream[:cut])
        stream = stream[cut:]
        other.call("ping")  # the daemon has read that much, and others have used its buffer
    replies = [wire.receive()[1] for _ in range(12)]
    assert sorted(reply for reply in replies if reply != {}) == list(range(6))
    daemon.stop()
    with h5py.File(path) as file:
        assert [row.tobytes() for row in file["x"]] == chunks


def test_damaged_conversations_never_crash_it_or_store_wrong_bytes(daemon, path):
    rng = random.Random(1)
    dataset = greeted(daemon.address()).define("x", 200, 100)
    for chunk in range(200):
        data = bytearray(raw.put(2, dataset, chunk, b"\7" * 100) + message(3, "status"))
        data[rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        with greeted(daemon.address()) as wire:
            wire.send(data[: rng.choice([None, rng.randrange(len(data))])])
    daemon.stop()
    with h5py.File(path) as file:
        assert {row.tobytes() for row in file["x"]} == {bytes(100), b"\7" * 100}


def test_a_commit_that_was_sent_outlives_its_connection(daemon):
    wire = greeted(daemon.address())
    dataset = wire.define("x", 2, 8)
    wire.send(raw.put(wire.next(), dataset, 0, bytes(8)) + raw.pieces(99, dataset, bytes(8)))
    wire.socket.shutdown(socket.SHUT_WR)
    assert wire.last_word() == 0
    assert greeted(daemon.address()).call("chunks")["committed"] == [[0, 0]]


def test_a_new_connection_ends_the_older_one_of_its_client(daemon):
    older = greeted(daemon.address(), client="00000000000000aa")
    newer = greeted(daemon.address(), client="00000000000000aa")
    assert older.socket.recv(1) == b""
    assert "error" not in newer.call("open", overwrite=True)


def test_a_client_of_another_store_is_refused_naming_both(daemon):
    ours = greeted(daemon.address()).welcome["store_id"]
    refusal = raw.Wire(daemon.address()).greet(store_id="0123456789abcdef")["message"]
    assert ours in refusal
    assert "0123456789abcdef" in refusal


def test_only_other_writers_stand_in_the_way_of_overwrite(daemon):
    wire, _observer = greeted(daemon.address()), greeted(daemon.address(), observer=True)
    other = greeted(daemon.address(), name="rival")
    assert "rival" in wire.call("open", overwrite=True)["message"]
    other.call("bye")
    assert "error" not in wire.call("open", overwrite=True)


@pytest.mark.parametrize("size", [60_000, 2 * MIB])
def test_stalled_producers_starve_nobody_and_lose_nothing(start_daemon, path, size):
    daemon = start_daemon(path, "--memory", "8M")
    good = greeted(daemon.address())
    count = 80 if size < MIB else 16  # more than its memory holds
    dataset = good.define("x", count + 1, size)
    data = random.Random(0).randbytes(size)
    stalled = [greeted(daemon.address()) for _ in range(count)]
    for chunk, wire in enumerate(stalled):
        wire.send(raw.put(2, dataset, chunk, data)[:50_001])
    assert good.put(dataset, count, data) == count
    for chunk, wire in enumerate(stalled):
        wire.send(raw.put(2, dataset, chunk, data)[50_001:])
        assert wire.reply_to(2) == chunk
    daemon.stop()
    with h5py.File(path) as file:
        assert {row.tobytes() for row in file["x"]} == {data}


def send_until_stuck(wire, data):
    wire.socket.settimeout(0.5)
    with contextlib.suppress(TimeoutError, BrokenPipeError):
        wire.send(data)


def test_clients_that_never_read_cost_little_and_keep_nobody_waiting(start_daemon, path):
    daemon = start_daemon(path, "--memory", "8M", "--peer-timeout", "0.5")
    good = greeted(daemon.address())
    dataset = good.define("x", 1, MIB)
    good.put(dataset, 0, b"\1" * MIB)
    read = {"dataset": dataset["id"], "tile": 0, "offset": 0, "size": dataset["tile"][1]}
    deaf = [greeted(daemon.address()) for _ in range(3)]
    for wire in deaf:
        send_until_stuck(wire, b"".join(message(i + 2, "read", **read) for i in range(500)))
    harness.wait_for(lambda: "unread" in daemon.log)
    assert good.call("read", **read) == {}
    assert good.payload == b"\1" * read["size"]
    assert raw.peak_memory(daemon) < 100 * MIB


def test_unfinished_large_messages_cost_little_and_keep_nobody_waiting(start_daemon, path):
    daemon = start_daemon(path, "--memory", "8M", "--peer-timeout", "0.3")
    stalled = [greeted(daemon.address()) for _ in range(3)]
    for wire in stalled:
        wire.send(frame(MESSAGE, 2, body_size=4 * MIB) + bytes(1000))
    assert "--peer-timeout" in stalled[0].last_word()["message"]
    assert greeted(daemon.address()).call("ping", pad=" " * (3 * MIB)) == {}


def test_a_flood_of_commits_is_held_back_and_all_answered(daemon):
    count = 20_000
    wire = greeted(daemon.address())
    dataset = wire.define("x", count, 8)
    flood = b"".join(raw.put(wire.next(), dataset, i, bytes(8)) for i in range(count))
    sender = threading.Thread(target=wire.send, args=[flood])
    sender.start()
    assert sorted(wire.receive()[1] for _ in range(count)) == list(range(count))
    sender.join()
