"""Odd-one-out sets: the label is true of the pixels, and nothing else gives it away."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import probe
from probe.stimuli.pictures.pixels import crop_to_ink
from probe.tasks import ODD_ONE_OUT
from probe.training.batches import pasting_painter
from tests.odd_observers import figures_by_quarter, odd_set, perfect
from tests.support import TINY_VIT, small_set


@pytest.mark.parametrize("name", ["SQU", "SHA-M-aligned", "SQU-flipped", "lines"])
def test_the_label_is_the_quarter_that_differs_and_every_prefix_is_balanced(name):
    stimuli = odd_set(name, objects=12).split("test")
    labels = stimuli.trials["label"].to_numpy()
    assert (np.sort(labels.reshape(-1, 4)) == np.arange(4)).all()
    assert not stimuli.comparable
    if name == "lines":  # enlarged, so that copies differ by their rasterisation
        copies = stimuli.trials.filter(regex="^object_").apply(lambda row: row.map(row.value_counts()), axis=1)
        assert (copies.to_numpy().argmin(axis=1) == labels).all()
    else:
        assert [perfect(image) for image in stimuli.images()] == labels.tolist()
    x, y, width, height = np.moveaxis(stimuli.boxes, 2, 0)
    assert (x // 112 == [0, 1, 0, 1]).all()
    assert ((x + width - 1) // 112 == [0, 1, 0, 1]).all()
    assert (y // 112 == [0, 0, 1, 1]).all()
    assert ((y + height - 1) // 112 == [0, 0, 1, 1]).all()
    assert (width == width[:, :1]).all()
    assert (height == height[:, :1]).all()
    assert (stimuli.boxes[..., :2] % 32 == 0).all() == ("aligned" in name)


def test_each_object_is_odd_as_often_as_common_and_shares_no_feature():
    stimuli = odd_set("SHA", trials=72).split("train")
    ids, labels = stimuli.trials.filter(regex="^object_").to_numpy(), stimuli.trials["label"].to_numpy()
    odd, common = (ids[np.arange(72), quarter] for quarter in (labels, 3 - labels))
    assert sorted(odd) == sorted(common)
    for one, other in zip(odd, common, strict=True):
        assert not stimuli.objects[one].features.items() & stimuli.objects[other].features.items()


def test_the_painter_of_a_gpu_pastes_four_objects():
    stimuli = odd_set(objects=12, trials=4)
    assert np.array_equal(pasting_painter(stimuli, torch.device("cpu"))(torch.arange(4)), stimuli.images(slice(4)))


def test_an_export_reads_back_and_has_the_same_counterfactuals(objects_folder, run):
    assert run("stimuli", objects_folder, "--task", "odd-one-out", "--trials", 4, "--out", "out")[0] == 0
    made, read = probe.stimuli.load(objects_folder, task="odd-one-out", trials=4), probe.stimuli.load("out")
    assert read.task == ODD_ONE_OUT
    assert np.array_equal(read.boxes, made.boxes)
    quarters = (made.trials["label"].to_numpy() + np.arange(len(made)) % 3 + 1) % 4
    for change in (lambda each: each.with_odd_in(quarters), lambda each: each.with_copy("rotated_90")):
        ours, theirs = change(made), change(read)
        assert np.array_equal(ours.images(), theirs.images())
        assert [perfect(image) for image in ours.images()] == theirs.trials["label"].tolist()
    label, figures = made.trials["label"].iloc[0], figures_by_quarter(made.with_copy("mirrored").images([0])[0])
    assert np.array_equal(figures[label], crop_to_ink(made.tile(0, "abcd"[3 - label]))[:, ::-1])

    Path("out/set.json").unlink()
    table = pd.read_csv("out/trials.csv")
    table.rename(columns={"x_a": "x_b", "x_b": "x_a"}).to_csv("out/trials.csv", index=False)
    with pytest.raises(probe.ProbeError, match=r"Box a .* top-left"):
        probe.stimuli.load("out", task="odd-one-out")
    Path("out/trials.csv").unlink()
    with pytest.raises(probe.ProbeError, match="--task odd-one-out"):
        probe.stimuli.load("out")


def test_a_counterfactual_without_one_odd_object_is_refused():
    stimuli = odd_set().split("train")
    stranger = odd_set().split("train").objects.keys() - set(stimuli.trials.iloc[0])
    first = stimuli.where(np.arange(len(stimuli)) == 0)
    label = first.trials["label"].item()
    assert perfect(first.with_objects("abcd"[label], [min(stranger)]).images()[0]) == label
    with pytest.raises(probe.ProbeError, match="odd one"):
        first.with_objects("abcd"[3 - label], [min(stranger)])
    with pytest.raises(probe.ProbeError, match="odd one"):
        first.with_copy()


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["stimuli", "RMTS"], "no odd-one-out form"),
        (["stimuli", "dissociation-C"], "no odd-one-out form"),
        (["stimuli", "photorealistic"], "no odd-one-out form"),
        (["stimuli", "regular", "--objects", 40], "too large for a quarter"),
        (["stimuli", "SQU", "--object-size", 120], "--object-size"),
        (["stimuli", "SQU", "--objects", 12, "--cross", "angle=0,30"], "--cross"),
        (["train", "--model", TINY_VIT, "--objects", 12, "--recipe", "strict"], "taught on pairs"),
    ],
)
def test_what_has_no_such_form_gets_one_line(run, arguments, words):
    status, _, messages = run(*arguments, "--task", "odd-one-out", "--out", "out")
    assert status
    assert words in messages
    assert len(messages.strip().splitlines()) == 1


def test_a_checkpoint_keeps_the_task_and_what_it_saw(run):
    quick = ["--objects", 24, "--trials", 8, "--steps", 2, "--batch-size", 4]
    assert run("train", "--model", TINY_VIT, "--task", "odd-one-out", *quick)[0] == 0
    (path,) = Path("checkpoints").glob("*odd-one-out*.pt")
    assert run("train", "--model", path, "--stimuli", "SHA", "--out", "more.pt", *quick)[0] == 0
    model = probe.load("more.pt")
    assert model.task == ODD_ONE_OUT
    assert model.training.recipe["drop_blank_patches"]
    trained = small_set(objects=24)
    used = {*trained.of_split("train").objects, *trained.of_split("val").objects}
    tested = probe.analyses.generalization(model, "SQU", trials=8, objects=48).trials
    assert used.isdisjoint(tested.filter(regex="^object_").to_numpy().ravel())
    assert used.isdisjoint(small_set().unseen_by(model.seen).objects)
