"""`by`, with observers whose answers are a known function of the table."""

from dataclasses import replace
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from scipy import special
from scipy.stats import binomtest

import probe
from probe import analyses
from probe.studies.plan import Plan
from tests.pages import page_of
from tests.support import small_set, value

ANGLES = [0, 5, 15, 30, 45, 60, 75, 100]


class Reads(probe.Observer):
    """Its answers are a function of the table of trials."""

    def __init__(self, function, name="reads", task=None):
        self.function, self.name, self.task = function, name, task or self.task

    def answer(self, stimuli):
        return probe.Answers(np.asarray(self.function(stimuli.trials), int))


PERFECT = Reads(lambda trials: trials["label"], "perfect")


def design(objects=24, labels=(0, 1), **factors):
    """Every object in every cell. The pictures are never drawn."""
    table = pd.DataFrame(product(range(objects), labels, *factors.values()), columns=["rank", "label", *factors])
    whole = small_set()
    ids = np.resize(whole.object_ids, objects + 1)
    trials = whole.trials.iloc[np.zeros(len(table), int)].reset_index(drop=True).assign(**table)
    trials = trials.assign(trial=trials.index.astype(str), object_a=ids[table["rank"]])
    trials = trials.assign(object_b=ids[table["rank"] + 1 - table["label"]], rank=(table["rank"] + 0.5) / objects)
    return whole._with_trials(trials)


def tolerant(threshold=40, slope=-0.1, name="tolerant"):
    """Rejects every "different" pair, and more of the "same" ones as they turn."""

    def says_same(trials):
        p = 0.04 + 0.92 * special.expit(slope * (trials["angle"].astype(float) - threshold))
        return (trials["label"] == 1) & (trials["rank"] < p)

    return Reads(says_same, name)


def folder_with(header, cells, name="mine", side=32):
    """A picture and a row for each of the cells, whose first field is the label."""
    Path(name).mkdir()
    for number in range(len(cells)):
        Image.new("RGB", (side, side), (number, 0, 0)).save(f"{name}/{number}.png")
    rows = [f"{number}.png;{cell}" for number, cell in enumerate(cells)]
    Path(name, "trials.csv").write_text("\n".join([f"file;label;{header}", *rows]))
    return name


def conditions(result, metric="accuracy"):
    return result.summary.query("metric == @metric")["condition"].tolist()


def words(result):
    return " ".join([result.finding, *result.details, *result.skipped])


def test_a_planted_curve_comes_back_and_the_whole_set_keeps_its_figures():
    stimuli = design(angle=ANGLES[::-1])
    result, plain = (analyses.generalization(tolerant(), stimuli, by=by) for by in ("Angle", None))
    assert conditions(result) == ["all", *(f"angle={angle}" for angle in ANGLES)]
    pd.testing.assert_frame_equal(result.summary.query("condition == 'all'"), plain.summary)
    assert value(result, "angle", "threshold") == pytest.approx(40, abs=1.5)
    assert value(result, "angle", "slope") == pytest.approx(-0.1, abs=0.015)
    assert value(result, "angle", "threshold", "low") < 40 < value(result, "angle", "threshold", "high")
    shares = result.trials.groupby("angle")["decision"].mean()
    assert value(result, "angle=45", "p_same") == pytest.approx(shares[45])
    assert value(result, "angle=45", "p_same_change") == pytest.approx(shares[45] - shares[0])


def test_a_planted_interaction_comes_back_and_an_additive_observer_has_none():
    stimuli = design(40, angle=[0, 90], distance=[80, 160])

    def observer(interaction):
        def answer(trials):
            turned, far = trials["angle"] > 0, trials["distance"] > 80
            right = trials["rank"] < 0.95 - 0.1 * turned - 0.15 * far + interaction * (turned & far)
            return trials["label"] == right

        return analyses.generalization(Reads(answer), stimuli, by="angle, distance")

    planted, additive = observer(-0.6), observer(0)
    assert value(planted, "angle=90,distance=160", "accuracy_interaction") == pytest.approx(-0.6)
    assert value(additive, "angle=90,distance=160", "accuracy_interaction") == pytest.approx(0)
    assert "there is an interaction" in words(planted)
    assert "there is an interaction" not in words(additive)


