"""Training on a task of the user's own."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from PIL import Image

import probe
from probe.errors import Unsuitable
from probe.training import splits
from tests.formats import OLD_CHECKPOINT, OLD_EXPORT
from tests.support import TINY_VIT

COLOUR = probe.Task("colour", "Which colour is it?", ("red", "green", "blue"))
QUICK = {"batch_size": 16, "learning_rate": 1e-2, "warmup_steps": 0, "precision": "fp32"}


def coloured(task=COLOUR, count=16):
    """Random textures, each in the channel of its label."""
    rng = np.random.default_rng(0)
    for label, choice in task.words.items():
        Path(task.name, choice).mkdir(parents=True)
        for number in range(count):
            picture = np.zeros((32, 32, 3), np.uint8)
            picture[..., label] = rng.integers(60, 256, (8, 8)).repeat(4, 0).repeat(4, 1)
            Image.fromarray(picture).save(Path(task.name, choice, f"{number}.png"))
    return probe.stimuli.load(task.name, task=task)


def test_three_choices_are_learnt_saved_and_predicted():
    stimuli = coloured()
    probe.train(OLD_CHECKPOINT, stimuli, out="colour.pt", steps=40, **QUICK)
    model = probe.load("colour.pt", precision="fp32")
    assert (model.task, model.task.question, model.head.out_features) == (COLOUR, COLOUR.question, 3)
    assert (model.can_answer, model.judges_pairs) == (True, False)
    assert list(torch.load("colour.pt", weights_only=True)["labels"]) == ["red", "green", "blue"]
    with pytest.raises(Unsuitable, match="two choices"):
        model.margins(stimuli)

    training, validation = splits.training_and_validation(stimuli)
    assert set(training.trials["file"]).isdisjoint(validation.trials["file"])
    assert np.bincount(validation.trials["label"]).tolist() == [3, 3, 3]
    logits = model.head(torch.from_numpy(model.embeddings(validation))).detach()
    [recorded] = model.training.validations
    assert (recorded.accuracy, recorded.trials) == (1, 9)
    assert recorded.loss == pytest.approx(F.cross_entropy(logits, torch.tensor(validation.trials["label"].tolist())))

    predicted = probe.predict(model, *(Path("colour", file) for file in validation.trials["file"]))
    assert list(predicted) == ["file", "p_red", "p_green", "p_blue", "decision"]
    assert predicted["decision"].tolist() == [Path(file).parent.name for file in predicted["file"]]
    np.testing.assert_allclose(predicted.filter(like="p_"), logits.softmax(1), atol=1e-5)


def test_a_head_is_kept_for_its_own_task_only():
    """At this rate nothing moves, and a new head starts at zero."""
    still = {"steps": 1, "batch_size": 4, "learning_rate": 1e-12, "head_learning_rate": 1e-12}
    kept = probe.train(OLD_CHECKPOINT, OLD_EXPORT, out="kept.pt", **still)
    torch.testing.assert_close(kept.head.weight, probe.load(OLD_CHECKPOINT).head.weight)
    two_choices = coloured(probe.Task("warmth", "Is it warm?", ("warm", "cold")), count=6)
    replaced = probe.train(OLD_CHECKPOINT, two_choices, out="replaced.pt", **still)
    assert replaced.head.weight.abs().max() < 1e-9
    assert not replaced.judges_pairs


def test_the_same_pictures_under_another_task_are_another_run():
    stimuli = coloured(count=6)
    probe.train(OLD_CHECKPOINT, stimuli, out="out.pt", steps=1, **QUICK)
    renamed = replace(stimuli, task=probe.Task("fruit", "Which fruit?", ("cherry", "lime", "plum")))
    with pytest.raises(probe.ProbeError, match="not this run's"):
        probe.train(OLD_CHECKPOINT, renamed, out="out.pt", steps=1, **QUICK)


def test_a_missing_choice_or_an_edited_label_is_refused():
    stimuli = coloured(count=6)
    with pytest.raises(probe.ProbeError, match='no "blue" images'):
        probe.train(OLD_CHECKPOINT, stimuli.where(stimuli.trials["label"] < 2), out="out.pt", steps=1)
    stimuli.trials.loc[0, "label"] = 3
    with pytest.raises(probe.ProbeError, match="label '3'"):
        probe.train(OLD_CHECKPOINT, stimuli, out="out.pt", steps=1)


STUDY = 'recipe = { steps = 1, batch_size = 4 }\nanalysis = { stimuli = ["unseen"] }\nseeds = [0]\n'


@pytest.fixture
def colour_checkpoint():
    probe.train(OLD_CHECKPOINT, coloured(count=6), out="colour.pt", steps=1, **QUICK)
    for choice in COLOUR.choices:
        Path("unseen", choice).mkdir(parents=True)
        Image.new("RGB", (32, 32), choice).save(Path("unseen", choice, "0.png"))
    coloured(replace(COLOUR, name="more"), count=12)
    return "colour.pt"


def test_further_training_reads_a_folder_under_the_checkpoints_task(colour_checkpoint, run):
    assert probe.train(colour_checkpoint, "more", out="python.pt", steps=1, **QUICK).task == COLOUR
    status, _, messages = run("train", "--model", colour_checkpoint, "--stimuli", "more", "--steps", 1, "--out", "c.pt")
    assert status == 0, messages
    assert probe.load("c.pt").task == COLOUR

    Path("s.toml").write_text(STUDY + 'models = ["colour.pt"]\ntraining_sets = ["more"]')
    study = probe.study("s.toml")
    assert not study.failures
    assert study.results[-1].task == COLOUR


def test_the_task_changes_only_for_a_set_that_states_its_own(colour_checkpoint, objects_folder, run):
    with pytest.raises(Unsuitable, match="no stimuli for the task colour"):
        probe.train(colour_checkpoint, objects_folder, out="out.pt", steps=1, **QUICK)
    status, _, messages = run("train", "--model", "colour.pt", "--stimuli", OLD_EXPORT, "--steps", 1, "--out", "out.pt")
    assert status == 0, messages
    assert "new head for the task same-different" in messages
    assert probe.load("out.pt").judges_pairs


@pytest.mark.parametrize(("models", "sets"), [([TINY_VIT, "colour.pt"], ["more"]), (["colour.pt"], ["more", "SHA"])])
def test_a_grid_trains_on_one_task(colour_checkpoint, models, sets):
    Path("s.toml").write_text(STUDY + f"models = {models}\ntraining_sets = {sets}")
    with pytest.raises(probe.ProbeError, match="Give each task"):
        probe.study("s.toml")


def test_a_loaded_model_is_refused_with_what_to_pass():
    with pytest.raises(probe.ProbeError, match="name or a checkpoint's path"):
        probe.train(probe.load(OLD_CHECKPOINT), OLD_EXPORT, out="out.pt", steps=1)
