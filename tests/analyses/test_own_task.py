"""A task and an observer of one's own get the behavioural suites and a report, with no change to the package."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy.special import ndtri
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

import probe
from probe import analyses
from probe.errors import Unsuitable
from tests.support import matches, planted, value

COLOURS = probe.Task("colour", "Which colour is the picture?", ["red", "green", "blue"])


class Brightest(probe.Observer):
    """Scores each choice by its channel, but cannot see blue."""

    task = COLOURS

    def answer(self, stimuli):
        return probe.Answers.from_scores(stimuli.images().mean(axis=(1, 2)) * [1, 1, 0])


def paint(task=COLOURS, counts=(12, 12, 12), in_folders=True):
    """A label's channel is full, the next is dim, and the last numbers the picture."""
    rows = []
    for label, count in enumerate(counts):
        folder = Path("set", task.choices[label] if in_folders else "")
        folder.mkdir(parents=True, exist_ok=True)
        for number in range(count):
            Image.new("RGB", (32, 32), tuple(np.roll([255, 100, number], label))).save(folder / f"{label}-{number}.png")
            rows.append((f"{label}-{number}.png", task.choices[label]))
    if not in_folders:
        pd.DataFrame(rows, columns=["file", "label"]).to_csv("set/trials.csv", index=False)
    return "set"


def all_words(result):
    parts = [result.finding, result.details, result.method, result.notes, result.charts, result.galleries]
    return f"{parts} {result.metrics} {set(result.summary['metric'])} {list(result.trials)}"


@pytest.mark.parametrize("in_folders", [True, False])
def test_three_choices_get_generalization_and_a_report(in_folders):
    result = analyses.generalization(Brightest(), paint(in_folders=in_folders))
    assert value(result, "all", "accuracy") == pytest.approx(2 / 3) == result.trials["correct"].mean()
    confusion = result.tables["confusion"].set_index("truth").filter(like="answered")
    assert list(confusion) == [f"answered_{choice}" for choice in confusion.index]
    assert confusion.T.to_numpy().tolist() == [[12, 0, 12], [0, 12, 0], [0, 0, 0]]
    assert result.charts[0].chance == 1 / 3
    assert "33.3%" in result.finding
    assert "not reliably" not in result.finding
    assert COLOURS.question in result.method[0]
    assert not re.search("(?i)same|auc|margin", all_words(result))
    if in_folders:
        assert "66.7%" in probe.report(result, "r.html").read_text()
        result.save("saved")
        assert probe.Result.load("saved").task == COLOURS


def test_the_most_confident_errors_come_first_among_three_choices():
    class Unsure(Brightest):
        def answer(self, stimuli):
            return probe.Answers.from_scores(stimuli.images().mean(axis=(1, 2)) * [0, 0, 1])

    result = analyses.generalization(Unsure(), paint(counts=(12, 1, 1)))
    assert result.arrays["errors_0"][:, 0, 0, 2].tolist() == [100, 11, 10, 9, 8, 7]


def test_chance_is_the_tasks_and_one_answer_never_beats_it():
    def right_on_a_quarter(image):
        """And otherwise "red", which makes 50% in all."""
        return int(image[0, 0].argmax()) if image.min() % 4 == 0 else "red"

    folder = paint(counts=(40, 40, 40))
    half = analyses.generalization(probe.Rule(right_on_a_quarter, COLOURS), folder)
    assert value(half, "all", "accuracy") == pytest.approx(0.5)
    assert "not reliably" not in half.finding

    stimuli = probe.stimuli.load(folder, task=COLOURS)
    uneven = stimuli.where((stimuli.trials["label"] == 0) | (stimuli.trials.index % 2 == 0))
    lazy = analyses.generalization(probe.Rule(lambda image: "red", COLOURS), uneven)
    assert value(lazy, "all", "accuracy", "low") > 1 / 3
    assert all(words in lazy.finding for words in ("not reliably above chance", "would score 50%", "is “red”"))

    trials = analyses.generalization(probe.Rule(right_on_a_quarter, COLOURS), uneven)
    expected = balanced_accuracy_score(trials.trials["label"], trials.trials["decision"], adjusted=True)
    assert value(trials, "all", "adjusted_accuracy") == pytest.approx(expected)


def test_two_other_choices_have_an_auc_and_are_never_worded_as_same():
    class Leaning(probe.Observer):
        task = probe.Task("hue", "Is it red or green?", ["red", "green"])

        def answer(self, stimuli):
            return probe.Answers.from_scores(stimuli.images()[:, 0, 0, 1])

    result = analyses.generalization(Leaning(), paint(Leaning.task, (24, 24)))
    assert value(result, "all", "auc") == roc_auc_score(result.trials["label"], result.trials["margin"]) == 1
    metrics = ("accuracy", "refit_accuracy", "margin_red", "margin_green")
    assert [value(result, "all", metric) for metric in metrics] == [0.5, 1, 100, 255]
    assert set(result.metrics) == set(result.summary["metric"])
    assert not re.search("(?i)same|different", all_words(result))


def test_a_number_is_a_choice_if_the_choices_are_numbers():
    count = probe.Task("count", "How many?", ["1", "2", "3"])
    result = analyses.generalization(probe.Rule(lambda image: image[0, 0].argmax() + 1, count), paint(count))
    assert value(result, "all", "accuracy") == 1


