"""What holds for every analysis, and for suites of them."""

from collections import Counter

import numpy as np
import pandas as pd
import pytest
import torch

import probe
from probe import analyses
from probe.analyses import paper
from probe.analyses.registry import ANALYSES
from probe.errors import Unsuitable
from probe.models.running.interventions import Passes
from probe.models.running.runner import Runner
from probe.stimuli.sources.built_in import SOURCES
from tests.support import TINY_CNN, TINY_VIT, observer, small_set

# `human` needs pretrained weights, and has its own tests.
SAME_DIFFERENT = [name for name in ANALYSES if name != "human"]


@pytest.fixture
def checkpoint(shallow_checkpoint):
    return shallow_checkpoint


@pytest.mark.parametrize("name", SAME_DIFFERENT)
def test_a_result_is_tidy_repeatable_and_saves_whole(checkpoint, name):
    result, again = (
        ANALYSES[name].run(probe.load(checkpoint, cache=False), "SHA", trials=8, objects=30) for _ in range(2)
    )
    summary = result.summary
    assert list(summary) == ["model", "analysis", "stimuli", "condition", "metric", "value", "low", "high", "n"]
    assert (set(summary["model"]), set(summary["analysis"])) == ({"tiny"}, {name})
    assert ((summary["low"] <= summary["value"]) & (summary["value"] <= summary["high"])).all()
    pd.testing.assert_frame_equal(summary, again.summary)

    result.save("saved")
    loaded = probe.Result.load("saved")
    pd.testing.assert_frame_equal(loaded.trials, result.trials, check_dtype=False)
    assert {k: v for k, v in loaded.files().items() if k.endswith("csv")} == {
        k: v for k, v in result.files().items() if k.endswith("csv")
    }
    assert (loaded.charts, loaded.provenance) == (result.charts, result.provenance)
    assert all(np.array_equal(loaded.arrays[key], array) for key, array in result.arrays.items())
    assert len(loaded.plot().axes) == len(result.charts)
    assert "reconstruction" in loaded._repr_html_()


@pytest.mark.parametrize("name", [name for name, source in SOURCES.items() if not (source.download or source.solids)])
def test_every_set_can_be_analysed(checkpoint, name):
    stimuli = small_set(name, objects=12 if "-" in name else 30, seed=1)
    scored, reflected = (ANALYSES[suite].run for suite in ("generalization", "reflection"))
    assert len(scored(probe.load(checkpoint), stimuli, trials=6).trials) == 6
    assert not stimuli.paired_with_others or len(reflected(probe.load(checkpoint), stimuli, trials=6).trials)


def test_generalization_scores_a_planted_observer(objects_folder):
    result = analyses.generalization(observer(np.fliplr), [objects_folder, f"{objects_folder}-flipped"], trials=40)
    accuracy = result.summary.query("metric == 'accuracy'").set_index("stimuli")["value"].to_dict()
    assert accuracy == {"blocks": 1, "blocks-flipped": 0.5}


def test_without_object_ids_the_intervals_say_that_they_resample_images(objects_folder):
    probe.stimuli.export(probe.stimuli.load(objects_folder, trials=12), "out")
    assert "resample images" in analyses.generalization(observer(), "out/test").tables["stimuli"]["notes"].item()


def test_several_models_get_the_same_trials(checkpoint):
    other = probe.train(TINY_CNN, small_set("SHA"), out="cnn.pt", steps=1, batch_size=2, validation_trials=2)
    first, second = analyses.run([probe.load(checkpoint), other], "generalization", "SQU,SHA", trials=8, objects=48)
    assert first.trials.filter(regex="_[ab]$").equals(second.trials.filter(regex="_[ab]$"))
    assert not set(first.trials["object_a"]) & (other.seen | probe.load(checkpoint).seen)


@pytest.mark.true_layout
def test_all_names_what_does_not_apply_and_a_named_suite_refuses(checkpoint):
    models = [probe.load(checkpoint), probe.load(TINY_VIT)]
    results = analyses.run(models, "all", "SHA", trials=4, objects=12)
    ran = {(result.analysis, result.model): len(result.summary) > 0 for result in results}
    assert all(ran[name, "tiny"] for name in SAME_DIFFERENT)
    assert {name for name in ANALYSES if ran[name, TINY_VIT]} == {"attention", "probes", "similarity"}
    assert "no same-different head" in probe.report(results, "r.html").read_text()
    with pytest.raises(Unsuitable, match="no same-different head"):
        analyses.run(models, "reflection")


