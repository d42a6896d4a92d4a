"""The masked form follows the ground that the objects lie on."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from probe import ProbeError, stimuli
from tests.support import draw_objects


def on_ground(source, target, ground, suffix=".png"):
    for file in Path(source).rglob("*.png"):
        picture = np.array(Image.open(file))
        picture[(picture == 255).all(axis=-1)] = ground
        copy = Path(target, file.relative_to(source)).with_suffix(suffix)
        copy.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(picture).save(copy, quality=95, subsampling=0)


@pytest.mark.parametrize(("ground", "suffix"), [(250, ".png"), (0, ".png"), ((200, 220, 240), ".png"), (255, ".jpg")])
def test_a_mask_is_the_objects_silhouette_on_any_plain_ground(ground, suffix):
    stimuli.export(stimuli.load(draw_objects(Path("white"), 8), trials=4), "pairs")
    on_ground("white", "other", ground, suffix)
    on_ground("pairs/test", "other-pairs", ground, suffix)
    white, other = (
        {each.tile.tobytes() for each in stimuli.load(name).objects.values()} for name in ("white-M", "other-M")
    )
    assert white == other
    assert (stimuli.load("pairs/test-M").images() != stimuli.load("other-pairs-M").images()).mean() < 1e-3


@pytest.mark.parametrize("kind", ["framed", "on a card", "faint", "scanned"])
def test_a_mask_is_the_silhouette_in_awkward_pictures_too(kind):
    rng = np.random.default_rng(0)
    on_ground(draw_objects(Path("white"), 4), "other", 255 if kind == "scanned" else 250)
    for file in Path("other").iterdir():
        picture = np.array(Image.open(file))
        if kind == "faint":
            picture[picture[..., 2] == 80] = 240
        elif kind == "scanned":
            picture -= rng.integers(0, 5, picture.shape, np.uint8) * (picture == 255)
        else:
            picture[[0, -1]] = picture[:, [0, -1]] = 0 if kind == "framed" else 255
        Image.fromarray(picture).save(file)
    white, other = (stimuli.load(name, trials=2).objects for name in ("white-M", "other-M"))
    assert {each.content for each in white.values()} == {each.content for each in other.values()}


def test_pictures_without_a_plain_ground_cannot_be_masked():
    for label, noise in zip(
        ("same", "different"), np.random.default_rng(0).integers(0, 255, (2, 32, 32), np.uint8), strict=True
    ):
        Path("scenes", label).mkdir(parents=True)
        Image.fromarray(noise).save(f"scenes/{label}/0.png")
    with pytest.raises(ProbeError, match="plain ground"):
        stimuli.load("scenes-M")
    with pytest.raises(ProbeError, match="plain ground"):
        stimuli.load("scenes/same-M")
