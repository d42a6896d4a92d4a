"""What is computed from embeddings: the probes of every layer, and the cosines of all pairs."""

import warnings
from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
from scipy.spatial.distance import pdist

import probe
from benchmarks.bench import MODELS, Bench
from benchmarks.timing import Comparison, Reading, once
from probe.analyses.sections.probe_fitting import FOLDS
from probe.stats import cosines as all_pairs
from probe.stats import logistic
from probe.stats.folds import object_folds

TEST_TRIALS = 256


def probes(bench: Bench) -> Iterator[Comparison]:
    """On the same features of the pretrained model, for SQU. probe itself calls scikit-learn's `LogisticRegression`."""
    ways = {"LogisticRegressionCV": _documented, "LogisticRegressionCV tuned": _tuned, "probe": _ours}
    for architecture in MODELS:
        for count in (128, 1024):
            _features(bench, architecture, count)  # into the cache, so that no case's memory includes the passes
            cases = {way: partial(_fitting, bench, architecture, count, fit) for way, fit in ways.items()}
            yield Comparison(f"Probes of every layer, {architecture}, {count:,} trials", cases)


def cosines(_: Bench) -> Iterator[Comparison]:
    cases = {"SciPy, 6,400": partial(_cosines, 6400, _pdist)}
    cases |= {f"probe, {count:,}": partial(_cosines, count, _blocked) for count in (6400, 64_000)}
    yield Comparison("Cosines of all pairs of embeddings", cases)


def _features(bench: Bench, architecture: str, count: int):
    model, whole = probe.load(MODELS[architecture], device=bench.device), probe.stimuli.load("SQU")
    parts = whole.split("train").sample(1024), whole.split("val").sample(TEST_TRIALS)
    parts = parts[0].where(np.arange(1024) < count), parts[1]
    return [(part.trials, list(model.features(part, model.layers).values())) for part in parts]


def _fitting(bench: Bench, architecture: str, count: int, fit: Callable) -> Reading:
    (fitting, layers), (testing, test_layers) = _features(bench, architecture, count)
    labels, folds = fitting["label"].to_numpy(), object_folds(fitting, FOLDS)
    with warnings.catch_warnings(action="ignore"):  # that scikit-learn has not converged
        fit(layers[0][:, :4], labels, folds)  # imports
        reading = once(lambda: [fit(features, labels, folds) for features in layers])
    pairs = zip(reading.answer, test_layers, strict=True)
    accuracy = np.mean([(margins(features) > 0) == testing["label"] for margins, features in pairs])
    return Reading(reading.seconds, remark=f"{accuracy:.1%} right")


def _ours(features, labels, folds) -> Callable:
    return partial(logistic.predict, logistic.fit_probe(features, labels, folds))


def _documented(features, labels, _, **options) -> Callable:
    from sklearn.linear_model import LogisticRegressionCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import StandardScaler

    return make_pipeline(StandardScaler(), LogisticRegressionCV(**options)).fit(features, labels).decision_function


def _tuned(features, labels, folds) -> Callable:
    """With probe's own folds and penalties, which are fewer, and one thread, which suits matrices so small."""
    from threadpoolctl import threadpool_limits

    splits = [(np.flatnonzero(~fold), np.flatnonzero(fold & (folds.sum(axis=1) == 1))) for fold in folds.T]
    strengths = [penalty * len(labels) for penalty in logistic.PENALTIES]
    with threadpool_limits(1):
        return _documented(features, labels, folds, cv=splits, alphas=strengths, scoring="neg_log_loss")


def _cosines(count: int, compute: Callable) -> Reading:
    embeddings = np.random.default_rng(0).standard_normal((count, 512), np.float32) + 1
    return once(lambda: compute(embeddings), count)._replace(answer=None)


def _blocked(embeddings):
    return all_pairs.histogram(embeddings), all_pairs.contributions(embeddings)


def _pdist(embeddings):
    return np.histogram(1 - pdist(embeddings, "cosine"), all_pairs.BINS, (-1, 1))
