import numpy as np
import pandas as pd
import pytest
from scipy.special import ndtr, ndtri
from scipy.stats import binomtest
from sklearn.metrics import roc_auc_score

from probe.stats.decisions import same_different_metrics
from probe.stats.intervals import Units, difference, share
from tests.support import small_set


def decision_metrics(units, margins, labels, rows):
    return same_different_metrics(units, np.asarray(margins) > 0, labels, rows, margins)


def design(objects, trials):
    return small_set("NOISE", objects=objects, object_size=8).sample(trials).trials


def everything(trials):
    return np.ones(len(trials), bool)


@pytest.mark.parametrize(
    ("objects", "count", "spread"), [(100, 256, 1), (100, 6400, 1), (100, 1024, 2), (242, 256, 0.5)]
)
def test_intervals_cover_the_truth_when_objects_differ_in_difficulty(objects, count, spread):
    trials, rng = design(objects, count), np.random.default_rng(0)
    units, same = Units(trials), trials["label"].to_numpy() == 1
    a, b = pd.factorize(trials[["object_a", "object_b"]].to_numpy().ravel())[0].reshape(-1, 2).T
    deviation = np.hypot(1, spread)
    hits, false = ndtr(1.5 / deviation), ndtr(-1 / deviation)
    truth = {
        "accuracy": (hits + 1 - false) / 2,
        "auc": ndtr(2.5 / deviation / np.sqrt(2)),
        "p_same": (hits + false) / 2,
        "d_prime": ndtri(hits) - ndtri(false),
        "criterion": -(ndtri(hits) + ndtri(false)) / 2,
    }
    covered = []
    for _ in range(1000):
        matching, telling_apart = spread * rng.multivariate_normal([0, 0], [[1, 0.3], [0.3, 1]], objects).T
        signal = np.where(same, 1.5 + matching[a], -1 - (telling_apart[a] + telling_apart[b]) / np.sqrt(2))
        estimates = decision_metrics(units, signal + rng.normal(size=count), same, everything(trials))
        covered.append({name: estimates[name].low <= value <= estimates[name].high for name, value in truth.items()})
    coverage = pd.DataFrame(covered).mean()
    assert coverage.between(0.93, 0.98).all(), coverage


def test_the_closed_form_is_the_object_bootstrap():
    trials, rng = design(100, 6400), np.random.default_rng(0)
    a, b = pd.factorize(trials[["object_a", "object_b"]].to_numpy().ravel())[0].reshape(-1, 2).T
    ease = rng.random(100)
    correct = rng.random(6400) < (ease[a] + ease[b]) / 2
    draws = [
        np.average(correct, weights=np.where(a == b, w[a], w[a] * w[b])) for w in rng.exponential(size=(4000, 100))
    ]
    estimate = share(Units(trials), correct, everything(trials))
    assert np.sqrt(estimate.variance) == pytest.approx(np.std(draws), rel=0.1)


def test_values_agree_with_their_definitions():
    trials, rng = design(30, 200), np.random.default_rng(0)
    labels = trials["label"].to_numpy()
    margins = np.round(rng.normal(size=200) + labels)  # with ties, and zeros
    estimates = decision_metrics(Units(trials), margins, labels, everything(trials))
    hits, false = (ndtri(((margins[labels == k] > 0).sum() + 0.5) / 101) for k in (1, 0))
    assert estimates["auc"].value == pytest.approx(roc_auc_score(labels, margins))
    assert estimates["accuracy"].value == pytest.approx(np.mean((margins > 0) == labels))
    assert estimates["p_same"].value == pytest.approx(np.mean(margins > 0))
    assert estimates["d_prime"].value == pytest.approx(hits - false)
    assert estimates["criterion"].value == pytest.approx(-(hits + false) / 2)


@pytest.mark.parametrize(
    "answer", [lambda labels: labels - 0.5, lambda labels: 0.5 - labels, lambda labels: labels * 0 + 1]
)
def test_no_interval_is_a_point(answer):
    trials = design(100, 6400)
    for estimate in decision_metrics(
        Units(trials), answer(trials["label"]), trials["label"], everything(trials)
    ).values():
        assert estimate.low <= estimate.value <= estimate.high
        assert 0.01 < estimate.high - estimate.low < np.inf


def test_a_perfect_score_gets_the_binomial_bound_on_the_objects():
    trials = design(100, 6400)
    accuracy = decision_metrics(Units(trials), trials["label"] - 0.5, trials["label"], everything(trials))["accuracy"]
    assert (accuracy.low, accuracy.high) == pytest.approx(binomtest(100, 100).proportion_ci())


def test_without_objects_the_interval_is_wilsons_on_the_images():
    trials = pd.DataFrame({"trial": range(1000)})
    estimate = share(Units(trials), trials["trial"] < 700, everything(trials))
    assert (estimate.low, estimate.high) == pytest.approx(binomtest(700, 1000).proportion_ci(method="wilson"), abs=2e-4)


def test_a_paired_difference_is_sharper_than_its_parts():
    trials = design(100, 2000)
    easy = trials["object_a"] < "noise-0-0050"
    both = Units(trials), easy | (np.arange(2000) % 50 == 0), easy
    gain, alone = difference(*both, everything(trials)), share(both[0], easy, everything(trials))
    assert 0 < gain.low < gain.high < 0.03 < alone.high - alone.value


@pytest.mark.parametrize(("right", "levels"), [(2, 5), (1, 3), (6, 7)])
def test_objects_that_all_score_the_same_fraction_get_the_binomial_bound(right, levels):
    trials = pd.DataFrame({"object_a": np.repeat(range(12), levels), "level": np.tile(range(levels), 12)})
    estimate = share(Units(trials), trials["level"] < right, everything(trials))
    score, unmet = right / levels, binomtest(0, 12).proportion_ci().high
    assert (estimate.low, estimate.high) == pytest.approx((score * (1 - unmet), score + (1 - score) * unmet))
