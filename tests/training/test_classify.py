"""Training, predicting and testing under the task classify."""

import io
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, confusion_matrix, recall_score

import probe
from probe.analyses import generalization
from probe.errors import Unsuitable
from probe.stats.decisions import choice_metrics
from probe.stats.evidence import beats_chance
from probe.stats.intervals import Units
from probe.tasks import classify
from tests.classes import COLOURS, draw_classes, draw_left_of
from tests.formats import OLD_CHECKPOINT
from tests.support import TINY_VIT, draw_objects, value


@pytest.fixture(scope="module")
def trained(tmp_path_factory):
    """The checkpoint's path, and its folder."""
    folder = draw_classes(tmp_path_factory.mktemp("classes") / "colours")
    quick = {"steps": 10, "batch_size": 18, "learning_rate": 1e-3, "head_learning_rate": 1e-2, "warmup_steps": 0}
    probe.train(TINY_VIT, folder, task="classify", out=folder.parent / "colours.pt", precision="fp32", **quick)
    return folder.parent / "colours.pt", folder


def test_a_checkpoint_keeps_its_classes_and_is_tested_on_the_rest(trained, run):
    path, folder = trained
    model = probe.load(path)
    assert model.task == classify(sorted(COLOURS))
    assert not model.training.recipe["drop_blank_patches"]
    assert model.training.validations[-1].trials == 6

    status, output, _ = run("predict", path, folder / "red")
    assert (status, set(pd.read_csv(io.StringIO(output))["decision"])) == (0, {"red"})

    result = generalization(model, folder, seed=3)
    tested = probe.stimuli.load(folder, task="classify").split("test")
    assert result.trials["file"].tolist() == tested.trials["file"].tolist()
    assert [value(result, condition, "accuracy") for condition in ("all", "label=red")] == [1, 1]
    assert value(result, "all", "accuracy", "low") == pytest.approx(stats.binomtest(6, 6).proportion_ci().low)
    assert "pair" not in " ".join([result.finding, *result.notes, *result.tables["stimuli"]["notes"]])

    status, _, messages = run("analyze", path, "--suite", "reflection", "--stimuli", folder)
    assert (status, messages.count("\n"), "pairs" in messages) == (1, 1, True)


def test_some_of_its_classes_are_scored_under_its_own_labels(trained):
    model = probe.load(trained[0])
    draw_classes("some/test", ["RED", "Green"], count=4, first=20)
    for stimuli in ("some", probe.stimuli.load("some", task="classify")):
        result = generalization(model, stimuli, task="classify")
        assert result.trials["label"].tolist() == [1] * 4 + [2] * 4
        assert value(result, "all", "accuracy") == 1
        assert "“blue”" in " ".join(result.details)
    draw_classes("some/test", ["pink"], count=1, first=30)
    with pytest.raises(Unsuitable, match="class “pink”"):
        generalization(model, "some", task="classify")


def test_further_training_keeps_the_head_for_the_same_classes_only(trained, run):
    shutil.copytree(trained[1], "more")
    Path("more/red").rename("more/RED")
    arguments = ("train", "--model", trained[0], "--task", "classify", "--stimuli", "more", "--steps", 1)
    assert "new head" not in run(*arguments, "--out", "kept.pt")[2]
    Path("more/RED").rename("more/pink")
    assert "new head" in run(*arguments, "--out", "new.pt")[2]
    assert probe.load("new.pt").task.choices == ("blue", "green", "pink")


def test_a_model_without_the_head_is_told_the_command(checkpoint):
    draw_classes("my classes", count=3)
    with pytest.raises(Unsuitable, match=f"probe train --model {TINY_VIT} --task classify --stimuli 'my classes' "):
        generalization(probe.load(checkpoint), "my classes", task="classify")


def test_validation_is_taken_from_training_where_there_is_no_val_split():
    draw_classes("set/train")
    draw_classes("set/test", count=2, first=20)
    model = probe.train(OLD_CHECKPOINT, "set", task="classify", out="out.pt", steps=1)
    assert model.training.validations[-1].trials == 6
    assert len(generalization(model, "set").trials) == 6
    draw_classes("set/train", ["lone"], count=1, first=30)
    with pytest.raises(probe.ProbeError, match="“lone” of set has only one picture"):
        probe.train(OLD_CHECKPOINT, "set", task="classify", out="lone.pt", steps=1)


