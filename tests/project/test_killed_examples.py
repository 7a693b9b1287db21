"""The examples extend a run, add a second pass and follow two live runs, and each is killed.

They run on toy models. With H5WRITERD_TEST_REAL_MODELS=1 they run on distilgpt2 and gpt2, which
takes some minutes and 1.3 GB of disk.
"""

import functools
import itertools
import os
import signal
import subprocess
import sys

import h5py
import numpy as np
import pytest
import watched_example

import harness
from harness import ROOT

REAL = os.environ.get("H5WRITERD_TEST_REAL_MODELS") == "1"
SMALL, LARGE = ("distilbert/distilgpt2", "openai-community/gpt2") if REAL else ("toy-a", "toy-b")
TEXT, CONTEXT = ROOT / "docs/protocol.md", 128
PATIENCE = harness.PATIENCE * (10 if REAL else 1)
NEVER = -1


class Reference:
    """A model's logits, computed with none of the examples' code."""

    def __init__(self, name):
        self.name, text = name, TEXT.read_text()
        if REAL:
            import torch
            import transformers

            torch.set_num_threads(1)  # as in the examples' processes, so that sums round alike
            tokenizer = transformers.AutoTokenizer.from_pretrained(name)
            tokens = tokenizer(text, verbose=False)["input_ids"]
            self.network = transformers.AutoModelForCausalLM.from_pretrained(name)
        else:
            tokens = list(text.encode())
        self.windows = np.reshape(tokens[: 26 * CONTEXT], (26, CONTEXT)).tolist()
        self.chunk_of = {watched_example.tokens_hash(w): i for i, w in enumerate(self.windows)}

    def logits(self, i):
        if not REAL:
            return watched_example.toy_logits(self.name, self.windows[i])
        import torch

        with torch.no_grad():
            return self.network(torch.tensor([self.windows[i]])).logits[0].numpy()


reference = functools.cache(Reference)


def log_softmax(logits):
    logits = logits.astype("f8")
    return logits - np.logaddexp.reduce(logits, -1, keepdims=True)


class Process:
    """One run of an example, which writes `dataset` in `path`."""

    def __init__(self, log, path, dataset, words, hold):
        self.log, self.path, self.dataset = log, path, dataset
        self.output = log.with_suffix(".out")
        log.touch()
        command = [sys.executable, watched_example.__file__, log, hold, *words]
        search = os.pathsep.join([os.environ["PYTHONPATH"], str(ROOT / "examples")])
        with self.output.open("w") as output:
            self.process = subprocess.Popen(
                [str(word) for word in command],
                stdout=output,
                stderr=output,
                env={**os.environ, "PYTHONPATH": search, "OMP_NUM_THREADS": "1"},
            )

    def events(self, kind):
        lines = (line.split() for line in self.log.read_text().splitlines())
        return [int(number) for word, number in lines if word == kind]

    def computed(self):
        return [reference(SMALL).chunk_of[each] for each in self.events("ran")]

    def await_stored(self, count):
        def has_stored():
            assert self.process.poll() is None, self.output.read_text()
            return len(self.events("stored")) >= count

        harness.wait_for(has_stored, f"{count} chunks of {self.dataset}", PATIENCE)

    def kill_after(self, count):
        """Kills it and its daemon, and returns the chunks that are left for the next run."""
        self.await_stored(count)
        daemon = harness.daemon_pid(self.path)
        self.process.kill()
        harness.kill(daemon)
        assert self.process.wait() == -signal.SIGKILL
        harness.ctl("resume", "--store", self.path)
        with h5py.File(self.path) as file:
            left = [i for i, chunk in enumerate(file[self.dataset]) if np.isnan(chunk).all()]
        stored = self.events("stored")
        print(f"{self.path.name}, {self.dataset}: killed with {stored} stored and {left} left")
        assert stored and left, "the kill did not land in mid-run"
        assert not set(stored) & set(left), "an acknowledged chunk was lost"
        return left

    def finish(self):
        assert self.process.wait(PATIENCE) == 0, self.output.read_text()
        return self


