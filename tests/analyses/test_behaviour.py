"""Generalization, alignment and bias, on observers whose mechanism is known."""

import re

import numpy as np
import pandas as pd
import pytest

import probe
from probe import analyses
from probe.errors import Unsuitable
from probe.stats.folds import best_threshold, thresholds_from_other_objects
from tests.support import TINY_CNN, figures_in, matches, planted, small_set, value


def corners(image):
    """Of the two tiles: the block figures start 8 px inside theirs."""
    return np.array([(rows.start - 8, columns.start - 8) for rows, columns in figures_in(image)])


def sees_only_when(condition):
    return planted(lambda image: matches(image) - 0.5 if condition(corners(image)) else 1)


def test_a_misplaced_threshold_is_told_from_a_real_failure(objects_folder):
    misplaced = analyses.generalization(planted(lambda image: matches(image) + 1), objects_folder, trials=96)
    assert [value(misplaced, "all", metric) for metric in ("accuracy", "auc", "refit_accuracy")] == [0.5, 1, 1]
    assert [value(misplaced, "all", f"margin_{label}") for label in ("same", "different")] == [2, 1]
    assert misplaced.tables["confusion"].iloc[:, 2:].to_numpy().tolist() == [[48, 0], [48, 0]]
    assert re.search("threshold.* 100%", misplaced.finding)

    blind = analyses.generalization(planted(lambda image: 1 + corners(image).sum() % 17), objects_folder, trials=400)
    assert value(blind, "all", "refit_gain", "low") < 0
    assert "threshold" not in blind.finding


def test_a_threshold_gains_nothing_from_unbalanced_labels(objects_folder):
    stimuli = probe.stimuli.load(objects_folder).sample(240)
    probe.stimuli.export(stimuli.where((stimuli.trials["label"] == 1) | (stimuli.trials.index < 60)), "out")
    result = analyses.generalization(planted(lambda image: corners(image).sum() % 17 - 12.5), "out")
    assert "threshold" not in result.finding
    assert "80%" in result.tables["stimuli"]["notes"].item()


def test_a_threshold_never_sees_the_objects_that_it_judges():
    trials = small_set("NOISE", objects=20).sample(200).trials
    scores, mine = np.random.default_rng(0).normal(size=200), trials["object_a"][0]
    shown = (trials[["object_a", "object_b"]] == mine).any(axis=1)
    before, after = (thresholds_from_other_objects(trials, s, trials["label"]) for s in (scores, scores + 9 * shown))
    assert np.array_equal(before[shown], after[shown])
    assert not np.array_equal(before, after)


@pytest.mark.parametrize("seed", range(5))
def test_the_best_threshold_is_the_best(seed):
    rng = np.random.default_rng(seed)
    scores, targets = rng.integers(8, size=30), rng.random(30) < 0.5
    reachable = max(np.mean((scores > cut) == targets) for cut in range(-1, 8))
    assert np.mean((scores > best_threshold(scores, targets)) == targets) == reachable


@pytest.mark.parametrize(
    ("condition", "effects", "causes"),
    [
        (lambda xy: True, [0, 0], []),
        (lambda xy: not (xy % 16).any(), [0.5, 0], ["grid"]),
        (lambda xy: not ((xy[0] - xy[1]) % 16).any(), [0, 0.5], ["phase"]),
    ],
)
def test_the_grid_is_told_from_a_shared_phase(objects_folder, condition, effects, causes):
    result = analyses.alignment(sees_only_when(condition), objects_folder, trials=48)
    assert [value(result, "all", effect) for effect in ("grid_effect", "phase_effect")] == effects
    assert re.findall(r"(?:better|worse) .*?(grid|phase)", result.finding) == causes
    assert ("better by 50" in result.finding) == bool(causes)
    assert value(result, "both_8px", "accuracy") == 1 - effects[0]
    assert value(result, "one_8px", "accuracy") == 1 - sum(effects)
    assert value(result, "both_16px", "accuracy") == value(result, "one_16px", "accuracy") == 1


def test_an_observer_that_sees_only_near_objects(objects_folder):
    result = analyses.alignment(sees_only_when(lambda xy: np.hypot(*(xy[0] - xy[1])) < 110), objects_folder, trials=96)
    assert value(result, "all", "distance_effect", "high") < 0


def test_shifted_objects_stay_apart_and_on_the_models_own_grid(checkpoint):
    trials = analyses.alignment(probe.load(checkpoint), "SHA", trials=16, objects=16).trials
    a, b = trials[["x_a", "y_a"]].to_numpy(), trials[["x_b", "y_b"]].to_numpy()
    assert (abs(a - b).max(axis=1) >= 64).all()
    assert 0 <= np.min([a, b]) <= np.max([a, b]) <= 160
    on_grid = a[trials["condition"] == "aligned"] * 160 / 224 / 16  # this model resizes to 160 px
    assert abs(on_grid - on_grid.round()).max() < 0.03


def test_a_cnn_is_the_control_and_finished_stimuli_cannot_be_moved():
    cnn = probe.train(TINY_CNN, small_set(), out="m.pt", steps=1, batch_size=2, validation_trials=2)
    assert "as the control" in analyses.alignment(cnn, "SHA", trials=4, objects=12).notes[0]
    with pytest.raises(Unsuitable, match="moves two objects"):
        analyses.alignment(cnn, "lines", trials=4)


def test_an_observer_that_compares_only_colour():
    def one_hue(image):
        chroma = image[(image < 1).any(-1)] - image[(image < 1).any(-1)].mean(axis=1, keepdims=True)
        strong = chroma[np.linalg.norm(chroma, axis=1) > 0.1]
        directions = strong / np.linalg.norm(strong, axis=1, keepdims=True)
        return (directions @ directions[0]).min() - 0.98 if len(strong) else 1

    result = analyses.bias(planted(one_hue), trials=64, objects=64)
    by_set = result.summary.pivot_table("value", "stimuli", "metric")
    assert by_set["accuracy"].dropna().to_dict() == {"SHA": 1, "SHA-G": 0.5, "SHA-M": 0.5}
    pd.testing.assert_series_equal(
        by_set["p_same"].filter(like="dissociation-").rename(None),
        by_set.index.to_series().filter(like="dissociation-").str.contains("-C").astype(float).rename(None),
    )
    assert [value(result, feature, "weight") for feature in ("colour", "texture", "shape")] == [1, 0, 0]
    assert [value(result, f"{name}_observer", "agreement") for name in ("colour", "shape", "no_bias")] == [
        1,
        0.5,
        0.625,
    ]
    assert "compares only colour" in result.finding
