"""Cosine observers, on encoders whose embeddings are known."""

import zlib
from dataclasses import replace
from importlib import import_module
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image
from sklearn.metrics import roc_auc_score

import probe
from probe import analyses
from probe.observers.cosine import Cosine
from probe.observers.fitted_trials import may_decide
from probe.stimuli.pictures.centred_objects import CentredObjects, shifts_of
from probe.studies import jobs, local_workers
from tests.classes import draw_classes
from tests.support import TINY_VIT, small_set, value


def hashed(content):
    return np.random.default_rng(zlib.crc32(content.tobytes())).standard_normal(32)


def cropped(image):
    rows, columns = np.nonzero((image < 255).any(-1))
    return image[rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]


def whatever_the_place(image):
    return hashed(cropped(image))


def whatever_the_side(image):
    return whatever_the_place(image) + whatever_the_place(image[:, ::-1])


class Planted:
    """Each function of a picture is a layer, and the last is the embedding."""

    name, seen, training_is_known, input_size, patch_size = "planted", frozenset(), True, None, 16
    describe = dict

    def __init__(self, *functions):
        self.functions = dict(zip([*map(str, range(len(functions) - 1)), "embedding"], functions, strict=True))

    @property
    def layers(self):
        return list(self.functions)

    def features(self, stimuli, layers):
        images = stimuli.images(np.arange(len(stimuli)))
        return {layer: np.array([self.functions[layer](image) for image in images]) for layer in layers}


def planted(*functions, **options):
    return Cosine(Planted(*functions), baselines=False, **options)


def squiggles(name="SQU", **options):
    return small_set(name, object_size=24, canvas=64, **options)


@pytest.fixture(autouse=True)
def _few_fitted_pairs(monkeypatch):
    monkeypatch.setattr("probe.observers.cosine.PAIRS", 48)


def test_equal_pixels_do_not_pass_for_a_relation():
    """This encoder knows nothing of objects: any two pictures that differ at all are unrelated."""
    shifted = analyses.generalization(planted(hashed), squiggles(), trials=200)
    assert value(shifted, "all", "auc", "low") < 0.5 < value(shifted, "all", "auc", "high")
    assert "not reliably above chance" in shifted.finding
    assert value(analyses.generalization(planted(hashed, shift=0), squiggles(), trials=32), "all", "accuracy") == 1


def test_the_curve_finds_the_layer_that_knows_objects_and_it_can_be_chosen():
    observer = planted(hashed, whatever_the_place, hashed)
    result = analyses.generalization(observer, squiggles(), trials=64)
    aucs = [value(result, f"layer_{number}", "auc") for number in range(3)]
    assert aucs[1] == 1
    assert max(aucs[0], aucs[2]) < 0.7
    assert aucs[2] == value(result, "all", "auc")
    chosen = analyses.generalization(observer, squiggles(), trials=64, layer=1)
    assert value(chosen, "all", "accuracy") == 1
    assert chosen.provenance["layer"] == "1"
    assert result.labels["layer_2"] == "Layer 2"  # a report has one row for it, whatever each encoder calls it


def test_a_mirror_blind_encoder_is_found_out():
    result = analyses.reflection(planted(whatever_the_side), squiggles(), trials=32)
    rates = {key: value(result, key, "false_same_rate") for key in ("original", "mirrored", "rotated_90")}
    assert rates == {"original": 0, "mirrored": 1, "rotated_90": 0}


def test_cosines_are_those_of_the_network_and_the_baselines_stand_beside_it():
    observer, stimuli = probe.load(f"cosine:{TINY_VIT}", seed=3), squiggles(trials=16).split("train")
    result = analyses.generalization(observer, stimuli)
    lone = CentredObjects(stimuli, np.arange(16), 4).images(np.arange(32))
    embeddings = torch.from_numpy(observer.encoder.embeddings(lone))
    assert result.trials["cosine"].to_numpy() == pytest.approx(
        torch.cosine_similarity(embeddings[::2], embeddings[1::2]), abs=1e-5
    )
    correlations = [np.corrcoef(a.ravel(), b.ravel())[0, 1] for a, b in zip(lone[::2], lone[1::2], strict=True)]
    assert np.ptp(result.trials["margin_of_pixels"] - correlations) < 1e-4
    assert value(result, "all", "auc") == roc_auc_score(result.trials["label"], result.trials["cosine"])
    assert not np.allclose(result.trials["margin_of_random_encoder"], result.trials["margin"])
    assert {"pixels", "random_encoder"} <= set(result.summary["condition"])


