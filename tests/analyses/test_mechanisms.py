"""Attention, patching and subspaces, on models whose mechanism is known."""

import importlib
from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

import probe
from probe import analyses
from probe.analyses import selection
from probe.analyses.registry import HOOKED
from probe.errors import Unsuitable
from probe.interpret import attention, patching, regions
from probe.stats.intervals import Units, ratio
from probe.stimuli.feature_pairs import features_shown, on_grid, one_feature_apart
from probe.tasks import Task
from tests.analyses.circuits import comparing_vit, feature_vit, squares
from tests.support import TINY_CNN, observer, small_set, value

BRIGHTER = Task("brighter", "Which square is brighter?", ("left", "right"))


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return squares(tmp_path_factory.mktemp("planted") / "squares")


@pytest.fixture(scope="module")
def patched(colours):
    return analyses.patching(comparing_vit(), colours)


def test_attention_finds_the_planted_head(colours):
    result = analyses.attention(comparing_vit(), colours, trials=64)
    heads = result.summary.query("metric == 'partner' and condition.str.startswith('head')").set_index("condition")
    assert heads["value"].idxmax() == "head_1_2"
    assert value(result, "head_1_2", "partner") == pytest.approx(1, abs=1e-3)
    assert value(result, "head_2_1", "within") == pytest.approx(0.5, abs=1e-3)
    assert value(result, "uniform", "background") == pytest.approx(14 / 17)
    assert [value(result, "all", "onset_layer", column) for column in ("value", "high")] == [1, 1]
    assert "in layer 1" in result.finding


def test_attention_takes_pairs_of_another_task_and_does_not_read_its_labels_as_same_and_different(colours):
    pairs = replace(colours.sample(32), task=BRIGHTER)
    result = analyses.attention(comparing_vit(), pairs)
    assert value(result, "head_1_2", "partner") == pytest.approx(1, abs=1e-3)
    assert result.task == BRIGHTER
    assert not result.summary["metric"].str.startswith("corresponding").any()
    assert set(result.galleries[1].captions) == {"Left", "Right"}


def test_attention_refuses_same_different_objects_that_have_no_partner():
    four = small_set("RMTS").sample(4)
    three = replace(four, trials=four.trials.drop(columns=four.trials.filter(regex="_d$").columns))
    with pytest.raises(Unsuitable, match="has 3"):
        analyses.attention(comparing_vit(), three)


@pytest.mark.parametrize("suite", [analyses.patching, analyses.subspaces])
def test_the_other_suites_refuse_a_model_of_another_task(suite, colours):
    with pytest.raises(Unsuitable, match=r"brighter.*same-different"):
        suite(replace(comparing_vit(), task=BRIGHTER), replace(colours.sample(32), task=BRIGHTER))


@pytest.mark.parametrize("suite", [analyses.attribution, analyses.patching])
def test_a_set_of_another_task_is_refused(suite, colours):
    with pytest.raises(Unsuitable, match=r"brighter.*same-different"):
        suite(comparing_vit(), replace(colours.sample(32), task=BRIGHTER))


def test_every_metric_is_described(colours, patched):
    results = [
        patched,
        analyses.attention(comparing_vit(), colours, trials=16),
        analyses.attribution(comparing_vit(), colours, trials=2),
        analyses.subspaces(feature_vit()[0], trials=4),
    ]
    for result in results:
        assert {name for name, metric in result.metrics.items() if metric.definition} == set(result.summary["metric"])
    assert (patched.metrics["recovered"].unit, patched.metrics["minus_random"].unit) == ("%", "points")
    assert not patched.metrics["estimated_recovered"].tabled


def test_patching_finds_the_planted_heads_and_the_way_of_the_answer(patched):
    # Half, since the swapped square keeps its colour.
    assert value(patched, "head_1_2", "recovered") == pytest.approx(0.5, abs=1e-3)
    assert value(patched, "head_2_1", "recovered") == pytest.approx(1, abs=1e-3)
    heads = patched.summary.query("metric in ('recovered', 'estimated_recovered') and condition.str.startswith('head')")
    assert set(heads.query("abs(value) > 1e-3")["condition"]) == {"head_1_2", "head_2_1"}
    by_region = {
        part: [value(patched, f"layer_{layer}_{part}", "recovered") for layer in range(3)]
        for part in ("swapped", "partner", "background", "prefix", "mlp")
    }
    expected = {"swapped": [1, 1, 0.5], "partner": [0, 0, 0.5], "background": [0] * 3, "prefix": [0] * 3}
    assert by_region == {part: pytest.approx(each, abs=1e-3) for part, each in (expected | {"mlp": [0, 1, 0]}).items()}
    assert [value(patched, f"layer_{layer}_readout", "auc") for layer in range(3)] == [0.5, 0.5, 1]


