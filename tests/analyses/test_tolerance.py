"""The tolerance suite gives back planted thresholds, and claims none where there is none."""

from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageDraw
from scipy import ndimage, special

import probe
from probe import analyses
from probe.errors import Unsuitable
from tests.support import small_set, value

SWEEPS = ("angle", "scale_down", "scale_up", "edit")


class Planted(probe.Observer):
    """Reads the table, and says "same" with these chances."""

    def __init__(self, for_copies, for_others=lambda trials: 0.03, seed=0):
        self.for_copies, self.for_others, self.seed = for_copies, for_others, seed

    def answer(self, stimuli):
        trials = stimuli.trials
        chance = np.where(trials["object_a"] == trials["object_b"], self.for_copies(trials), self.for_others(trials))
        return (np.random.default_rng(self.seed).random(len(trials)) < chance).tolist()


@pytest.fixture(scope="module")
def pool():
    return small_set(objects=120)


def thresholds(result):
    return result.summary.query("metric == 'threshold'").set_index("condition")


def holds(result, condition, metric, truth):
    return value(result, condition, metric, "low") <= truth <= value(result, condition, metric, "high")


def test_planted_thresholds_and_slopes_come_back(pool):
    def for_copies(trials):
        falls = (
            -0.15 * (trials["angle"] - 40),
            25 * (trials["scale"] - 0.75),
            -12 * (trials["scale"] - 1.4),
            -30 * (trials["edit"] - 0.2),
        )
        return 0.02 + 0.96 * special.expit(falls).prod(axis=0)

    result = analyses.tolerance(Planted(for_copies), pool, trials=240)
    covered = []
    for name, threshold, slope in zip(SWEEPS, (40, 0.75, 1.4, 0.2), (-0.15, 25, -12, -30), strict=True):
        assert value(result, name, "threshold") == pytest.approx(threshold, rel=0.08)
        assert value(result, name, "slope") == pytest.approx(slope, rel=0.3)
        covered += [holds(result, name, "threshold", threshold), holds(result, name, "slope", slope)]
    assert sum(covered) >= 7  # of eight 95% intervals
    assert holds(result, "angle=90", "false_same_rate", 0.03)
    assert f"turned by {value(result, 'angle', 'threshold'):.3g}°" in result.finding
    assert "rise again" not in result.finding


def test_a_rule_that_compares_areas_in_the_pictures_has_its_own_limits():
    Path("figures").mkdir()
    for number in range(12):
        picture = Image.new("RGB", (64, 64), "white")
        ImageDraw.Draw(picture).polygon([(2, 2), (60, 12), (20 + 3 * number, 60)], fill=(20 * number, 0, 0))
        picture.save(f"figures/{number}.png")

    def same_colour_and_nearly_the_area(picture):
        parts, _ = ndimage.label(picture[..., 1] < 128)
        areas = np.bincount(parts.ravel())[1:]
        figures = areas.argsort()[-2:]  # a sharp tip may come off
        reds, (small, large) = [np.median(picture[..., 0][parts == 1 + each]) for each in figures], areas[figures]
        return bool(abs(reds[0] - reds[1]) < 5 and large < 1.38**2 * small)

    result = analyses.tolerance(probe.Rule(same_colour_and_nearly_the_area), "figures", trials=24)
    assert holds(result, "scale_up", "threshold", 1.38)
    assert holds(result, "scale_down", "threshold", 1 / 1.38)
    assert "angle" not in thresholds(result).index
    assert "slope" not in set(result.summary["metric"])
    assert "between 1.25 and 1.5×" in result.finding
    assert "mostly accepts copies that are turned (to 180°)" in result.finding


def test_a_rise_at_a_half_turn_does_not_move_the_threshold(pool):
    observer = Planted(lambda trials: special.expit(-0.2 * (np.minimum(trials["angle"], 180 - trials["angle"]) - 25)))
    result = analyses.tolerance(observer, pool)
    assert thresholds(result).index.tolist() == ["angle"]
    assert holds(result, "angle", "threshold", 25)
    assert "rise again for copies turned by 180°" in result.finding
    assert len(result.trials) <= 1800
    assert len(result.galleries[0].captions) == result.trials["condition"].nunique() == 24
    assert "Turned by 180°" in probe.report(result, "r.html").read_text()


