"""Calls of libh5writer, made by tests/client/c/c_client.c. conftest.py has the fixture `c`."""

import json
import re
import subprocess

import numpy as np
import pytest

import harness

HEADER = (harness.ROOT / "client/c/h5writer.h").read_text()
RESULTS = re.findall(r"^    H5WRITER_(\w+)", HEADER, re.MULTILINE)
LIBRARY = harness.BUILD / ".libs/libh5writer.so"
GROWS = RAGGED = -1


class CallError(Exception):
    """Its text starts with the name of the result."""


def fails(pattern):
    return pytest.raises(CallError, match=pattern)


class Client:
    """A process that calls the library. Its SIGPIPE is the default, which would end it."""

    def __init__(self, folder):
        self.folder = folder
        self.acks, self.notices = [], []
        self.process = subprocess.Popen(
            harness.BUILD / "tests/client/c/c_client", stdin=subprocess.PIPE, stdout=subprocess.PIPE
        )

    def file(self, name, array):
        (self.folder / name).write_bytes(np.asarray(array).tobytes())
        return str(self.folder / name)

    def send(self, op, arrays=None, **arguments):
        if arrays is not None:
            arguments["arrays"] = [[n, self.file(f"array{n}", a)] for n, a in arrays.items()]
        self.process.stdin.write(json.dumps({"op": op, **arguments}, default=str).encode() + b"\n")
        self.process.stdin.flush()

    def receive(self):
        answer = json.loads(self.process.stdout.readline())
        self.acks += answer["acks"]
        self.notices += answer["notices"]
        if answer["result"]:
            raise CallError(f"{RESULTS[answer['result']]}: {answer['error']}")
        return answer.get("value")

    def __call__(self, op, arrays=None, **arguments):
        self.send(op, arrays, **arguments)
        return self.receive()

    def start(self, target, shape, **options):
        """Opens a store with one dataset, x, of int64."""
        self("open", target=target, **options)
        return self("require", name="x", type="int64", shape=shape)
