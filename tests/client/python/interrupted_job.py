"""A producer that is interrupted again and again, and goes on. test_client_interrupts.py runs it.

    interrupted_job.py signals ADDRESS SEED COUNT    real signals, at random moments
    interrupted_job.py bytecodes ADDRESS SEED STEP   an exception at every STEPth bytecode

It prints how many interrupts came out of the client in each action, and the chunks that were
acknowledged. If it hangs, it dumps its threads and fails.
"""

import collections
import faulthandler
import itertools
import json
import random
import signal
import sys
import traceback
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import h5writerd

HANG_SECONDS = 30
# Sent as one copy, sent in place, and compressed on all cores.
LENGTHS = {"small": 16, "large": 20_000, "packed": 600_000}


def content(name, chunk):
    return np.arange(LENGTHS[name], dtype="i4") // 1000 + chunk


class Job:
    def __init__(self, address):
        self.address = address
        self.numbers = itertools.count()
        self.acknowledged = []
        self.interrupts = collections.Counter()
        self.futures = []
        self.other_thread = ThreadPoolExecutor(1)
        self.store = h5writerd.open(address)
        for name in LENGTHS:
            compression = "zstd" if name == "packed" else None
            self.store.require_dataset(name, (None,), "i4", rows="ragged", compression=compression)
        self.first = next(self.numbers)
        self.store.put(self.first, {name: content(name, self.first) for name in LENGTHS})

    def attempt(self, action, name, interrupter):
        """Does the action under `interrupter`, then shows that no thread is stuck."""
        faulthandler.dump_traceback_later(HANG_SECONDS, exit=True)
        self.submit("small", *self.fresh("small"))  # someone else's request is under way
        chunk, array = self.fresh(name)
        try:
            try:
                interrupter.arm()
                getattr(self, action)(name, chunk, array)
            finally:
                interrupter.disarm()
        except KeyboardInterrupt as interrupt:
            interrupter.disarm()
            frames = traceback.walk_tb(interrupt.__traceback__)
            if any(frame.f_globals["__name__"].startswith("h5writerd") for frame, _ in frames):
                self.interrupts[action] += 1
        array[:] = -1  # it is ours again, and must not be sent like this
        if action == "close":
            self.store.close()
            assert not self.store
            self.store = h5writerd.open(self.address)
        self.other_thread.submit(self.check).result()

    def fresh(self, name):
        chunk = next(self.numbers)
        return chunk, content(name, chunk)

    def check(self):
        self.store.attrs.get("any")
        while self.futures:
            name, future = self.futures.pop()
            self.acknowledged.append((name, future.result()))

    def put(self, name, chunk, array):
        self.store.put(chunk, {name: array})
        self.acknowledged.append((name, chunk))

    def submit(self, name, chunk, array):
        future = self.store.submit(chunk, {name: array})
        self.futures.append((name, future))
        future.done()

    def chunk(self, name, chunk, array):
        with self.store.chunk(chunk) as writer:
            writer.write(name, array[:7])
            writer.write(name, array[7:])
        self.acknowledged.append((name, chunk))

    def get(self, name, *_):
        assert np.array_equal(self.store.get(self.first)[name], content(name, self.first))

    def flush(self, *_):
        self.store.flush()

    def close(self, *_):
        self.store.close()


class Signals:
    """Raises from a signal handler, after a random share of the time that the action takes."""

    def __init__(self, dice):
        self.dice = dice
        self.count = 0
        self.seconds = 0.001
        self.armed = False
        signal.signal(signal.SIGALRM, self.handle)

    def handle(self, *_):
        if self.armed:
            self.armed = False
            self.count += 1
            raise KeyboardInterrupt

    def arm(self):
        self.armed = True
        # Most of the time is spent waiting, and most of the code runs before that.
        signal.setitimer(signal.ITIMER_REAL, 1e-6 + self.seconds * self.dice.random() ** 2)

    def disarm(self):
        self.armed = False


class Bytecodes:
    """Raises at the next bytecode of the client that has not had its turn."""

    def __init__(self, dice, step):
        self.dice = dice
        self.step = step
        self.count = 0
        self.passed = set()
        self.visits = collections.Counter()
        # Python drops a trace function that raises. If that happens inside a finalizer, Python 3.11
        # may be about to call it for an outer frame, so it must stay alive.
        self.tracer = self.trace

    def trace(self, frame, event, _):
        module = frame.f_globals.get("__name__", "")
        if not module.startswith(("h5writerd", "threading", "concurrent", "contextlib")):
            return None
        frame.f_trace_opcodes = True
        if event == "opcode" and frame.f_code.co_name != "__del__":
            place = (frame.f_code, frame.f_lasti)
            self.visits[place] += 1
            visit = (*place, min(self.visits[place], 3))
            if visit not in self.passed:
                self.passed.add(visit)
                if self.dice.randrange(self.step) == 0:
                    self.count += 1
                    raise KeyboardInterrupt
        return self.tracer

    def arm(self):
        self.visits.clear()
        sys.settrace(self.tracer)

    def disarm(self):
        sys.settrace(None)


CASES = [
    *itertools.product(("put", "submit", "chunk"), LENGTHS),
    *itertools.product(("get", "flush", "close"), ["large"]),
]


def with_signals(job, dice, count):
    signals = Signals(dice)
    durations = dict.fromkeys(CASES, 0.002)
    while job.interrupts.total() < count:
        case, before = dice.choice(CASES), signals.count
        signals.seconds = durations[case]
        job.attempt(*case, signals)
        durations[case] *= 1.05 if signals.count > before else 0.7  # so that a few get through


def at_bytecodes(job, dice, step):
    for case in CASES:
        bytecodes, before = Bytecodes(dice, step), -1
        while bytecodes.count > before:
            before = bytecodes.count
            job.attempt(*case, bytecodes)


def main(mode, address, seed, amount):
    job = Job(address)
    campaign = {"signals": with_signals, "bytecodes": at_bytecodes}[mode]
    campaign(job, random.Random(int(seed)), int(amount))
    job.store.close()
    print(json.dumps({"interrupts": job.interrupts, "acknowledged": job.acknowledged}))


if __name__ == "__main__":
    main(*sys.argv[1:])
