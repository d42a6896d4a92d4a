"""Files, PIL images and arrays give what the set that they came from gives."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image, ImageSequence

import probe
from tests.support import small_set

SITE = "blocks.1.hook_resid_post"
STIMULI = small_set("SHA").sample(4)


def saved(images):
    Path("pictures").mkdir()
    for number, image in enumerate(images):
        Image.fromarray(image).save(f"pictures/{number}.png")
    return sorted(Path("pictures").iterdir())


def cut_out(image):
    """Black where it is transparent, as drawing programs save it."""
    opaque = (image < 255).any(axis=-1, keepdims=True)
    return np.concatenate([image * opaque, np.uint8(255) * opaque], axis=-1)


def on_its_side(image):
    turned = Image.fromarray(np.rot90(image))
    turned.getexif()[0x0112] = 6
    turned.save("turned.png", exif=turned.getexif())
    return Image.open("turned.png").copy()


def pages(images):
    """Pillow gives one object, turned to each page in turn."""
    first, *others = map(Image.fromarray, images)
    first.save("pages.tif", save_all=True, append_images=others)
    with Image.open("pages.tif") as file:
        yield from ImageSequence.Iterator(file)


def refilled(images):
    frame = np.empty_like(images[0])
    for image in images:
        frame[:] = image
        yield frame


FORMS = {
    "batch": lambda images: images,
    "arrays": list,
    "floats": lambda images: images / 255,
    "half floats": lambda images: (images / 255).astype(np.float16),
    "reversed view": lambda images: images[:, ::-1].copy()[:, ::-1],
    "transparent": lambda images: np.stack([cut_out(image) for image in images]),
    "PIL": lambda images: [Image.fromarray(image) for image in images],
    "PIL with EXIF": lambda images: [on_its_side(image) for image in images],
    "paths": saved,
    "array of paths": lambda images: np.array([str(path) for path in saved(images)]),
    "column of paths": lambda images: pd.Series([str(path) for path in saved(images)]),
    "folder": lambda images: str(saved(images)[0].parent),
    "mixed": lambda images: [saved(images)[0], Image.fromarray(images[1]), images[2:]],
}


@pytest.fixture(scope="module")
def model(checkpoint):
    return probe.load(checkpoint, precision="fp32", cache=False)


@pytest.mark.parametrize("form", FORMS)
def test_every_form_gives_the_sets_own_outputs(model, form):
    given = FORMS[form](STIMULI.images())
    np.testing.assert_array_equal(probe.predict(model, given)["margin"], model.margins(STIMULI))
    np.testing.assert_array_equal(model.features(given, [SITE])[SITE], model.features(STIMULI, [SITE])[SITE])
    np.testing.assert_array_equal(model.record(given, [SITE])[SITE], model.record(STIMULI, [SITE])[SITE])


@pytest.mark.parametrize("frames", [pages, refilled])
def test_frames_that_come_in_one_object_each_get_their_own_answer(model, frames):
    np.testing.assert_array_equal(probe.predict(model, frames(STIMULI.images()))["margin"], model.margins(STIMULI))


def test_a_grey_picture_of_any_shape_equals_its_file(model):
    grey = STIMULI.images()[0, :150, :, 0]
    [file] = saved([grey])
    table = probe.predict(model, file, grey, grey[..., None], Image.fromarray(grey))
    np.testing.assert_allclose(table["margin"], table["margin"][0], atol=1e-6)
    assert table["file"].tolist() == [str(file), "", "", ""]


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        (np.zeros((3, 32, 32), np.uint8), r"shape \(3, 32, 32\)"),
        (np.zeros((2, 3, 32, 32), np.uint8), "shape"),
        (np.zeros((0, 32, 32, 3), np.uint8), "shape"),
        (np.full((32, 32, 3), 255.0), "float64 values from 255"),
        (np.full((32, 32, 3), -0.5), "floats from 0 to 1"),
        (np.full((32, 32, 3), np.nan), "floats from 0 to 1"),
        (np.ones((32, 32, 3), np.int64), "int64"),
        (Image.fromarray(np.full((32, 32), 300, np.float32)), "at index 0: its values run from 300"),
        (torch.zeros(1, 3, 32, 32), "Tensor is not a picture"),
        ([], "no pictures"),
        ("absent.png", "no picture or folder at absent.png"),
    ],
)
def test_what_could_be_misread_is_refused(model, given, cause):
    with pytest.raises(probe.ProbeError, match=cause):
        model.embeddings(given)
