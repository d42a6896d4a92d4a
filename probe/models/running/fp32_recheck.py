"""Decisions that half precision might have turned are made again in fp32."""

from collections.abc import Callable

import numpy as np

from probe.arrays import Float32, Indices
from probe.models.running.network import Network
from probe.models.running.resizing import Images
from probe.models.running.runner import Runner
from probe.models.sites import EMBEDDING

# A trial's lead is its best score minus its second best. Rounding errors are heavy-tailed, and largest where the
# model is least sure. So the CHECKED smallest leads are scored again in fp32, and then all within a band (a share of
# the leads' own scale), held between two multiples of the largest error that has been met.
CHECKED = 16
BAND = 0.3
LEAST_MULTIPLE, MOST_MULTIPLE = 4, 16


def settled_scores(
    network: Network, images: Images, score: Callable[[Float32], Float32], band: float = BAND
) -> Float32:
    """[images, choices]: what `score` makes of the backbone's outputs, which for close calls are those of fp32."""
    runtime = network.runtime if len(images) > CHECKED else network.runtime.exact  # so few would all be scored again
    scores = score(Runner(network, runtime).run(images)[EMBEDDING])
    if runtime.precision != "fp32":
        exact = Runner(network, runtime.exact)
        settle(scores, lambda rows: score(exact.run(images, rows)[EMBEDDING]), band)
    return scores


def settle(scores: Float32, exactly: Callable[[Indices], Float32], band: float) -> None:
    """Replaces the doubtful rows of `scores` with `exactly(rows)`."""
    best_two = np.argsort(scores, axis=1)[:, -2:]
    rounded_leads = _leads(scores, best_two)
    distances = _zero_unless_finite(rounded_leads)  # so one that overflowed is scored again too
    usual_width = band * np.quantile(distances, 0.95)

    is_settled = np.zeros(len(scores), bool)
    doubtful = np.argsort(distances)[:CHECKED]
    largest_error = 0.0
    while len(doubtful):
        scores[doubtful] = exactly(doubtful)
        is_settled[doubtful] = True
        errors = abs(_leads(scores[doubtful], best_two[doubtful]) - rounded_leads[doubtful])
        largest_error = max(largest_error, float(_zero_unless_finite(errors).max()))
        width = np.clip(usual_width, LEAST_MULTIPLE * largest_error, MOST_MULTIPLE * largest_error)
        doubtful = np.flatnonzero((distances <= width) & ~is_settled)


def _leads(scores: Float32, best_two: Indices) -> Float32:
    second, best = np.take_along_axis(scores, best_two, axis=1).T
    return best - second


def _zero_unless_finite(values: Float32) -> Float32:
    return np.where(np.isfinite(values), values, 0)
