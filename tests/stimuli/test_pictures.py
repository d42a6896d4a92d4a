"""The picture reader, folders of objects, and symmetry."""

import shutil
from functools import partial

import numpy as np
import pytest
from PIL import Image, ImageCms, ImageDraw

from probe import ProbeError, predict, stimuli
from probe.stimuli.pictures.image_io import fit_square, read_picture
from probe.stimuli.pictures.pixels import is_symmetric
from tests.support import draw_objects, planted

GREY = np.full((24, 40), 255, np.uint8)
GREY[:16, :8], GREY[8:16, 8:24] = 0, 128
PLAIN = Image.fromarray(GREY)
TURNED = Image.Exif()
TURNED[0x0112] = 6
PROFILE = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
ON_NOTHING = Image.merge("RGBA", [Image.new("L", PLAIN.size)] * 3 + [Image.fromarray(255 - GREY)])


@pytest.mark.parametrize(
    ("file", "image", "options"),
    [
        ("grey.PNG", PLAIN, {}),
        ("palette.gif", PLAIN.convert("P"), {}),
        ("transparent.png", ON_NOTHING, {}),
        ("transparent.webp", ON_NOTHING, {"lossless": True}),
        ("grey-alpha.png", ON_NOTHING.convert("LA"), {}),
        ("keyed.png", Image.fromarray(np.where(GREY == 255, 7, GREY).astype(np.uint8)), {"transparency": 7}),
        ("deep.png", Image.fromarray(GREY.astype(np.uint16) * 257), {}),
        ("float.tiff", Image.fromarray(GREY.astype(np.float32) / 255), {}),
        ("print.jpg", PLAIN.convert("CMYK"), {"quality": 100}),
        ("phone.JPEG", PLAIN.rotate(90, expand=True), {"exif": TURNED, "quality": 100}),
        ("profiled.png", PLAIN.convert("RGB"), {"icc_profile": PROFILE}),
        ("profiled-grey.png", PLAIN, {"icc_profile": PROFILE}),
        ("profiled-transparent.png", ON_NOTHING, {"icc_profile": PROFILE}),
        ("profiled-print.tif", PLAIN.convert("CMYK"), {"icc_profile": PROFILE}),
        ("damaged-profile.png", PLAIN.convert("RGB"), {"icc_profile": b"rubbish"}),
        ("palette-transparent.png", ON_NOTHING.quantize(), {}),
        ("transparent.tiff", ON_NOTHING, {}),
        ("deep.tiff", Image.fromarray(GREY.astype(">u2") * np.array(257, ">u2")), {}),
        ("deep.pgm", Image.fromarray(GREY.astype(np.uint16) * 257), {}),
        ("lab.tiff", PLAIN.convert("RGB").convert("LAB"), {}),
        ("turned.tiff", PLAIN.rotate(90, expand=True), {"exif": TURNED}),
        ("turned.webp", PLAIN.rotate(90, expand=True), {"exif": TURNED, "lossless": True}),
        ("animated.gif", PLAIN, {"save_all": True, "append_images": [PLAIN.rotate(180)]}),
        ("misnamed.jpg", PLAIN, {"format": "PNG"}),
        ("plain.Bmp", PLAIN, {}),
        ("plain.avif", PLAIN, {"quality": 100}),
        ("plain.jp2", PLAIN, {}),
    ],
)
def test_every_way_of_saving_gives_what_a_viewer_shows(tmp_path, file, image, options):
    image.save(file, **options)
    assert abs(np.asarray(read_picture(tmp_path / file), int) - GREY[..., None]).max() <= 2


@pytest.mark.parametrize(
    "values",
    [
        GREY.astype(np.float32),
        GREY / np.float32(127.5) - 1,
        GREY * np.float32("nan"),
        GREY.astype(np.int32),
        GREY * np.uint16(16),
    ],
)
def test_a_deep_picture_that_does_not_say_what_white_is_is_refused(tmp_path, values):
    Image.fromarray(values).save("deep.tiff")
    with pytest.raises(ProbeError, match=r"deep\.tiff: its values run from"):
        read_picture(tmp_path / "deep.tiff")


def test_a_wide_picture_is_neither_cropped_nor_stretched():
    square = fit_square(Image.new("RGB", (400, 100)), 64)
    assert (square[24:40] == 0).all()
    assert (square == 0).sum() == 16 * 64 * 3