def test_ablating_the_planted_heads_on_other_objects_leaves_chance(patched):
    assert [value(patched, key, "accuracy") for key in ("intact", "top_heads", "random_heads")] == [1, 0.5, 1]
    found_on, tested_on = (patched.trials.query("condition == @key") for key in ("unpatched", "top_heads"))
    assert not {*found_on["object_a"], *found_on["object_b"]} & {*tested_on["object_a"], *tested_on["object_b"]}


def test_patching_never_divides_by_a_gap_that_may_be_zero(colours):
    model = comparing_vit()
    model.backbone.head.weight.zero_()
    result = analyses.patching(model, colours, trials=8)
    assert not result.summary["metric"].str.contains("recovered").any()
    assert "little to trace" in result.finding


@pytest.mark.parametrize("kind", ["vit", "vit with registers", "cnn"])
def test_the_sweep_equals_patching_with_plain_hooks(checkpoint, kind):
    torch.manual_seed(0)
    options = {"reg_tokens": 4, "global_pool": "avg"} if "registers" in kind else {}
    network = timm.create_model("test_resnet" if kind == "cnn" else "test_vit", num_classes=2, **options)
    model = probe.load(checkpoint if kind == "vit" else network, precision="fp32")
    stimuli = small_set("SHA").sample(6)
    different = stimuli.where(stimuli.trials["label"] == 0)
    same = different.with_copy()
    found = patching.by_region(model, different, same)["patched"]
    covered = regions.at_input_size(model, different.masks() | same.masks())
    for number, site in enumerate(patching.streams(model)):
        swapped = (regions.coverage(covered, model.sites[site])[:, 1] > 0).cpu().numpy()
        for direction, (base, source) in enumerate([(different, same), (same, different)]):
            mine, theirs = (model.record(each, [site])[site] for each in (base, source))
            where = swapped.reshape(len(mine), 1, *mine.shape[2:]) if kind == "cnn" else swapped[..., None]
            mixed = torch.from_numpy(np.where(where, theirs, mine))
            expected = model.margins(base, {site: lambda _, rows, mixed=mixed: mixed[rows]})
            np.testing.assert_allclose(found[:, direction, number, 0], expected, atol=2e-5)


def test_a_cnn_is_patched_by_stage_and_has_no_attention():
    model = probe.train(TINY_CNN, small_set("SHA"), out="cnn.pt", steps=1, batch_size=2, validation_trials=2)
    result = analyses.patching(model, "SHA", trials=8, objects=120)
    assert {"stage_0_swapped", "stage_4_background"} <= set(result.summary["condition"])
    assert "By stage" in probe.report(result, "r.html").read_text()
    for refusing in (analyses.attention, analyses.subspaces):
        with pytest.raises(Unsuitable, match="needs a timm ViT"):
            refusing(model)
    with pytest.raises(Unsuitable, match="no named sites"):
        analyses.patching(observer())


