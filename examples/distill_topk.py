#!/usr/bin/env python3
"""Stores a teacher model's top-k log-probabilities for distillation, a chunk for each line.

Lines differ in length, so the datasets are ragged: `tokens_spans[i]` gives the rows of line i
in `tokens`, and likewise for `top_ids` and `top_logprobs`.
"""

from __future__ import annotations

from dump_logits import Model, digest, model_parser, positive, read_text, run
from tqdm import tqdm

import h5writerd


def main(argv: list[str] | None = None) -> None:
    parser = model_parser(__doc__)
    parser.add_argument("-k", type=positive, default=32, help="default: %(default)s")
    args = parser.parse_args(argv)

    lines = [line for line in read_text(args.text).split("\n") if line.strip()]
    teacher = Model(args.model, args.device)
    samples = teacher.tokenizer(lines, verbose=False)["input_ids"]
    if (longest := max(map(len, samples))) > teacher.longest:
        raise ValueError(f"{args.text} has a line of {longest} tokens, over {teacher.longest}")
    k = min(args.k, teacher.vocabulary)

    fingerprint = {"teacher": args.model, "k": k, "tokens": digest(samples)}
    with h5writerd.open(args.out, total=len(samples), fingerprint=fingerprint) as store:
        store.require_dataset("tokens", (None,), "int32", rows="ragged", compression="gzip")
        store.require_dataset("top_ids", (None, k), "int32", rows="ragged", compression="gzip")
        store.require_dataset("top_logprobs", (None, k), "float16", rows="ragged")
        for i in tqdm(store.missing(), unit="line", disable=None):
            top = teacher.logits(samples[i]).float().log_softmax(-1).topk(k)
            # submit lets the model go on while the chunk becomes durable.
            store.submit(i, tokens=samples[i], top_ids=top.indices, top_logprobs=top.values)
        store.finish()
    print(f"{args.out}: the top {k} for {sum(map(len, samples))} tokens in {len(samples)} lines")


if __name__ == "__main__":
    run(main)
