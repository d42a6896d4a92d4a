"""Exports, and the finished stimuli that users bring."""

import os
import shutil
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from PIL import Image

from probe import ProbeError, stimuli, tables
from probe.errors import Unsuitable
from tests.support import small_set


@pytest.fixture
def exported():
    made = small_set(trials=8)
    stimuli.export(made, "out")
    return made


def edit_table(change):
    path = Path("out/trials.csv")
    changed = change(path.read_text())
    path.write_bytes(changed if isinstance(changed, bytes) else changed.encode())


@pytest.mark.parametrize(
    ("name", "options"), [("SHA-flipped", {}), ("arrows", {}), ("RMTS", {}), ("SQU", {"canvas": 160})]
)
def test_an_export_reads_back_whole(name, options):
    made = small_set(name, trials=8, **options)
    back = stimuli.load(stimuli.export(made, "out"))
    assert np.array_equal(back.images(), made.images())
    assert np.array_equal(back.masks(), made.masks())
    pd.testing.assert_frame_equal(back.trials[made.trials.columns].astype(str), made.trials.astype(str))
    assert set(made.notes) <= set(back.notes)
    assert back.paired_with_others == made.paired_with_others


def test_the_files_do_not_depend_on_the_number_of_workers():
    def files(workers):
        folder = stimuli.export(small_set("LEPORI", trials=40), f"by-{workers}", workers=workers)
        return {path.relative_to(folder): path.read_bytes() for path in folder.rglob("*.*")}

    assert files(1) == files(4)


def test_an_export_never_mixes_with_other_files(exported):
    before = sorted(Path("out").rglob("*"))
    with pytest.raises(ProbeError, match="not an empty folder"):
        stimuli.export(exported, "out")
    assert sorted(Path("out").rglob("*")) == before


def test_label_folders_with_and_without_splits(exported):
    Path("out/trials.csv").unlink()
    Path("out/val").rename("out/Validation")
    Path("out/test/same").rename("out/test/SAME")
    made = stimuli.load("out")
    assert made.trials.groupby(["split", "label"]).size().tolist() == [4] * 6
    assert stimuli.load("out/train").splits == ["test"]
    assert made.object_ids == []
    with pytest.raises(Unsuitable, match="does not say where its objects are"):
        made.masks()


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace(",", ";"),
        lambda text: text.replace(",", "\t").encode("utf-16"),
        lambda text: "My stimuli\n\n" + text.replace("\n", "\n,,,\n"),
        lambda text: text.replace("file", " File ").replace("object_a", "Object A").replace(",", ", "),
        lambda text: text.replace("/", "\\").replace(".png", ".PNG"),
        lambda text: text.replace("train,1,", "Train,Same,").replace("train,0,", "TRAIN,different,"),
    ],
)
def test_a_table_as_spreadsheets_save_it(exported, change):
    clean = stimuli.load("out").trials
    edit_table(change)
    pd.testing.assert_frame_equal(stimuli.load("out").trials, clean)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda text: text.replace("00001.png", "nowhere.png", 1), "line 3: file .*nowhere.png' is not in"),
        (lambda text: text.replace("train,0,", "train,2,", 1), "line 2: label '2' should be"),
        (lambda text: text + text.splitlines()[1], "is listed twice"),
        (lambda text: text.replace(",64,", ",wide,", 1), "should be a number"),
        (lambda text: text.replace("x_b", "left"), "Add x_b"),
        (lambda text: text.replace("label", "answer"), "no header with the columns"),
        (lambda text: text.splitlines()[0], "lists no stimuli"),
        (lambda text: text.replace("train-00002", '"blurry'), "line 4: .*quotation marks"),
        (lambda text: text.replace("train,0,", "train,1,"), "contradicts its folder"),
    ],
)
def test_a_mistake_in_the_table_is_named(exported, change, cause):
    edit_table(change)
    with pytest.raises(ProbeError, match=cause):
        stimuli.load("out")


@pytest.mark.parametrize(("name", "encoding"), [("埠督廉讣", "utf-8"), ("niño", "utf-8"), ("niño", "cp1252")])
def test_names_survive_their_encoding(exported, name, encoding):
    edit_table(lambda text: text.replace("train-00000", name).encode(encoding))
    assert stimuli.load("out").trials["trial"][0] == name


def test_a_flat_table_is_parsed_once_and_its_folder_walked_once(exported, monkeypatch):
    Path("out/test/same").rename("flat")
    Path("flat/list.csv").write_text("file,label\n" + "".join(f"{p.name},1\n" for p in Path("flat").glob("*.png")))
    monkeypatch.setattr("os.walk", walk := Mock(wraps=os.walk))
    monkeypatch.setattr(tables, "read_spreadsheet", parse := Mock(wraps=tables.read_spreadsheet))
    assert (len(stimuli.load("flat")), walk.call_count, parse.call_count) == (4, 1, 1)


def test_a_column_of_split_names_is_the_split(exported):
    edit_table(lambda text: text.replace("split", "partition").replace(",train,", ",dev,"))
    assert stimuli.load("out").splits == ["val", "test"]


@pytest.mark.parametrize(
    ("moves", "folder", "cause"),
    [
        ({"out": "zip/out"}, "zip", "Pass zip/out"),
        ({"out/test/same": "n/1", "out/test/different": "n/0"}, "n", "look like labels"),
        ({"out/test/same": "n/same", "out/test/different": "n/not_same"}, "n", "not_same.* is in no same/"),
        ({"out/test/same": "n", "out/trials.csv": "n/labels.csv"}, "n", "is not in n"),
    ],
)
def test_pairs_are_never_taken_for_objects_nor_dropped_in_silence(exported, moves, folder, cause):
    for source, target in moves.items():
        Path(target).parent.mkdir(exist_ok=True)
        Path(source).rename(target)
    with pytest.raises(ProbeError, match=cause):
        stimuli.load(folder)


def test_without_a_test_split_validation_is_tested_and_not_training(exported):
    shutil.copytree("out/train", "n/train")
    shutil.copytree("out/val", "n/dev")
    assert stimuli.load("n").unseen_by(set()).splits == ["val"]


def test_boxes_follow_pictures_of_another_size(exported):
    Path("out/set.json").unlink()
    table = pd.read_csv("out/trials.csv")
    for file in table["file"]:
        Image.open(Path("out", file)).resize((448, 448), Image.Resampling.NEAREST).save(Path("out", file))
    table[table.filter(regex="^(x|y|width|height)_").columns] *= 2
    table.to_csv("out/trials.csv", index=False)
    assert np.array_equal(stimuli.load("out").boxes, exported.boxes)


def test_counterfactuals_of_finished_stimuli_equal_the_composed_ones(exported):
    for transform in ("identity", "mirrored", "rotated_90"):
        assert np.array_equal(stimuli.load("out").with_copy(transform).images(), exported.with_copy(transform).images())


def test_what_was_seen_is_known_in_any_form(exported):
    seen = stimuli.load("out").split("train").keys()
    assert not set(small_set().unseen_by(seen).objects) & set(exported.split("train").object_ids)
    shutil.copytree("out/train", "copy")
    with pytest.raises(Unsuitable, match="were used in training"):
        stimuli.load("copy").unseen_by(seen)
