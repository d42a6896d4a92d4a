"""What must hold for every set, at any seed and size."""

import tracemalloc
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from sklearn.ensemble import ExtraTreesClassifier

from probe import stimuli
from probe.stimuli.layouts import placement
from probe.stimuli.pictures import pixels
from probe.stimuli.sources.puebla import FIGURES
from probe.stimuli.sources.shapes import DISSOCIATIONS

POOLS = ["SQU", "SHA", "SHA-G", "SHA-M", "NOISE", "SQU-flipped", "SHA-M-flipped-aligned", "LEPORI", "RMTS"]
BALANCED = [*POOLS, *FIGURES, "irregular-M-flipped"]
EVERY = [*BALANCED, *(f"dissociation-{shared}" for shared in DISSOCIATIONS)]

seeds = st.integers(0, 2**32 - 1)


def make(name, seed=0, trials=40):
    few = {"lines": 20, "connected-squares": 20, "connected-circles": 12}
    return stimuli.load(name, seed=seed, trials=trials, objects=few.get(name, 30))


def cut_out(made, row, slot):
    x, y, width, height = made.boxes[row, made.slots.index(slot)]
    return made.images([row])[0, y : y + height, x : x + width]


@pytest.mark.parametrize("name", EVERY)
def test_the_seed_alone_decides_the_pixels(name):
    whole, again = make(name, 5).images(), make(name, 5)
    assert np.array_equal(whole, np.concatenate([again.images(slice(i, i + 7)) for i in range(0, len(again), 7)]))
    assert np.array_equal(whole[[9, 2]], again.images([9, 2]))
    assert not np.array_equal(whole, make(name, 6).images())


@pytest.mark.parametrize("name", BALANCED)
@given(seed=seeds, trials=st.integers(2, 150))
def test_labels_and_objects_are_balanced(name, seed, trials):
    for _, split in make(name, seed, trials).trials.groupby("split"):
        assert len(split) == trials
        assert abs(2 * split["label"].sum() - trials) <= 1
        same, different = (
            Counter(split[split["label"] == k].filter(like="object_").to_numpy().ravel()) for k in (1, 0)
        )
        if name != "RMTS" or trials % 2 == 0:
            allowed = 2 if "flipped" in name and trials % 2 else 1  # an odd trial shows one object twice
            assert max(abs(same[key] - different[key]) for key in same | different) <= allowed


@pytest.mark.parametrize("name", POOLS)
@given(seed=seeds)
def test_no_content_is_in_two_splits(name, seed):
    made = make(name, seed, trials=64)
    splits_of = {}
    for row, split in enumerate(made.trials["split"]):
        for slot in made.slots:
            splits_of.setdefault(pixels.crop_to_ink(made.tile(row, slot)).tobytes(), set()).add(split)
    assert made.splits == ["train", "val", "test"]
    assert all(len(splits) == 1 for splits in splits_of.values())


@pytest.mark.parametrize("name", [name for name in EVERY if name != "RMTS"])
def test_the_label_is_what_the_objects_show(name):
    made = make(name, trials=60)
    for row, label in enumerate(made.trials["label"]):
        a, b = (pixels.crop_to_ink(made.tile(row, slot)) for slot in "ab")
        assert np.array_equal(a, b) == bool(label)
        if made.composition.only_pastes:
            assert np.array_equal(cut_out(made, row, "b"), made.tile(row, "b"))


@pytest.mark.parametrize("name", EVERY)
def test_boxes_are_apart_and_hold_all_the_ink(name):
    made = make(name)
    masks = made.masks()
    assert masks.sum(axis=1).max() == 1
    assert masks.any(axis=(2, 3)).all()
    assert np.array_equal(masks.any(axis=1), (made.images() < 255).any(axis=-1))
    assert (made.boxes[..., :2] >= 0).all()
    assert (made.boxes[..., :2] + made.boxes[..., 2:] <= 224).all()


@pytest.mark.parametrize(
    "name",
    ["SQU", "SQU-flipped", "SHA-aligned", "lines", "scrambled", "arrows", "rectangles", "connected-squares", "regular"],
)
def test_neither_one_object_nor_the_boxes_tell_the_label(name):
    made = make(name, trials=1600)
    made = made.split(made.splits[0])
    labels = made.trials["label"].to_numpy()
    clues = [made.boxes.reshape(len(made), -1)]
    for slot in "ab":
        tiles = [made.tile(row, slot).tobytes() for row in range(len(made))]
        clues.append(pd.get_dummies(pd.factorize(np.array(tiles, object))[0]).to_numpy())
    for clue in clues:
        forest = ExtraTreesClassifier(15, random_state=0).fit(clue[:800], labels[:800])
        assert abs(forest.score(clue[800:], labels[800:]) - 0.5) < 0.06


@pytest.mark.parametrize(("size", "canvas"), [((2, 2), 6), ((3, 3), 6), ((2, 4), 6)])
def test_placement_is_uniform_over_the_layouts_that_fit(size, canvas):
    places = [(x, y) for x in range(canvas - size[0] + 1) for y in range(canvas - size[1] + 1)]
    valid = {(*a, *b) for a in places for b in places if abs(a[0] - b[0]) >= size[0] or abs(a[1] - b[1]) >= size[1]}
    drawn = placement.anywhere(np.tile(size, (40_000, 1)), canvas, np.random.default_rng(0))
    counts = Counter(map(tuple, drawn.reshape(-1, 4).tolist()))
    assert set(counts) == valid
    assert stats.chisquare(list(counts.values())).pvalue > 0.001


def test_memory_grows_only_by_the_table():
    def peak(trials):
        tracemalloc.start()
        made = make("SQU", trials=trials)
        for start in range(0, 640, 32):
            made.images(slice(start, start + 32))
        used = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return used

    assert (peak(4000) - peak(400)) / (3 * 3600) < 1500  # an image is 150,000 bytes
