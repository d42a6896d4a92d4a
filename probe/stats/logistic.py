"""Linear probes: scikit-learn's ridge-penalised logistic regression, with the penalty chosen on other objects."""

import warnings
from collections.abc import Sequence

import numpy as np
from scipy import special
lazy from sklearn.linear_model import LogisticRegression

from probe.arrays import Float32, Float64, Ints, Mask

PENALTIES = (10, 1, 1e-1, 1e-2, 1e-3, 1e-4, 1e-5)  # on half the squared weights, beside the mean loss
# The largest gradient at which a fit stops. Ranking the penalties needs less convergence than the probe itself.
TOLERANCE, TOLERANCE_TO_RANK = 1e-6, 1e-4


def fit_probe(features: Float32, labels: Ints, folds: Mask) -> Float32:
    """Weights on the raw features, then the bias. `folds` says which folds' objects each trial shows.

    With two classes it is [features + 1], for the margin of the higher label. With more it is [features + 1, classes],
    for the logits of the labels that occur, in rising order.
    """
    losses = np.zeros(len(PENALTIES))
    for fold in folds.T:
        losses += _held_out_losses(features, labels, fitting=~fold, checking=fold & (folds.sum(axis=1) == 1))
    best = losses.argmin() if losses.any() else len(PENALTIES) // 2
    [weights] = fit_path(features, labels, [PENALTIES[best]])
    return weights


def predict(weights: Float32, features: Float32) -> Float32:
    """Margins, [trials], for two classes. Logits, [trials, classes], for more."""
    return features @ weights[:-1] + weights[-1]


def fit_path(
    features: Float32, labels: Ints, penalties: Sequence[float], tolerance: float = TOLERANCE
) -> list[Float32]:
    """The weights for each penalty, standardising on these trials alone and weighting the classes equally."""
    centre, spread = features.mean(axis=0), features.std(axis=0)
    spread = np.where(spread > 1e-6 * abs(centre), spread, np.inf)  # a constant feature says nothing
    standard = (features - centre) / spread
    is_wide = standard.shape[1] > len(standard)
    design, mixing = _in_span_of_trials(standard) if is_wide else (standard, None)

    # Newton's steps suit correlated features better than L-BFGS does. Each penalty starts from the fit before it.
    regression = LogisticRegression(solver="newton-cg", tol=tolerance, warm_start=True)
    path = []
    for penalty in penalties:
        regression.alpha = penalty  # as the trials' weights sum to 1
        with warnings.catch_warnings(action="ignore"):  # the line search complains once fp32 can gain no more
            regression.fit(design, labels, sample_weight=_class_weights(labels))
        slopes = regression.coef_.T.astype(np.float32)
        if mixing is not None:
            slopes = standard.T @ (mixing @ slopes)
        raw = slopes / spread[:, None]
        weights = np.vstack([raw, regression.intercept_ - centre @ raw]).astype(np.float32)
        path.append(weights[:, 0] if weights.shape[1] == 1 else weights)
    return path


def _in_span_of_trials(standard: Float32) -> tuple[Float32, Float32]:
    """The same problem with a column for each trial, since ridge weights are a mixture of the trials' features.

    Also gives the matrix that turns weights on those columns into that mixture.
    """
    variances, vectors = np.linalg.eigh(standard @ standard.T)
    is_real = variances > max(1e-7 * variances.max(), 1e-12)  # the rest is rounding
    lengths = np.sqrt(np.where(is_real, variances, 0))
    to_mixture = vectors / np.where(is_real, lengths, np.inf)
    return vectors * lengths, to_mixture.astype(np.float32)


def _held_out_losses(features: Float32, labels: Ints, fitting: Mask, checking: Mask) -> Float64:
    """The cross-entropy under each penalty; zeros if these trials cannot rank them."""
    classes = np.unique(labels[fitting])
    checking = checking & np.isin(labels, classes)  # no penalty helps with a class that the fit never saw
    if len(np.unique(labels[checking])) < 2:
        return np.zeros(len(PENALTIES))
    held_out, truth = features[checking], np.searchsorted(classes, labels[checking])
    path = fit_path(features[fitting], labels[fitting], PENALTIES, TOLERANCE_TO_RANK)
    return np.array([_cross_entropy(predict(weights, held_out), truth) for weights in path])


def _cross_entropy(scores: Float32, truth: Ints) -> float:
    logits = np.column_stack([np.zeros_like(scores), scores]) if scores.ndim == 1 else scores
    surprise = -special.log_softmax(logits.astype(float), axis=1)[np.arange(len(truth)), truth]
    return float(_class_weights(truth) @ surprise)


def _class_weights(labels: Ints) -> Float32:
    """For each trial. They sum to 1, and each class has an equal part."""
    _, position, counts = np.unique(labels, return_inverse=True, return_counts=True)
    return (1 / (len(counts) * counts[position])).astype(np.float32)
