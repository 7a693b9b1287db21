#!/usr/bin/env python3
"""Runs a Hugging Face causal language model over a text, and stores all of its logits.

Run it again after any interruption: it computes only the chunks that are missing. With more
--chunks, or a text that goes on further, it extends the run. The file has `logits` (chunks,
context, vocabulary), `chunk_index`, `processed_chunks`, and the attributes `n_ctx`, `n_vocab`,
`total_chunks` and `token_hashes`. Other datasets in the file are left alone.
"""

from __future__ import annotations

import argparse
import functools
import hashlib
import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, Literal

import numpy as np
from tqdm import tqdm

import h5writerd

DEFAULT_CONTEXT = 1024
DATASETS = ("logits", "chunk_index", "processed_chunks")


class Model:
    """A causal model. Its weights are loaded on first use, so a finished run starts quickly."""

    def __init__(self, name: str, device: str | None = None) -> None:
        import torch
        import transformers

        self.name = name
        self.device = device or ("cuda" if torch.cuda.is_available() else "cpu")
        self.tokenizer = transformers.AutoTokenizer.from_pretrained(name)
        config = transformers.AutoConfig.from_pretrained(name).get_text_config()
        self.vocabulary: int = config.vocab_size
        self.longest: int = getattr(config, "max_position_embeddings", None) or sys.maxsize

    @functools.cached_property
    def _network(self) -> Any:
        import transformers

        return transformers.AutoModelForCausalLM.from_pretrained(self.name).to(self.device).eval()

    def logits(self, tokens: list[int]) -> Any:
        """A tensor of shape (tokens, vocabulary)."""
        import torch

        network = self._network
        with torch.inference_mode():
            return network(torch.tensor([tokens], device=self.device), use_cache=False).logits[0]

    def windows(self, text: str, context: int | None) -> list[list[int]]:
        """Cuts a text into whole contexts. Each starts with BOS, if the tokenizer adds one."""
        tokens = self.tokenizer(text, add_special_tokens=False, verbose=False)["input_ids"]
        bos = self.tokenizer.bos_token_id
        start = [bos] if self.tokenizer("a")["input_ids"][0] == bos else []
        context = context or min(DEFAULT_CONTEXT, self.longest, len(start) + len(tokens))
        if context > self.longest:
            raise ValueError(f"{self.name} takes at most {self.longest} tokens: lower --context")
        step = context - len(start)
        if not 0 < step <= len(tokens):
            raise ValueError(f"the text's {len(tokens)} tokens make no context of {context}")
        if left := len(tokens) % step:
            print(f"The last {left} tokens fill no context and are left out.", file=sys.stderr)
        return [start + tokens[i : i + step] for i in range(0, len(tokens) - left, step)]


def read_text(path: str) -> str:
    try:
        text = Path(path).read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise ValueError(f"{path} is not UTF-8 (byte {error.start}): save it as UTF-8") from None
    if "\0" in text:
        raise ValueError(f"{path} has NUL bytes, as UTF-16 does: save it as UTF-8")
    if not text.strip():
        raise ValueError(f"{path} has no text")
    return text


def digest(tokens: list[list[int]]) -> str:
    """Stands for the tokens in a fingerprint."""
    return hashlib.sha256(json.dumps(tokens).encode()).hexdigest()


def token_hashes(windows: list[list[int]]) -> list[int]:
    return [int(digest([window])[:15], 16) for window in windows]


def check_tokens(store: h5writerd.Store, hashes: Sequence[int]) -> None:
    """Refuses a text that differs from the one that the run has had so far.

    A fingerprint never changes, so it cannot stand for a text that may grow.
    """
    known = store.attrs.get("token_hashes", [])
    for i, (old, new) in enumerate(zip(known, hashes, strict=False)):
        if old != new:
            raise ValueError(
                f"{store.status()['store']} was begun with other tokens in chunk {i}. "
                "Give it the same text, or choose another --out"
            )


def record_tokens(store: h5writerd.Store, hashes: Sequence[int]) -> None:
    if len(hashes) > len(store.attrs.get("token_hashes", [])):
        store.attrs["token_hashes"] = np.array(hashes, "int64")


