"""Compressed writes of a real model's logits, beside h5py's filters, and the cost of rounding."""

import os
import time
from functools import partial
from pathlib import Path
from typing import Any

import h5py
import hdf5plugin
import numpy as np
from numpy.typing import NDArray

import h5writerd
from bench.measure import MB, Bench, SkippedError, serve
from bench.report import Report, number
from tests import harness

MODEL, CONTEXT = "distilbert/distilgpt2", 256
LARGER_MODEL = "openai-community/gpt2"
H5PY_FILTERS = {
    "gzip": {"compression": "gzip", "compression_opts": 1},
    "zstd": dict(hdf5plugin.Zstd(clevel=1)),
}
H5PY_CHUNK_ROWS = 16  # about 3 MB, like our tiles


def real_logits(count: int, name: str = MODEL) -> NDArray[np.float32]:
    try:
        import torch
        import transformers
    except ImportError as error:
        raise SkippedError("it needs a model: run `scripts/setup model`") from error
    text = (harness.ROOT / "docs" / "protocol.md").read_text()
    tokens = transformers.AutoTokenizer.from_pretrained(name)(text, verbose=False)["input_ids"]
    model = transformers.AutoModelForCausalLM.from_pretrained(name)
    with torch.no_grad():
        batch = torch.tensor(tokens[: count * CONTEXT]).reshape(count, CONTEXT)
        return np.asarray(model(batch).logits, np.float32)


def write_ours(logits: Any, codec: Any, path: Path, dtype: str = "f4") -> float:
    with serve(path) as daemon:
        with h5writerd.open(daemon.address()) as store:
            store.require_dataset("x", logits.shape, dtype, compression=codec)
            started = time.perf_counter()
            for index, chunk in enumerate(logits):
                store.put(index, x=chunk)
            seconds = time.perf_counter() - started
        daemon.stop()
    return seconds


def write_h5py(logits: Any, codec: str, path: Path) -> float:
    with h5py.File(path, "w") as file:
        layout = {"chunks": (1, H5PY_CHUNK_ROWS, logits.shape[2]), "shuffle": True}
        array = file.create_dataset("x", logits.shape, "f4", **layout, **H5PY_FILTERS[codec])
        started = time.perf_counter()
        for index, chunk in enumerate(logits):
            array[index] = chunk
            file.flush()
            os.fsync(file.id.get_vfd_handle())
        return time.perf_counter() - started


def compression(bench: Bench) -> Report:
    """gzip and zstd on a real model's logits (after `scripts/setup model`)"""
    logits = real_logits(bench.size(6, 1))
    writers = {"h5writerd": write_ours, "h5py": write_h5py}
    sizes = {}

    def contend(writer: str, codec: str, folder: Path) -> float:
        seconds = writers[writer](logits, codec, folder / "data")
        sizes[f"{writer} {codec}"] = (folder / "data").stat().st_size
        with h5py.File(folder / "data") as file:
            assert np.array_equal(file["x"][-1], logits[-1])
        return logits.nbytes / MB / seconds

    rates = bench.race(
        {
            f"{who} {codec}": partial(contend, who, codec)
            for codec in H5PY_FILTERS
            for who in writers
        }
    )
    report = Report()
    report.add_table(
        [f"Logits of {MODEL}", "Median, MB/s", "Range", "Data ÷ file"],
        [
            (name, number(rate.median), rate.spread, number(logits.nbytes / sizes[name]))
            for name, rate in rates.items()
        ],
    )
    report.ratio(rates, "h5writerd gzip", "h5py gzip", 5)
    report.at_most("Size of gzip file ÷ h5py's", sizes["h5writerd gzip"] / sizes["h5py gzip"], 1.05)
    report.ratio(rates, "h5writerd zstd", "h5py zstd", 1)
    return report


def log_softmax(logits: Any) -> Any:
    shifted = logits.astype(np.float64) - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def rounding_cost(logits: Any, path: Path) -> tuple[Any, float]:
    """Each token's KL from the exact logits to those that h5py reads, and how often they agree on
    the likeliest token."""
    divergences, agreements = [], []
    with h5py.File(path) as file:
        for exact, stored in zip(logits, file["x"], strict=True):
            p, q = log_softmax(exact), log_softmax(stored)
            divergences.append((np.exp(p) * (p - q)).sum(-1))
            agreements.append(p.argmax(-1) == q.argmax(-1))
    return np.concatenate(divergences), float(np.mean(agreements))


def half_floats(bench: Bench) -> Report:
    """the size of real logits in 16 bits with zstd, and the cost in KL (needs a model too)"""
    report, rows = Report(), []
    for name in (MODEL, LARGER_MODEL):
        logits = real_logits(bench.size(8, 1), name)
        for dtype in ("float32", "float16", "bfloat16"):
            with bench.scratch() as folder:
                write_ours(logits, "zstd", folder / "data", dtype)
                ratio = logits.nbytes / (folder / "data").stat().st_size
                kl, same = rounding_cost(logits, folder / "data")
            figures = number(ratio), f"{kl.mean():.1e}", f"{kl.max():.1e}", f"{same:.1%}"
            rows.append((name, dtype, *figures))
            if dtype == "float16":
                report.at_least(f"{name}: float32 data ÷ float16 file", ratio, 2.6)
    heading = ["Model", "With zstd", "Times smaller", "Mean KL", "Largest KL", "Same top token"]
    report.add_table(heading, rows)
    return report