def test_no_trial_is_decided_by_labels_of_its_own_objects():
    stimuli = squiggles(objects=16, trials=40).split("train").where(np.ones(40, bool))
    observer, trials = planted(hashed), stimuli.trials
    before = observer.answer(stimuli).labels
    changed_others = 0
    for row in range(4):
        own = trials[["object_a", "object_b"]].isin(trials.iloc[row][["object_a", "object_b"]].tolist()).any(axis=1)
        swapped = replace(stimuli, trials=trials.assign(label=trials["label"].mask(own, 1 - trials["label"])))
        after = observer.answer(swapped).labels
        assert after[row] == before[row]
        changed_others += (after != before).sum()
    assert changed_others


class Noise(Planted):
    """Whatever it is shown, it draws embeddings afresh for each seed, with a common part as real ones have."""

    def __init__(self, seed, width):
        super().__init__(None)
        self.rng, self.width, self.known = np.random.default_rng(seed), width, None

    def features(self, stimuli, layers):
        if self.known is None:  # the fitted trials are the tested ones, in the same order
            self.known = 2 + self.rng.standard_normal((len(stimuli), self.width))
        return {"embedding": self.known}


def exported(stimuli, folder, copies=1):
    """As a user keeps them: no table, no ids and no splits."""
    for number, (image, label) in enumerate(zip(stimuli.images(), stimuli.trials["label"], strict=True)):
        (parent := Path(folder, stimuli.task.choices[label])).mkdir(parents=True, exist_ok=True)
        for copy in range(copies):
            Image.fromarray(image).save(parent / f"{number}-{copy}.png")
    return folder


def test_a_null_encoder_stays_near_chance_where_it_is_fitted_on_the_tested_folder():
    folder = exported(squiggles(trials=48).split("train"), "own")
    task = probe.Task("mine", "Which?", ("different", "same"))
    pairs, own = probe.stimuli.load(folder, canvas=64).with_boxes(), probe.stimuli.load(folder, task=task, trials=8)

    def accuracies(stimuli, width, seeds):
        observers = (Cosine(Noise(seed, width), baselines=False).under(stimuli.task) for seed in range(seeds))
        return [np.mean(each.answer(stimuli).labels == stimuli.trials["label"]) for each in observers]

    assert np.std(accuracies(pairs, 8, 40)) < 1.4 * 0.5 / np.sqrt(len(pairs))
    assert np.mean(accuracies(own, 768, 20)) == pytest.approx(0.5, abs=0.12)


def test_a_duplicate_does_not_decide_its_original():
    stimuli = probe.stimuli.load(exported(squiggles(trials=8).split("train"), "twice", copies=2), canvas=64)
    names = stimuli.trials["file"].str.replace(r"-\d", "", regex=True).to_numpy(str)
    assert not may_decide(stimuli, stimuli, stimuli)[names[:, None] == names].any()


def test_the_sets_that_it_is_fitted_on_are_made_as_the_tested_ones_are():
    def thresholds(sets, **fitted):
        observer = planted(lambda image: 255.0 - image.mean(axis=(0, 2)), **fitted)
        result = analyses.generalization(observer, sets, trials=4, objects=32, object_size=24, canvas=64, seed=5)
        return set(result.trials["cosine_threshold"])

    [own] = thresholds("SHA-G")
    assert thresholds("SQU", fit_on="SHA-G") == thresholds("dissociation-C-G") == {own}


def test_a_column_called_layout_does_not_change_the_intervals_of_the_layers():
    stimuli = probe.stimuli.load(exported(squiggles(trials=12).split("train"), "own"), canvas=64)
    own = replace(stimuli, trials=stimuli.trials.assign(layout="row"))
    result = analyses.generalization(planted(hashed, whatever_the_place), own)
    assert value(result, "layer_1", "accuracy", "low") == value(result, "all", "accuracy", "low")


def test_a_leaning_to_one_answer_does_not_beat_the_baselines():
    stimuli = squiggles(trials=48).split("train")
    same = stimuli.where(stimuli.trials["label"] == 1)
    crowded = replace(same, trials=same.trials.assign(x_b=same.trials["x_a"], y_b=same.trials["y_a"]))
    result = analyses.generalization(Cosine(Planted(whatever_the_place), fit_on=stimuli), crowded)
    assert value(result, "all", "accuracy") == 1 > value(result, "pixels", "accuracy", "high")
    assert "beats" not in " ".join(result.details)
    assert "boxes overlap" in result.tables["stimuli"]["notes"].item()


