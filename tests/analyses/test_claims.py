"""A finding claims only what was measured: nothing of a null model, and nothing from two trials."""

import importlib
import re

import numpy as np
import pandas as pd
import pytest
import torch
from timm.models import VisionTransformer

import probe
from probe import analyses
from probe.analyses import scoring
from probe.analyses.registry import ANALYSES
from probe.analyses.result import summary_rows
from probe.analyses.sections.important_heads import heads_in_words
from probe.errors import Unsuitable
from probe.models.hooks import running
from probe.stats import projections
from probe.stats.evidence import reliably_above
from probe.stats.intervals import Units, mean, share
from tests.analyses.circuits import comparing_vit, feature_vit, squares
from tests.support import TINY_VIT, draw_objects, matches, observer, planted, small_set, value

# How each suite words a positive result.
CLAIMS = {
    "alignment": "does better|does worse",
    "attention": "a head first|is largest in",
    "attribution": "trust (?!none)|is beaten by|recommended method|passes every",
    "bias": "most like|It gives",
    "generalization": "better threshold",
    "patching": "reaches|Ablating|recovers \\d|first reliably|wrong way",
    "probes": "a probe is reliably|best",
    "reflection": "mostly",
    "similarity": "similarity predicts|It predicts|it finds|moved|reliably goes with",
    "subspaces": "a subspace for|dimensions|a probe reads|direction at layer|best",
    "tolerance": "accepts|their threshold|rise again",
}
SIDE = 64


def claims(result):
    text = " ".join([result.finding, *result.details, *(chart.caption for chart in result.charts)])
    return re.findall(f"{CLAIMS[result.analysis]}|well below chance|strongest|omparison begins", text)


def untrained(head):
    torch.manual_seed(0)
    vit = VisionTransformer(SIDE, 16, num_classes=0, embed_dim=32, depth=2, num_heads=2)
    options = {"preprocessing": probe.Preprocessing((0.5,) * 3, (0.5,) * 3, SIDE), "precision": "fp32", "name": "null"}
    linear = torch.nn.Linear(32, 1).requires_grad_(False)
    if head == "zero":
        linear.weight.zero_()
    else:  # at the median, so that it gives both answers
        linear.bias -= float(np.median(probe.load(vit, head=linear, **options).margins(small_set("NOISE"))))
    return probe.load(vit, head=linear, **options)


@pytest.fixture(autouse=True)
def _without_umap(monkeypatch):
    monkeypatch.setattr(projections, "LEAST_FOR_UMAP", 10**6)


@pytest.fixture(scope="module")
def colours(tmp_path_factory):
    return squares(tmp_path_factory.mktemp("planted") / "squares")


@pytest.mark.parametrize("head", ["random", "zero"])
@pytest.mark.parametrize("name", CLAIMS)
def test_nothing_is_claimed_of_an_untrained_model(name, head):
    trials = 12 if name == "attribution" else 24
    result = ANALYSES[name].run(untrained(head), "NOISE", trials=trials, objects=60, object_size=48)
    assert claims(result) == []
    if head == "zero" and {"head", "answers"} & set(ANALYSES[name].needs):
        assert "Every answer is" in result.finding


def test_every_suite_is_tested_on_null_models():
    assert set(ANALYSES) == {*CLAIMS, "human"}  # which needs people: see the last test


@pytest.mark.parametrize("name", ["attention", "probes", "similarity"])
def test_nothing_is_claimed_of_a_backbone_without_a_head(name):
    assert claims(ANALYSES[name].run(probe.load(TINY_VIT), "NOISE", trials=24, objects=60)) == []


@pytest.mark.parametrize("name", sorted({*CLAIMS} - {"bias", "patching", "probes", "similarity", "subspaces"}))
def test_nothing_is_claimed_from_two_trials_of_a_perfect_model(name, colours, objects_folder):
    model, stimuli = (comparing_vit(), colours) if name.startswith("att") else (observer(), objects_folder)
    result = ANALYSES[name].run(model, stimuli, trials=2)
    assert claims(result) == []
    assert probe.report(result, "r.html").exists()


