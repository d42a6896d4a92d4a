"""Cosines between all pairs of embeddings, in memory that does not grow with the number of pairs."""

from itertools import product
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.arrays import AnyFloat, Float64, Ints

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
            counts += _binned(pairs)
    return counts


def _binned(scaled: AnyFloat) -> NDArray[np.int64]:
    """Of cosines that were multiplied by half the number of bins."""
    return np.bincount((scaled + BINS / 2).clip(0, BINS - 1).astype(np.intp), minlength=BINS)


def mean_and_deviation(embeddings: AnyFloat) -> tuple[float, float]:
    """Of the cosines of all pairs."""
    vectors, pairs = unit(embeddings.astype(float)), len(embeddings) * (len(embeddings) - 1)
    with_itself = (vectors**2).sum(axis=1)
    products = vectors @ vectors.T if len(vectors) < vectors.shape[1] else vectors.T @ vectors  # of equal norm
    mean = ((vectors.sum(axis=0) ** 2).sum() - with_itself.sum()) / pairs
    mean_square = ((products**2).sum() - (with_itself**2).sum()) / pairs
    return float(mean), float(np.sqrt(max(mean_square - mean**2, 0)))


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
    return terms(totals, partners)


def terms(totals: AnyFloat, partners: AnyFloat | Ints) -> Float64:
    """The `contributions`, from the sum of each embedding's cosines and their number."""
    overall = totals.sum() / partners.sum()
    return overall + 2 * (totals - overall * partners) / partners.mean()


class ByClass(NamedTuple):
    """Its axes of two are within a class, and between classes."""

    totals: Float64  # [2, embeddings]: the sum of each one's cosines
    partners: Float64  # [2, embeddings]: their number
    histograms: Ints  # [2, BINS]
    matrix: Float64  # [classes, classes]: the mean cosine, or NaN where there is no pair


def by_class(embeddings: AnyFloat, labels: Ints, classes: int, objects: Ints) -> ByClass:
    """`objects` is [embeddings, slots]. Pictures that share one are alike whatever their class, so they are no pair."""
    vectors, size = unit(embeddings).astype(np.float32), len(embeddings)
    totals, partners, histograms = np.zeros((2, size)), np.zeros((2, size)), np.zeros((2, BINS), np.int64)
    sums, counts = np.zeros(classes**2), np.zeros(classes**2)
    step = max(1, BLOCK**2 // (4 * size))
    for start in range(0, size, step):
        rows = slice(start, start + step)
        block = vectors[rows] @ vectors.T
        is_pair = np.ones(block.shape, bool)
        for mine, theirs in product(objects[rows].T, objects.T):
            is_pair &= mine[:, None] != theirs
        is_alike = labels[rows, None] == labels
        for kind, chosen in enumerate((is_pair & is_alike, is_pair & ~is_alike)):
            totals[kind, rows] = block.sum(axis=1, where=chosen, dtype=float)
            partners[kind, rows] = chosen.sum(axis=1)
            histograms[kind] += _binned(block[np.triu(chosen, start + 1)] * (BINS / 2))
        cells = (labels[rows, None] * classes + labels)[is_pair]
        sums += np.bincount(cells, block[is_pair], classes**2)
        counts += np.bincount(cells, minlength=classes**2)
    matrix = sums / np.where(counts > 0, counts, np.nan)
    return ByClass(totals, partners, histograms, matrix.reshape(classes, classes))
