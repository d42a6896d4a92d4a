"""Trials that teach a meaning of "same", measured on their pixels."""

from dataclasses import replace
from typing import get_args

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial import KDTree

import probe
from probe.stimuli.augmented_trials import variations
from probe.stimuli.objects import Outline
from probe.stimuli.transforms import changes
from probe.stimuli.transforms.appearance import in_pieces, vary
from probe.stimuli.transforms.meaning import Meaning, Transform, Variety
from tests.support import small_set

ALIKE = 1.6  # pixels: two drawings of one figure differ by their rasterisation
SQUIGGLES = small_set().of_split("train")


def varied(stimuli=SQUIGGLES, trials=40, seed=0, **meaning):
    return variations(stimuli, Meaning(**meaning), trials, np.random.default_rng(seed))


def pairs(stimuli, role):
    """The ink of both figures, as centred complex points, in the trials whose second figure has this role."""
    rows = np.flatnonzero(stimuli.trials["object_b"].str.endswith(role))
    assert len(rows) >= 4
    for image, boxes in zip(stimuli.images(rows), stimuli.boxes[rows], strict=True):
        inks = [np.argwhere(image[y : y + h, x : x + w].min(2) < 190) @ [1j, 1] for x, y, w, h in boxes]
        yield [ink - ink.mean() for ink in inks]


def distance(first, second):
    a, b = (np.column_stack([ink.real, ink.imag]) for ink in (first, second))
    return max(KDTree(a).query(b)[0].max(), KDTree(b).query(a)[0].max())


def scales(first, second):
    return np.array([second.real.std() / first.real.std(), second.imag.std() / first.imag.std()])


def is_mirrored(first, second):
    return min(distance(first.conj(), second), distance(-first.conj(), second)) < ALIKE


def is_rotated(first, second):
    return any(distance(first * turn, second) < 2 * ALIKE for turn in np.exp(1j * np.radians(np.arange(18, 344, 4))))


def is_stretched(first, second):
    kept, changed = np.sort(abs(np.log(scales(first, second))))
    return changed > kept + 0.05 and kept < 0.1


def is_resized(first, second):
    across, down = np.log(scales(first, second))
    return abs(across) > 0.1 and abs(across - down) < 0.04


CHECKS = {"mirrored": is_mirrored, "rotated": is_rotated, "stretched": is_stretched, "resized": is_resized}


@pytest.mark.parametrize("pictures", [False, True], ids=["contours", "pictures"])
@pytest.mark.parametrize("transform", CHECKS)
def test_a_different_copy_is_that_transform_and_a_same_one_is_none(objects_folder, transform, pictures):
    objects = probe.stimuli.load(objects_folder).split("train") if pictures else SQUIGGLES
    stimuli = varied(objects, 24, different=(transform,))
    assert (stimuli.trials["label"] == stimuli.trials["object_b"].str.endswith("same")).all()
    assert all(distance(*pair) < ALIKE for pair in pairs(stimuli, "same"))
    assert all(CHECKS[transform](*pair) and distance(*pair) > ALIKE for pair in pairs(stimuli, transform))


@pytest.mark.parametrize("transform", CHECKS)
def test_a_transform_that_counts_as_the_same_is_on_some_same_trials(transform):
    changed = [pair for pair in pairs(varied(same=(transform,)), "same") if distance(*pair) > ALIKE]
    assert 4 <= len(changed) <= 16
    assert all(CHECKS[transform](*pair) for pair in changed)


def test_a_mirror_image_that_is_the_same_never_stands_for_a_rotation():
    stimuli = varied(trials=80, different=("rotated",), same=("mirrored",))
    assert all(is_rotated(*pair) for pair in pairs(stimuli, "rotated"))


@pytest.mark.parametrize(("name", "stroke"), [("SQU", 2), ("SQU", 1), ("SQU-M", 2)])
def test_a_symmetric_figure_is_never_different_from_its_own_image(name, stroke):
    stimuli = varied(small_set(name, stroke=stroke).of_split("train"), 300, different=("mirrored",), vary=("form",))
    assert min(distance(*pair) for pair in pairs(stimuli, "mirrored")) > 1


