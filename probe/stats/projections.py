"""Embeddings laid out in a plane."""

import warnings

import numpy as np
from threadpoolctl import threadpool_limits

from probe.arrays import Float32

LEAST_FOR_UMAP = 10


def pca(vectors: Float32) -> Float32:
    centred = vectors - vectors.mean(axis=0)
    left, lengths, _ = np.linalg.svd(centred, full_matrices=False)
    scores = (left * lengths)[:, :2]
    return np.pad(scores, ((0, 0), (0, 2 - scores.shape[1]))).astype(np.float32)


def umap(vectors: Float32) -> Float32:
    # numba sets OpenMP's thread count, which torch shares; the limiter puts it back. UMAP warns that a seed rules
    # out threads.
    with threadpool_limits(limits=None), warnings.catch_warnings(action="ignore"):
        from umap import UMAP  # it takes seconds to import

        mapper = UMAP(n_neighbors=min(15, len(vectors) - 1), init=pca(vectors), random_state=0)
        return np.asarray(mapper.fit_transform(vectors), np.float32)
