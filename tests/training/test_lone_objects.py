"""Odd-one-out training starts with the odd one alone."""

import numpy as np

import probe
from probe.training.batches import Feed
from probe.training.recipe import make_recipe
from tests.support import TINY_VIT, small_set


def test_the_copies_are_phased_in_and_the_odd_one_is_never_touched():
    model = probe.load(TINY_VIT)
    stimuli = small_set("SHA", task="odd-one-out", canvas=model.input_size, object_size=32).of_split("train")
    feed = Feed(stimuli, model, make_recipe(steps=300, batch_size=8, drop_blank_patches=False), seed=0)
    whole = Feed(stimuli, model, make_recipe(steps=1, batch_size=8, drop_blank_patches=False), seed=0)

    for step, lone in {1: 8, 55: 4, 70: 0}.items():
        (labels, (pictures,)), (_, (plain,)) = next(feed.batches(step)), next(whole.batches(step))
        shown, expected = (each.cpu().numpy().reshape(8, 2, 80, 2, 80, 3).swapaxes(2, 3) for each in (pictures, plain))
        for row, label in enumerate(labels.tolist()):
            for quarter in range(4):
                is_removed = row < lone and quarter != label
                place = row, *divmod(quarter, 2)
                np.testing.assert_array_equal(shown[place], 255 if is_removed else expected[place])
