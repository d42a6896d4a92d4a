from dataclasses import replace
from itertools import permutations

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy import stats
from scipy.spatial.distance import pdist
from timm.models import VisionTransformer
from torch import nn

import probe
from probe import analyses
from probe.analyses.charts import Curves, SimilarityAndAuc
from probe.analyses.sections import account_by_layer, account_by_layer_report, embedding, lone_objects
from probe.analyses.sections.account_by_layer import NAMED, Readout, supports_the_account
from probe.analyses.sections.lone_objects import LoneObjects
from probe.models.running.runner import Runner
from probe.stats import cosines, projections, rank_correlation
from probe.stats.rank_correlation import rank_correlations
from tests.support import TINY_CNN, TINY_VIT, small_set, value

SIDE, PATCH = 64, 16


@pytest.fixture(autouse=True)
def _without_umap(monkeypatch):
    monkeypatch.setattr(projections, "LEAST_FOR_UMAP", 10**6)


@pytest.mark.parametrize("shape", [(5, 9), (9, 5)])
def test_the_mean_and_the_deviation_are_those_of_all_pairs(shape):
    vectors = np.random.default_rng(0).normal(0.5, size=shape)
    pairs = 1 - pdist(vectors, "cosine")
    assert cosines.mean_and_deviation(vectors) == pytest.approx((pairs.mean(), pairs.std()))


def test_with_ties_the_correlation_is_scipys_and_p_is_that_of_all_orders():
    cosine, aucs = np.array([1.0, 3, 2, 4, 6, 5]), np.array([1, 1, 1, 1, 0.6, 0.8])
    [found] = rank_correlations({"": cosine}, aucs).values()
    assert found.value == pytest.approx(stats.spearmanr(cosine, aucs).statistic)
    every = [np.corrcoef(order, stats.rankdata(aucs))[0, 1] for order in permutations(cosine)]
    assert found.p == pytest.approx(np.mean(np.abs(every) >= -found.value - 1e-9), abs=0.01)
    assert found.low < found.value < 0 <= found.high
    assert not rank_correlations({"": cosine}, np.ones(6))
    assert rank_correlations({"": cosine[:4]}, -cosine[:4])[""].high > 0


def test_intervals_cover_the_truth_when_half_the_sets_tie(monkeypatch):
    monkeypatch.setattr(rank_correlation, "PERMUTATIONS", 199)
    rng = np.random.default_rng(0)
    cosine = rng.normal(size=(400, 12))
    aucs = np.minimum(-cosine + 0.7 * rng.normal(size=cosine.shape), 0)
    truth = stats.spearmanr(cosine.ravel(), aucs.ravel()).statistic
    found = [each for x, y in zip(cosine, aucs, strict=True) for each in rank_correlations({"": x}, y).values()]
    assert 0.93 <= np.mean([each.low <= truth <= each.high for each in found]) <= 0.995


def test_among_many_layers_of_noise_few_runs_claim_any(monkeypatch):
    monkeypatch.setattr(rank_correlation, "PERMUTATIONS", 199)
    rng, claimed, uncorrected = np.random.default_rng(0), [], []
    readouts = [NAMED, *(Readout("all", str(number)) for number in range(24))]
    for _ in range(100):
        measured = {str(name): {each: (rng.random(), 0) for each in readouts} for name in range(12)}
        summary = account_by_layer.summarise(measured, pd.Series(rng.uniform(0.5, 1.5, 12).clip(max=1), list(measured)))
        claimed.append(any(map(supports_the_account, summary.explored.values())))
        uncorrected.append(any(each.high < 0 for each in summary.explored.values()))
    assert np.mean(claimed) <= 0.06
    assert np.mean(uncorrected) > 0.2