def test_where_rotations_are_the_same_no_mirror_image_is_a_rotation():
    stimuli = varied(trials=60, different=("mirrored",), same=("rotated",), vary=("form",))
    turns = np.exp(1j * np.radians(np.arange(0, 360, 3)))
    assert all(distance(a * turn, b) > ALIKE for a, b in pairs(stimuli, "mirrored") for turn in turns)
    assert not all(is_mirrored(*pair) for pair in pairs(stimuli, "mirrored"))


@pytest.mark.parametrize("transform", ["edited", "rearranged"])
def test_an_edit_or_a_rearrangement_can_count_as_the_same(transform):
    assert 4 <= sum(distance(*pair) > ALIKE for pair in pairs(varied(same=(transform,)), "same")) <= 16


def test_a_contour_that_is_too_thin_in_every_form_keeps_its_own():
    circle = np.exp(2j * np.pi * np.arange(256) / 256)
    needle = replace(next(iter(SQUIGGLES.objects.values())), outline=Outline(circle.real + 0.01j * circle.imag, 2))
    points = vary(needle, ("form",), np.random.default_rng(1)).points
    assert np.ptp(points.imag) / np.ptp(points.real) == pytest.approx(0.01)


def test_an_odd_count_favours_no_label():
    assert {varied(trials=1, seed=seed).trials["label"].item() for seed in range(8)} == {0, 1}


def test_easy_trials_show_other_objects():
    stimuli = variations(SQUIGGLES, Meaning(("mirrored",)), 20, np.random.default_rng(0), easy=1)
    assert set(stimuli.trials["object_b"].str.partition("-")[2]) == {"same", "other"}


@given(st.integers(0, 999))
def test_an_edit_is_local_and_a_rearrangement_keeps_every_piece(seed):
    rng = np.random.default_rng(seed)
    whole = vary(next(iter(SQUIGGLES.objects.values())), (), rng)
    moves = abs(changes.edited(whole, rng).points - whole.points)
    assert moves.max() > 10 > 10 * moves.min()

    scattered = in_pieces(whole, rng)
    moves = (changes.rearranged(scattered, rng).points - scattered.points).reshape(scattered.pieces, -1)
    np.testing.assert_allclose(moves - moves[:, :1], 0, atol=1e-9)
    assert np.ptp(moves[:, 0].real) + np.ptp(moves[:, 0].imag) > 0


@pytest.mark.parametrize("kind", [None, "size", "stroke", "fill"])
def test_only_the_chosen_variety_occurs(kind):
    stimuli = varied(trials=60, different=("mirrored",), vary=(kind,) if kind else ())
    tiles = [stimuli.tile(row, "a") for row in range(len(stimuli))]
    inks = [(255 - tile).sum() / max(tile.shape) for tile in tiles]
    assert (max(inks) > 2.5 * min(inks)) == (kind in ("stroke", "fill"))
    plain = [tile for tile in tiles if (tile.min(2) < 255).mean() < 0.33]
    assert (np.ptp([max(tile.shape) for tile in tiles]) > 30) == (kind == "size")
    assert any(np.ptp(tile, axis=2).max() > 30 for tile in tiles) == (kind == "fill")
    assert (len(plain) < 0.8 * len(tiles)) == (kind == "fill")


@given(
    roles=st.fixed_dictionaries({name: st.sampled_from(["different", "same", None]) for name in get_args(Transform)}),
    variety=st.sets(st.sampled_from(get_args(Variety))),
    name=st.sampled_from(["SQU", "SQU-aligned"]),
    canvas=st.sampled_from([144, 224]),
    seed=st.integers(0, 999),
)
def test_any_meaning_gives_whole_balanced_repeatable_trials_of_the_sets_own_objects(roles, variety, name, canvas, seed):
    objects = small_set(name, canvas=canvas).split("train")
    meaning = {role: tuple(each for each in roles if roles[each] == role) for role in ("different", "same")}
    stimuli, again = (varied(objects, 8, seed, vary=tuple(variety), **meaning) for _ in range(2))
    assert np.array_equal(stimuli.images(), again.images())
    assert stimuli.trials.groupby("object_a")["label"].mean().eq(0.5).all()
    assert {each.origin for each in stimuli.objects.values()} <= {each.origin for each in objects.objects.values()}
    for row, image in enumerate(stimuli.images()):
        assert (255 - image).sum() == sum((255 - stimuli.tile(row, slot)).sum() for slot in "ab")
