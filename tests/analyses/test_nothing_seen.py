"""Nothing that a model has seen is tested or validated on."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

import probe
from probe import analyses
from probe.errors import Unsuitable
from probe.training import splits
from tests.support import TINY_VIT, draw_objects, planted, small_set

QUICK = {"steps": 1, "batch_size": 2, "validation_trials": 2}


def shown(trials):
    return set(trials["object_a"]) | set(trials["object_b"])


def resaved(source, target, scale=0.75, suffix=".jpg", prefix=""):
    for file in sorted(Path(source).rglob("*.png")):
        copy = Path(target, file.relative_to(source)).with_name(prefix + file.stem + suffix)
        copy.parent.mkdir(parents=True, exist_ok=True)
        image = Image.open(file).convert("RGB")
        image.resize([round(scale * side) for side in image.size], Image.Resampling.LANCZOS).save(copy)


@pytest.fixture(scope="module")
def export(tmp_path_factory):
    """The folder, the ids of its training objects, and a model that was trained on its `train` folder alone."""
    folder, made = tmp_path_factory.mktemp("export") / "out", small_set(trials=80)
    probe.stimuli.export(made, folder)
    model = probe.train(TINY_VIT, folder / "train", out=folder.parent / "m.pt", **QUICK)
    return folder, set(made.split("train").object_ids), model


@pytest.mark.parametrize(
    ("name", "options"), [("SQU", {}), ("SQU", {"objects": 48}), ("SQU-M", {"objects": 48, "stroke": 1})]
)
def test_a_split_of_an_export_is_known_in_the_set_that_it_came_from(export, name, options):
    _, trained, model = export
    assert not shown(analyses.generalization(model, name, trials=64, **options).trials) & trained


def test_its_objects_are_known_by_their_pixels_once_it_is_moved_away(export):
    folder, trained, _ = export
    shutil.copytree(folder / "train", "moved")
    model = probe.train(TINY_VIT, "moved", out="m.pt", **QUICK)
    tested = shown(analyses.generalization(model, "SQU", trials=64, objects=48).trials)
    assert (len(tested & trained), len(tested)) == (0, 48 - len(trained))


def test_a_foreign_model_gets_generated_objects_beyond_an_export_and_shares_them(checkpoint):
    foreign, default = planted(lambda image: 1), set(probe.stimuli.load("NOISE", object_size=8, trials=2).objects)
    theirs, ours = analyses.run([foreign, probe.load(checkpoint)], "generalization", "NOISE", trials=8, object_size=8)
    assert not shown(theirs.trials) & default
    assert shown(theirs.trials) == shown(ours.trials)
    explicit = analyses.generalization(foreign, "NOISE", trials=8, objects=4)
    assert shown(explicit.trials) <= default
    assert "unknown" in explicit.tables["stimuli"]["notes"].item()


@pytest.mark.parametrize(
    ("name", "options"),
    [("renamed", {}), ("renamed-G", {}), ("renamed-M", {}), ("renamed", {"canvas": 160}), ("jpeg", {})],
)
def test_the_training_folder_is_known_in_any_form(export, name, options):
    folder, _, model = export
    shutil.copytree(folder / "train", "renamed")
    resaved("renamed", "jpeg")
    with pytest.raises(Unsuitable, match="used in training"):
        analyses.generalization(model, name, **options)


def test_other_objects_of_the_same_kind_are_all_tested(export):
    folder, _, model = export
    resaved(folder / "test", "jpeg")
    assert [len(analyses.generalization(model, each).trials) for each in (folder / "test", "jpeg")] == [80, 80]


def test_ids_carry_over_to_other_images_in_a_renamed_folder():
    """These images have no ground, so only their ids can tell that the first two test images show trained objects."""
    Path("a").mkdir()
    rows = [("train", 1, "p", "p"), ("train", 0, "p", "q"), ("val", 1, "r", "r"), ("val", 0, "r", "s")]
    rows += [("test", 1, "q", "q"), ("test", 0, "t", "p"), ("test", 1, "t", "t"), ("test", 0, "t", "u")]
    table = pd.DataFrame(rows, columns=["split", "label", "object_a", "object_b"])
    table.assign(file=[f"{n}.png" for n in range(8)]).to_csv("a/trials.csv", index=False)
    for number, noise in enumerate(np.random.default_rng(0).integers(0, 255, (8, 32, 32, 3), np.uint8)):
        Image.fromarray(noise).save(f"a/{number}.png")
    model = probe.train(TINY_VIT, "a", out="m.pt", **QUICK)
    Path("a").rename("b")
    assert analyses.generalization(model, "b").trials["file"].tolist() == ["6.png", "7.png"]


@pytest.mark.data
@pytest.mark.parametrize("seed", range(3))
def test_thumbnails_share_a_split_with_their_photographs_and_never_meet_them(data, seed, capsys):
    shutil.copytree(data / "photos", "pool")
    resaved(data / "photos", "pool", prefix="small-")
    pool = probe.stimuli.load("pool", seed=seed, trials=400)
    photo = {slot: pool.trials[f"object_{slot}"].str.removeprefix("small-").str[:-4] for slot in "ab"}
    assert len(pool.object_ids) == 72
    assert pool.trials.groupby(photo["a"])["split"].nunique().max() == 1
    assert ((photo["a"] == photo["b"]) == pool.trials["label"]).all()
    assert "small-aloe01" in capsys.readouterr().err


@pytest.mark.data
def test_a_thumbnail_counts_as_seen_and_its_intervals_count_photographs(data):
    model = probe.train(TINY_VIT, data / "photos", out="m.pt", **QUICK)
    resaved(data / "photos", "pool", scale=0.5, prefix="small-")
    test = {name[:-4] for name in probe.stimuli.load(data / "photos").split("test").object_ids}
    assert shown(analyses.generalization(model, "pool", trials=8).trials) == {f"small-{name}.jpg" for name in test}

    shutil.copytree(data / "photos", "pool", dirs_exist_ok=True)
    summary = analyses.generalization(planted(lambda image: 1), "pool", trials=144).summary
    assert summary.query("metric == 'hit_rate'")["low"].item() == pytest.approx(0.025 ** (1 / 36))


def test_a_designed_near_copy_survives():
    folder = draw_objects(Path("pool"), 8)
    edited = np.array(Image.open(folder / "00.png"))
    edited[10:12, 10:12] = 255
    Image.fromarray(edited).save(folder / "edited.png")
    assert len(probe.stimuli.load(folder).object_ids) == 9


@pytest.mark.parametrize("name", ["SQU", "SHA", "LEPORI", "NOISE"])
def test_no_two_generated_objects_are_taken_for_copies(name):
    Path("pool").mkdir()
    for key, member in small_set(name, objects=120).objects.items():
        Image.fromarray(member.tile).save(f"pool/{key}.png")
    assert "copy_of_a" not in probe.stimuli.load("pool", trials=2).trials


@pytest.mark.parametrize("seed", [0, 1, 2])
def test_training_on_with_another_split_never_validates_on_trained_objects(objects_folder, monkeypatch, seed):
    first = probe.train(TINY_VIT, probe.stimuli.load(objects_folder, trials=40), out="a.pt", **QUICK)
    validated, scores = set(), probe.Model.scores

    def spied(model, stimuli):
        validated.update(stimuli.object_ids)
        return scores(model, stimuli)

    monkeypatch.setattr(probe.Model, "scores", spied)
    resplit = probe.stimuli.load(objects_folder, seed=seed, trials=40)
    second = probe.train("a.pt", resplit, out="b.pt", steps=1, batch_size=2)
    assert len(validated) >= 2
    assert validated.isdisjoint(first.training.objects + second.training.objects)


@given(seed=st.integers(0, 10**6), objects=st.integers(30, 120), trials=st.integers(40, 400))
def test_a_table_without_a_validation_split_sets_objects_apart(seed, objects, trials):
    table = small_set("NOISE", objects=objects, object_size=8, seed=seed).sample(trials)
    training, validation = splits.training_and_validation(table)
    assert set(training.object_ids).isdisjoint(validation.object_ids)
    assert validation.trials["label"].mean() == pytest.approx(0.5, abs=0.1)
    assert len(training) > trials / 3


@pytest.mark.parametrize("ground", [0, 128])
def test_objects_of_a_pool_are_known_in_finished_images_on_the_same_ground(ground):
    shapes = small_set("SHA", objects=12).sample(12)
    on_ground = np.where((shapes.images() == 255).all(-1, keepdims=True), ground, shapes.images()).astype(np.uint8)
    for row, (image, label) in enumerate(zip(on_ground, shapes.trials["label"], strict=True)):
        x, y = shapes.boxes[row, 0, :2]
        tile = np.pad(image[y : y + 64, x : x + 64], ((8, 8), (8, 8), (0, 0)), constant_values=ground)
        for file, picture in ((f"pool/{row}.png", tile), (f"pairs/{'same' if label else 'diff'}/{row}.png", image)):
            Path(file).parent.mkdir(parents=True, exist_ok=True)
            Image.fromarray(picture).save(file)
    assert probe.stimuli.load("pairs").trials_among(probe.stimuli.load("pool", trials=2).keys()).all()


def test_two_folders_of_one_name_may_use_the_same_ids():
    for seed in (1, 2):
        made = small_set("SHA", seed=seed, trials=4).split("test")
        folder = probe.stimuli.export(made, f"experiment{seed}/stimuli")
        table = pd.read_csv(folder / "trials.csv").assign(object_a=0, object_b=made.trials["label"].to_numpy() ^ 1)
        table.to_csv(folder / "trials.csv", index=False)
    first, second = (probe.stimuli.load(f"experiment{seed}/stimuli") for seed in (1, 2))
    assert len(second.unseen_by(first.keys())) == 4
