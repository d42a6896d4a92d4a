"""However an answer or a label is spelt, it means the choice that it names, or is refused."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from sklearn.metrics import roc_auc_score

import probe
from probe import analyses
from probe.analyses import scoring
from tests.support import matches, value


def task_of(*choices, **fields):
    return probe.Task("mine", "Which is it?", choices, **fields)


def listed(task, cells, each=4):
    """A table with these cells for labels. A picture's red is the place of its cell, and its green numbers it."""
    Path("set").mkdir()
    rows = [(f"{place}-{number}.png", cell) for place, cell in enumerate(cells) for number in range(each)]
    for row, (file, _) in enumerate(rows):
        Image.new("RGB", (8, 8), (row // each, row % each, 0)).save(Path("set", file))
    pd.DataFrame(rows, columns=["file", "label"]).to_csv("set/trials.csv", index=False)
    return probe.stimuli.load("set", task=task, canvas=32)


def saying(task, answers):
    return probe.Rule(lambda picture: answers[picture[0, 0, 0]], task)


class Giving(probe.Observer):
    """Makes its `Answers` from one item for each trial."""

    def __init__(self, task, items, make=probe.Answers):
        self.task, self.items, self.make = task, items, make

    def answer(self, stimuli):
        return self.make([self.items[place] for place in stimuli.images()[:, 0, 0, 0]])


def accuracy(observer, stimuli):
    return value(analyses.generalization(observer, stimuli), "all", "accuracy")


@pytest.mark.parametrize(
    ("task", "true", "false"),
    [
        (task_of(True, False), "TRUE", "FALSE"),
        (task_of(False, True), "True", "False"),
        (task_of("yes", "no"), "yes", "no"),
        (task_of(1, 0), "1", "0"),
        (task_of("odd", "even", synonyms={"true": "odd", "false": "even"}), "odd", "even"),
        (probe.Rule.task, "same", "different"),
    ],
)
def test_a_bool_is_the_choice_that_it_names(task, true, false):
    stimuli = listed(task, [true, false])
    for bools in ([True, False], np.array([True, False])):
        assert accuracy(saying(task, bools), stimuli) == accuracy(Giving(task, bools), stimuli) == 1


@pytest.mark.parametrize(
    ("choices", "answers"),
    [
        (("left", "right"), (True, False)),
        ((0, 1, 2), (False, True)),
        ((True, False), (1, 0)),
        (("left", "right"), (0.0, 1.0)),
        ((-1, 0.5), (0, 1)),
    ],
)
def test_an_answer_that_could_mean_either_choice_is_refused(choices, answers):
    task = task_of(*choices)
    with pytest.raises(probe.ProbeError, match="which is no choice"):
        accuracy(saying(task, answers), listed(task, task.choices[:2]))


@pytest.mark.parametrize(
    ("choices", "cells"),
    [
        ((0.0, 0.5, 1.0), ("0", "0.5", "1")),
        ((0.0, 0.5, 1.0), ("0,0", "0,50", "1.00")),
        ((-1.0, 1.0, 0.0), ("-1", "+1", "0")),
        ((-2, -1), ("-2.0", "-1.0")),
        ((1, 2, 3), ("1", "2", "3")),
        ((2, 4), ("2", "4")),
        ((True, False), ("true", "false")),
    ],
)
def test_numbers_are_choices_in_tables_answers_and_exports(choices, cells):
    task = task_of(*choices)
    stimuli = listed(task, cells)
    exported = probe.stimuli.load(probe.stimuli.export(stimuli, "export"))
    for each in (stimuli, exported):
        assert each.trials["label"].tolist() == np.repeat(task.labels, 4).tolist()
        assert accuracy(saying(task, choices), each) == accuracy(saying(task, np.array(choices)), each) == 1


@pytest.mark.parametrize(("choices", "cell"), [((0.5, 1.5), "1"), ((-2, -1), "0"), ((1, 1000), "1,000")])
def test_a_number_that_is_no_choice_is_refused_in_a_table(choices, cell):
    with pytest.raises(probe.ProbeError, match=r"should be a choice of the task mine \([^)]*\)\.$"):
        listed(task_of(*choices), [cell])


def test_answers_take_words_and_texts():
    task = probe.Rule.task
    stimuli, texts = listed(task, ["same", "different"]), list("abcdefgh")
    for make in (
        lambda words: probe.Answers(words, texts=texts),
        lambda words: probe.Answers.from_choices(words, task, texts=texts),
    ):
        trials = analyses.generalization(Giving(task, ["same", None], make), stimuli).trials
        assert trials["decision"].tolist() == [1] * 4 + [-1] * 4
        assert trials["said"].tolist() == texts


@pytest.mark.parametrize("items", [(0.0, 1.0), (1, None), (1, 3)])
def test_numbers_in_answers_are_labels_or_refused(items):
    task = task_of(0.0, 0.5, 1.0)
    stimuli = listed(task, [0, 1])
    assert accuracy(Giving(task, [0, 2]), stimuli) == 1
    with pytest.raises(probe.ProbeError, match="from_choices"):
        accuracy(Giving(task, items), stimuli)


@pytest.mark.filterwarnings("error::RuntimeWarning")
@pytest.mark.parametrize(
    ("scores", "means"),
    [
        ([[0, -np.inf], [-np.inf, 0]], set()),
        ([-np.inf, np.inf], set()),
        ([[-2, -1], [-np.inf, 0]], {"margin_different"}),
        ([[0, -np.inf], [-1, -2]], {"margin_same"}),
    ],
)
def test_a_choice_may_be_ruled_out(scores, means):
    task = probe.Rule.task
    result = analyses.generalization(Giving(task, scores, probe.Answers.from_scores), listed(task, [0, 1], each=12))
    assert value(result, "all", "auc") == value(result, "all", "refit_accuracy") == 1
    assert {metric for metric in result.summary["metric"] if metric.startswith("margin")} == means
    assert np.isfinite(result.summary[["value", "low", "high"]]).all(axis=None)
    assert "margins are infinite" in probe.report(result, "r.html").read_text()
    result.save("saved")
    assert probe.Result.load("saved").trials["margin"].tolist() == result.trials["margin"].tolist()


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_infinite_margins_rank_beyond_the_others(objects_folder):
    class Certain(probe.Observer):
        def answer(self, stimuli):
            right = np.array([1 if matches(image / 255) else -1 for image in stimuli.images()])
            return probe.Answers.from_scores(right * np.resize([np.inf, 2, -1, -np.inf, 3], len(right)))

    for suite, condition in (("generalization", "all"), ("reflection", "original")):
        result = getattr(analyses, suite)(Certain(), objects_folder, trials=24)
        trials = result.trials.query("condition == @condition")
        expected = roc_auc_score(trials["label"], trials["margin"].rank())
        assert value(result, condition, "auc") == pytest.approx(expected)
        probe.report(result, f"{suite}.html")


@pytest.mark.filterwarnings("error::RuntimeWarning")
def test_of_three_choices_some_may_be_ruled_out():
    task, scores = task_of("a", "b", "c"), [[0, -np.inf, -np.inf], [-1, -2, -np.inf], [0, -np.inf, -np.inf]]
    result = analyses.generalization(Giving(task, scores, probe.Answers.from_scores), listed(task, "abc"))
    assert value(result, "all", "accuracy") == pytest.approx(1 / 3)
    assert result.arrays["errors_0"][:, 0, 0, 0].tolist() == [2, 2, 2, 2, 1, 1]


@pytest.mark.parametrize("row", [[0, np.nan], [-np.inf, -np.inf], [0, np.inf], [np.nan, -np.inf]])
def test_scores_that_favour_nothing_are_refused(row):
    task = task_of("left", "right")
    with pytest.raises(probe.ProbeError, match="finite scores"):
        accuracy(Giving(task, [[0, 1], row], probe.Answers.from_scores), listed(task, task.choices))


@pytest.mark.parametrize("choices", [("left", "right"), ("a", "b", "c")])
def test_a_scored_table_is_measured_under_its_own_task(choices):
    task = task_of(*choices)
    observer = Giving(task, np.eye(len(choices)), probe.Answers.from_scores)
    [table] = scoring.score(observer, listed(task, choices))
    expected = {"accuracy", "adjusted_accuracy", *(["auc"] if len(choices) == 2 else [])}
    reshaped = pd.concat([table[::2], table[1::2]]).merge(table[["trial"]].assign(mine=1))
    assert set(scoring.measure(table)) == set(scoring.measure(reshaped)) == expected
    if len(choices) == 3:
        with pytest.raises(probe.ProbeError, match="Pass its task"):
            scoring.measure(table[["trial", "label", "decision"]])
