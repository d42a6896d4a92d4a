"""The cosines of all pairs of embeddings. The rate is in embeddings a second."""

import numpy as np
from scipy.spatial.distance import pdist

from benchmarks.timing import rate
from probe.analyses import cosines


def ours(count: int) -> float:
    embeddings = _embeddings(count)
    return rate(lambda: (cosines.histogram(embeddings), cosines.contributions(embeddings)), count, 0, 1)


def scipy_pdist(count: int) -> float:
    embeddings = _embeddings(count)
    return rate(lambda: np.histogram(1 - pdist(embeddings, "cosine"), cosines.BINS, (-1, 1)), count, 0, 1)


def _embeddings(count: int) -> np.ndarray:
    return np.random.default_rng(0).standard_normal((count, 512), np.float32) + 1
