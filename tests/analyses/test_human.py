"""The suite that compares a model with people, and consistency between the models of any report."""

import json
import re
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

import probe
from probe import analyses
from probe.errors import Unavailable, Unsuitable
from probe.models.readouts import imagenet_readout
from probe.stimuli.sources.cue_conflict import IMAGE_FOLDER
from tests.observers import ReadsChannel, figure, painted_experiment
from tests.support import RAW, TINY_VIT, matches, observer, planted


@pytest.fixture(scope="module")
def painted(tmp_path_factory):
    return painted_experiment(tmp_path_factory.mktemp("painted"))


def reader(channel, name="reader", size=224, **options):
    preprocessing = probe.Preprocessing(RAW.mean, RAW.std, size)
    return probe.load(ReadsChannel(channel, **options), preprocessing=preprocessing, device="cpu", name=name)


def test_planted_classifiers_have_the_shape_bias_that_they_were_given(painted):
    results = analyses.run([reader(0, "shape"), reader(1, "texture", size=96)], "human", data=painted)
    assert [figure(result, result.model, "shape_bias") for result in results] == [1, 0]
    assert figure(results[1], "texture", "shape_bias", column="n") == 48
    assert "resized to 96 px" in results[1].notes[0]

    page = probe.report(results, "r.html").read_text()
    summary, gaps = pd.read_csv("r/summary.csv"), pd.read_csv("r/differences.csv")
    assert not summary.duplicated(["model", "condition", "metric"]).any()
    assert summary.query("metric == 'kappa'")["model"].tolist() == ["shape", "texture", "humans"]
    assert gaps.query("minus == 'shape' and metric == 'shape_bias'")["value"].item() == -1
    for chart in ("cue-conflict", "Kappa on cue-conflict", "Shape bias by class", "humans", "texture"):
        assert page.count(f'alt="Chart: {chart}"') == 1


def test_a_result_saves_whole(painted):
    result = analyses.human(reader(1), data=painted, trials=32)
    assert "32 of the 64 trials" in result.finding
    assert result.trials.query("tested")["truth"].value_counts().eq(2).all()
    assert figure(result, "humans", "accuracy", column="n") == 3 * 32
    result.save("saved")
    loaded = probe.Result.load("saved")
    assert loaded.charts == result.charts
    assert len(loaded.plot().subfigs) >= len(result.charts)
    probe.report([loaded, analyses.human(reader(0, "other"), data=painted)], "r.html")
    assert pd.read_csv("r/summary.csv").query("metric == 'kappa'")["n"].tolist() == [32, 64, 64]


@pytest.mark.parametrize(
    ("options", "cause"),
    [({"outputs": 1001}, "background class"), ({"outputs": 21843}, "21,843 outputs"), ({"shift": 7}, "class order")],
)
def test_any_other_head_is_refused(painted, options, cause):
    with pytest.raises(Unsuitable, match=cause):
        analyses.human(reader(0, **options), data=painted)


def test_a_tuned_model_is_shown_before_and_after(painted, checkpoint, monkeypatch):
    tuned = replace(reader(0, "tuned"), training=probe.load(checkpoint).training)
    monkeypatch.setattr(imagenet_readout, "before_tuning", lambda _: reader(1, "base"))
    result = analyses.human(tuned, data=painted)
    assert re.search(r"raised .* 0\.0% before .* 100\.0% after", result.details[0])
    assert "base’s" in result.notes[0]
    assert figure(result, "base before tuning", "shape_bias") == 0
    assert "drifted" not in result.details[0]
    forgetful = analyses.human(replace(reader(1, "forgetful", shift=-1), training=tuned.training), data=painted)
    assert "drifted" in forgetful.details[0]


def test_all_skips_it_with_the_reason_and_a_named_suite_refuses(checkpoint, painted):
    with pytest.raises(Unsuitable, match="random weights"):
        analyses.run(probe.load(checkpoint), "human", data=painted)
    with pytest.raises(Unavailable, match="people's trials are not in"):
        analyses.run(reader(0), "human")
    with pytest.raises(Unsuitable, match="people's trials are not in"):
        analyses.human(reader(0), lenient=True)
    results = analyses.run(probe.load(TINY_VIT), "all", "SHA", trials=4, objects=12)
    assert "random weights" in next(result for result in results if result.analysis == "human").skipped[0]


def test_stimuli_and_options_for_other_suites_change_nothing(painted, objects_folder):
    result = analyses.human(reader(1), ["SQU,lines", objects_folder], data=painted, stroke=3, canvas=128)
    assert result.summary.equals(analyses.human(reader(1), data=painted).summary)
    assert "cue-conflict images are used" in result.notes[-1]


def test_a_damaged_image_is_named(tmp_path):
    (painted_experiment(tmp_path / "data", 1) / IMAGE_FOLDER / "cat/cat1-cat1.png").write_bytes(b"rot")
    with pytest.raises(probe.ProbeError, match=r"cat1-cat1\.png"):
        analyses.human(reader(0), data=tmp_path / "data")


def test_a_report_on_several_models_has_their_consistency(objects_folder):
    def careless(limit):
        return replace(planted(lambda image: (matches(image) or image[..., 0].min() < limit) - 0.5), name=f"to {limit}")

    results = analyses.run([careless(0.3), careless(0.5), observer()], "reflection", objects_folder, trials=48)
    page = probe.report(results, "r.html").read_text()
    pairs = pd.read_csv(next(Path("r/results").glob("*consistency*/pairs.csv"))).query("condition == 'mirrored'")
    expected = cohen_kappa_score(*(result.trials.query("condition == 'mirrored'")["correct"] for result in results[:2]))
    assert pairs["kappa"].tolist() == pytest.approx([expected, 0, 0])
    assert 0 < expected < 1
    summary = pd.read_csv("r/summary.csv").set_index(["model", "analysis", "condition", "metric"])
    assert summary.index.is_unique
    assert summary["value"]["to 0.3", "reflection", "mirrored", "kappa"] == pytest.approx(expected / 2)
    assert "Reflection: consistency between models" in page
    assert "Kappa can only be 0" in page


@pytest.mark.weights
@pytest.mark.data
def test_resnet_50_repeats_every_published_decision(pretrained, data):
    result = analyses.human(pretrained("resnet50.tv_in1k"), data=data)
    file = json.loads((data / "reference.json").read_text())["models"]["model-vs-human/resnet50"]["file"]
    published, ours = pd.read_csv(data / file).set_index("imagename"), result.trials.query("tested")
    assert len(ours) == 256
    assert np.array_equal(ours["response"], published["object_response"][ours["trial"]])
    assert "256 of the 1,280" in result.finding