def test_a_threshold_is_carried_to_another_set():
    """Colourful objects are given embeddings so alike that the squiggles' threshold calls them all the same."""

    def embed(image):
        return whatever_the_place(image) + 4 * (image[..., 0] != image[..., 2]).any()

    sets = [squiggles(), squiggles("SHA")]
    result = analyses.generalization(planted(embed), sets, trials=32)
    accuracy = result.summary.query("metric == 'accuracy'").set_index(["stimuli", "condition"])["value"]
    assert accuracy["SHA", "all"] == accuracy["SHA", "threshold_of_SHA"] == 1
    assert accuracy["SHA", "threshold_of_SQU"] == 0.5
    assert value(analyses.generalization(planted(embed, fit_on=sets[0]), sets[1], trials=32), "all", "p_same") == 1


def test_it_takes_the_task_of_the_analysis():
    odd = probe.analyses.run(
        planted(whatever_the_place), "generalization", "SQU", trials=16, task="odd-one-out", objects=48
    )
    assert value(odd[0], "all", "accuracy") == 1
    colours = planted(lambda image: image.mean(axis=(0, 1)) - image.mean())
    assert value(analyses.generalization(colours, draw_classes("colours"), task="classify"), "all", "accuracy") == 1


@pytest.mark.parametrize("suite", ["bias", "alignment", "tolerance"])
def test_other_behavioural_suites_take_it(suite):
    [result] = analyses.run(planted(whatever_the_place), suite, trials=8, objects=48, object_size=32, canvas=112)
    assert (result.trials["decision"] == (result.trials["cosine"] > 0.99)).all()
    assert any("cosine observer" in paragraph for paragraph in result.method)
    assert "cosine observer" not in str(import_module(f"probe.analyses.suites.{suite}").METHOD)


def test_files_give_the_answers_of_the_set_that_they_came_from_and_go_beside_people(run):
    assert (
        run("stimuli", "SQU", "--out", "shown", "--objects", 48, "--trials", 16, "--object-size", 24, "--canvas", 64)[0]
        == 0
    )
    observer, table = planted(whatever_the_place), pd.read_csv("shown/trials.csv").query("split == 'test'")
    assert value(analyses.generalization(observer, "shown"), "all", "accuracy") == 1
    answers = [
        table[["file"]].assign(participant=name, response=table["label"].mask(table.index % 4 == 0, 1)) for name in "ab"
    ]
    pd.concat(answers).to_csv("shown/answers.csv", index=False)
    summary = analyses.human(observer, "shown").summary.query("metric == 'accuracy'")
    assert set(summary["value"][summary["model"] == observer.name]) == {1}


def test_a_study_sets_it_beside_a_tuned_model(shallow_checkpoint, monkeypatch):
    checkpoint = shallow_checkpoint
    monkeypatch.setattr(local_workers, "run_locally", lambda work, free: [job(free[0]) for job in work])
    monkeypatch.setattr(jobs, "speak_as", lambda _: None)
    Path("s.toml").write_text(
        f'models = ["cosine:pixels", "cosine:{checkpoint}", "{checkpoint}"]\ntraining_sets = []\n'
        'analysis = { suites = ["generalization"], stimuli = ["SQU"], trials = 8, objects = 200 }\n'
        f'hints."cosine:{checkpoint}" = {{ layer = 1, baselines = false }}'
    )
    outcome = probe.study("s.toml")
    assert not outcome.failures
    assert set(pd.read_csv("reports/s/summary.csv")["model"]) >= {"cosine:pixels", "cosine:tiny", "tiny"}
    assert "blocks.1.hook_resid_post" in Path("reports/s.html").read_text()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["cosine:"], "names no model"),
        ([f"cosine:{TINY_VIT}", "--layer", "99"], "Unknown layer"),
        ([TINY_VIT, "--shift", "2"], "start with cosine:"),
        (["cosine:pixels", "--fit-on", "SQUID"], "Unknown stimulus set"),
        (["cosine:pixels", "--shift", "-1"], "whole number"),
        (["cosine:pixels", "--stimuli", "RMTS"], "two objects"),
        (["cosine:pixels", "--ablate", "1.0"], "cosine:pixels"),
    ],
)
def test_mistakes_are_named(run, arguments, cause):
    status, _, messages = run("analyze", *arguments, "--suite", "generalization", "--trials", 4)
    assert status != 0
    assert cause in messages


@given(st.lists(st.integers(0, 2), min_size=2, max_size=4), st.integers(1, 4))
def test_the_objects_of_a_trial_never_share_a_shift(greys, most):
    shifts = shifts_of([np.full((2, 2, 3), grey, np.uint8) for grey in greys], most)
    assert len(set(shifts)) == len(greys)
    assert np.abs(shifts).max() <= most