@pytest.mark.parametrize("seed", range(3))
def test_nothing_is_claimed_of_a_guesser(seed):
    guesser = Reads(lambda trials: np.random.default_rng(seed).random(len(trials)) < 0.5)
    result = analyses.generalization(guesser, design(angle=ANGLES[:4], size=[1, 2, 3]), by=["angle", "size"])
    assert not conditions(result, "threshold") + conditions(result, "slope")
    assert "angle gives no threshold" in words(result)
    assert "largest reliable" not in words(result)
    assert "there is an interaction" not in words(result)


def test_a_changing_mix_of_labels_is_no_effect_and_no_curve():
    stimuli = design(angle=ANGLES)
    trials = stimuli.trials
    is_same = trials["rank"] < np.where(trials["angle"] < 40, 0.9, 0.1)
    result = analyses.generalization(PERFECT, stimuli.where(trials["label"] == is_same), by="angle")
    assert value(result, "angle=100", "p_same") < 0.2 < 0.8 < value(result, "angle=0", "p_same")
    assert value(result, "angle=100", "p_same_change") == pytest.approx(0)
    assert not conditions(result, "threshold")


def test_levels_that_are_the_label_get_a_curve_but_no_claimed_effect():
    stimuli = design(edit=[0, 1, 2, 4, 8])
    stimuli = stimuli.where(stimuli.trials["label"] == (stimuli.trials["edit"] == 0))
    result = analyses.generalization(Reads(lambda trials: trials["edit"] < 3), stimuli, by="edit")
    assert [value(result, "edit", "threshold", end) for end in ("low", "high")] == [2, 4]
    assert not conditions(result, "slope")
    assert "cannot be put down to the column alone" in words(result)
    assert "largest reliable" not in words(result)


def test_one_value_for_all_different_pairs_is_left_out_of_the_curve():
    stimuli = design(angle=ANGLES)
    stimuli = replace(stimuli, trials=stimuli.trials.assign(angle=stimuli.trials["angle"] * stimuli.trials["label"]))
    result = analyses.generalization(tolerant(), stimuli, by="angle")
    assert value(result, "angle", "threshold") == pytest.approx(40, abs=1.5)


def test_an_unbalanced_crossing_does_not_lend_one_columns_effect_to_the_other():
    stimuli = design(size=["large", "small"], blur=["none", "some"])
    trials = stimuli.trials
    stimuli = stimuli.where(((trials["size"] == "large") == (trials["blur"] == "none")) | (trials["rank"] < 0.25))
    result = analyses.generalization(Reads(lambda t: t["label"] == (t["blur"] == "none")), stimuli, by="size,blur")
    assert value(result, "size=small", "accuracy") - value(result, "size=large", "accuracy") == pytest.approx(-0.6)
    assert value(result, "size=small", "accuracy_change") == pytest.approx(0)
    assert value(result, "blur=some", "accuracy_change") == pytest.approx(-1)


def test_many_values_are_binned_and_the_curve_is_fitted_to_them_all():
    stimuli = design(12, labels=[1], angle=np.arange(0, 90, 1.5))
    result = analyses.generalization(Reads(lambda trials: trials["angle"] < 20), stimuli, by="angle")
    assert conditions(result)[:3] == ["all", "angle=0..13.5", "angle=15..28.5"]
    assert result.summary.query("metric == 'accuracy'")["n"].tolist() == [720, *[120] * 6]
    assert [value(result, "angle", "threshold", end) for end in ("low", "high")] == [19.5, 21]


def test_another_task_gets_a_curve_of_accuracy():
    task = probe.Task("colour", "Which?", ["red", "green", "blue"])
    name = folder_with("noise", [f"{colour};{noise}" for colour in task.choices * 4 for noise in (1, 2, 3, 4)])
    observer = Reads(lambda trials: trials["label"].where(trials["noise"].astype(int) < 3, 0), task=task)
    result = analyses.generalization(observer, name, by="noise,label")
    assert value(result, "noise", "threshold") == 2.5
    assert value(result, "noise=4,label=red", "accuracy") == 1
    assert value(result, "noise=4", "accuracy_change") == pytest.approx(-2 / 3)


def test_a_table_as_people_save_it_loses_no_trial(capsys):
    cells = ["10,0;Red;b", " 10;red ;b", "2,5;red;a", "2.50;<b>;a", ";<b>;a", "NA;red;a"]
    name = folder_with("Turn Angle;colour;margin", [f"{label};{cell}" for label in (0, 1) for cell in cells])
    result = analyses.generalization(PERFECT, name, by="turn angle,COLOUR")
    counts = result.summary.query("metric == 'accuracy'").set_index("condition")["n"]
    assert list(counts[1:6].items()) == [
        ("turn_angle=2.5", 4),
        ("turn_angle=10", 4),
        ("turn_angle=(blank)", 4),
        ("colour=<b>", 4),
        ("colour=red", 8),
    ]
    before_the_run = capsys.readouterr().err.partition("Scoring")[0]
    for line in ("turn_angle is empty in 4 of 12 trials", "no trials with “turn_angle=10,colour=<b>”"):
        assert line in before_the_run
        assert line in words(result)
    assert conditions(analyses.generalization(PERFECT, name, by="margin")) == ["all", "margin=a", "margin=b"]