def open_run(out: str, model: Model, windows: list[list[int]], overwrite: bool) -> h5writerd.Store:
    fingerprint = {"model": model.name, "context": len(windows[0])}
    try:
        return h5writerd.open(out, fingerprint=fingerprint, overwrite=overwrite)
    except h5writerd.Mismatch:
        # The fingerprint of an earlier version of this program has the first run's length in it.
        with h5writerd.open(out, readonly=True) as store:
            stored = store.status()["fingerprint"]
        match stored:
            case {"model": model.name, "shape": [int(length), *_], "tokens": tokens}:
                if tokens == digest(windows[:length]):
                    return h5writerd.open(out, fingerprint=stored)
        raise


def declare(
    store: h5writerd.Store,
    shape: tuple[int, int, int],
    dtype: str = "float32",
    compression: Literal["gzip", "zstd"] | None = None,
) -> None:
    total, context, vocabulary = shape
    so_far = store.status()["total"] or total  # so that a wrong dtype is refused before a resize
    store.require_dataset("logits", (so_far, context, vocabulary), dtype, compression=compression)
    store.require_dataset("chunk_index", (so_far,), "int64", fillvalue=-1)
    store.require_dataset("processed_chunks", (so_far,), "bool")
    if (have := store.committed("logits")) and have[-1] >= total:
        raise ValueError(
            f"{store.status()['store']} already has chunk {have[-1]}, and nothing was changed. "
            f"Give it text and --chunks for {have[-1] + 1} or more, or choose another --out"
        )
    if so_far != total:
        store.resize(total)
    for name, value in {"n_ctx": context, "n_vocab": vocabulary, "total_chunks": total}.items():
        if store.attrs.get(name) != value:
            store.attrs[name] = value


def fill(store: h5writerd.Store, logits_of: Callable[[int], Any]) -> int:
    """Computes and stores the missing chunks, and returns how many there were."""
    missing = store.missing(*DATASETS)
    total = len(store["logits"])
    for i in tqdm(missing, initial=total - len(missing), total=total, unit="chunk", disable=None):
        store.put(i, logits=logits_of(i), chunk_index=i, processed_chunks=True)
    store.flush()  # finish() would insist on other programs' datasets too
    return len(missing)


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be 1 or more")
    return int(text)


def model_parser(description: str | None, needs_model: bool = True) -> argparse.ArgumentParser:
    """The options that every example with a model has."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("--model", required=needs_model, metavar="NAME", help="hub name or folder")
    parser.add_argument("--text", required=needs_model, metavar="FILE", help="UTF-8 text")
    parser.add_argument("--out", required=True, metavar="FILE", help="or a daemon's address")
    parser.add_argument("--device", help="default: cuda if there is one, else cpu")
    return parser


def run(main: Callable[[], None]) -> None:
    """Runs an example, with a message in place of a traceback."""
    program = Path(sys.argv[0]).name
    try:
        main()
    except ModuleNotFoundError as error:
        sys.exit(f"{program}: {error}. `scripts/setup model` installs torch and transformers.")
    except (h5writerd.Error, OSError, ValueError) as error:
        sys.exit(f"{program}: {error}")
    except KeyboardInterrupt:
        print(f"{program}: interrupted. The same command goes on from here.", file=sys.stderr)
        sys.exit(130)


def main(argv: list[str] | None = None) -> None:
    parser = model_parser(__doc__)
    add = parser.add_argument
    add("--context", type=positive, help=f"tokens in a chunk (default: up to {DEFAULT_CONTEXT})")
    add("--chunks", type=positive, help="use only this many chunks of the text")
    add("--dtype", choices=["float32", "float16", "bfloat16"], default="float32")
    add("--compression", choices=["gzip", "zstd"], help="try --dtype float16 --compression zstd")
    add("--overwrite", action="store_true", help="discard all that the file holds")
    args = parser.parse_args(argv)

    text = read_text(args.text)
    model = Model(args.model, args.device)
    whole_text = model.windows(text, args.context)
    windows = whole_text[: args.chunks]
    hashes = token_hashes(windows)
    shape = (len(windows), len(windows[0]), model.vocabulary)
    with open_run(args.out, model, whole_text, args.overwrite) as store:
        check_tokens(store, hashes)
        declare(store, shape, args.dtype, args.compression)
        record_tokens(store, hashes)
        computed = fill(store, lambda i: model.logits(windows[i]))
        if left := store.missing():
            print(f"Other datasets of {args.out} still lack {len(left)} chunks.", file=sys.stderr)
    print(f"{args.out}: logits {shape}; {computed} of {len(windows)} chunks computed in this run")


if __name__ == "__main__":
    run(main)
