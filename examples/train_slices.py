#!/usr/bin/env python3
"""Trains on random slices of a file of logits, which may be far larger than memory.

The model is a low-rank bottleneck that learns to reproduce the stored distributions. DataLoader
workers share one h5writerd.Reader, and nothing that they read stays in the page cache.
"""

from __future__ import annotations

import argparse
from typing import Any

import numpy as np
import torch
from dump_logits import positive, run

import h5writerd


class Slices:
    """Item n is a run of tokens from a random chunk, the same in any worker."""

    def __init__(self, logits: Any, tokens: int, count: int) -> None:
        self.logits, self.tokens, self.count = logits, min(tokens, logits.shape[1]), count

    def __len__(self) -> int:
        return self.count

    def __getitem__(self, n: int) -> Any:
        random = np.random.default_rng(n)
        chunk = random.integers(len(self.logits))
        start = random.integers(self.logits.shape[1] - self.tokens + 1)
        return self.logits[chunk, start : start + self.tokens]


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", help="as dump_logits.py writes it")
    parser.add_argument("--steps", type=positive, default=100)
    parser.add_argument("--tokens", type=positive, default=64, help="in a slice")
    parser.add_argument("--rank", type=positive, default=32)
    parser.add_argument("--workers", type=int, default=2)
    args = parser.parse_args(argv)

    torch.manual_seed(0)
    with h5writerd.Reader(args.file) as reader:
        if "h5writerd_missing" in reader.attrs:
            raise ValueError(f"{args.file} has missing chunks: finish its run first")
        slices = Slices(reader["logits"], args.tokens, args.steps)
        width = slices.logits.shape[2]
        model = torch.nn.Sequential(
            torch.nn.Linear(width, args.rank), torch.nn.Linear(args.rank, width)
        )
        optimizer = torch.optim.Adam(model.parameters(), lr=0.01)
        loader = torch.utils.data.DataLoader(slices, batch_size=None, num_workers=args.workers)
        for step, logits in enumerate(loader, 1):
            target = logits.float().softmax(-1)
            guess = model(target).log_softmax(-1)
            loss = torch.nn.functional.kl_div(guess, target, reduction="batchmean")
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            if step in (1, args.steps) or step % 10 == 0:
                print(f"step {step}: loss {loss.item():.4f}")


if __name__ == "__main__":
    run(main)
