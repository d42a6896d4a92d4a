import re
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from msgspec.structs import replace
from PIL import Image, ImageDraw

import probe
from probe import analyses
from probe.errors import Unavailable, Unsuitable
from tests.support import TINY_VIT, observer, planted, small_set, value

CONDITIONS = ["original", "mirrored", "mirrored_top_bottom", "rotated_90", "rotated_180"]


@pytest.mark.parametrize(
    ("ignores", "fooled_by", "finding"),
    [
        ([], None, "mostly tells"),
        ([np.fliplr], "mirrored", "mostly takes"),
        ([np.flipud], "mirrored_top_bottom", "mostly tells"),
        ([np.rot90, lambda figure: np.rot90(figure, 3)], "rotated_90", "mostly tells"),
    ],
)
def test_a_planted_invariance_is_found_and_no_other(objects_folder, ignores, fooled_by, finding):
    result = analyses.reflection(observer(*ignores), objects_folder, trials=48)
    assert [value(result, c, "accuracy") for c in CONDITIONS] == [0.5 if c == fooled_by else 1 for c in CONDITIONS]
    assert [value(result, c, "p_same") for c in CONDITIONS] == [1 if c == fooled_by else 0.5 for c in CONDITIONS]
    assert value(result, "mirrored", "excess_over_rotated") == {"mirrored": 1, "rotated_90": -1}.get(fooled_by, 0)
    assert finding in result.finding


@pytest.mark.parametrize(("taught", "as_taught"), [("same", 1), ("different", 0)])
def test_answers_are_read_in_the_light_of_what_was_taught(objects_folder, checkpoint, taught, as_taught):
    model, training = observer(np.fliplr), probe.load(checkpoint).training
    model.training = replace(training, recipe=training.recipe | {taught: ["mirrored"]})
    result = analyses.reflection(model, objects_folder, trials=24)
    assert value(result, "mirrored", "accuracy") == 0.5
    shares = result.summary.query("metric == 'as_taught'").set_index("condition")["value"].to_dict()
    assert shares == {"mirrored": as_taught, "mirrored_top_bottom": 1 - as_taught}
    assert re.search(f"trained .*“{taught}”.* {as_taught:.1%}", result.finding)
    flipped = analyses.generalization(model, f"{objects_folder}-flipped", trials=24)
    assert any("counts as wrong" in line for line in flipped.notes) == (taught == "same")


def test_a_model_at_chance_is_not_said_to_tell_mirror_images_apart(objects_folder):
    model = planted(lambda image: -1)
    assert "not reliably above chance" in analyses.reflection(model, objects_folder, trials=24).finding


def test_conditions_share_their_positions_and_the_table_gives_the_summary(checkpoint):
    result = analyses.reflection(probe.load(checkpoint), "SHA", trials=20, objects=30)
    assert (result.trials.groupby("layout")[["x_a", "y_a", "x_b", "y_b", "object_a"]].nunique() == 1).all(axis=None)
    for condition, trials in result.trials.groupby("condition"):
        assert (len(trials), trials["label"].sum()) == (value(result, condition, "auc", "n"), 10)
        assert trials["correct"].mean() == pytest.approx(value(result, condition, "accuracy"))


def test_symmetric_objects_are_left_out_and_counted(objects_folder):
    folder = shutil.copytree(objects_folder, "some-symmetric")
    for number in range(3):
        image = Image.new("RGB", (64, 64), "white")
        ImageDraw.Draw(image).rectangle((5, 9, 40 + number, 20), fill="navy")
        image.save(Path(folder, f"bar{number}.png"))
    result = analyses.reflection(observer(), folder, trials=54)
    left_out = result.tables["left_out"].set_index("condition")["symmetric"].to_dict()
    assert left_out == {"mirrored": 3, "mirrored_top_bottom": 3, "rotated_180": 3}
    assert [value(result, c, "accuracy", "n") for c in CONDITIONS] == [54, 48, 48, 54, 48]
    assert {value(result, c, "accuracy") for c in CONDITIONS} == {1}


def test_a_set_of_symmetric_objects_says_so(checkpoint):
    assert "all symmetric" in analyses.reflection(probe.load(checkpoint), "connected-circles", trials=8).finding


@pytest.mark.parametrize("options", [{}, {"object_size": 48, "stroke": 3}])
@pytest.mark.parametrize("name", ["SQU", "SQU-M-aligned"])
def test_no_trained_object_is_tested_in_any_form(checkpoint, name, options):
    result = analyses.reflection(probe.load(checkpoint), name, trials=12, objects=48, **options)
    assert set(result.trials["object_a"]) == set(small_set().split("test").objects)


def test_a_renamed_mirrored_copy_of_a_training_folder_is_still_known(objects_folder):
    model = probe.train(TINY_VIT, objects_folder, out="m.pt", steps=1, batch_size=2, validation_trials=2)
    Path("copy").mkdir()
    for file in objects_folder.iterdir():
        Image.open(file).transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(f"copy/x{file.name}")
    tested = analyses.reflection(model, "copy", trials=12).trials["object_a"]
    assert {name[1:] for name in tested} == set(probe.stimuli.load(objects_folder).split("test").objects)


def test_a_set_that_was_never_trained_on_is_tested_with_all_its_objects(checkpoint, objects_folder):
    assert analyses.reflection(probe.load(checkpoint), objects_folder, trials=48).trials["object_a"].nunique() == 24


def test_a_set_that_was_wholly_trained_on_is_refused(checkpoint):
    with pytest.raises(Unsuitable, match="too few to test"):
        analyses.reflection(probe.load(checkpoint), small_set().split("train"))


def test_a_missing_default_set_is_skipped_and_a_missing_chosen_one_is_an_error(checkpoint):
    model = probe.load(checkpoint)
    result = analyses.reflection(model, trials=4, objects=48)
    assert set(result.summary["stimuli"]) == {"SQU"}
    assert "ALPH is skipped" in result.skipped[0]
    assert "images_background.zip" in result.skipped[0]
    with pytest.raises(Unavailable):
        analyses.reflection(model, "SQU,ALPH", objects=48)


def test_finished_stimuli_with_boxes_or_without(objects_folder):
    probe.stimuli.export(probe.stimuli.load(objects_folder, trials=12), "out")
    assert value(analyses.reflection(observer(np.fliplr), "out"), "mirrored", "accuracy") == 0.5
    pd.read_csv("out/trials.csv").filter(regex="^(file|label|x|y|width|height)").to_csv("out/trials.csv", index=False)
    assert value(analyses.reflection(observer(np.fliplr), "out"), "mirrored", "accuracy") == 0.5
    assert value(analyses.reflection(observer(np.fliplr), "out/test"), "mirrored", "accuracy") == 0.5
    assert value(analyses.reflection(observer(), "out/test"), "mirrored", "accuracy") == 1


@pytest.mark.parametrize("name", ["RMTS", "SQU-flipped", "dissociation-S"])
def test_sets_with_another_meaning_of_different_are_refused(checkpoint, name):
    with pytest.raises(Unsuitable, match="a meaning of its own"):
        analyses.reflection(probe.load(checkpoint), name, objects=60, trials=8)
