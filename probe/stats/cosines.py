"""Cosines between all pairs of embeddings, in memory that does not grow with the number of pairs."""

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.arrays import AnyFloat

BINS = 1000
BLOCK = 2048


def unit(embeddings: AnyFloat) -> AnyFloat:
    return embeddings / np.maximum(np.linalg.norm(embeddings, axis=1, keepdims=True), 1e-30)


def histogram(embeddings: AnyFloat) -> NDArray[np.int64]:
    """How many pairs fall in each of equal bins from -1 to 1."""
    vectors, counts = unit(embeddings).astype(np.float32), np.zeros(BINS, np.int64)
    for start in range(0, len(vectors), BLOCK):
        rows = vectors[start : start + BLOCK] * (BINS / 2)
        for other in range(start, len(vectors), BLOCK):
            block = rows @ vectors[other : other + BLOCK].T
            pairs = block[np.triu(np.ones(block.shape, bool), 1)] if other == start else block.ravel()
            counts += np.bincount((pairs + BINS / 2).clip(0, BINS - 1).astype(np.intp), minlength=BINS)
    return counts


def contributions(embeddings: AnyFloat, groups: pd.Series[str] | None = None) -> NDArray[np.float64]:
    """A value for each embedding. Their mean is the mean cosine of all pairs, apart from pairs within a group.

    An embedding is one of two in each of its pairs, so its departure from that mean counts twice. The values then
    also vary as much as the mean does, which gives it the right interval.
    """
    vectors = unit(embeddings.astype(float))
    codes = np.arange(len(vectors)) if groups is None else pd.factorize(groups)[0]
    within = np.zeros((codes.max() + 1, vectors.shape[1]))
    np.add.at(within, codes, vectors)
    totals = vectors @ vectors.sum(axis=0) - np.einsum("ij,ij->i", vectors, within[codes])
    partners = len(vectors) - np.bincount(codes)[codes]
    overall = totals.sum() / partners.sum()
    return overall + 2 * (totals - overall * partners) / partners.mean()