@pytest.mark.parametrize(
    ("for_copies", "for_others"),
    [
        (lambda trials: 0.5, lambda trials: 0.5),
        (lambda trials: 0, lambda trials: 0),
        (lambda trials: trials["angle"] < 40, lambda trials: trials["angle"] < 40),  # sees only the turn
        (lambda trials: 0.45 * (trials["angle"] < 40), lambda trials: 0),
    ],
)
def test_nothing_is_claimed_of_an_observer_that_fails_on_untransformed_copies(pool, for_copies, for_others):
    result = analyses.tolerance(Planted(for_copies, for_others), pool)
    assert thresholds(result).empty
    assert "no tolerance can be measured" in result.finding


def test_neither_a_shallow_fall_nor_accepting_everything_is_a_tolerance(pool):
    observer = Planted(lambda trials: 1 - trials["angle"] / 400, lambda trials: trials["scale"] > 1)
    result = analyses.tolerance(observer, pool)
    assert thresholds(result).empty
    assert "no threshold for turned and enlarged copies" in result.finding


def test_symmetric_objects_and_levels_without_room_are_left_out_and_named():
    Path("bars").mkdir()
    for number in range(8):
        Image.new("RGB", (64, 20 + 4 * number), (30 * number, 0, 0)).save(f"bars/{number}.png")
    result = analyses.tolerance(Planted(lambda trials: 1), "bars", trials=16, canvas=180)
    assert result.tables["left_out"][["condition", "symmetric"]].to_numpy().tolist() == [["angle=180", 8]]
    assert not {"angle=180", "scale=2"} & set(result.summary["condition"])
    assert "no room for scale=2." in result.tables["stimuli"]["notes"].item()
    assert "turned (to 135°)" in result.finding


def test_seen_objects_are_kept_out_and_a_fixed_table_is_not_run_whole(pool):
    seen = pool.of_split("train").keys()
    for stimuli in (pool, pool.where(pool.trials["label"] >= 0)):
        trials = analyses.tolerance(Planted(lambda trials: 1), stimuli, trials=16, exclude=seen).trials
        assert not {*trials["object_a"], *trials["object_b"]} & set(pool.of_split("train").objects)
        assert len(trials) == 16 * 24


@pytest.mark.parametrize("name", ["SQU-flipped", "lines"])
def test_a_set_that_cannot_be_transformed_is_refused(name):
    with pytest.raises(Unsuitable, match=name):
        analyses.tolerance(Planted(lambda trials: 1), name, objects=12)


def test_two_observers_are_compared_on_the_same_copies(pool):
    strict, lax = (
        Planted(lambda trials: trials["angle"] < 25, lambda trials: 0),
        Planted(lambda trials: 1, lambda trials: 0),
    )
    lax.name = "lax"
    differences = analyses.compare(analyses.run([strict, lax], "tolerance", pool, trials=8))
    changed = differences[differences["value"] != 0]
    assert set(changed["condition"]) == {f"angle={angle}" for angle in (30, 45, 60, 90, 135, 180)}
    assert (set(changed["metric"]), set(changed["value"])) == ({"p_same"}, {1})


def test_a_crossed_set_and_its_export_break_down_alike(pool):
    crossed = probe.stimuli.cross(pool.of_split("test"), angle=[0, 30, 60], mirrored=[0, 1], trials=48)
    probe.stimuli.export(crossed, "out")
    observer = Planted(lambda trials: trials["angle"].astype(float) < 45, lambda trials: 0)
    for stimuli in (crossed, "out"):
        result = analyses.generalization(observer, stimuli, by="angle,mirrored")
        assert [value(result, cell, "accuracy") for cell in ("angle=30", "angle=60,mirrored=1")] == [1, 0.5]


def test_a_shallow_dip_does_not_hide_the_fall_that_follows(pool):
    observer = Planted(lambda trials: np.where(trials["angle"] == 10, 0.6, trials["angle"] < 100), lambda trials: 0, 3)
    result = analyses.tolerance(observer, pool)
    assert holds(result, "angle", "threshold", 100)
    assert "rise again" not in result.finding
