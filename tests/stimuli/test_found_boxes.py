"""Finished stimuli without boxes, checked against the boxes that they were composed with."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import probe
from probe import analyses
from probe.errors import Unsuitable
from tests.support import small_set, value


def bare(stimuli, change=lambda image: image, suffix="png"):
    """As the paper's authors keep theirs: two folders, and no table."""
    for number, (image, label) in enumerate(zip(stimuli.images(), stimuli.trials["label"], strict=True)):
        (folder := Path("bare", stimuli.task.words[label])).mkdir(parents=True, exist_ok=True)
        Image.fromarray(change(image)).save(folder / f"{number}.{suffix}")
    return probe.stimuli.load("bare")


def numbers(stimuli):
    return [int(Path(file).stem) for file in stimuli.trials["file"]]


def on_grey(image):
    return np.where((image == 255).all(axis=-1, keepdims=True), np.uint8(200), image)


def with_cross(image):
    image = image.copy()
    image[111:113, 106:118] = image[106:118, 111:113] = 0
    return image


@pytest.mark.parametrize(
    ("name", "change", "suffix"),
    [
        ("SQU", np.asarray, "png"),
        ("SHA", np.asarray, "png"),
        ("irregular", np.asarray, "png"),
        ("SQU", on_grey, "png"),
        ("SQU", np.asarray, "jpg"),
        ("SQU", lambda image: image.repeat(2, axis=0).repeat(2, axis=1), "png"),
    ],
)
def test_each_found_box_holds_one_whole_object(name, change, suffix):
    composed = small_set(name).sample(40)
    found = bare(composed, change, suffix).with_boxes()
    assert len(found) >= 28
    for truths, boxes in zip(composed.masks(numbers(found)), found.boxes, strict=True):
        held = [
            [ink[y : y + height, x : x + width].sum() / ink.sum() for ink in truths] for x, y, width, height in boxes
        ]
        assert sorted(np.round(held, 2).tolist()) == [[0, 1], [1, 0]]
    assert 0.2 < np.mean(found.boxes[:, 0, :2].sum(axis=1) < found.boxes[:, 1, :2].sum(axis=1)) < 0.8


def test_a_copy_leaves_nothing_of_the_object_that_it_replaces():
    found = bare(small_set("SHA").sample(16)).with_boxes()
    copies = found.with_copy()
    assert len(copies) == len(found)
    for row, image in enumerate(copies.images()):
        assert np.array_equal(copies.tile(row, "a"), copies.tile(row, "b"))
        assert (image < 255).sum() == 2 * (found.tile(row, "a") < 255).sum()


def test_attention_is_as_with_the_true_boxes_and_ambiguous_images_are_counted(checkpoint):
    model, composed = probe.load(checkpoint), small_set("SHA").sample(12)
    bare(composed)
    Image.new("RGB", (224, 224), "white").save("bare/same/99.png")
    result = analyses.attention(model, "bare")
    kept = [int(Path(file).stem) for file in result.trials["file"].unique()]
    assert f"In {13 - len(kept)} of 13 images" in result.tables["stimuli"]["notes"][0]
    known = analyses.attention(model, composed.where(np.isin(np.arange(12), kept)))
    for metric in ("within", "partner", "background"):
        assert value(result, "head_1_0", metric) == pytest.approx(value(known, "head_1_0", metric), abs=0.01)


def test_patching_takes_found_boxes(checkpoint):
    bare(small_set("SHA").sample(24))
    assert len(analyses.patching(probe.load(checkpoint), "bare", trials=4).summary)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("RMTS", np.asarray),
        ("SQU", with_cross),
        ("SQU", lambda image: np.minimum(image, np.linspace(100, 255, 224, dtype=np.uint8)[:, None])),
    ],
)
def test_sets_that_are_not_two_things_on_a_plain_ground_are_refused(name, change):
    with pytest.raises(Unsuitable, match=r"only \d+ of its 40 images show two objects"):
        bare(small_set(name, objects=60).sample(40), change).with_boxes()
