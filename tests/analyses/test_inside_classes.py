"""Probes, similarity, attention and attribution on pictures that are no same-different pairs."""

import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image
from scipy.spatial.distance import cdist
from scipy.special import softmax
from scipy.stats import entropy
from sklearn.metrics import balanced_accuracy_score
from sklearn.metrics.pairwise import cosine_similarity
from timm.models import VisionTransformer
from torch import nn

import probe
from probe import analyses
from probe.analyses.sections import class_probes, probe_scoring
from probe.stats import cosines, projections
from probe.stats.folds import class_folds
from probe.stats.intervals import Units, mean
from probe.tasks import classify
from tests.analyses.circuits import comparing_vit
from tests.support import TINY_VIT, value

SIDE = 28
RAW = probe.Preprocessing((0, 0, 0), (1, 1, 1), SIDE)
HUES = ("blue", "green", "red")
OF_PAIRS = re.compile("pair|partner|“same”|“different”|same-different|threshold", re.IGNORECASE)


@pytest.fixture(autouse=True)
def _without_umap(monkeypatch):
    monkeypatch.setattr(projections, "LEAST_FOR_UMAP", 10**6)


def folder_of(pictures, name="set", **columns):
    folder, files = Path(name), [f"{number}.png" for number in range(len(pictures))]
    folder.mkdir()
    for file, picture in zip(files, pictures, strict=True):
        Image.fromarray(np.asarray(picture, np.uint8)).save(folder / file)
    pd.DataFrame({"file": files, **columns}).to_csv(folder / "trials.csv", index=False)
    return probe.stimuli.load(folder, task="classify")


def noise(count, height=SIDE, width=SIDE, seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, height, width, 3))