def test_distance_is_between_the_centres_in_the_files_own_pixels():
    boxes = "x_a;y_a;width_a;height_a;x_b;y_b;width_b;height_b"
    name = folder_with(boxes, ["1;0;0;10;10;25;35;20;20", "0;0;0;10;10;20;0;10;10"], side=64)
    assert conditions(analyses.generalization(PERFECT, name, by="distance")) == ["all", "distance=20", "distance=50"]


def test_only_the_sets_with_the_column_are_broken_down():
    result = analyses.generalization(PERFECT, [folder_with("angle", ["0;0", "1;0"]), small_set().sample(4)], by="angle")
    assert set(result.summary.query("condition == 'angle=0'")["stimuli"]) == {"mine"}
    assert "SQU has no angle" in words(result)


def test_mistakes_are_refused_before_any_trial_is_answered():
    never, name = Reads(lambda trials: 1 / 0), folder_with("angle", ["0;0", "1;0"])
    for suites, by, message in [
        ("generalization", "angel", "Unknown column 'angel'. Did you mean 'angle'"),
        ("all", "angel", "Unknown column 'angel'"),
        ("generalization", "distance", "needs the boxes of two objects"),
        ("attention", "angle", "--by does not apply to attention"),
    ]:
        with pytest.raises(probe.ProbeError, match=message):
            analyses.run(never, suites, name, by=by)
    with pytest.raises(probe.ProbeError, match="at most 500"):
        analyses.generalization(never, design(angle=ANGLES * 2), by="trial")
    with pytest.raises(probe.ProbeError, match="--target does not apply"):
        analyses.run(never, "generalization", name, target="angle")


def test_unanswered_trials_are_counted_once():
    silent = Reads(lambda trials: trials["label"].where(trials["angle"] < 40, -1))
    result = analyses.generalization(silent, design(8, angle=[0, 30, 60, 90]), by="angle")
    assert "32 of 64 on SQU" in result.finding
    assert value(result, "angle=60", "unanswered") == 1


@pytest.mark.parametrize(("suite", "own"), [("reflection", "mirrored,"), ("alignment", "same_phase,"), ("bias", "")])
def test_a_suites_own_conditions_are_broken_down_apart(suite, own):
    stimuli = small_set().sample(8)
    stimuli = replace(stimuli, trials=stimuli.trials.assign(half=list("aabbaabb")))
    result, plain = (analyses.run(PERFECT, suite, stimuli, by=by, trials=8)[0] for by in ("half,distance", None))
    pd.testing.assert_frame_equal(result.summary[: len(plain.summary)], plain.summary)
    counts = result.summary.query("metric == 'accuracy'").set_index("condition")["n"]
    assert counts[f"{own}half=a"] + counts[f"{own}half=b"] == counts[own.rstrip(",") or "all"]
    assert "half=a" in page_of(result)


def test_models_are_compared_cell_by_cell_also_once_saved():
    stimuli = design(angle=ANGLES, size=[1, 2])
    results = analyses.run([tolerant(), tolerant(70, name="lax")], "generalization", stimuli, by="angle,size")
    results[1].save("lax")
    gaps = analyses.compare([results[0], probe.Result.load("lax")]).set_index("condition")["value"]
    assert list(gaps.index) == conditions(results[0])
    for cell in ("all", "angle=60", "angle=45,size=2"):
        assert gaps[cell] == pytest.approx(value(results[1], cell, "accuracy") - value(results[0], cell, "accuracy"))
    assert value(results[1], "angle,size=2", "threshold") == pytest.approx(70, abs=2)


def test_compare_says_why_results_share_no_trials(capsys):
    other = Reads(PERFECT.function, "other")
    first = analyses.generalization(PERFECT, "SQU", trials=8, objects=40)
    for second, why in [
        (analyses.generalization(other, "SHA", trials=8, objects=40), "tested on SHA, and the other on SQU"),
        (analyses.reflection(other, "SQU", trials=8, objects=40), "among generalization and reflection"),
        (analyses.generalization(other, "SQU", trials=8, objects=40, seed=1), "no trials of generalization on SQU"),
    ]:
        assert analyses.compare([first, second]).empty
        assert why in capsys.readouterr().err
    assert why in page_of(first, second)


