"""What is given is what runs: fixed tables, designs, and pictures at their own size."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import probe
from probe import analyses
from tests.support import TINY_VIT, Rule, observer, small_set, value


@pytest.fixture(scope="module")
def blocks(objects_folder):
    return probe.stimuli.load(objects_folder, trials=24)


def test_mirrored_copies_are_run_as_they_are(blocks):
    mirrored = blocks.split("test").with_copy("mirrored")
    result = analyses.generalization(observer(np.fliplr), mirrored)
    assert value(result, "all", "accuracy") == 0
    assert result.trials["trial"].tolist() == mirrored.trials["trial"].tolist()


@pytest.mark.parametrize(
    "fix",
    [
        lambda design: design.where(design.trials["x_a"] < 80),
        lambda design: design.where(np.ones(len(design), bool)),
        lambda design: design.split("val"),
        lambda design: design.sample(10).sample(100),
        lambda design: design.with_objects("b", design.trials["object_a"].tolist()),
        lambda design: design.moved(design.boxes[:, ::-1, :2], "exchanged"),
        lambda design: replace(design, trials=design.trials[:7]),
    ],
)
def test_whatever_chooses_or_changes_trials_fixes_the_table(blocks, fix):
    table = fix(blocks)
    ran = analyses.generalization(observer(), table).trials
    pd.testing.assert_frame_equal(ran[table.trials.columns], table.trials.reset_index(drop=True))


def test_a_table_that_is_edited_in_place_is_fixed_too(objects_folder):
    design = probe.stimuli.load(objects_folder, trials=4)
    design.trials["label"] = 1 - design.trials["label"]
    assert value(analyses.generalization(observer(), design), "all", "accuracy") == 0


def test_a_fixed_table_runs_whole_unless_trials_asks_for_a_subset(blocks, checkpoint):
    table, model = blocks.sample(530), probe.load(checkpoint, precision="fp32")
    assert len(analyses.generalization(model, table).trials) == 530
    some = analyses.generalization(model, table, trials=10)
    assert len(some.trials.merge(table.trials)) == 10
    assert "A subset" in some.tables["stimuli"]["notes"].item()


def test_a_users_own_suite_gets_a_fixed_table_whole(blocks, checkpoint):
    script = Path(__file__).parents[2] / "analyses/object_distance.py"
    try:
        [result] = analyses.run(probe.load(checkpoint, precision="fp32"), str(script), blocks.sample(260))
    finally:
        analyses.registry.ANALYSES.pop("object_distance")
    assert len(result.trials) == 260


def test_a_design_draws_as_many_as_are_asked_for_and_from_one_split_if_told(blocks):
    assert len(analyses.generalization(observer(), blocks, trials=90).trials) == 90
    fresh = analyses.generalization(observer(), blocks.of_split("val"), trials=40).trials
    assert (len(fresh), set(fresh["object_a"])) == (40, set(blocks.split("val").object_ids))


def test_two_tables_of_one_set_are_told_apart_and_the_paper_stands_beside_neither(blocks):
    plain = blocks.sample(8)
    summary = analyses.generalization(observer(np.fliplr), [plain, plain.with_copy("mirrored")]).summary
    assert summary.query("metric == 'accuracy'")["value"].tolist() == [1, 0]
    squiggles = small_set().sample(8)
    assert squiggles.comparable
    assert not squiggles.with_copy("mirrored").comparable
    assert not squiggles.where(np.arange(8) < 4).comparable


@pytest.mark.parametrize("options", [{}, {"different": "mirrored"}])
def test_training_never_shows_objects_that_were_filtered_out(blocks, monkeypatch, options):
    banned, shown = blocks.split("train").object_ids[:3], set()
    table = blocks.where(~blocks.trials[["object_a", "object_b"]].isin(banned).any(axis=1))
    images = probe.stimuli.ComposedSet.images

    def spied(stimuli, rows):
        shown.update(stimuli.objects[name].origin for name in stimuli.object_ids)
        return images(stimuli, rows)

    monkeypatch.setattr(probe.stimuli.ComposedSet, "images", spied)
    tuned = probe.train(TINY_VIT, table, out="m.pt", steps=4, batch_size=16, **options)
    assert len(shown) > 5
    assert (shown | tuned.seen).isdisjoint(blocks.objects[name].origin for name in banned)


def stripes(folder, size=448):
    """One-pixel stripes, upright for "same" and level for "different". Halving the size leaves only grey."""
    upright = np.tile(np.array([0, 255], np.uint8), (size, size // 2))
    for label, picture in (("same", upright), ("different", upright.T)):
        Path(folder, label).mkdir(parents=True)
        for number in range(3):
            marked = picture.copy()
            marked[:4, :4] = 40 * number
            Image.fromarray(marked).save(Path(folder, label, f"{number}.png"))


@pytest.mark.parametrize(("size", "options"), [(448, {}), (448, {"canvas": 112}), (300, {})])
def test_finished_stimuli_are_resized_at_most_once_and_alike_by_every_command(size, options):
    def direction(image):
        return abs(np.diff(image, axis=1)).mean() - abs(np.diff(image, axis=0)).mean()

    stripes("stripes")
    model = probe.load(Rule(direction), preprocessing=probe.Preprocessing((0, 0, 0), (1, 1, 1), size), precision="fp32")
    predicted = probe.predict(model, "stripes")["margin"]
    result = analyses.generalization(model, "stripes", **options)
    assert value(result, "all", "accuracy") == 1
    assert result.trials["margin"].tolist() == predicted.tolist()
    assert model.margins(probe.stimuli.load("stripes", **options)).tolist() == predicted.tolist()


def test_training_on_from_a_checkpoint_draws_new_batches():
    # At this rate the weights stay as they are, so equal batches would give equal losses.
    still = {"steps": 4, "batch_size": 4, "validation_trials": 2, "learning_rate": 1e-12, "precision": "fp32"}
    first = probe.train(TINY_VIT, small_set(), out="a.pt", recipe="paper", **still)
    second = probe.train("a.pt", small_set(), out="b.pt", recipe="paper", **still)
    assert not np.allclose(first.training.losses, second.training.losses, atol=1e-4)


def test_files_swapped_between_the_labels_make_another_run(blocks):
    probe.stimuli.export(blocks, "out")
    Path("out/trials.csv").unlink()
    probe.train(TINY_VIT, "out", out="m.pt", steps=1, batch_size=2)
    same, different = (sorted(Path("out/train", label).iterdir())[-1] for label in ("same", "different"))
    contents = same.read_bytes(), different.read_bytes()
    different.write_bytes(contents[0])
    same.write_bytes(contents[1])
    with pytest.raises(probe.ProbeError, match="is not this run's"):
        probe.train(TINY_VIT, "out", out="m.pt", steps=1, batch_size=2)


def test_the_papers_values_are_not_for_a_run_on_fewer_objects(checkpoint):
    assert not probe.load(checkpoint).training.like_the_papers


@pytest.mark.parametrize("name", ["generalization", "reflection", "alignment", "attention"])
def test_the_users_own_columns_are_kept(blocks, checkpoint, name):
    table = blocks.sample(8)
    own = {"condition": ["easy", "hard"] * 4, "threshold": "high", "layout": "wide", "margin": "narrow", "light": "dim"}
    table = replace(table, trials=table.trials.assign(**own))
    models = [probe.load(checkpoint, name=name, precision="fp32") for name in "ab"]
    results = analyses.run(models, name, table)
    results[0].save("saved")
    trials = probe.Result.load("saved").trials
    kept = {column: set(trials.get(f"given_{column}", trials.get(column))) for column in own}
    assert kept == {column: set(table.trials[column]) for column in ("threshold", "layout", "margin", "light")} | {
        "condition": {"easy", "hard"} if name != "reflection" else set(table.trials.query("label == 0")["condition"])
    }
    assert ("given_condition" in trials, "given_light" in trials) == (name in ("reflection", "alignment"), False)
    if name == "generalization":
        probe.report(results, "r.html")
        assert pd.read_csv("r/differences.csv")[["condition", "n"]].to_numpy().tolist() == [["all", 8]]