@pytest.mark.parametrize("name", ["SHA-aligned", "RMTS"])
def test_a_head_that_looks_at_the_corresponding_patch_scores_one(name):
    model = probe.load(timm.create_model("test_vit", img_size=224, reg_tokens=1), precision="fp32")
    stimuli = small_set(name).sample(8)

    def look_across(pattern, rows):
        for weights, boxes in zip(pattern, stimuli.boxes[rows] // 16, strict=True):
            for slot, (x, y, side, _) in enumerate(boxes):
                for down, across in np.ndindex(side, side):
                    query, key = (2 + (top + down) * 14 + left + across for left, top in ((x, y), boxes[slot ^ 1, :2]))
                    weights[1, query] = torch.eye(198)[key]

    with model.patching({"blocks.3.attn.hook_pattern": look_across}), pytest.raises(probe.ProbeError, match="`rows`"):
        analyses.attention(model, stimuli, trials=8)
    with model.patching({"blocks.3.attn.hook_pattern": lambda *_: None}):
        result = analyses.attention(model, stimuli, trials=8)
    assert HOOKED in result.details
    assert value(result, "head_3_0", "corresponding_same") < 0.3
    with model.patching({"blocks.3.attn.hook_pattern": look_across}):
        matched = attention.shares(model, stimuli)["matched"][:, 3, 1]
    np.testing.assert_allclose(matched[:, 0], matched[:, 1], atol=1e-6)
    assert matched.min() > 0.5


@pytest.mark.parametrize(
    "options",
    [
        {"patch_size": 14, "img_size": 224},
        {"patch_size": 32, "reg_tokens": 4},
        {"class_token": False, "global_pool": "avg"},
    ],
)
def test_shares_and_rollout_equal_their_definitions(options):
    model, stimuli = probe.load(timm.create_model("test_vit", **options), precision="fp32"), small_set().sample(3)
    sites = regions.sites_ending(model, "hook_pattern")
    found, recorded, site = attention.shares(model, stimuli), model.record(stimuli, sites), model.sites[sites[0]]
    np.testing.assert_allclose(found["shares"].sum(-1), 1, atol=1e-5)
    owners = regions.owners(regions.at_input_size(model, stimuli.masks()), site).bool().cpu().numpy()
    for row, (a, b, background, prefix) in enumerate(owners):
        assert prefix.sum() == site.prefix_tokens
        pattern = recorded[sites[2]][row, 1]
        partner = (pattern[a][:, b].sum(1).mean() + pattern[b][:, a].sum(1).mean()) / 2
        assert found["shares"][row, 2, 1, 1] == pytest.approx(partner, abs=1e-5)
        flow = np.linalg.multi_dot([(recorded[name][row].mean(0) + np.eye(len(a))) / 2 for name in sites[::-1]])
        read = flow[0] if site.prefix_tokens else flow.mean(0)
        np.testing.assert_allclose(
            found["rollout"][row], [read[a | b].sum(), read[background].sum(), read[prefix].sum()], atol=1e-5
        )


def check_the_planted_subspaces(result, planted):
    assert value(result, "unpatched", "accuracy") == 1
    for feature, other in (("shape", "colour"), ("colour", "shape")):
        assert value(result, f"layer_0_{feature}", "turned") > 0.95
        assert value(result, f"layer_0_{feature}", "turned_control") == pytest.approx(0.5, abs=0.1)
        assert value(result, f"layer_1_{feature}", "turned") == 0
        axes = result.arrays[f"LEPORI_axes_{feature}_0"]
        assert np.square(planted[feature].numpy().T @ axes).sum() > 13
        assert np.square(planted[other].numpy().T @ axes).sum() < 2
    assert value(result, "layer_1_relation", "probe_accuracy") == 1
    assert value(result, "layer_0_relation", "probe_accuracy") < 0.75


def test_the_search_finds_planted_subspaces_and_only_where_they_are(monkeypatch):
    monkeypatch.setattr(importlib.import_module("probe.analyses.suites.subspaces"), "SEARCH_TRIALS", 256)
    model, planted = feature_vit()
    check_the_planted_subspaces(analyses.subspaces(model, trials=96, steps=40), planted)


@pytest.mark.slow
@pytest.mark.usefixtures("true_defaults")
def test_the_search_finds_them_at_its_defaults():
    model, planted = feature_vit()
    result = analyses.subspaces(model)
    assert "200 steps on 1,024 trials" in result.notes[0]
    assert value(result, "unpatched", "accuracy", "n") == 192
    check_the_planted_subspaces(result, planted)


def test_a_push_along_the_pair_probe_turns_a_model_that_reads_the_pair():
    model = feature_vit()[0]
    model.backbone.global_pool = "max"  # so it reads the objects' tokens
    result = analyses.subspaces(model, trials=32)
    assert value(result, "layer_1_relation", "turned") >= 0.5
    assert value(result, "layer_1_relation", "turned_control") == 0


@given(st.sampled_from(["LEPORI", "RMTS"]), st.sampled_from([14, 28, 32]), st.integers(0, 99))
def test_pairs_are_the_same_or_one_feature_apart_on_whole_patches(task, size, seed):
    stimuli = one_feature_apart(on_grid(task, 224, size, seed), ["val", "test"], 16, seed, "test")
    features, trials = features_shown(stimuli), stimuli.trials
    differs = features[:, -2] != features[:, -1]
    assert (
        differs == np.column_stack([(trials["feature"] == f) & (trials["related"] == 0) for f in ("shape", "colour")])
    ).all()
    alike = [
        trials[f"object_{a}"] == trials[f"object_{b}"]
        for a, b in zip(stimuli.slots[::2], stimuli.slots[1::2], strict=True)
    ]
    assert (trials["label"] == (alike[0] if task == "LEPORI" else alike[0] == alike[1])).all()
    assert trials["label"].mean() == 0.5
    assert not (stimuli.boxes % size).any()
    assert stimuli.masks().sum(1).max() == 1


def test_the_interval_of_a_ratio_covers_the_truth():
    rng, trials = np.random.default_rng(0), small_set(objects=300).sample(64).trials
    units, every, covered = Units(trials), np.ones(len(trials), bool), 0
    for _ in range(400):
        gaps = rng.gamma(4, 2, len(trials))
        found = ratio(units, gaps * rng.uniform(0, 0.6, len(trials)), gaps, every)
        covered += found.low <= 0.3 <= found.high
    assert 0.92 <= covered / 400 <= 0.99


def test_ablation_on_a_small_export_is_balanced(shallow_checkpoint):
    probe.stimuli.export(small_set("SHA", objects=200, trials=40), "out")
    result = analyses.patching(probe.load(shallow_checkpoint), "out")
    assert result.trials.query("condition == 'intact'")["label"].mean() == 0.5
    assert "pixel copy" in result.notes[0]


def test_objects_on_a_dark_ground_have_the_masks_that_they_have_on_white():
    stimuli = small_set("LEPORI", trials=2).split("test")
    for path in probe.stimuli.export(stimuli, "out").glob("test/*/*.png"):
        ImageOps.invert(Image.open(path)).save(path)
    assert np.array_equal(probe.stimuli.load("out").masks(), stimuli.masks())


def test_swapped_logits_are_named_as_such(colours):
    model = comparing_vit()
    model.backbone.head.weight.neg_()
    assert "logits were in the other order" in analyses.patching(model, colours, trials=32).finding


def test_a_hook_on_the_head_is_never_served_from_the_cache(shallow_checkpoint):
    model = probe.load(shallow_checkpoint)
    before = value(analyses.patching(model, "SHA", trials=4), "unpatched", "margin_same")
    model.head.register_forward_hook(lambda _, __, logits: -logits)
    assert value(analyses.patching(model, "SHA", trials=4), "unpatched", "margin_same") == pytest.approx(-before)


@pytest.mark.parametrize(
    ("name", "size", "options"),
    [
        ("test_convnext", 200, {}),
        ("test_vit", 200, {"img_size": 200, "dynamic_img_pad": True, "dynamic_img_size": True}),
        ("vit_tiny_r_s16_p8_224", 224, {}),
    ],
)
def test_grids_that_do_not_divide_the_picture(name, size, options):
    network = timm.create_model(name, num_classes=2, **options)
    model = probe.load(network, preprocessing=probe.Preprocessing((0, 0, 0), (1, 1, 1), size), precision="fp32")
    stimuli = small_set("SHA").sample(2)
    different = stimuli.where(stimuli.trials["label"] == 0)
    found = patching.by_region(model, different, different.with_copy())
    moved = abs(found["patched"][0, 0, 0] - found["margins"][0, 0])
    assert moved[0] > moved[1]


def test_few_trials_are_spread_over_pairs_and_one_pair_bounds_nothing(colours):
    three = colours.where(colours.trials["label"] == 0)
    three = three.where((three.trials.groupby(["object_a", "object_b"]).ngroup() < 3).to_numpy())
    assert len(selection.some(three, 3, seed=0).trials.value_counts(["object_a", "object_b"])) == 3
    one_pair = three.trials.iloc[[0, 0]]
    assert ratio(Units(one_pair), [1, 2], [2, 2], np.ones(2, bool)).low == -np.inf


def test_subspaces_use_the_task_that_the_model_was_last_trained_on(shallow_checkpoint):
    tuned = probe.train(
        shallow_checkpoint, small_set("RMTS"), out="rmts.pt", steps=1, batch_size=2, validation_trials=2
    )
    assert set(analyses.subspaces(tuned, trials=8).summary["stimuli"]) == {"RMTS"}