def marked(labels, height=SIDE):
    """Noise, with a square at the centre whose hue gives the label."""
    pictures = noise(len(labels), height)
    for picture, label in zip(pictures, labels, strict=True):
        picture[height // 2 - 2 : height // 2 + 2, 12:16] = 120 + 40 * np.eye(3)[label]
    return pictures


class Regions(nn.Module):
    """The colour of the centre, and those of some pixels of the top row."""

    def forward(self, images):
        return torch.cat([images[:, :, 12:16, 12:16].mean((2, 3)) - 0.5, images[:, 0, 0, :6] / 20], dim=1)


def backbone(module):
    return probe.load(module, head=nn.Linear(module(torch.zeros(1, 3, SIDE, SIDE)).shape[1], 2), preprocessing=RAW)


def hues(count=60, name="set", height=SIDE, **columns):
    labels = np.arange(count) % 3
    return folder_of(marked(labels, height), name, label=np.take(HUES, labels), **columns)


def words(result):
    captions = [*(chart.caption for chart in result.charts), *(gallery.title for gallery in result.galleries)]
    definitions = [metric.definition for metric in result.metrics.values()]
    return " ".join([result.finding, *result.details, *result.method, *result.notes, *captions, *definitions])


def test_a_probe_reads_the_planted_classes_and_its_baselines_do_not(monkeypatch):
    monkeypatch.setattr(probe_scoring, "TESTED_AT_ONCE", 5)
    result = analyses.probes(backbone(Regions()), hues())
    assert value(result, "embedding", "balanced_accuracy") == 1
    assert value(result, "permuted_labels", "balanced_accuracy") < 0.7
    assert "chance is 33.3%" in result.finding
    assert "reliably above chance at 1 of 1" in result.details[0]
    assert not OF_PAIRS.search(words(result))


def test_a_probe_reads_another_column_however_it_is_spelt():
    angles = np.arange(60) // 20
    spelt = [[" 7.5", "7,5"], ["30", "30.0"], ["120", "120 "]]
    cells = [spelt[angle][row % 2] for row, angle in enumerate(angles)]
    stimuli = folder_of(marked(angles), label=["a", "b"] * 30, **{"Tilt Angle": cells})
    by_angle, by_label = (
        analyses.probes(backbone(Regions()), stimuli, target=each) for each in ("Tilt Angle", "label")
    )
    assert [float(choice) for choice in by_angle.task.choices] == [7.5, 30, 120]
    assert value(by_angle, "embedding", "accuracy") == 1
    assert set(by_angle.trials["given_label"]) == {"a", "b"}
    assert "not reliably above chance" in by_label.finding


def test_a_common_class_is_not_mistaken_for_success():
    labels = ["common"] * 80 + ["rare", "scarce"] * 10
    result = analyses.probes(backbone(Regions()), folder_of(noise(100), label=labels), baselines=False)
    expected = balanced_accuracy_score(result.trials["label"], result.trials["decision"])
    assert value(result, "embedding", "balanced_accuracy") == pytest.approx(expected)
    assert "not reliably above chance" in result.finding


@pytest.mark.parametrize("ids", [True, False])
def test_near_copies_with_a_random_label_for_each_object_show_nothing(ids):
    rng, objects = np.random.default_rng(0), np.arange(20).repeat(10)
    originals = noise(20, 7, 7).repeat(4, axis=1).repeat(4, axis=2)
    pictures = (originals[objects] + rng.integers(-1, 2, (200, SIDE, SIDE, 3))).clip(0, 255)
    stimuli = folder_of(pictures, label=(rng.permutation(20) % 2)[objects], **({"object": objects} if ids else {}))
    model = backbone(nn.Sequential(nn.AvgPool2d(4), nn.Flatten()))
    probed, compared = analyses.probes(model, stimuli, baselines=False), analyses.similarity(model, stimuli)
    assert value(probed, "embedding", "accuracy", "low") < 0.5
    assert "not reliably above chance" in probed.finding
    assert abs(value(compared, "all", "separation")) < 0.03  # with the copies, it would be over 0.1
    assert "not reliably above zero" in compared.finding


def test_a_column_that_cannot_be_probed_gets_a_clear_line():
    rows = np.arange(30)
    columns = {"gappy": ["x", "y", ""] * 10, "size": rows // 2 * 1.5, "title": [f"n{row}" for row in rows]}
    stimuli, model = hues(30, lab="ours", age=["1", "2", "NA"] * 10, **columns), backbone(Regions())
    for target, message in {
        "gapy": "Did you mean 'gappy'",
        "gappy": "empty for 10 of 30 pictures, such as 2.png",
        "age": "empty for 10 of 30",
        "size": "15 different numbers",
        "title": "another value for every picture",
        "lab": "“ours” throughout",
        "split": "two values of split to fit on",
    }.items():
        with pytest.raises(probe.ProbeError, match=message):
            analyses.probes(model, stimuli, target=target)


def test_test_values_that_training_lacks_are_counted_and_do_not_set_the_chance():
    split = ["train"] * 18 + ["test"] * 12
    kind = [HUES[row % 3] for row in range(27)] + ["violet"] * 3
    result = analyses.probes(backbone(Regions()), hues(30, split=split, kind=kind), target="kind", baselines=False)
    assert "3 of the 12 test pictures" in result.finding
    assert "“violet”" in result.finding
    assert (result.task.choices, value(result, "embedding", "accuracy", "n")) == (HUES, 9)


def test_a_large_folder_is_fitted_on_a_bounded_sample_and_probes_transfer_between_folders(monkeypatch):
    monkeypatch.setattr(class_probes, "MOST_FITTED", 12)
    monkeypatch.setitem(analyses.probes.__wrapped__.__kwdefaults__, "trials", 6)
    other = folder_of(marked([1, 2] * 10, height=26), "other", label=["green", "red"] * 10, split="test")
    result = analyses.probes(backbone(Regions()), [hues(), other], baselines=False)
    assert "12 of the 36 training pictures" in result.notes[0]
    accuracy = result.summary.query("metric == 'accuracy' and condition == 'trained_on_set'")
    assert accuracy[["stimuli", "value", "n"]].to_numpy().tolist() == [["set", 1, 12], ["other", 1, 20]]


def test_few_pictures_of_a_class_reach_every_fold():
    trials = pd.DataFrame({"trial": range(48), "label": np.arange(48) % 16})
    assert (pd.DataFrame(class_folds(trials, 3)).groupby(trials["label"]).sum() == 1).all(axis=None)


def test_cosines_by_class_are_scikit_learns(monkeypatch):
    monkeypatch.setattr(cosines, "BLOCK", 16)
    stimuli, model = hues(30, split="test"), backbone(Regions())
    result, labels = analyses.similarity(model, stimuli), stimuli.trials["label"].to_numpy()
    plain = np.where(np.eye(30), np.nan, cosine_similarity(model.embeddings(stimuli)))
    alike = labels[:, None] == labels
    assert value(result, "all", "within_cosine") == pytest.approx(np.nanmean(plain[alike]), abs=1e-5)
    assert value(result, "all", "between_cosine") == pytest.approx(plain[~alike].mean(), abs=1e-5)
    cell = result.tables["cosines"].query("`class` == 'blue' and other_class == 'red'")["cosine"].item()
    assert cell == pytest.approx(plain[labels == 0][:, labels == 2].mean(), abs=1e-5)
    assert [result.arrays[f"{kind}_cosine_0"].sum() for kind in ("within", "between")] == [135, 300]
    assert np.bincount(result.arrays["map_groups"]).tolist() == [10, 10, 10]
    assert "more alike" in result.finding
    assert not OF_PAIRS.search(words(result))


def test_similarity_says_so_where_it_compares_pictures_of_one_object():
    stimuli, model = hues(30, split="test", object=np.arange(30) % 6), backbone(Regions())
    by_objects, by_images = (analyses.similarity(model, stimuli, hold_out=each) for each in ("objects", "images"))
    assert [each.arrays["within_cosine_0"].sum() for each in (by_objects, by_images)] == [75, 135]
    assert ["share an object" in each.finding for each in (by_objects, by_images)] == [False, True]


def test_one_cosine_within_a_class_bounds_nothing():
    result = analyses.similarity(
        backbone(Regions()), folder_of(marked([0, 0] + [1] * 7), label=list("aabcdefgh"), split="test")
    )
    assert value(result, "all", "within_cosine", "low") == -1
    assert "more alike" not in result.finding


@pytest.mark.parametrize(("classes", "each"), [(16, 2), (3, 20)])
def test_the_interval_of_the_separation_covers_the_truth(classes, each):
    rng, labels = np.random.default_rng(0), np.arange(classes).repeat(each)
    units, centres = Units(pd.DataFrame({"trial": range(len(labels))})), rng.normal(size=(classes, 12))

    def separation():
        embeddings = centres[labels] + rng.normal(size=(len(labels), 12))
        found = cosines.by_class(embeddings, labels, classes, np.arange(len(labels))[:, None])
        within, between = map(cosines.terms, found.totals, found.partners, strict=True)
        return mean(units, within - between, np.ones(len(labels), bool))

    draws = [separation() for _ in range(200)]
    truth = np.mean([draw.value for draw in draws])
    assert np.mean([draw.low <= truth <= draw.high for draw in draws]) >= 0.92


def test_attention_on_padded_pictures_equals_its_definitions():
    torch.manual_seed(0)
    vit = VisionTransformer(SIDE, 7, num_classes=2, embed_dim=16, depth=2, num_heads=2)
    for block in vit.blocks:
        block.attn.qkv.weight.data *= 20
    model, stimuli = probe.load(vit, preprocessing=RAW, precision="fp32"), hues(6, height=14, split="test")
    result = analyses.attention(model, stimuli)
    [patterns] = model.record(stimuli, ["blocks.1.attn.hook_pattern"]).values()
    picture = np.arange(5, 13)  # the two middle rows of patches, after the class token
    sent, centres = patterns[:, 0, picture], 7 * np.column_stack(np.divmod(picture - 1, 4))
    distance = (sent[..., picture] * cdist(centres, centres)).sum((1, 2)) / sent[..., picture].sum((1, 2))
    expected = {
        "distance": distance.mean(),
        "entropy": entropy(sent, base=17, axis=-1).mean(),
        "to_prefix": sent[..., 0].mean(),
        "to_padding": np.delete(sent, [0, *picture], axis=-1).sum(-1).mean(),
    }
    assert {name: value(result, "head_1_0", name) for name in expected} == pytest.approx(expected, rel=1e-4)
    assert value(result, "uniform", "distance") == pytest.approx(cdist(centres, centres).mean())
    assert result.summary.query("condition == 'all'")["value"].sum() == pytest.approx(1)
    assert not OF_PAIRS.search(words(result))


def test_attention_among_four_objects_finds_the_planted_head_and_nothing_in_a_null_model():
    rng, pictures, corners = np.random.default_rng(0), np.full((40, 64, 64, 3), 255), {}
    for slot, (x, y) in zip("abcd", [(0, 0), (48, 0), (0, 48), (48, 48)], strict=True):
        pictures[:, y : y + 16, x : x + 16] = rng.integers(0, 200, (40, 1, 1, 3)) * [1, 1, 0]
        corners |= {f"x_{slot}": x, f"y_{slot}": y, f"width_{slot}": 16, f"height_{slot}": 16}
    stimuli, model = folder_of(pictures, label=list("abcd") * 10, split="test", **corners), comparing_vit()
    result = analyses.attention(model, stimuli)
    assert value(result, "head_1_2", "other_objects") == pytest.approx(1, abs=1e-3)
    assert value(result, "head_2_1", "within") == pytest.approx(1 / 4, abs=1e-3)
    assert [value(result, "uniform", name) for name in ("other_lead", "background")] == pytest.approx(
        [0, 12 / 17], abs=1e-6
    )
    assert value(result, "head_1_2", "other_lead") == pytest.approx(1 / 3, abs=1e-3)
    assert "in layer 1." in result.finding
    assert not OF_PAIRS.search(words(result))
    model.backbone.blocks[1].attn.qkv.weight.zero_()
    assert "no head reliably" in analyses.attention(model, stimuli).finding


class CentreHue(nn.Module):
    """A logit for each hue, from the four cells at the centre alone."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.zeros(3, 3, SIDE, SIDE))
        self.weight.data[:, :, 12:16, 12:16] = 2 * torch.eye(3)[..., None, None]

    def forward(self, images):
        return (images - 128 / 255).flatten(1) @ self.weight.flatten(1).T


def test_attribution_finds_the_planted_evidence_for_the_models_own_answer():
    stimuli = hues(12, height=16, split="test")
    model = probe.load(CentreHue(), preprocessing=RAW, precision="fp32", task=stimuli.task)
    result = analyses.attribution(model, stimuli, steps=8)
    centre = np.zeros((14, 14), bool)
    centre[6:8, 6:8] = True
    for method in ("integrated_gradients", "occlusion"):
        assert ((abs(result.arrays[f"{method}_0"]) > 1e-4) == centre).all()
    chances = softmax(model.scores(stimuli), axis=1).max(axis=1)
    from_even_odds = np.log(chances / (1 - chances)) - np.log(1 / 2)
    np.testing.assert_allclose(result.arrays["integrated_gradients_0"].sum(axis=(1, 2)), from_even_odds, rtol=1e-3)
    assert value(result, "occlusion_1_in_32", "after_insertion") == pytest.approx(chances.mean(), abs=1e-4)
    assert "trust integrated gradients" in result.finding
    [choice] = result.tables["choice"].itertuples()
    assert (choice.check, choice.recommended, value(result, "chosen", "held_out_lead", "n")) == (
        "faithfulness",
        True,
        6,
    )
    assert centre.ravel()[result.arrays[f"{choice.chosen}_0"].reshape(12, -1).argmax(axis=1)].all()
    assert not {"on_objects", "over_ink"} & set(result.summary["metric"])
    assert not OF_PAIRS.search(words(result))

    wrong = replace(stimuli, trials=stimuli.trials.assign(label=np.arange(12) // 4))
    at_chance = analyses.attribution(model, wrong)
    assert "trust" not in at_chance.finding
    assert not at_chance.tables["choice"]["recommended"].any()
    assert not any("passes" in line for line in at_chance.details)
    assert "not shown to be above chance" in at_chance.details[0]
    assert all("not trusted" in caption for gallery in at_chance.galleries for caption in gallery.captions)


def test_an_object_that_fills_most_of_its_picture_is_what_gets_removed():
    pictures = np.full((3, SIDE, SIDE, 3), 255)
    pictures[:, 2:-2, 2:-2] = 200 * np.eye(3)[:, None, None]
    stimuli = folder_of(pictures, label=HUES, split="test")
    result = analyses.attribution(probe.load(CentreHue(), preprocessing=RAW, task=stimuli.task), stimuli, steps=4)
    assert (result.arrays["occlusion_0"][:, 6:8, 6:8] > 0).all()


def test_with_one_box_attribution_has_the_ink_order_and_attention_no_other_objects():
    stimuli = hues(3, split="test", x_a=12, y_a=12, width_a=4, height_a=4)
    result = analyses.attribution(probe.load(CentreHue(), preprocessing=RAW, task=stimuli.task), stimuli)
    assert value(result, "integrated_gradients", "on_objects") == pytest.approx(1)
    assert {"ink", "contrast"} & set(result.summary["condition"]) == {"ink"}
    metrics = set(analyses.attention(comparing_vit(), stimuli).summary["metric"])
    assert {"within", "other_objects", "other_lead"} & metrics == {"within"}


def test_a_map_gains_nothing_by_finding_the_picture_within_its_padding():
    """Every pixel of these pictures is the same evidence, so no order of their cells is better than another."""

    class Spread(nn.Module):
        def forward(self, images):
            return (images - images.mean(1, keepdim=True)).sum((2, 3)) / 8

    pictures = np.full((12, 8, SIDE, 3), 100) + np.arange(12)[:, None, None, None]
    for number, picture in enumerate(pictures):
        picture[::2, ::2, number % 3] = 250
    stimuli = folder_of(pictures, label=HUES * 4, split="test")
    result = analyses.attribution(probe.load(Spread(), preprocessing=RAW, task=classify(HUES)), stimuli)
    assert result.summary.query("metric == 'over_random'")["value"].abs().max() < 0.05
    assert "trust none" in result.finding
    assert "beaten" not in result.finding


def test_all_four_suites_report_on_a_tuned_model_and_three_on_other_classes():
    stimuli = hues(15)
    model = probe.train(TINY_VIT, stimuli, out="hues.pt", steps=1, batch_size=4)
    others = folder_of(noise(20, 20, 30, seed=1), "others", label=["<b>cat</b>", "dog"] * 10)
    results = analyses.run(model, "probes,similarity,attention", others.folder)
    assert {result.task for result in results} == {others.task}
    assert set(model.layers) < set(results[0].summary["condition"])
    assert "random_backbone" in set(results[0].summary["condition"])
    change = value(results[1], "all", "separation") - value(results[1], "before_tuning", "separation")
    assert value(results[1], "all", "separation_change") == pytest.approx(change)
    results.append(analyses.attribution(model, stimuli, trials=2))
    for result in results:
        assert {name for name, metric in result.metrics.items() if metric.definition} == set(result.summary["metric"])
        result.save(result.analysis)
        assert probe.Result.load(result.analysis).charts == result.charts
    with pytest.raises(probe.ProbeError, match="only answers trials"):
        analyses.attribution(probe.Rule(lambda picture: "same"))