@pytest.fixture
def start(tmp_path):
    logs = (tmp_path / f"{n}.log" for n in itertools.count())
    yield lambda path, dataset, *words, hold=NEVER: Process(next(logs), path, dataset, words, hold)
    for path in tmp_path.glob("*.h5"):  # pytest would keep them
        path.unlink()


def dump(start, path, model, chunks, **options):
    words = ["--model", model, "--text", TEXT, "--context", CONTEXT, "--chunks", chunks]
    return start(path, "logits", "dump_logits", *words, "--device", "cpu", "--out", path, **options)


def assert_logits(path, model, total):
    with h5py.File(path) as file:
        assert file.attrs["h5writerd_complete"]
        assert file.attrs["total_chunks"] == len(file["logits"]) == total
        assert file["chunk_index"][:].tolist() == list(range(total))
        assert file["processed_chunks"][:].all()
        for i in range(total):
            np.testing.assert_allclose(file["logits"][i], reference(model).logits(i), atol=2e-3)


def test_a_dump_is_extended_and_gets_a_second_pass_with_a_kill_in_each_step(start, path):
    for first, total, kill_after in ((0, 24, 9), (24, 26, 1)):
        killed = dump(start, path, SMALL, total, hold=total - 1)
        left = killed.kill_after(kill_after)
        # Of what it computed, only the chunk that it was working on can have been lost.
        assert killed.computed() in (list(range(first, left[0] + more)) for more in (0, 1))
        assert dump(start, path, SMALL, total).finish().computed() == left
        assert left == list(range(left[0], total))

    killed = start(path, "entropy", "add_entropy", path, hold=25)
    left = killed.kill_after(11)
    assert dump(start, path, SMALL, 26).finish().computed() == []  # although the run is incomplete
    resumed = start(path, "entropy", "add_entropy", path).finish()
    assert resumed.events("stored") == left
    assert killed.computed() == resumed.computed() == []

    assert_logits(path, SMALL, 26)
    with h5py.File(path) as file:
        for i in range(26):
            p = log_softmax(file["logits"][i])
            np.testing.assert_allclose(file["entropy"][i], -(np.exp(p) * p).sum(-1), 1e-5, 1e-7)


@pytest.mark.parametrize("with_kills", [False, True] if REAL else [True])
def test_a_comparison_follows_two_live_dumps(start, tmp_path, with_kills):
    base, other, out = (tmp_path / f"{name}.h5" for name in ("base", "other", "kl"))
    models = {base: LARGE, other: SMALL}

    def compare():
        return start(out, "kl", "compare_models", "--follow", base, other, "--out", out)

    comparison = compare()
    hold = 23 if with_kills else NEVER
    dumps = {path: dump(start, path, model, 24, hold=hold) for path, model in models.items()}
    if with_kills:
        left = comparison.kill_after(3)
        comparison = compare()
        comparison.await_stored(min(1, 23 - left[0]))
        for path, count in ((other, 10), (base, 14)):
            to_compute = dumps[path].kill_after(count)
            assert comparison.process.poll() is None
            assert dump(start, path, models[path], 24).finish().computed() == to_compute
        assert comparison.finish().events("stored") == left
    else:
        for each in (*dumps.values(), comparison):
            each.finish()

    for path, model in models.items():
        assert_logits(path, model, 24)
    with h5py.File(base) as first, h5py.File(other) as second, h5py.File(out) as results:
        pairs = (
            map(log_softmax, pair) for pair in zip(first["logits"], second["logits"], strict=True)
        )
        expected = np.array([(np.exp(p) * (p - q)).sum(-1) for p, q in pairs])
        assert results.attrs["h5writerd_complete"]
        np.testing.assert_allclose(results["kl"], expected, 1e-5, 1e-7)
    *_, running, last = comparison.output.read_text().splitlines()
    print(last)
    assert running.startswith("24 of 24 chunks: mean KL")
    assert (
        float(last.split()[3])
        == float(running.split()[-1])
        == pytest.approx(expected.mean(), abs=1e-6)
    )
