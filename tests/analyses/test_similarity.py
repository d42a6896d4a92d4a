import tracemalloc

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.spatial.distance import pdist

import probe
from probe import analyses
from probe.analyses.charts import Scatter
from probe.stats import cosines, projections
from probe.stats.intervals import Units, mean
from tests.support import TINY_VIT, draw_objects, figures_in, matches, planted, small_set, value


def test_the_histogram_and_the_mean_are_those_of_all_pairs(monkeypatch):
    monkeypatch.setattr(cosines, "BLOCK", 64)
    embeddings = np.random.default_rng(0).normal(0.5, size=(300, 8))
    pairs = 1 - pdist(embeddings, "cosine")
    counts = cosines.histogram(embeddings)
    assert counts.sum() == len(pairs)
    assert abs(counts.cumsum() - np.histogram(pairs, cosines.BINS, (-1, 1))[0].cumsum()).max() <= 1
    assert cosines.contributions(embeddings).mean() == pytest.approx(pairs.mean())
    groups = np.arange(300) % 7
    apart = pdist(groups[:, None]) > 0
    assert cosines.contributions(embeddings, pd.Series(groups)).mean() == pytest.approx(pairs[apart].mean())


def test_memory_does_not_grow_with_the_pairs():
    tracemalloc.start()
    cosines.histogram(np.ones((12_000, 4), np.float32))  # their cosines would take 576 MB
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 150e6


def test_the_interval_of_a_mean_cosine_covers_the_truth():
    trials, rng = small_set("NOISE", objects=100, object_size=8).sample(512).trials, np.random.default_rng(0)
    codes = pd.factorize(trials[["object_a", "object_b"]].to_numpy().ravel())[0].reshape(-1, 2)
    units, estimates = Units(trials), []
    for _ in range(600):
        embeddings = rng.normal(1, size=(100, 6))[codes].sum(axis=1) + rng.normal(size=(512, 6))
        estimates.append(mean(units, cosines.contributions(embeddings), np.ones(512, bool)))
    truth = np.mean([estimate.value for estimate in estimates])
    assert 0.92 <= np.mean([estimate.low <= truth <= estimate.high for estimate in estimates]) <= 0.98


def comparing(decide):
    """Embeds a figure as its colour. For a pair, the last dimension holds the margin."""

    def embedding(image):
        colours = [cosines.unit(image[box][:1, 0] - 0.4)[0] for box in figures_in(image)]
        return [*colours[0], decide(image, *colours) - 0.5 if len(colours) == 2 else 0]

    head = torch.nn.Linear(4, 1, bias=False)
    head.weight.data = torch.tensor([[0.0, 0, 0, 1]])
    return planted(embedding, head=head)


@pytest.fixture(scope="module")
def folders(tmp_path_factory):
    """Three sets of figures in nearly one colour, and three in colours all round the wheel."""
    rng, root = np.random.default_rng(0), tmp_path_factory.mktemp("colours")
    palettes = [rng.integers(0, 12, (30, 3)) + np.array([200, 20, 20]) for _ in range(3)]
    palettes += [rng.integers(0, 205, (30, 3)) for _ in range(3)]
    return [draw_objects(root / f"set{seed}", 30, seed, colours) for seed, colours in enumerate(palettes)]


def account(model, folders, monkeypatch):
    monkeypatch.setattr(projections, "LEAST_FOR_UMAP", 10**6)
    result = analyses.similarity(model, folders, trials=48)
    assert set(result.metrics) == set(result.summary["metric"])
    result.summary = result.summary.query("stimuli == 'all sets'")
    return result


def test_a_cosine_threshold_is_diagnosed(folders, monkeypatch):
    strict = account(comparing(lambda image, a, b: a @ b > 0.95), folders, monkeypatch)
    assert value(strict, "threshold_account", "sets_predicted") == 1
    assert "not reliably" not in strict.details[0]
    [scatter] = [chart for chart in strict.charts if isinstance(chart, Scatter)]
    assert {name for name, cosine, _ in scatter.points if cosine > scatter.divide_at} == {"set0", "set1", "set2"}
    result = account(comparing(lambda image, a, b: a @ b > 0.5), folders, monkeypatch)
    assert value(result, "threshold_account", "agreement") > 0.98
    assert value(result, "threshold_account", "gain_over_label", "low") > 0
    assert value(result, "threshold_account", "error_auc") == 1
    assert "does not reliably" not in result.details[1]


def test_errors_of_another_cause_are_not_put_down_to_similarity(folders, monkeypatch):
    result = account(
        comparing(lambda image, a, b: matches(image) or figures_in(image)[0][1].start % 3 == 0), folders, monkeypatch
    )
    assert value(result, "threshold_account", "gain_over_label", "low") < 0
    assert value(result, "threshold_account", "error_auc") == pytest.approx(0.5, abs=0.12)
    assert result.details[1].count("does not reliably") == 2


def test_before_is_the_model_that_training_started_from(checkpoint):
    tuned, start = (
        analyses.similarity(probe.load(source), "SHA", trials=8, objects=20) for source in (checkpoint, TINY_VIT)
    )
    before, as_given = (
        result.summary.query("condition == @key")["value"] for result, key in ((tuned, "before_tuning"), (start, "all"))
    )
    assert before.tolist() == as_given.tolist() != tuned.summary.query("condition == 'all'")["value"].tolist()


def test_three_points_do_not_crash_and_seeded_maps_are_equal():
    assert "UMAP is skipped" in analyses.similarity(probe.load(TINY_VIT), "SHA", trials=3, objects=12).skipped[-1]
    clusters = np.random.default_rng(0).normal(np.repeat([0, 9], 20)[:, None], size=(40, 5)).astype(np.float32)
    layout = projections.umap(clusters)
    assert torch.get_num_threads() == 1
    assert np.array_equal(layout, projections.umap(clusters))
    assert pdist(layout[:20]).max() < np.linalg.norm(layout[:20].mean(axis=0) - layout[20:].mean(axis=0))


@pytest.mark.weights
@pytest.mark.parametrize("name", ["clip-vit-b16", "clip-rn50"])
def test_default_precision_moves_no_mean_cosine(pretrained, name):
    stimuli = small_set().sample(24)
    half, exact = (
        cosines.contributions(pretrained(name, precision=p).embeddings(stimuli)).mean() for p in ("auto", "fp32")
    )
    assert half == pytest.approx(exact, abs=0.002)