def test_three_labels_are_refused_under_same_different():
    table = pd.read_csv(f"{paint(in_folders=False)}/trials.csv")
    table.assign(label=table["label"].map(COLOURS.label_named)).to_csv("set/trials.csv", index=False)
    assert value(analyses.generalization(Brightest(), "set"), "all", "accuracy") == pytest.approx(2 / 3)
    with pytest.raises(probe.ProbeError, match="same-different"):
        analyses.generalization(probe.Rule(lambda image: "same"), "set")


@pytest.mark.parametrize("suite", ["generalization", "reflection", "alignment", "bias", "human"])
def test_what_an_observer_cannot_do_is_refused_in_one_line(suite):
    with pytest.raises(Unsuitable, match=r"^Brightest [^\n]*(colour|cue-conflict)[^\n]*$"):
        getattr(analyses, suite)(model=Brightest())


@pytest.fixture(scope="module")
def answered(tmp_path_factory, objects_folder):
    """An export, with two people who are always right."""
    folder = tmp_path_factory.mktemp("people") / "shown"
    probe.stimuli.export(probe.stimuli.load(objects_folder).sample(12), folder)
    answers = pd.read_csv(folder / "trials.csv")[["file", "label"]].rename(columns={"label": "response"})
    pd.concat([answers.assign(observer=name) for name in "ab"]).to_csv(folder / "answers.csv", index=False)
    return folder


def whim(image):
    """It depends on where the ink begins, in pixels of any scale."""
    return np.argmax(image < image.max()) % 7 < 3


class Speaker(probe.Observer):
    """Has words, but no scores."""

    def answer(self, stimuli):
        labels = np.array([whim(image) for image in stimuli.images()], int)
        return probe.Answers(labels, texts=[f"I say {label}." for label in labels])


@pytest.mark.parametrize("suite", ["generalization", "reflection", "alignment", "bias", "human"])
def test_without_scores_all_is_as_for_a_model_but_what_needs_them(suite, objects_folder, answered):
    stimuli = answered if suite == "human" else probe.stimuli.load(objects_folder)
    module = planted(lambda image: whim(image) - 0.5)
    ours, theirs = (getattr(analyses, suite)(each, stimuli, trials=8) for each in (Speaker(), module))
    expected = theirs.summary[~theirs.summary["metric"].str.match("auc|refit|margin")].reset_index(drop=True)
    pd.testing.assert_frame_equal(ours.summary.drop(columns="model"), expected.drop(columns="model"))
    assert not re.search("(?i)auc|margin|threshold|refit|confident", all_words(ours))
    assert set(ours.trials["said"].dropna()) == {"I say 0.", "I say 1."}
    if suite != "human":
        assert set(theirs.metrics) == set(theirs.summary["metric"]) > {"auc"}
    if suite == "reflection":
        assert len(ours.galleries[-1].captions) == 6
        assert "AUC" not in probe.report(ours, "r.html").read_text()


def same_or_silent(image):
    return "same" if matches(image / 255) else None


def test_no_answer_is_wrong_and_is_not_taken_for_different(objects_folder):
    result = analyses.generalization(probe.Rule(same_or_silent), objects_folder, trials=24)
    metrics = ("accuracy", "unanswered", "p_same", "false_same_rate", "d_prime")
    assert [value(result, "all", metric) for metric in metrics] == pytest.approx([0.5, 0.5, 0.5, 0, 0])
    assert result.tables["confusion"].iloc[:, 2:].to_numpy().tolist() == [[12, 0, 0], [0, 0, 12]]
    assert "not reliably above chance" in result.finding
    assert "12 of 24" in result.finding
    assert "no answer" in result.galleries[0].captions[0]


def test_silence_on_mirror_images_is_not_telling_them_apart(objects_folder):
    def choose(image):
        is_mirrored = matches(image / 255, np.fliplr) and not matches(image / 255)
        return None if is_mirrored else matches(image / 255)

    result = analyses.reflection(probe.Rule(choose), objects_folder, trials=16)
    assert value(result, "original", "d_prime") == pytest.approx(2 * ndtri(8.5 / 9))
    metrics = ("accuracy", "false_same_rate", "excess_over_rotated", "unanswered")
    assert [value(result, "mirrored", metric) for metric in metrics] == [0.5, 0, 0, 0.5]
    assert "neither" in result.finding
    assert "8 of 16" in result.finding


def test_silence_agrees_with_no_ideal_observer():
    result = analyses.bias(probe.Rule(lambda image: None), probe.stimuli.load("SHA", objects=12), trials=4)
    assert result.summary.groupby("metric")["value"].max()[["agreement", "p_same", "weight"]].tolist() == [0, 0, 0]
    assert not result.trials[result.paired["p_same"]].any()
    assert "has only" not in result.finding


def test_silence_is_wrong_beside_people_too(answered):
    result = analyses.human(probe.Rule(same_or_silent), answered)
    assert result.summary.query("metric == 'accuracy'")["value"].tolist() == [0.5, 1]
    assert "6 of 12" in result.finding


def test_predict_refuses_an_observer_that_is_no_model():
    with pytest.raises(probe.ProbeError, match=r"not a Rule\. .* generalization"):
        probe.predict(probe.Rule(lambda image: "red", COLOURS), paint())


def test_rules_of_one_name_are_told_how_to_name_a_rule():
    rules = [probe.Rule(lambda image: "red", COLOURS), probe.Rule(lambda image: "blue", COLOURS)]
    with pytest.raises(probe.ProbeError, match=r"same name, rule\. .* probe\.Rule\(\.\.\., name="):
        analyses.run(rules, "generalization", paint())
