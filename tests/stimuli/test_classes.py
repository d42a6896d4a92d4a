"""Reading and splitting a folder of classes."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from PIL import Image, ImageDraw, ImageOps

import probe
from probe.stimuli.folders import class_pictures
from probe.tasks import classify
from probe.trial_table import unit_ids
from tests.classes import COLOURS, draw_classes, draw_left_of, draw_table, save, texture


def load(folder, **options):
    return probe.stimuli.load(folder, **{"task": "classify"} | options)


def split_of(stimuli):
    return {Path(row.file).with_suffix("").as_posix(): row.split for row in stimuli.trials.itertuples()}


def sizes(stimuli):
    return pd.crosstab(stimuli.trials["label"], stimuli.trials["split"])[["train", "val", "test"]].to_numpy().tolist()


def named(stimuli):
    return [stimuli.task.choices[label] for label in stimuli.trials["label"]]


def test_each_class_is_divided_60_20_20_whatever_the_seed_place_or_format():
    for name, count in {"level10": 3, "level2": 10, "Train": 24}.items():
        draw_classes("one", [name], count, first=count * 10)
    stimuli = load("one")
    assert stimuli.task.choices == ("level2", "level10", "Train")
    assert named(stimuli) == [file.split("/")[0] for file in stimuli.trials["file"]]
    assert sizes(stimuli) == [[6, 2, 2], [1, 1, 1], [14, 5, 5]]
    assert sorted(stimuli.split("test").trials["file"])[-2:] == ["level2/105.png", "level2/106.png"]  # on any machine

    for path in Path("one").glob("[lT]*[2n]/*.png"):
        save(Image.open(path).resize((64, 64)), "other", path.parent.name, path.stem + ".jpg")
    assert split_of(load("other", seed=5)).items() < split_of(stimuli).items()


def test_given_splits_are_kept_and_letter_case_does_not_divide_a_class():
    draw_classes("set/Training", count=2)
    draw_classes("set/test", ["RED", "green"], count=1, first=5)
    stimuli = load("set")
    assert [choice.lower() for choice in stimuli.task.choices] == sorted(COLOURS)
    assert stimuli.trials["split"].value_counts().to_dict() == {"train": 6, "test": 2}


@pytest.mark.parametrize(
    ("cells", "choices", "meant"),
    [
        (["10", "2", "-1"], ("-1", "2", "10"), ["10", "2", "-1"]),
        (["1", "2"], ("1", "2"), ["1", "2"]),
        (["0,5", "1,5", "0.50", "0,5"], ("0.5", "1.5"), ["0.5", "1.5", "0.5", "0.5"]),
        (["no", " Yes", "yes", "yes", "NA"], ("NA", "no", "yes"), ["no", "yes", "yes", "yes", "NA"]),
    ],
)
def test_a_table_may_have_any_labels(cells, choices, meant):
    stimuli = load(draw_table("set", "Label;angle", [f"{cell};30" for cell in cells * 5]))
    assert (stimuli.task.choices, named(stimuli)) == (choices, meant * 5)
    assert set(stimuli.trials["angle"]) == {"30"}


def test_classes_are_matched_by_name_and_never_by_place():
    task = classify(["Green", "unused", "RED", "blue"])
    own, under = load(draw_classes("set")), load("set", task=task)
    assert [name.lower() for name in named(under)] == named(own)
    assert split_of(under) == split_of(own)
    assert named(load(draw_classes("lone", ["red"]), task=task)) == ["RED"] * 10
    with pytest.raises(probe.ProbeError, match="class “0”"):
        load(draw_table("numbers", "label", ["0", "1"] * 5), task=task)

    probe.stimuli.export(under, "exported")
    assert named(probe.stimuli.load("exported")) == named(under)
    assert named(load("exported", task=own.task)) == named(own)


def test_copies_share_a_split():
    for label, name in enumerate(COLOURS):
        for number in range(5):
            image = texture(label, number, (120, 90))
            save(image, "set", name, f"{number}.png")
            save(image, "set", name, f"{number}-again.bmp")
            save(image.resize((60, 45)), "set", name, f"{number}-small.jpg", quality=90)
            save(ImageOps.mirror(image), "set", name, f"{number}-mirrored.png")
    stimuli = load("set")
    by_original = stimuli.trials.groupby(stimuli.trials["file"].str.extract(r"(.*/\d)")[0])
    assert set(by_original["split"].nunique()) == set(by_original["copy_of_image"].nunique()) == {1}
    assert sizes(stimuli) == [[12, 4, 4]] * 3


def test_like_silhouettes_are_no_copies():
    for name in ("ellipse", "rectangle"):
        for number in range(20):
            image, left, top = Image.new("RGB", (96, 96), "white"), 10 + 2 * (number % 5), 10 + 2 * (number // 5)
            getattr(ImageDraw.Draw(image), name)((left, top, left + 40, top + 30), "black")
            save(image, "set", name, f"{number}.png")
    stimuli = load("set")
    assert sizes(stimuli) == [[12, 4, 4]] * 2
    assert len(stimuli.unseen_by(stimuli.split("train").keys() | stimuli.split("val").keys())) == 8


def test_a_trained_picture_is_recognised_in_another_folder(capsys):
    trained = load(draw_classes("one")).keys()
    draw_classes("other/test", count=4, first=50)
    save(Image.open("one/red/0.png").resize((80, 100)), "other/test/red/renamed.jpg", quality=90)
    assert len(load("other").unseen_by(trained)) == 12
    assert "1 of 13 images, such as test/red/renamed.jpg" in capsys.readouterr().err


@pytest.mark.parametrize("column", ["object_a", "object"])
def test_an_objects_images_share_a_split_unless_images_are_held_out(column):
    draw_table("set", f"label,{column}", [f"{'ab'[number % 2]},o{number % 10}" for number in range(40)])
    by_objects, by_images = load("set"), load("set", hold_out="images")
    assert sizes(by_objects) == sizes(by_images) == [[12, 4, 4]] * 2
    assert by_objects.trials.groupby("object_a")["split"].nunique().max() == 1
    assert by_images.trials.groupby("object_a")["split"].nunique().max() > 1


def test_objects_that_recur_everywhere_are_named_with_the_remedy(capsys):
    stimuli = load(draw_left_of("set"))
    assert "--hold-out images" in capsys.readouterr().err
    assert split_of(stimuli) == split_of(load("set", hold_out="images"))


@pytest.mark.parametrize(
    ("spoil", "words"),
    [
        (lambda: Path("set/empty").mkdir(), "empty holds no pictures"),
        (lambda: draw_classes("set", ["lone"], 1, 77), "“lone” of set has only one picture"),
        (lambda: [save(texture(0, 77), f"set/twins/{n}.png") for n in "abc"], "“twins”.* only 1 without their copies"),
        (lambda: draw_classes("set/val"), "blue lies beside val/"),
        (lambda: Path("set/red/0.png").write_text("no picture"), "Cannot read the picture .*0.png"),
        (lambda: Path("set/list.csv").write_text("file,kind\nred/0.png,a"), "no column 'label'"),
        (lambda: Path("set/list.csv").write_text("path,class,split\nred/0.png,red,test"), "no column 'file'"),
        (lambda: draw_classes("set/red", ["test"], 1, 77), "blue has no folder called train"),
        (lambda: draw_classes("set/red", ["test", "more"], 1, 77), "more lies beside test/"),
        (lambda: Path("set/list.csv").write_text("path,label\nred/0.png,a"), "no column 'file'"),
        (lambda: Path("set/list.csv").write_text("file,label\nred/0.png,a\nred/1.png,"), "line 3: the label is empty"),
        (lambda: Path("set/list.csv").write_text("file,label\nred/0.png,red\nred/1.png,blue"), "line 3: label 'blue'"),
        (lambda: [shutil.rmtree(f"set/{name}") for name in ("red", "blue")], "only the class “green”"),
    ],
)
def test_a_fault_gets_one_line(spoil, words):
    draw_classes("set", count=3)
    spoil()
    with pytest.raises(probe.ProbeError, match=words) as caught:
        load("set")
    assert "\n" not in str(caught.value)


def test_a_stray_picture_is_named(capsys):
    draw_classes("set/test", count=1)
    save(texture(0, 9), "set/stray.png")
    assert "stray.png" in " ".join(load("set").notes)
    assert "stray.png" in capsys.readouterr().err
    shutil.move("set/stray.png", "set/test")
    with pytest.raises(probe.ProbeError, match=r"stray\.png is in no class"):
        load("set")


def test_splits_may_lie_within_the_classes():
    for number, name in enumerate(["cat", "dog"]):
        draw_classes(f"set/{name}", ["Train", "test"], count=4, first=10 * number)
    stimuli = load("set")
    given = zip(named(stimuli), stimuli.trials["split"], strict=True)
    assert list(given) == [tuple(file.lower().split("/")[:2]) for file in stimuli.trials["file"]]
    assert len(stimuli) == 16


def test_files_without_a_pictures_ending_and_folders_within_a_class_are_named():
    draw_classes("set", count=4)
    Path("set/red/Thumbs.db").touch()
    assert len(load("set").notes) == 1
    shutil.move("set/red/0.png", "set/red/0.png_large")
    save(texture(1, 77), "set/green/felix/0.png")
    notes = " ".join(load("set").notes)
    assert "1, such as red/0.png_large" in notes
    assert "green/felix" in notes


def test_letter_case_does_not_divide_an_object():
    draw_table("set", "label,object", [f"{'ab'[n % 2]},{'oO'[n // 20]}{n % 10}" for n in range(40)])
    trials = load("set").trials
    assert trials.groupby(trials["object_a"].str.lower())["split"].nunique().tolist() == [1] * 10


def test_copies_are_one_unit_of_an_interval_whatever_their_ids():
    draw_table("set", "label,object", [f"{'ab'[number % 2]},o{number // 2}{number % 2}" for number in range(12)])
    shutil.copy("set/0.png", "set/2.png")
    units = unit_ids(load("set").trials).iloc[:, 0]
    assert units[0] == units[2]
    assert units.nunique() == 11


def test_a_mirrored_copy_is_recognised_in_another_folder_unless_that_has_both_forms():
    trained = load(draw_classes("one")).keys()
    draw_classes("other/test", count=4, first=50)
    save(ImageOps.mirror(Image.open("one/red/0.png")), "other/test/red/mirrored.png")
    assert len(load("other").unseen_by(trained)) == 12
    save(Image.open("one/red/0.png").resize((80, 100)), "other/test/blue/facing-the-other-way.png")
    assert "test/red/mirrored.png" in set(load("other").unseen_by(trained).trials["file"])


def test_holding_out_images_is_advised_only_where_it_would_help():
    trained = load(draw_classes("one", ["red", "green"])).keys()
    shutil.copytree("one/red", "other/test/red")
    draw_classes("other/test", ["green"], first=50)
    with pytest.raises(probe.ProbeError, match="Use other images"):
        load("other").unseen_by(trained)


def test_objects_are_said_to_be_held_out_only_where_that_is_known():
    def said(folder):
        return load(folder).unseen_by(seen).notes[-1]

    draw_table("one", "label,object", [f"{'ab'[number % 2]},o{number % 10}" for number in range(20)])
    seen = load("one").split("train").keys()
    shutil.copytree("one", "moved")
    assert said("one") == said("moved")
    assert said("one").startswith("Objects were held out")

    for number in range(20):
        save(texture(0, 100 + number), f"moved/{number}.png")
    table = pd.read_csv("moved/list.csv").assign(split="test")
    table.to_csv("moved/list.csv", index=False)
    assert said("moved").startswith("6 of its 10 tested objects")
    table.assign(object="new " + table["object"]).to_csv("moved/list.csv", index=False)
    assert "would not be recognised" in said("moved")


def test_pictures_are_read_once_until_they_change(monkeypatch):
    read, real = [], class_pictures.read_picture
    monkeypatch.setattr(class_pictures, "read_picture", lambda path: read.append(path) or real(path))
    before = load(draw_classes("set")).keys()
    assert load("set").keys() == before
    assert len(read) == 30
    save(texture(0, 99), "set/red/0.png")
    assert load("set").keys() != before