def test_nothing_is_claimed_from_the_fewest_trials_of_the_other_suites(colours):
    with pytest.raises(Unsuitable, match="Raise --trials"):
        analyses.patching(comparing_vit(), colours, trials=2)
    results = [
        analyses.patching(comparing_vit(), colours, trials=4),
        analyses.subspaces(feature_vit()[0], trials=2),
        analyses.bias(untrained("random"), colours, trials=2),
        analyses.probes(untrained("random"), colours, trials=2),
        analyses.similarity(untrained("random"), colours, trials=2),
    ]
    assert [claims(result) for result in results] == [[]] * len(results)
    assert results[-1].summary.query("metric == 'mean_cosine'")["low"].tolist() == [-1, -1]
    assert probe.report(results, "r.html").exists()


def test_the_same_words_are_found_where_there_is_something_to_claim(colours, objects_folder):
    assert len(claims(analyses.attention(comparing_vit(), colours, trials=64))) == 2
    assert {"reaches", "Ablating"} < set(claims(analyses.patching(comparing_vit(), colours)))
    assert claims(analyses.reflection(observer(), objects_folder, trials=24)) == ["mostly"]
    assert len(claims(analyses.subspaces(feature_vit()[0], trials=96))) >= 3


def test_one_of_many_noisy_heads_is_rarely_reliable():
    rng, trials = np.random.default_rng(0), pd.DataFrame({"trial": range(16)})
    units, every = Units(trials), np.ones(16, bool)
    runs = [[mean(units, noise, every) for noise in rng.normal(size=(24, 16))] for _ in range(100)]
    assert np.mean([any(reliably_above(each, 0) for each in heads) for heads in runs]) > 0.3
    assert np.mean([any(reliably_above(each, 0, among=24) for each in heads) for heads in runs]) < 0.07


def test_a_small_steady_head_does_not_hide_a_large_uncertain_one():
    units, every = Units(pd.DataFrame({"trial": range(8)})), np.ones(8, bool)
    recovered = {(4, 0): mean(units, [0, 0.6] * 4, every), (11, 8): mean(units, [0.02] * 8, every)}
    named, _, doubted = heads_in_words(recovered, among=144).partition("may be larger")
    assert ("11.8" in named, "4.0" in named, "4.0" in doubted) == (True, False, True)


def test_three_pairs_are_three_observations_and_not_six():
    units = Units(pd.DataFrame({"object_a": list("abc"), "object_b": list("def")}))
    assert share(units, [1, 1, 1], np.ones(3, bool)).low == pytest.approx(0.025 ** (1 / 3))  # Clopper and Pearson