def test_images_can_be_held_out_in_place_of_objects(run):
    draw_left_of("sides")
    arguments = ("train", "--model", OLD_CHECKPOINT, "--task", "classify", "--stimuli", "sides", "--steps", 1)
    assert "overstates" in run(*arguments, "--out", "objects.pt")[2]
    with pytest.raises(Unsuitable, match="--hold-out images"):
        generalization(probe.load("objects.pt"), "sides")
    assert len(generalization(probe.load("objects.pt"), "sides", hold_out="images").trials) == 12

    assert "overstates" not in run(*arguments, "--hold-out", "images", "--out", "images.pt")[2]
    model = probe.load("images.pt")
    result = generalization(model, "sides")
    assert (len(result.trials), result.trials["split"].unique().tolist()) == (12, ["test"])
    assert "images were held out" in result.finding
    with pytest.raises(Unsuitable, match="--hold-out images"):
        generalization(model, "sides", hold_out="objects")
    assert probe.train("images.pt", "sides", out="further.pt", steps=1).hold_out == "images"
    assert "does not apply to SQU" in run("train", "--model", TINY_VIT, "--hold-out", "images")[2]


def test_images_can_be_held_out_under_a_task_of_ones_own():
    table = pd.read_csv(draw_left_of("sides") / "trials.csv")
    table.assign(split=["train"] * 40 + ["test"] * 20).to_csv("sides/trials.csv", index=False)
    task = probe.Task("side", "On which side is the large one?", ("left", "right"))
    model = probe.train(OLD_CHECKPOINT, "sides", task=task, hold_out="images", out="out.pt", steps=1)
    assert len(generalization(model, "sides").trials) == 20


def test_accuracy_by_class_and_confusion_agree_with_scikit_learn():
    stimuli = probe.stimuli.load(draw_classes("set/test", count=20).parent, task="classify")

    def never_blue(picture):
        return ("red", "green", "red")[picture[112, 112].argmax()]

    result = generalization(probe.Rule(never_blue, stimuli.task), "set", task="classify")
    truth, answers = result.trials["label"], result.trials["decision"]
    by_class = [value(result, f"label={name}", "accuracy") for name in stimuli.task.choices]
    assert by_class == recall_score(truth, answers, average=None).tolist() == [0, 1, 1]
    np.testing.assert_equal(result.tables["confusion"].iloc[:, 2:].to_numpy(), confusion_matrix(truth, answers))
    assert "“blue” is reliably below" in result.details[0]
    assert "call “blue” “red”" in result.details[1]
    assert "Class “blue”" in probe.report([result], "report.html").read_text()

    rng = np.random.default_rng(0)
    guessing = generalization(probe.Rule(lambda _: rng.choice(COLOURS), stimuli.task), stimuli)
    assert "not reliably above chance" in guessing.finding
    assert "reliably" not in " ".join(guessing.details)


@pytest.mark.parametrize("sizes", [[2] * 16, [60, 8, 3]])
def test_intervals_cover_the_truth_and_guessing_is_not_claimed(sizes):
    rng, labels = np.random.default_rng(0), np.repeat(np.arange(len(sizes)), sizes)
    units, rows = Units(pd.DataFrame({"trial": range(len(labels))})), np.ones(len(labels), bool)
    rates = np.linspace(0.95, 0.6, len(sizes))
    truths = {"accuracy": rates[labels].mean(), "adjusted_accuracy": (rates.sum() - 1) / (len(sizes) - 1)}
    covered, claimed = [], []
    for _ in range(300):
        answers = np.where(rng.random(len(labels)) < rates[labels], labels, (labels + 1) % len(sizes))
        metrics = choice_metrics(units, answers, labels, rows)
        covered.append([metrics[name].low <= truth <= metrics[name].high for name, truth in truths.items()])
        claimed.append(beats_chance(choice_metrics(units, rng.choice(labels, len(labels)), labels, rows)))
    assert np.mean(covered, axis=0).min() >= 0.93
    assert np.mean(claimed) <= 0.05
    expected = balanced_accuracy_score(labels, answers, adjusted=True)
    assert metrics["adjusted_accuracy"].value == pytest.approx(expected)


def test_a_model_without_a_head_is_told_how_to_train_one_for_classes(run):
    for name in ("cat", "dog"):
        draw_objects(Path("pets", name), 5, seed=len(name) + ord(name[0]))
    status, _, message = run(
        "analyze", TINY_VIT, "--suite", "generalization", "--task", "classify", "--stimuli", "pets"
    )
    assert status == 1
    assert "--task classify" in message
