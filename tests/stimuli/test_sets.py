"""Each set against its definition."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps
from scipy import ndimage

from probe import ProbeError, stimuli
from probe.stimuli.catalog import load_with_what_applies
from probe.stimuli.pictures import pixels
from probe.stimuli.sources import puebla, squiggles
from probe.stimuli.sources.shapes import DISSOCIATIONS
from tests.support import small_set


def figures(family, count=60):
    rng = np.random.default_rng(0)
    return [tuple(pixels.ink(pixels.crop_to_ink(f)) for f in puebla.FIGURES[family][0](rng)) for _ in range(count)]


def holes(ink):
    """Enclosed regions, apart from the pinholes that rasterising leaves in a sharp corner."""
    regions = ndimage.label(np.pad(~ink, 1, constant_values=True))[0]
    return (np.bincount(regions.ravel())[2:] > 2).sum()


def test_squ_has_the_papers_sizes():
    made = stimuli.load("squ")
    assert {split: len(made.split(split).object_ids) for split in made.splits} == {
        "train": 1200,
        "val": 300,
        "test": 100,
    }
    assert set(made.trials.groupby(["split", "label"]).size()) == {3200}
    assert (made.boxes[..., :2].min(), made.boxes[..., :2].max()) == (0, 160)
    assert made.notes == ()


def test_a_squiggle_is_a_closed_line_in_its_ring_that_fills_the_tile():
    for seed in range(20):
        points = squiggles.contour(np.random.default_rng(seed))
        assert 0.1 <= abs(points).min() <= abs(points).max() <= 1
        thin, thick = (255 - squiggles.draw(points, 64, stroke)[..., 0].astype(int) for stroke in (2, 4))
        assert holes(thin > 64) >= 1
        assert max(ndimage.find_objects((thin > 0).astype(int))[0], key=lambda s: s.stop - s.start) == slice(0, 64)
        assert 1.7 < thick.sum() / thin.sum() < 2.1


def test_a_small_set_splits_in_proportion_and_says_that_it_is_a_subset():
    made = stimuli.load("SQU", objects=160, trials=400)
    assert [len(made.split(split).object_ids) for split in made.splits] == [120, 30, 10]
    assert "subset: 160 objects" in made.notes[0]


def test_sha_factors_are_independent_and_all_differ_in_a_different_pair():
    made = stimuli.load("SHA", objects=432, trials=900)
    features = pd.DataFrame({name: member.features for name, member in made.objects.items()}).T
    assert set(pd.crosstab(features["texture"], features["colour"]).to_numpy().ravel()) == {1}
    different = made.trials[made.trials["label"] == 0]
    assert (features.loc[different["object_a"]].to_numpy() != features.loc[different["object_b"]].to_numpy()).all()
    assert "reconstruction" in made.notes[0]


def test_masked_sha_keeps_all_its_objects_in_their_splits():
    plain, masked = stimuli.load("SHA", trials=2), stimuli.load("SHA-M", trials=2)
    assert all(list(plain.split(split).objects) == list(masked.split(split).objects) for split in plain.splits)


@pytest.mark.parametrize("shared", DISSOCIATIONS)
def test_dissociation_pairs_share_just_their_factors(shared):
    made = stimuli.load(f"dissociation-{shared}", trials=300)
    assert (len(made.object_ids), made.splits, set(made.trials["label"])) == (300, ["test"], {int(shared == "CTS")})
    for a, b in made.trials[["object_a", "object_b"]].to_numpy()[:40]:
        a, b = made.objects[a], made.objects[b]
        assert {name[0].upper() for name in a.features if a.features[name] == b.features[name]} == set(shared) & set(
            "CTS"
        )
        assert ((pixels.ink(a.tile) != pixels.ink(b.tile)).mean() < 0.01) == ("S" in shared)


@pytest.mark.parametrize("name", ["SHA", "LEPORI", "random-colour"])
def test_greyscale_and_masked_forms(name):
    grey, masked = small_set(f"{name}-G").images(), small_set(f"{name}-m").images() if name != "LEPORI" else None
    assert pixels.is_grey(grey)
    assert masked is None or set(np.unique(masked)) == {100, 255}


def test_forms_follow_the_papers_appendix():
    colour = small_set("SHA").images([0])[0]
    assert np.array_equal(small_set("SHA-G").images([0])[0, ..., 0], ImageOps.grayscale(Image.fromarray(colour)))
    assert np.array_equal(small_set("SHA-M").images([0])[0, ..., 0] == 100, (colour != 255).any(-1))


def test_flipped_sets_show_both_mirror_forms_under_both_labels():
    made = small_set("SQU-flipped", trials=400).split("train")
    assert set(made.trials.groupby(["label", "transform_a", "transform_b"]).size()) == {100}
    for row in np.flatnonzero(made.trials["label"] == 0)[:10]:
        assert np.array_equal(made.tile(row, "a"), np.fliplr(made.tile(row, "b")))


def test_aligned_corners_lie_on_the_grid_and_modifiers_compose_in_any_order():
    made = small_set("sha-aligned-flipped-g", trials=200)
    assert made.name == "SHA-G-flipped-aligned"
    assert set(made.boxes[..., :2].ravel()) == {0, 64, 128}


def test_lepori_objects_get_their_own_noise():
    made = stimuli.load("LEPORI", trials=20)
    assert len(made.objects) == 256
    assert not (made.boxes[..., :2] % 16).any()
    row = np.flatnonzero(made.trials["label"] == 1)[0]
    a, b = (made.images([row])[0][mask].astype(float) for mask in made.masks([row])[0])
    assert 8 < (a - b).std() < 16


def test_rmts_label_says_whether_the_two_relations_agree():
    trials = stimuli.load("RMTS", trials=200).trials
    first, second = trials["object_a"] == trials["object_b"], trials["object_c"] == trials["object_d"]
    assert ((first == second) == trials["label"]).all()
    assert set(pd.crosstab(first, second).to_numpy().ravel()) == {150}


@pytest.mark.parametrize("name", ["regular", "random-colour", "wider"])
def test_puebla_images_are_drawn_at_128_px_and_resized(name):
    small, large = (stimuli.load(name, objects=40, trials=40, canvas=side).images() for side in (128, 224))
    assert name == "random-colour" or set(np.unique(small)) == {0, 255}
    resized = np.stack([Image.fromarray(image).resize((224, 224), Image.Resampling.BILINEAR) for image in small])
    assert abs(resized.astype(int) - large).max() <= 1


def test_puebla_figures():
    assert all(np.array_equal(a, np.fliplr(b)) and holes(a) == 0 for a, b in figures("lines"))
    assert {a.shape for a, _ in figures("lines", 300)} == {(2 * s + 1, 2 * s + 1) for s in range(10, 25)}
    assert all(np.array_equal(a, np.fliplr(b)) and holes(a) == 2 for a, b in figures("connected-squares"))
    assert all(np.array_equal(a, np.flipud(b)) and holes(a) == 2 for a, b in figures("connected-circles"))
    assert all(np.not_equal(a.shape, b.shape).sum() == 1 for a, b in figures("rectangles"))
    assert {side for a, _ in figures("rectangles", 200) for side in a.shape} == set(range(16, 61, 4))
    assert all(a.sum() != b.sum() and (min(a.shape) == 1) == (min(b.shape) == 1) for a, b in figures("straight-lines"))
    assert all(a.sum() == b.sum() and b.size > a.size for a, b in figures("scrambled"))
    assert all(holes(a) == holes(b) == 1 for a, b in figures("regular"))
    assert np.mean([holes(a) == 0 for a, _ in figures("open")]) > 0.8
    assert np.mean([holes(a) == 0 and a.mean() > 0.3 for a, _ in figures("filled")]) > 0.8
    assert np.mean([holes(a) for a, _ in figures("arrows", 400)]) == pytest.approx(1.25, abs=0.08)


def test_counterfactuals_keep_the_positions():
    made = small_set()
    mirrored, swapped = made.with_copy("mirrored"), made.with_objects("b", made.trials["object_a"].tolist())
    assert np.array_equal(mirrored.boxes, made.boxes)
    assert np.array_equal(mirrored.tile(0, "b"), np.fliplr(made.tile(0, "a")))
    assert (set(mirrored.trials["label"]), set(swapped.trials["label"])) == ({0}, {1})
    assert np.array_equal(swapped.images(), made.with_copy().images())


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("SQUI", {}, "Did you mean 'SQU'"),
        ("SQU", {"object_size": 113}, "do not fit"),
        ("RMTS", {"canvas": 48}, "4 objects of 32 px do not fit"),
        ("SQU", {"objects": 10**9}, "--objects must be between"),
        ("SQU", {"trials": 0}, "--trials must be between"),
        ("SQU", {"stroke": 40}, "Lower --stroke"),
        ("SHA", {"stroke": 3}, "--stroke does not apply"),
        ("LEPORI", {"objects": 257}, "has 256 distinct objects"),
        ("lines", {"objects": 32}, "has 30 distinct objects"),
        ("lines-aligned", {}, "neither aligned"),
        ("NOISE-M", {"objects": 10}, "has 1 distinct object"),
        ("connected-circles-flipped", {}, "has 0 distinct, asymmetric objects"),
        ("dissociation-S-M", {"objects": 10}, "has 0 distinct"),
        ("RMTS-flipped", {}, "cannot be flipped"),
    ],
)
def test_an_impossible_request_is_refused(name, options, cause):
    with pytest.raises(ProbeError, match=cause):
        stimuli.load(name, **options)


@pytest.mark.data
def test_alph_takes_one_drawing_of_each_character(data):
    made = stimuli.load("ALPH", data=data)
    assert len(made.objects) == 242
    assert "subset: 242 objects" in made.notes[0]


def test_an_ending_gives_one_set_its_own_stroke_and_size():
    named = stimuli.load("squ-STROKE1.5-size32-G", objects=24, trials=4, stroke=4)
    plain = stimuli.load("SQU-G", objects=24, trials=4, stroke=1.5, object_size=32)
    assert (named.name, named.comparable) == ("SQU-G-size32-stroke1.5", False)
    assert np.array_equal(named.images(), plain.images())
    for name, cause in (("SHA-stroke4", "does not apply"), ("SQU-size32-size48", "Keep one"), ("SQU-size0", "between")):
        with pytest.raises(ProbeError, match=cause):
            load_with_what_applies(name, {"objects": 24, "stroke": 3})
