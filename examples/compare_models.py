#!/usr/bin/env python3
"""Measures the KL divergence between two models. --out gets `kl`, for every token of the text.

With --follow, it reads two runs of dump_logits.py as they are written, and prints the mean so far
after each chunk. It may be started before them.

Otherwise it runs --model and --other itself. --recent then gets both models' logits, to look into,
and never holds more than --keep chunks, however long the text is.
"""

from __future__ import annotations

import argparse
import contextlib
import sys
import time

from dump_logits import (
    Model,
    check_tokens,
    digest,
    model_parser,
    positive,
    read_text,
    record_tokens,
    run,
)
from stored_logits import kl_divergence
from tqdm import tqdm

import h5writerd


def open_when_there(target: str) -> h5writerd.Store:
    said = False
    while True:
        try:
            return h5writerd.open(target, readonly=True)
        except h5writerd.Unavailable as error:
            if not said:
                print(f"Waiting for {target} ({error})", file=sys.stderr)
            said = True
            time.sleep(0.2)


def await_chunk(dumps: list[h5writerd.Store], i: int) -> bool:
    """Waits until both have chunk i. Returns False if one of the runs ends before it."""
    return all(next(dump.follow("logits", start=i), None) == i for dump in dumps)


def common_tokens(dumps: list[h5writerd.Store]) -> list[int]:
    """The hashes of the chunks that both runs have planned. Each must be the same in both."""
    first, second = (list(dump.attrs.get("token_hashes", [])) for dump in dumps)
    for i, (one, other) in enumerate(zip(first, second, strict=False)):
        if one != other:
            raise ValueError(
                f"the two runs have different tokens in chunk {i}. "
                "They need the same text, tokenizer and --context"
            )
    return first[: len(second)]


def compare_dumps(dumps: list[h5writerd.Store], out: str) -> None:
    if not await_chunk(dumps, 0):
        raise ValueError("one of the runs has no chunks")
    base, other = (dump["logits"] for dump in dumps)
    if base.shape[1:] != other.shape[1:]:
        raise ValueError(f"the runs' chunks differ: {base.shape[1:]} and {other.shape[1:]}")
    if not common_tokens(dumps):  # before --out is made
        print("A run has no token_hashes, so the texts are taken to be the same.", file=sys.stderr)
    runs = [[dump.status()["fingerprint"], str(dump["logits"].dtype)] for dump in dumps]

    with h5writerd.open(out, fingerprint={"runs": runs}) as results:
        length = results.status()["total"] or min(len(base), len(other))
        kl = results.require_dataset("kl", (length, base.shape[1]), "float32")
        means = [kl[i].mean(dtype="float64") for i in results.committed("kl")]
        while True:  # either run may be resized at any time
            total, hashes = min(len(base), len(other)), common_tokens(dumps)
            check_tokens(results, hashes)
            if total != len(kl):
                results.resize(total)
            record_tokens(results, hashes)
            if not (missing := results.missing("kl")):
                break
            if not await_chunk(dumps, i := missing[0]):
                continue
            values = kl_divergence(base, other, i).astype("float32")
            # This raises if a run was rolled back while we read it.
            if await_chunk(dumps, i) and common_tokens(dumps) == hashes:
                results.put(i, kl=values)
                means.append(values.mean(dtype="float64"))
                so_far = sum(means) / len(means)
                print(f"{len(means)} of {total} chunks: mean KL {so_far:.6f}", flush=True)
        if len(base) != len(other):
            print(f"Only the {total} chunks that both runs have were compared.", file=sys.stderr)
    print(f"mean KL divergence: {sum(means) / len(means):.6f} nats a token")


def run_both_models(args: argparse.Namespace) -> None:
    text = read_text(args.text)
    base, other = Model(args.model, args.device), Model(args.other, args.device)
    if base.tokenizer.get_vocab() != other.tokenizer.get_vocab():
        raise ValueError(f"{args.model} and {args.other} have different vocabularies")
    windows = base.windows(text, args.context)
    shape = (len(windows), len(windows[0]), base.vocabulary)

    fingerprint = {"models": [args.model, args.other], "tokens": digest(windows)}
    # drop takes a chunk out of every dataset, so what must stay has a store of its own.
    with (
        h5writerd.open(args.out, fingerprint=fingerprint) as results,
        h5writerd.open(args.recent, fingerprint=fingerprint) as recent,
    ):
        kl = results.require_dataset("kl", shape[:2], "float32")
        recent.require_dataset("base", shape, "float32")
        recent.require_dataset("other", shape, "float32")
        for i in tqdm(results.missing(), unit="chunk", disable=None):
            p, q = base.logits(windows[i]).float(), other.logits(windows[i]).float()
            for old in recent.committed():
                if not i - args.keep < old <= i:
                    recent.drop(old)
            recent.put(i, base=p, other=q, replace=True)
            p, q = p.log_softmax(-1), q.log_softmax(-1)
            kl[i] = (p.exp() * (p - q)).sum(-1)  # last, so a crash repeats the steps above
        results.finish()
        print(f"mean KL divergence: {kl[:].mean():.6f} nats a token")


def main(argv: list[str] | None = None) -> None:
    parser = model_parser(__doc__, needs_model=False)
    add = parser.add_argument
    add("--follow", nargs=2, metavar=("BASE", "OTHER"), help="two files or addresses of logits")
    add("--other", metavar="NAME", help="the model to compare")
    add("--recent", metavar="FILE", help="the store of logits")
    add("--keep", type=positive, default=2, help="default: %(default)s")
    add("--context", type=positive, help="tokens in a chunk")
    args = parser.parse_args(argv)

    own = [getattr(args, name) for name in ("model", "other", "text", "recent")]
    if args.follow and not any([*own, args.context, args.device]):
        with contextlib.ExitStack() as stack:
            dumps = [stack.enter_context(open_when_there(each)) for each in args.follow]
            compare_dumps(dumps, args.out)
    elif all(own) and not args.follow:
        run_both_models(args)
    else:
        parser.error("give either --follow, or all of --model, --other, --text and --recent")


if __name__ == "__main__":
    run(main)
