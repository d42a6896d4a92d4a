"""Linear probes: ridge-penalised logistic regression, with the penalty chosen on other objects."""

import numpy as np
from numpy.typing import NDArray
from scipy import special

from probe.arrays import Float32

PENALTIES = np.logspace(1, -5, 7, dtype=np.float32)  # on half the squared weights, beside the mean loss
# Ranking the penalties needs less convergence than the probe itself.
ITERATIONS, ITERATIONS_TO_RANK = 500, 120


def fit_probe(features: Float32, labels: NDArray[np.integer], folds: NDArray[np.bool_]) -> Float32:
    """Weights on the raw features, then the bias. `folds` says which folds' objects each trial shows."""
    losses = np.zeros(len(PENALTIES))
    for fold in folds.T:
        fitting, checking = ~fold, fold & (folds.sum(axis=1) == 1)
        if len(set(labels[fitting])) == len(set(labels[checking])) == 2:
            margins = predict(
                fit_path(features[fitting], labels[fitting], PENALTIES, ITERATIONS_TO_RANK), features[checking]
            )
            signs = 1 - 2 * labels[checking, None]
            losses += _class_weights(labels[checking]) @ np.logaddexp(0, signs * margins)
    best = losses.argmin() if losses.any() else len(PENALTIES) // 2
    return fit_path(features, labels, PENALTIES[best : best + 1])[:, 0]


def predict(weights: Float32, features: Float32) -> Float32:
    return features @ weights[:-1] + weights[-1]


def fit_path(
    features: Float32, labels: NDArray[np.integer], penalties: Float32, iterations: int = ITERATIONS
) -> Float32:
    """[features + 1, penalties], standardising on these trials alone and weighting the two classes equally.

    All penalties share one eigendecomposition. In its basis, Böhning's bound on the curvature is diagonal, and
    makes each accelerated gradient step nearly a Newton step.
    """
    centre, spread = features.mean(axis=0), features.std(axis=0)
    spread = np.where(spread > 1e-6 * abs(centre), spread, np.inf)  # a constant feature says nothing
    standard, weights = (features - centre) / spread, _class_weights(labels)[:, None]
    offset = (weights * standard).sum(axis=0)
    variances, basis = _principal_axes((standard - offset) * np.sqrt(weights))
    design = np.hstack([(standard - offset) @ basis, np.ones((len(features), 1), np.float32)])
    ridge = np.outer(np.append(np.ones_like(variances), 0), penalties).astype(np.float32)
    step = (1 / (np.append(variances, 1)[:, None] / 4 + ridge)).astype(np.float32)

    targets = labels[:, None].astype(np.float32)
    current = ahead = np.zeros_like(ridge)
    age = np.zeros_like(penalties)
    for _ in range(iterations):
        gradient = design.T @ (weights * (special.expit(design @ ahead) - targets)) + ridge * ahead
        following = ahead - step * gradient
        age = np.where((gradient * (following - current)).sum(axis=0) > 0, 0, age + 1)  # restart when it overshoots
        current, ahead = following, following + age / (age + 3) * (following - current)

    slopes = basis @ current[:-1]
    raw = slopes / spread[:, None]
    return np.vstack([raw, current[-1] - offset @ slopes - centre @ raw]).astype(np.float32)


def _principal_axes(data: Float32) -> tuple[Float32, Float32]:
    """Through the smaller of the two Gram matrices."""
    wide = data.shape[1] > len(data)
    variances, vectors = np.linalg.eigh(data @ data.T if wide else data.T @ data)
    kept = variances > max(1e-7 * variances.max(), 1e-12)
    variances, vectors = variances[kept], vectors[:, kept]
    return variances, data.T @ vectors / np.sqrt(variances) if wide else vectors


def _class_weights(labels: NDArray[np.integer]) -> Float32:
    return (0.5 / np.bincount(labels)[labels]).astype(np.float32)
