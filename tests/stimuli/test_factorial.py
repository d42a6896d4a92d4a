"""Factorial sets: each factor does what it says, and nothing but the relation gives the label away."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage

import probe
from probe.errors import ProbeError
from probe.stimuli import cross
from probe.stimuli.pictures.recognition import UNRECORDED
from tests.support import small_set


def darkness(tile):
    return 255 - tile.astype(float).mean(axis=-1)


def sharpness(tile):
    """Energy of the gradient for each unit of ink. Spectral derivatives favour no direction."""
    dark = np.pad(darkness(tile), 4)
    down, across = np.meshgrid(*map(np.fft.fftfreq, dark.shape), indexing="ij")
    return (abs(np.fft.fft2(dark)) ** 2 * (down**2 + across**2)).mean() / dark.sum()


def copies(stimuli, **cell):
    rows = stimuli.trials[["label", *cell]].eq([1, *cell.values()]).all(axis=1)
    return [(stimuli.tile(row, "a"), stimuli.tile(row, "b")) for row in np.flatnonzero(rows)]


def centres(stimuli):
    return stimuli.boxes[..., :2] + stimuli.boxes[..., 2:] / 2


@pytest.mark.parametrize("name", ["SQU", "SHA-M", "LEPORI"])
def test_both_labels_show_the_same_tiles_in_the_same_boxes_in_every_cell(name):
    stimuli = cross(small_set(name).of_split("test"), angle=[0, 40], mirrored=[0, 1], edit=[0, 0.3], trials=64)
    trials, images = stimuli.trials, stimuli.images()
    assert set(trials.groupby(["angle", "mirrored", "edit", "label"]).size()) == {4}
    assert (trials["label"] == (trials["object_a"] == trials["object_b"])).all()
    cells = trials.groupby(["angle", "mirrored", "edit"])
    assert len({tuple(cell["object_a"] + cell["object_b"]) for _, cell in cells}) == 1
    for _, cell in cells:
        for i in range(2):
            boxes, tiles = [Counter(), Counter()], [Counter(), Counter()]
            for row, label in cell["label"].items():
                x, y, width, height = stimuli.boxes[row, i]
                boxes[label][x, y, width, height] += 1
                tiles[label][images[row, y : y + height, x : x + width].tobytes()] += 1
            # So no measure of one object, such as its sharpness, size or place, can predict the label.
            assert (boxes[0], tiles[0]) == (boxes[1], tiles[1])


@pytest.mark.parametrize(("name", "noise"), [("SQU", 0.02), ("SHA", 0.02), ("NOISE", 0.1)])
def test_no_angle_is_sharper_than_another_or_than_the_upright_object(name, noise):
    stimuli = cross(small_set(name).of_split("train"), angle=[0, 30, 45, 90], trials=96)
    for angle in (0, 30, 45, 90):
        ratios = [sharpness(b) / sharpness(a) for a, b in copies(stimuli, angle=angle)]
        assert np.mean(ratios) == pytest.approx(1, abs=noise)
    assert not any(np.array_equal(a, b) for a, b in copies(stimuli, angle=0))


@pytest.mark.parametrize("name", ["SQU", "SHA"])
def test_angle_scale_and_mirror_are_those_of_pillow(name):
    def likeness(one, other):
        blurred = []
        for tile in (one, other):
            dark = np.zeros((200, 200))
            dark[: tile.shape[0], : tile.shape[1]] = darkness(tile)
            centred = ndimage.shift(dark, 100 - np.array(ndimage.center_of_mass(dark)), order=1)
            blurred.append(ndimage.gaussian_filter(centred, 1.5).ravel())
        return np.corrcoef(blurred)[0, 1]

    stimuli = cross(small_set(name).of_split("test"), angle=[30], scale=[0.6, 1.3], mirrored=["no", "Yes"], trials=16)
    for scale, mirrored in [(0.6, 0), (1.3, 1)]:
        for a, b in copies(stimuli, scale=scale, mirrored=mirrored):
            picture = Image.fromarray(a[:, ::-1] if mirrored else a)
            picture = picture.resize([round(scale * side) for side in picture.size])
            assert likeness(np.asarray(picture.rotate(30, 3, expand=True, fillcolor="white")), b) > 0.97


def test_an_edit_moves_one_part_by_its_share_of_the_object():
    Path("discs").mkdir()
    for number in range(4):
        picture = Image.new("RGB", (64, 64), "white")
        ImageDraw.Draw(picture).ellipse((0, 0, 63, 63), fill=(60 * number, 0, 0))
        picture.save(f"discs/{number}.png")
    stimuli = cross("discs", edit=[0, 0.1, 0.3], angle=[0, 90], trials=48)
    outward = 0
    for edit in (0.1, 0.3):
        for _, b in copies(stimuli, edit=edit, angle=0):
            inside = b[..., 1] < 128
            points = np.argwhere(inside & ~ndimage.binary_erosion(inside))
            length = np.linalg.norm(points[:, None] - points, axis=-1).max()
            if inside.sum() > np.pi * 32**2:
                outward += 1
                assert length == pytest.approx(63 * (1 + edit), abs=1.5)
            else:
                assert length == pytest.approx(63, abs=1.5)  # the rest stays where it was
    assert 0 < outward < 8
    assert (stimuli.trials["symmetric"] == (stimuli.trials["angle"] == 90)).all()
    assert "4 at angle=90" in stimuli.notes[-1]


@pytest.mark.parametrize("name", ["SQU", "NOISE"])
@pytest.mark.parametrize(
    "factors",
    [
        {"angle": [0, 45], "distance": [80, 110, 140]},
        {"distance": [66, 220]},
        {"scale": [0.1, 0.45, 2.2]},
        {"edit": [0.05, 0.6], "angle": [-20, 135], "scale": [0.5, 1]},
    ],
)
def test_objects_are_whole_apart_and_as_far_as_stated(name, factors):
    stimuli = cross(small_set(name).of_split("train"), trials=64, **factors)
    corners, sizes = stimuli.boxes[..., :2], stimuli.boxes[..., 2:]
    assert (corners >= 0).all()
    assert (corners + sizes <= 224).all()
    offsets = centres(stimuli)[:, 1] - centres(stimuli)[:, 0]
    assert (abs(offsets) >= sizes.mean(axis=1)).any(axis=1).all()
    for row, image in enumerate(stimuli.images()):
        assert darkness(image).sum() == pytest.approx(sum(darkness(stimuli.tile(row, slot)).sum() for slot in "ab"))
    layouts = [stimuli.trials["block"], stimuli.trials["object_a"]]
    if "distance" in factors:
        assert np.hypot(*offsets.T) == pytest.approx(stimuli.trials["distance"], abs=0.75)
        directions = pd.DataFrame(offsets / np.hypot(*offsets.T)[:, None]).groupby(layouts)
        is_kept = (directions.max() - directions.min() < 0.03).all(axis=None)
        assert is_kept != ("No direction has room" in stimuli.notes[-1])
    else:  # the level does not move the objects
        places = pd.DataFrame(centres(stimuli).reshape(-1, 4))
        assert (places.groupby(layouts).nunique() == 1).all(axis=None)


def test_an_export_keeps_factors_splits_and_what_a_model_has_seen(run, objects_folder):
    crossing = ["--cross", " Angle = -30, 90", "--cross", "scale=1,0.75"]
    status, output, _ = run("stimuli", objects_folder, "--out", "out", "--trials", 40, *crossing)
    assert (status, "32 and not 40" in output) == (0, True)
    pool, exported = probe.stimuli.load(objects_folder), probe.stimuli.load("out")
    made = cross(objects_folder, angle=[-30, 90], scale=[1, 0.75], trials=40)
    assert np.array_equal(exported.images(), made.images())
    assert exported.trials[["angle", "scale"]].astype(float).equals(made.trials[["angle", "scale"]].astype(float))
    for split in pool.splits:
        assert set(exported.split(split).object_ids) <= set(pool.split(split).object_ids)

    # An object is known however it was turned: from the pool to the sets, and from the sets to the pool.
    name = made.split("val").object_ids[0]
    shows_it = made.trials[["object_a", "object_b"]].eq(name).any(axis=1).to_numpy()
    assert made.trials_among(pool.objects[name].keys)[shows_it].all()
    assert exported.trials_among(pool.objects[name].keys)[shows_it].all()
    for trained in (made.split("train"), exported.split("train"), probe.stimuli.load("out/train")):
        assert set(made.split("train").object_ids) <= pool.objects_among(trained.keys())


def test_leaving_out_seen_objects_and_sampling_keep_the_cells_balanced():
    pool = small_set()
    stimuli = cross(pool, angle=[0, 30, 60], trials=96)
    seen = pool.of_split("train").keys() | pool.objects[stimuli.split("test").object_ids[0]].keys
    unseen = stimuli.unseen_by(seen)
    assert not unseen.keys() & {key for key in seen if key.startswith("squ")}
    for part in (unseen, unseen.sample(40)):
        assert part.trials.groupby(["angle", "label"]).size().nunique() == 1
    assert (len(unseen.sample(40)), len(unseen.sample(6))) == (36, 6)


def test_a_model_of_unknown_training_gets_only_the_test_split_of_a_generated_set():
    assert cross("NOISE", angle=[0], trials=4, object_size=8).unseen_by({UNRECORDED}).splits == ["test"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["SQU", "angel=0,30"], "Did you mean 'angle'"),
        (["SQU", "seed=1,2"], "Unknown factor 'seed'"),
        (["SQU", "angle"], "FACTOR=V1,V2"),
        (["SQU", "angle="], "no levels"),
        (["SQU", "angle=0,wide"], "'wide' is no level of angle"),
        (["SQU", "angle=0,nan"], "'nan' is no level"),
        (["SQU", "angle=30,30.0"], "twice, as 30 and 30.0"),
        (["SQU", "angle=0,360"], "twice, as 0 and 360"),
        (["SQU", "angle=0", "ANGLE=30"], "given twice"),
        (["SQU", "scale=0,5,1"], "'0' is no level of scale"),
        (["SQU", "mirrored=0.5"], "no and yes"),
        (["SQU", "edit=0,4"], "shares of the object's size"),
        (["SQU", "scale=1,3"], "At scale=3"),
        (["SQU", "distance=40,100"], "would overlap. Use distances from 66 to 223"),
        (["SQU", "distance=100,1e30"], "would leave"),
        (["SQU-flipped", "angle=30"], "meaning of its own"),
        (["lines", "angle=30"], "cannot be redrawn"),
    ],
)
def test_a_bad_design_is_one_line(run, arguments, words):
    name, *factors = arguments
    crossing = [part for factor in factors for part in ("--cross", factor)]
    status, _, messages = run("stimuli", name, "--out", "out", "--objects", 8, "--trials", 8, *crossing)
    assert (status != 0, words in messages, len(messages.splitlines()), Path("out").exists()) == (True, True, 1, False)


def test_python_refuses_no_factor_and_options_that_come_too_late():
    with pytest.raises(ProbeError, match="no factor"):
        cross("SQU")
    with pytest.raises(ProbeError, match="canvas comes too late"):
        cross(small_set(), angle=np.arange(0, 90, 30), canvas=300)
