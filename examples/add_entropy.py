#!/usr/bin/env python3
"""A second pass: adds `entropy`, for every token, to a file of dump_logits.py. It runs no model.

Run it again after an interruption, or after the dump has been extended.
"""

from __future__ import annotations

import argparse

from dump_logits import run
from stored_logits import entropy

import h5writerd


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", metavar="FILE", help="or a daemon's address")
    args = parser.parse_args(argv)

    # Read-only first, so that a misspelt name makes no new store.
    with h5writerd.open(args.file, readonly=True) as dump, h5writerd.open(args.file) as store:
        logits = dump["logits"]
        store.require_dataset("entropy", logits.shape[:2], "float32")
        dumped = store.committed("logits")
        wanted = [i for i in store.missing("entropy") if i in dumped]
        for i in wanted:
            store.put(i, entropy=entropy(logits, i))
        print(f"{args.file}: entropy of {len(wanted)} chunks computed in this run")
        store.finish()  # names the chunks that are left, if the dump is not finished


if __name__ == "__main__":
    run(main)