def test_duplicates_are_one_object_and_system_files_are_none(tmp_path):
    folder = draw_objects(tmp_path / "objects", 7)
    shutil.copy(folder / "00.png", folder / "00 copy.png")
    Image.open(folder / "01.png").save(folder / "again.BMP")
    Image.open(folder / "02.png").save(folder / "02.jpg", quality=90)
    (folder / "__MACOSX").mkdir()
    for litter in ("Thumbs.db", ".DS_Store", "._00.png", "__MACOSX/02.png", "notes.txt"):
        (folder / litter).write_text("not a picture")
    assert len(stimuli.load(folder).objects) == 7


def test_a_corrupt_picture_is_named(tmp_path):
    folder = draw_objects(tmp_path / "objects", 7)
    (folder / "03.png").write_bytes((folder / "03.png").read_bytes()[:60])
    with pytest.raises(ProbeError, match=r"Cannot read the picture .*03\.png"):
        stimuli.load(folder)


def test_predict_names_a_corrupt_picture_and_shifts_no_row(tmp_path):
    folder, model = draw_objects(tmp_path / "objects", 7), planted(lambda image: image[..., 0].mean())
    (folder / "03.png").write_bytes((folder / "03.png").read_bytes()[:90])
    with pytest.raises(ProbeError, match=r"Cannot read the picture .*03\.png"):
        predict(model, folder)
    (folder / "03.png").unlink()
    alone = [predict(model, file)["margin"].item() for file in sorted(folder.iterdir())]
    assert predict(model, folder)["margin"].tolist() == alone
    assert len(set(alone)) == 6


@pytest.mark.parametrize("size", [(11_000, 11_000), (20_000, 20_000)])
def test_a_picture_past_the_limit_is_refused_before_any_is_run(tmp_path, size):
    folder = draw_objects(tmp_path / "objects", 70)
    (folder / "vast.pgm").write_bytes(b"P5 %d %d 255 " % size)
    for read in (stimuli.load, partial(predict, planted(lambda image: 1 / 0))):
        with pytest.raises(ProbeError, match=r"vast\.pgm: it has more than 120 megapixels"):
            read(folder)


def test_too_many_pictures_are_refused(objects_folder, monkeypatch):
    monkeypatch.setattr("probe.stimuli.pictures.image_io.MAX_FILES", 23)
    with pytest.raises(ProbeError, match="more than 23 pictures"):
        stimuli.load(objects_folder)


def test_a_blank_picture_is_named(tmp_path):
    folder = draw_objects(tmp_path / "objects", 3)
    Image.new("RGB", (9, 9), "white").save(folder / "blank.png")
    with pytest.raises(ProbeError, match=r"blank\.png is blank"):
        stimuli.load(folder)


def test_splits_follow_content_and_not_file_names(tmp_path, objects_folder):
    (tmp_path / "renamed").mkdir()
    for number, file in enumerate(sorted(objects_folder.iterdir(), reverse=True)):
        shutil.copy(file, tmp_path / "renamed" / f"{number}.png")
    assert np.array_equal(*(stimuli.load(folder, trials=8).images() for folder in (objects_folder, "renamed")))


def test_a_flipped_set_keeps_an_object_and_its_mirror_image_in_one_split(tmp_path):
    folder = draw_objects(tmp_path / "objects", 8)
    for file in list(folder.iterdir()):
        Image.open(file).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(folder / f"mirror-{file.name}")
    assert (len(stimuli.load("objects").objects), len(stimuli.load("objects-flipped").objects)) == (16, 8)


@pytest.mark.parametrize("shift", [0, 3, 21])
def test_symmetry_survives_a_shift_and_resampling_but_not_a_small_feature(shift):
    image = Image.new("RGB", (300, 300), "white")
    ImageDraw.Draw(image).polygon([(20 + shift, 250), (220 + shift, 250), (120 + shift, 40)], outline="red", width=9)
    assert is_symmetric(fit_square(image, 64), "mirrored")
    assert not any(is_symmetric(fit_square(image, 64), turn) for turn in ("mirrored_top_bottom", "rotated_90"))
    ImageDraw.Draw(image).ellipse((70 + shift, 200, 85 + shift, 215), fill="red")
    assert not is_symmetric(fit_square(image, 64), "mirrored")