def test_attention_names_the_highest_cell_of_its_chart():
    """Head 0.0 sends a little to the partner, all to the corresponding patch. Head 1.1 sends all, and half there."""
    model, stimuli = untrained("zero"), small_set("LEPORI-aligned", canvas=SIDE, object_size=32, trials=64)

    def looking(head, to_partner, matching):
        def look(pattern, _):
            shown, rows = running(pattern)
            for weights, boxes in zip(pattern, shown.boxes[rows] // 16, strict=True):
                tokens = [[1 + (y + i) * 4 + x + j for i, j in np.ndindex(2, 2)] for x, y, *_ in boxes]
                for own, other in (tokens, tokens[::-1]):
                    weights[head, own] = 0
                    weights[head, own, 0] = 1 - to_partner
                    weights[head, own, other] = to_partner * matching
                    weights[head, own, other[::-1]] = to_partner * (1 - matching)

        return look

    hooks = {"blocks.0.attn.hook_pattern": looking(0, 0.1, 1), "blocks.1.attn.hook_pattern": looking(1, 1, 0.5)}
    with model.patching(hooks):
        result = analyses.attention(model, stimuli, trials=48)
    assert [value(result, head, "corresponding_same") for head in ("head_0_0", "head_1_1")] == pytest.approx([1, 0.5])
    assert [re.search(r"head (\S+),", line)[1] for line in result.details[:2]] == ["1.1", "0.0"]


def test_an_ablation_that_leaves_one_answer_says_so_with_its_auc(colours):
    result = analyses.patching(comparing_vit(), colours)
    assert value(result, "top_heads", "p_same") in (0, 1)
    assert f"AUC from 1.00 to {value(result, 'top_heads', 'auc'):.2f}" in result.finding
    assert re.search("Every answer is .* ablated", result.finding)
    assert re.findall(r"(\d\.\d) recovers [\d.]+% \(", " ".join(result.details)) == ["2.1", "1.2"]
    page = probe.report(result, "r.html").read_text()
    assert "estimated_recovered" in set(result.summary["metric"])
    assert not re.search("(?i)<th[^>]*>estimated", page)


def test_a_subspaces_layer_is_not_picked_on_the_trials_that_test_it(monkeypatch):
    measure = importlib.import_module("probe.analyses.suites.subspaces")
    search_and_test = measure.search_and_test

    def with_a_lucky_layer(model, searching, sources, testing, *rest):
        found = search_and_test(model, searching, sources, testing, *rest)
        found["probe"][:, 0] = testing.trials["related"] - 0.5  # as good as layer 1, but on these trials alone
        return found

    monkeypatch.setattr(measure, "search_and_test", with_a_lucky_layer)
    result = analyses.subspaces(feature_vit()[0], trials=32)
    assert value(result, "layer_0_relation", "probe_accuracy") == 1
    assert any("relation at layer 1" in line for line in result.details)


def test_probes_say_that_subfolders_are_not_classes(tmp_path):
    for number, name in enumerate(("cats", "dogs")):
        draw_objects(tmp_path / "pets" / name, 12, seed=number)
    of_folder, built_in = (analyses.probes(untrained("random"), each, trials=16) for each in ("pets", small_set()))
    assert all("“same” pairs from “different”" in result.finding for result in (of_folder, built_in))
    assert ["subfolders are not" in result.finding for result in (of_folder, built_in)] == [True, False]


@pytest.fixture
def own_suite():
    @analyses.analysis(needs=["head"])
    def mine(model, stimuli):
        [table] = scoring.score(model, stimuli)
        summary = summary_rows(stimuli.name, "all", scoring.measure(table))
        return analyses.Result(title="Mine", finding="Done.", summary=summary, trials=table[["label", "margin"]])

    yield mine
    del ANALYSES["mine"]


def test_a_suite_of_ones_own_says_what_would_make_its_accuracy_mislead(own_suite, objects_folder):
    stimuli = probe.stimuli.load(objects_folder).sample(40)
    same = stimuli.trials["label"] == 1
    assert own_suite(observer(), stimuli).finding == "Done."
    assert "Every answer is “same”" in own_suite(planted(lambda image: matches(image) + 1), stimuli).finding
    assert "only “same” trials" in own_suite(observer(), stimuli.where(same)).finding
    assert "would score 80%" in own_suite(observer(), stimuli.where(same | ((~same).cumsum() <= 5))).finding


@pytest.mark.parametrize("name", ["alignment", "attention", "attribution", "generalization", "similarity"])
@pytest.mark.parametrize("labels", [[0, 0], [1, 1], [1, 1, 1, 1, 1, 1, 1, 0]])
def test_a_table_with_one_label_or_few_of_one_claims_nothing(name, labels):
    whole = small_set("NOISE", object_size=48).sample(16)
    rank = whole.trials.groupby("label").cumcount()
    table = whole.where(rank < whole.trials["label"].map(labels.count))
    result = ANALYSES[name].run(untrained("zero"), table)
    assert claims(result) == []
    assert ("has only" in result.finding) == (len(set(labels)) == 1)


def test_one_answer_shows_no_effect_of_distance(objects_folder):
    result = analyses.alignment(planted(lambda image: 1), objects_folder, trials=24)
    assert value(result, "all", "distance_effect") == 0


def test_mirror_images_are_not_singled_out_in_a_model_that_accepts_most_pairs(objects_folder):
    model = planted(lambda image: 1 if matches(image, np.fliplr) or image.argmin() % 5 < 3 else -1)
    result = analyses.reflection(model, objects_folder, trials=96)
    assert value(result, "mirrored", "false_same_rate") == 1
    assert "does not reliably reject other objects" in result.finding


def test_an_observer_with_one_answer_is_named_beside_its_kappa(objects_folder):
    probe.stimuli.export(probe.stimuli.load(objects_folder).sample(12), "out")
    shown = pd.read_csv("out/trials.csv")
    answers = shown.assign(response=shown["label"].map(scoring.LABELS))[["file", "response"]]
    pd.concat([answers.assign(observer=name) for name in "ab"]).to_csv("out/answers.csv", index=False)
    for trials in (2, 12):
        result = analyses.human(planted(lambda image: 0), "out", trials=trials)
        assert "planted always answers “different”" in result.finding
        assert result.summary.query("model == 'planted' and metric == 'kappa'")["value"].tolist() == [0]