def test_all_skips_only_the_set_that_does_not_suit(checkpoint):
    results = analyses.run(probe.load(checkpoint), "all", "SHA,SHA-G,lines", trials=2, objects=12, object_size=48)
    alignment = next(result for result in results if result.analysis == "alignment")
    assert set(alignment.summary["stimuli"]) == {"SHA", "SHA-G"}
    assert "lines is skipped" in alignment.skipped[0]


def test_a_second_run_computes_nothing(checkpoint, monkeypatch):
    def run():
        return analyses.run(probe.load(checkpoint), "all", "SHA", trials=4, objects=12)

    first = run()
    monkeypatch.setattr("probe.models.running.runner.Runner._forward", None)
    monkeypatch.setattr("probe.stats.logistic.fit_path", None)
    assert all(a.summary.equals(b.summary) for a, b in zip(first, run(), strict=True))


def test_across_suites_no_image_is_run_twice_for_the_same_output(checkpoint, monkeypatch):
    runs, forward = Counter(), Runner._forward

    def counted(runner, images, rows):
        if not runner._plain:  # a recording or a patch is an output of its own
            return forward(runner, images, rows)
        where = runner.model.fingerprint(), runner.runtime.precision
        runs.update((*where, layer, image.tobytes()) for image in images for layer in {*runner.layers, "embedding"})
        return forward(runner, images, rows)

    monkeypatch.setattr(Runner, "_forward", counted)
    whole_passes = [name for name in SAME_DIFFERENT if name not in ("attribution", "subspaces")]
    analyses.run(probe.load(checkpoint), whole_passes, "SHA", trials=20, objects=60)
    assert len(runs) > 1000
    assert max(runs.values()) == 1


@pytest.mark.parametrize("name", ["patching", "attribution", "subspaces"])
def test_a_mechanism_that_runs_out_of_memory_takes_smaller_batches(checkpoint, monkeypatch, name):
    def run():
        model = probe.load(checkpoint, cache=False, precision="fp32")
        return ANALYSES[name].run(model, "SHA", trials=2 if name == "attribution" else 8, objects=30)

    def limited(passes, forward, given, hooks):
        sizes.append(len(given))
        if len(given) > 2 and given.shape[1] in (3, 37):  # the search's few tokens are small
            raise torch.OutOfMemoryError
        return unlimited(passes, forward, given, hooks)

    expected, sizes, unlimited = run().summary, [], Passes._run
    monkeypatch.setattr(Passes, "_run", limited)
    pd.testing.assert_frame_equal(run().summary, expected, atol=0.02)
    assert max(sizes) > 2


def test_paired_differences_between_planted_observers(objects_folder):
    strict, lax = observer(), observer(np.fliplr)
    lax.name = "lax"
    results = analyses.run([strict, lax], "reflection", objects_folder, trials=48)
    differences = analyses.compare(results).set_index("condition")
    assert differences["value"].loc[lambda gap: gap != 0].to_dict() == {"mirrored": -0.5}
    assert differences.loc["mirrored", "high"] < 0 < differences.loc["original", "high"]
    assert "Paired differences" in probe.report(results, "r.html").read_text()
    assert len(pd.read_csv("r/differences.csv")) == 5


@pytest.mark.data
def test_the_papers_values_are_as_printed(data):
    printed = pd.read_csv(data.parent / "papers/same-different-results.csv")
    printed["test_set"] = printed["test_set"].str.lower().str.replace(" ", "-")
    names = {"vit-b16": "ViT-B/16", "vit-b32": "ViT-B/32", "rn50": "ResNet-50", "rn152": "ResNet-152"}
    names |= {"convnext-b": "ConvNeXt-B", "deit-s": "DeiT-S"}
    values = printed.groupby(["table", "model", "pretraining", "train_set", "test_set"])["value"].agg(list)
    for (model, trained_on, tested_on, _), (ours, source) in paper.figures().items():
        architecture = next(words for ending, words in names.items() if model.endswith(ending))
        pretraining = next((word for word in ("clip", "random") if model.startswith(word)), "imagenet")
        theirs = values[
            source.removeprefix("Table ").split()[0], architecture, pretraining, trained_on, tested_on.lower()
        ]
        assert any(value in (pytest.approx(ours), pytest.approx(100 * ours)) for value in theirs)
