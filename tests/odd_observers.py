"""Odd-one-out observers whose mechanism is known. Each is a function of one picture."""

import numpy as np

import probe
from probe.stimuli.pictures.pixels import crop_to_ink
from probe.tasks import ODD_ONE_OUT
from tests.support import small_set


def odd_set(name="SQU", **options):
    return small_set(name, task="odd-one-out", **options)


def observer(choose):
    return probe.Rule(choose, ODD_ONE_OUT)


def figures_by_quarter(image):
    return [crop_to_ink(quarter) for half in np.vsplit(image, 2) for quarter in np.hsplit(half, 2)]


def least_matched(image, are_alike):
    """The quarter whose figure is like the fewest others: top-left, if all are alike."""
    figures = figures_by_quarter(image)
    return int(np.argmin([sum(are_alike(one, other) for other in figures) for one in figures]))


def perfect(image):
    return least_matched(image, np.array_equal)


def blind_to_mirroring(image):
    return least_matched(image, lambda one, other: np.array_equal(one, other) or np.array_equal(one, other[:, ::-1]))


def compares_colour(image):
    def hue(figure):
        colour = (figure - figure.min(axis=2, keepdims=True)).sum(axis=(0, 1))
        return colour / max(colour.max(), 1)

    return least_matched(image, lambda one, other: abs(hue(one) - hue(other)).max() < 0.1)


def says_top_left(image):
    return "top left"
