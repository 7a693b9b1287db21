#!/usr/bin/env python3
"""Embeds each line of a text whose length is not known ahead, such as a pipe (--text /dev/stdin).

Row i of `embeddings` belongs to line i. After an interruption, give it the same input again,
with any --batch.
Try --model sentence-transformers/all-MiniLM-L6-v2.
"""

from __future__ import annotations

import itertools
from typing import Any

import torch
import transformers
from dump_logits import model_parser, positive, run
from tqdm import tqdm

import h5writerd


def embed_batch(tokenizer: Any, model: Any, lines: list[str]) -> Any:
    """The mean over each line's tokens, scaled to length 1."""
    batch = tokenizer(lines, padding=True, truncation=True, return_tensors="pt").to(model.device)
    if not batch["input_ids"].numel():  # blank lines only, which a model cannot take
        return torch.zeros(len(lines), model.config.hidden_size, device=model.device)
    with torch.inference_mode():
        states = model(**batch).last_hidden_state * batch["attention_mask"].unsqueeze(-1)
    return torch.nn.functional.normalize(states.sum(1))


def embed(tokenizer: Any, model: Any, lines: list[str], batch: int) -> Any:
    starts = range(0, len(lines), batch)
    return torch.cat([embed_batch(tokenizer, model, lines[at : at + batch]) for at in starts])


def main(argv: list[str] | None = None) -> None:
    parser = model_parser(__doc__)
    parser.add_argument("--batch", type=positive, default=64, help="lines to embed at a time")
    args = parser.parse_args(argv)

    tokenizer = transformers.AutoTokenizer.from_pretrained(args.model)
    model = transformers.AutoModel.from_pretrained(args.model).eval()
    model.to(args.device or ("cuda" if torch.cuda.is_available() else "cpu"))

    with (
        open(args.text, encoding="utf-8-sig") as text,
        h5writerd.open(args.out, fingerprint={"model": args.model, "text": args.text}) as store,
    ):
        shape = (None, model.config.hidden_size)
        # The first run's batch sets the size of a chunk. A smaller one then fills it in parts.
        rows = store["embeddings"].rows if "embeddings" in store else args.batch
        store.require_dataset("embeddings", shape, "float32", rows=rows)
        done = store.committed()  # missing() needs a total
        chunks = iter(lambda: [line.strip() for line in itertools.islice(text, rows)], [])
        total = 0
        for lines in tqdm(chunks, unit="chunk", disable=None):
            if total not in done:
                store.submit(total, embeddings=embed(tokenizer, model, lines, args.batch))
            total += 1
        store.finish(total)
        print(f"{args.out}: embeddings {store['embeddings'].shape}")


if __name__ == "__main__":
    run(main)
