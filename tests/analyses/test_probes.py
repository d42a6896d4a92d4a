from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import softmax
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import probe
from probe import analyses
from probe.stats.folds import object_folds
from probe.stats.logistic import fit_path, fit_probe, predict
from probe.tasks import Task
from tests.support import TINY_CNN, TINY_VIT, draw_objects, matches, planted, small_set


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(("count", "width"), [(300, 40), (60, 200)])
@pytest.mark.parametrize("cuts", [[32], [28, 31, 36]])
def test_the_tuned_fit_is_the_plain_one_in_double_precision(count, width, cuts):
    rng, penalties = np.random.default_rng(0), [1, 0.01, 0.001]
    features = (rng.normal(size=(2 * count, width)) @ rng.normal(size=(width, width)) + 30).astype(np.float32)
    fitting, labels = features[:count], np.digitize(features[:count, 0] + 5 * rng.normal(size=count), cuts)
    for penalty, weights in zip(penalties, fit_path(fitting, labels, penalties), strict=True):
        plain = LogisticRegression(alpha=penalty * count, class_weight="balanced", tol=1e-9, max_iter=9999)
        expected = make_pipeline(StandardScaler(), plain).fit(fitting.astype(float), labels).decision_function(features)
        np.testing.assert_allclose(predict(weights, features), expected, atol=0.02)


def test_the_penalty_is_chosen_for_many_classes_though_one_has_a_single_object():
    rng = np.random.default_rng(0)
    labels = np.append(np.arange(300) % 10, 12)
    features = (np.eye(13)[labels] + 0.05 * rng.normal(size=(301, 13))).astype(np.float32)
    weights = fit_probe(features, labels, object_folds(pd.DataFrame({"object_a": np.arange(301)}), 3))
    chances = softmax(predict(weights, np.eye(13, dtype=np.float32)[:10]), axis=1)
    assert chances.shape == (10, 11)
    assert chances.diagonal().min() > 0.99  # the middle penalty, which is the fallback, gives about 0.95


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("width", [3, 50])
def test_constant_features_favour_no_class(width):
    features, labels = np.full((12, width), 0.1, np.float32), np.arange(12) // 9
    weights = fit_probe(features, labels, object_folds(pd.DataFrame({"object_a": np.arange(12)}), 3))
    np.testing.assert_allclose(weights, np.zeros(width + 1), atol=1e-6)


def test_near_copies_with_a_random_label_for_each_object_give_chance():
    scores = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        features = (rng.normal(size=(40, 50)).repeat(10, 0) + 0.01 * rng.normal(size=(400, 50))).astype(np.float32)
        labels = np.concatenate([rng.permutation(20) % 2 for _ in range(2)]).repeat(10)
        folds = object_folds(pd.DataFrame({"object_a": np.arange(20).repeat(10)}), 3)
        assert all(len(np.unique(part, axis=0)) == 1 for part in np.split(folds, 20))
        scores.append(
            np.mean((predict(fit_probe(features[:200], labels[:200], folds), features[200:]) > 0) == labels[200:])
        )
    assert np.mean(scores) == pytest.approx(0.5, abs=0.06)


def test_a_planted_feature_is_read_and_transfers_only_where_it_holds(tmp_path):
    """One dimension shows the relation: as it is for red figures, and reversed for blue ones."""

    def embedding(image):
        return [
            (matches(image) - 0.5) * np.sign((image[..., 0] - image[..., 2]).sum()),
            *np.sin(np.arange(8) * image.sum()),
        ]

    shades = np.arange(60, 240, 3)[:, None]
    folders = [
        draw_objects(tmp_path / name, 60, colours=shades * hue)
        for name, hue in (("red", [1, 0, 0]), ("blue", [0, 0, 1]))
    ]
    result = analyses.probes(planted(embedding, head=torch.nn.Linear(9, 2)), folders, trials=240)
    accuracy = result.summary.query("metric == 'accuracy'").pivot_table("value", "condition", "stimuli")
    assert accuracy.loc[["trained_on_red", "trained_on_blue"], ["red", "blue"]].to_numpy().tolist() == [[1, 0], [0, 1]]
    assert (accuracy.loc["raw_pixels"] < 0.7).all()
    assert accuracy.loc["permuted_labels"].between(0.3, 0.7).all()
    assert "is reliably above chance at 1 of 1" in result.details[0]
    assert "100.0% (" in result.finding
    assert "random_backbone" not in accuracy.index
    assert "random-backbone" in result.skipped[0]


@pytest.mark.parametrize("name", [TINY_VIT, TINY_CNN])
def test_every_layer_and_baseline_is_tested_on_objects_that_no_probe_was_fitted_on(name):
    model = probe.load(name)
    result = analyses.probes(model, "SHA,SHA-G,lines", trials=24, objects=30, layer=model.layers[1])
    conditions = result.summary.groupby("stimuli")["condition"].agg(set)
    assert conditions["lines"] == {"trained_on_SHA", "trained_on_SHA-G"}
    assert conditions["SHA"] - conditions["lines"] == {
        *model.layers,
        "permuted_labels",
        "raw_pixels",
        "random_backbone",
    }
    fitted_on = set(probe.stimuli.load("SHA", objects=30).split("train").objects)
    assert not fitted_on & set(result.trials[["object_a", "object_b"]].to_numpy().ravel())
    assert model.layers[1] in result.finding
    assert set(result.metrics) == {"accuracy", "auc"}
    assert "scikit-learn" in result.provenance["versions"]


@pytest.mark.parametrize("suite", [analyses.probes, analyses.similarity])
def test_beside_pairs_a_set_of_another_task_is_refused_or_skipped(suite):
    model = probe.load(TINY_VIT)
    other = replace(small_set(), name="pets", task=Task("pets", "Which animal is it?", ("cat", "dog")))
    with pytest.raises(probe.ProbeError, match=r"cat, dog.*same-different"):
        suite(model, [other, small_set("SHA")], trials=4)
    result = suite(model, [other, small_set("SHA")], trials=4, lenient=True)
    assert "pets" in result.skipped[0]
    assert {"pets", "SHA"} & set(result.summary["stimuli"]) == {"SHA"}


def test_a_module_that_gives_only_logits_has_nothing_to_probe():
    with pytest.raises(probe.ProbeError, match="gives only logits"):
        analyses.probes(planted(lambda image: 0))