@pytest.mark.parametrize("name", [TINY_VIT, TINY_CNN])
def test_an_object_is_read_from_the_cells_that_hold_its_ink(name):
    model = probe.load(name, precision="fp32", device="cpu")
    objects = LoneObjects.of(small_set("SHA", canvas=model.input_size, object_size=40).sample(2))
    images, layers = objects.images(np.arange(4)), [each for each in model.layers if each != "embedding"]
    recorded = model.record(objects, layers)
    for _ in ("computed", "cached"):
        reading = lone_objects.read(model, objects, layers[-1])
        for layer, (row, image) in ((layer, each) for layer in layers for each in enumerate(images)):
            site, activation = model.sites[layer], recorded[layer][row]
            cells = activation[site.prefix_tokens :] if activation.ndim == 2 else activation.transpose(1, 2, 0)
            inked = np.unique(np.argwhere((image < 255).any(-1)) // site.stride, axis=0)
            expected = cells.reshape(*site.grid, -1)[*inked.T].mean(axis=0)
            np.testing.assert_allclose(reading.by_layer[layer][row], expected, atol=1e-4)
    np.testing.assert_allclose(reading.whole, replace(model, cache=False).embeddings(objects, layers[-1]), atol=1e-4)


def test_even_without_a_cache_no_lone_image_is_run_twice(checkpoint, monkeypatch):
    runs, forward = [], Runner._forward

    def counted(runner, images, rows):
        if isinstance(runner._stimuli, LoneObjects):
            runs.extend((runner.model.name, image.tobytes()) for image in images)
        return forward(runner, images, rows)

    monkeypatch.setattr(Runner, "_forward", counted)
    analyses.similarity(probe.load(checkpoint, cache=False), "SHA", trials=8, objects=20)
    assert len(runs) == len(set(runs)) == 16 + 5  # both objects of 8 trials; before tuning, each of 5 objects once


class Step(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, tokens, attn_mask=None):
        return self.function(tokens)


def planted_vit(gain):
    """A square's red is its hue, as an angle, and its green is a nuisance. Only layer 1 holds the hue."""

    def hue(tokens):
        angle, has_ink = 6 * tokens[..., 0], tokens[..., 2] < 0.5
        return torch.stack([angle.cos(), angle.sin(), 0 * angle], -1) * has_ink[..., None]

    kept = {}

    def nuisance(tokens):
        kept["input"] = tokens
        return torch.stack([(6 * tokens[..., 1]).cos(), (6 * tokens[..., 1]).sin(), 0 * tokens[..., 1]], -1)

    def answer(hues):
        """Every token gets the objects' nuisance. For a pair, it also gets their hues' cosine, with some noise."""
        has_ink = (hues.norm(dim=-1) > 0.5).float()
        cosine = hues.sum(1).square().sum(-1) / 2 - 1
        noise = (1000 * (hues[..., 0] @ torch.arange(hues.shape[1]).float().sqrt())).sin()
        output = (nuisance(kept["input"]) * has_ink[..., None]).sum(1)
        output[:, 2] = (gain * cosine + 0.1 * noise) * (has_ink.sum(1) == 2)
        return output[:, None].expand_as(hues)

    vit = VisionTransformer(SIDE, PATCH, num_classes=1, embed_dim=3, depth=3, num_heads=1, norm_layer=nn.Identity)
    vit.blocks = nn.Sequential(Step(nuisance), Step(lambda _: hue(kept["input"])), Step(answer))
    for weight in vit.requires_grad_(False).parameters():
        weight.zero_()
    vit.patch_embed.proj.weight[:] = torch.eye(3)[..., None, None] / PATCH**2
    vit.cls_token.fill_(1), vit.head.weight[0, 2].fill_(1)
    head, vit.head = vit.head, nn.Identity()
    return probe.load(vit, head=head, preprocessing=probe.Preprocessing((0, 0, 0), (1, 1, 1), SIDE), device="cpu")


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    """Ten sets of squares. Their hues spread more and more, and their nuisance in an order of its own."""
    rng, made = np.random.default_rng(0), []
    for number, nuisance in enumerate([4, 9, 1, 6, 2, 8, 5, 0, 7, 3]):
        folder = tmp_path_factory.mktemp("squares") / f"set{number}"
        folder.mkdir()
        reds, greens = np.linspace(0, 10 * 1.3**number, 12), rng.permutation(np.linspace(0, 20 * (nuisance + 1), 12))
        for name, colour in enumerate(zip(reds, greens, strict=True)):
            Image.new("RGB", (PATCH, PATCH), (*map(round, colour), 0)).save(folder / f"{name}.png")
        made.append(probe.stimuli.load(f"{folder}-aligned", canvas=SIDE, object_size=PATCH, trials=2))
    return made


def test_failures_that_follow_a_middle_layer_are_found_there_and_not_at_the_output(sets):
    result = analyses.similarity(planted_vit(gain=1), sets, trials=48)
    assert value(result, "explored_layer_1", "rank_correlation") < -0.8
    assert result.summary.query("metric == 'corrected_p_value' and value <= 0.05")["condition"].tolist() == [
        "explored_layer_1"
    ]
    assert value(result, "readout_of_the_paper", "rank_correlation", "high") > 0
    assert "reliably goes with a lower AUC at layer 1." in result.details[-1]

    [figure] = [chart for chart in result.charts if isinstance(chart, SimilarityAndAuc)]
    _, means, _, aucs = zip(*figure.sets, strict=True)
    assert list(means) == sorted(means)
    assert stats.spearmanr(means, aucs).statistic == pytest.approx(
        value(result, "readout_of_the_paper", "rank_correlation")
    )
    [curves] = [chart for chart in result.charts if isinstance(chart, Curves)]
    assert [x for _, x in curves.curves[0].points] == [0, 1, 2, 3]
    result.save("saved")
    loaded = probe.Result.load("saved")
    assert loaded.charts == result.charts
    loaded.charts = [figure, curves]
    assert "Exploratory readouts" in probe.report(loaded, "r.html").read_text()


def test_a_model_whose_answers_are_noise_gets_no_claim(sets, monkeypatch):
    model = planted_vit(gain=0)
    monkeypatch.setattr(embedding, "stages", lambda *_: {"before_tuning": planted_vit(gain=0), "all": model})
    result = analyses.similarity(model, sets, trials=16)
    assert value(result, "readout_named_in_advance", "p_value") > 0.05
    assert "reliably goes with" not in " ".join(result.details)


def test_only_the_named_readout_goes_without_correction():
    aucs, rng = pd.Series(np.linspace(0.5, 1, 12), [f"set{number}" for number in range(12)]), np.random.default_rng(0)
    middling = -np.array([3, 0, 6, 1, 8, 2, 4, 10, 5, 11, 7, 9.0])
    twins = [NAMED, account_by_layer.PAPERS, Readout("all", "blocks.0.hook_resid_post")]
    measured = {
        name: dict.fromkeys(twins, (cosine, 0)) | {Readout("all", str(n)): (rng.random(), 0) for n in range(20)}
        for name, cosine in zip(aucs.index, middling, strict=True)
    }
    summary = account_by_layer.summarise(measured, aucs)
    assert [supports_the_account(summary.correlations[each]) for each in twins] == [True, False, False]
    assert not supports_the_account(account_by_layer.summarise(measured, 1 - aucs).correlations[NAMED])

    result = probe.Result(title="", finding="", summary=pd.DataFrame(), trials=pd.DataFrame())
    account_by_layer_report.add_to(result, summary, None)
    assert ["reliably goes with" in each for each in result.details] == [True, False]
