"""Arithmetic on the logits that dump_logits.py has stored. It needs only numpy."""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

import h5writerd

SLAB_VALUES = 1 << 23


def log_probabilities(logits: h5writerd.Dataset, chunk: int) -> Iterator[NDArray[np.float64]]:
    """The log-softmax of a stored chunk, some tokens at a time, since all may not fit in memory."""
    _, context, vocabulary = logits.shape
    step = max(1, SLAB_VALUES // vocabulary)
    for start in range(0, context, step):
        slab = logits[chunk, start : start + step].astype(np.float64)
        slab -= slab.max(-1, keepdims=True)
        yield slab - np.log(np.exp(slab).sum(-1, keepdims=True))


def expectation(log_p: NDArray[np.float64], values: NDArray[np.float64]) -> Any:
    """For each token. What has no probability counts for nothing, even if it is infinite."""
    return (np.exp(log_p) * np.where(np.isneginf(log_p), 0, values)).sum(-1)


def entropy(logits: h5writerd.Dataset, chunk: int) -> Any:
    """For each token of the chunk, in nats."""
    return np.concatenate([expectation(p, -p) for p in log_probabilities(logits, chunk)])


def kl_divergence(base: h5writerd.Dataset, other: h5writerd.Dataset, chunk: int) -> Any:
    """KL(base ‖ other) for each token of the chunk, in nats."""
    slabs = zip(log_probabilities(base, chunk), log_probabilities(other, chunk), strict=True)
    with np.errstate(invalid="ignore"):  # both may give a token a logit of -inf
        return np.concatenate([expectation(p, p - q) for p, q in slabs])
