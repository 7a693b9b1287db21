#!/usr/bin/env python3
"""Measures the KL divergence between two models, keeping only the latest chunks of logits.

--out gets `kl`, for every token of the text. --recent gets both models' logits, to look into,
and never holds more than --keep chunks, however long the text is.
"""

from __future__ import annotations

from dump_logits import Model, digest, model_parser, positive, read_text, run
from tqdm import tqdm

import h5writerd


def main(argv: list[str] | None = None) -> None:
    parser = model_parser(__doc__)
    parser.add_argument("--other", required=True, metavar="NAME", help="the model to compare")
    parser.add_argument("--recent", required=True, metavar="FILE", help="the store of logits")
    parser.add_argument("--keep", type=positive, default=2, help="default: %(default)s")
    parser.add_argument("--context", type=positive, help="tokens in a chunk")
    args = parser.parse_args(argv)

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


if __name__ == "__main__":
    run(main)