def test_a_study_passes_by_on_and_checks_it_first():
    study = 'models = ["test_vit"]\ntraining_sets = []\n[suite.reflection]\nstimuli = ["SQU"]\nobjects = 40\nby = "{}"'
    Path("s.toml").write_text(study.format("distance"))
    assert Plan.read(Path("s.toml")).searches[0].candidates[0].analyses[0]["by"] == "distance"
    Path("s.toml").write_text(study.format("angle"))
    with pytest.raises(probe.ProbeError, match=r"key suite\.reflection\.by: Unknown column 'angle'"):
        Plan.read(Path("s.toml"))


def test_a_change_that_no_object_shows_is_not_known_to_be_zero():
    stimuli = design(angle=[0, 90], distance=[80, 160])
    result = analyses.generalization(Reads(lambda t: t["label"] == (t["rank"] < 0.5)), stimuli, by="angle,distance")
    unmet = binomtest(0, 25).proportion_ci().high  # the 24 pairs show 25 objects
    change = [value(result, "angle=90", "accuracy_change", end) for end in ("low", "high")]
    assert change == pytest.approx([-unmet, unmet])
    assert value(result, "angle=90,distance=160", "accuracy_interaction", "high") >= unmet


@pytest.mark.parametrize("for_others", [lambda angle: 0.4 * (angle < 10), lambda angle: 0.5 * (angle > 50)])
def test_false_alarms_that_change_too_do_not_move_or_hide_the_threshold(for_others):
    copies = tolerant(60, -0.15).function
    observer = Reads(lambda t: np.where(t["label"], copies(t), t["rank"] < for_others(t["angle"])))
    result = analyses.generalization(observer, design(40, angle=ANGLES), by="angle")
    assert value(result, "angle", "threshold") == pytest.approx(60, abs=1.5)
    assert "“different” pairs change with angle too" in result.finding


@pytest.mark.parametrize("angles", [range(-90, 91, 30), range(0, 360, 45)])
def test_answers_that_turn_back_get_no_threshold_even_from_a_few_objects(angles):
    near_upright = Reads(lambda t: (t["label"] == 1) & (np.cos(np.radians(t["angle"])) > 0.3))
    result = analyses.generalization(near_upright, design(8, angle=angles), by="angle")
    assert not conditions(result, "threshold")
    assert "turns back" in words(result)


def test_a_curve_over_another_columns_levels_says_so_and_a_step_gives_only_its_interval():
    observer = Reads(lambda t: (t["label"] == 1) & (t["angle"] < 40))
    finding = analyses.generalization(observer, design(angle=ANGLES, size=[1, 2]), by="angle,size").finding
    assert "between 30 and 45" in finding
    assert "pools the levels of size" in finding


@pytest.mark.parametrize(
    ("cells", "levels", "is_numeric"),
    [
        (["30°", "−30°", "2,5°", "2,25 °", "0", "(blank)"], ["-30", "0", "2.25", "2.5", "30", "(blank)"], True),
        (["20240101120002", "20240101120001"], ["20240101120001", "20240101120002"], True),
        (["50%", "0.5"], ["0.5", "50%"], False),
        (["2 cm", "2 mm"], ["2 cm", "2 mm"], False),
    ],
)
def test_numbers_with_one_unit_are_numbers_and_others_are_said_not_to_be(cells, levels, is_numeric):
    result = analyses.generalization(PERFECT, folder_with("size", [f"1;{cell}" for cell in cells]), by="size")
    assert conditions(result) == ["all", *(f"size={level}" for level in levels)]
    assert ("is not a number" in words(result)) != is_numeric


def test_compare_says_what_it_pairs_only_in_part():
    def lines(**options):
        second = analyses.generalization(Reads(PERFECT.function, "other"), "SQU", **alike | options)
        return " ".join(analyses.compare([first, second]).attrs["unpaired"])

    alike = {"trials": 16, "objects": 40, "by": "label"}
    first = analyses.generalization(PERFECT, "SQU", **alike)
    assert lines() == ""
    assert "the 8 trials that they share, of 8 and 16" in lines(trials=8)
    assert "not given the same object_size" in lines(object_size=32)
    assert "not broken down alike by label" in lines(by=None)
