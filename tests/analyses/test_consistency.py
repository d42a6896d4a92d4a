"""The measures, against published values, other libraries and simulation."""

import json
import subprocess
import sys
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import jensenshannon
from sklearn.metrics import cohen_kappa_score, confusion_matrix

import probe
from probe import analyses
from probe.analyses.people.experiment import Experiment
from probe.stats.agreement import kappa_with_bounds
from probe.stats.resampling import interval
from tests.observers import figure, right_or_wrong, saved, trials

ANIMALS = np.array(["bear", "bird", "cat", "dog"])


def compared(models, people):
    return analyses.consistency(saved("models.csv", *models), humans=saved("people.csv", *people))


def guesses(rng, truths, accuracy, choices=ANIMALS):
    return np.where(rng.random(len(truths)) < accuracy, truths, rng.choice(choices, len(truths)))


@pytest.mark.data
def test_the_published_figures_are_reproduced(data):
    reference, folder = json.loads((data / "reference.json").read_text()), data / "human/cue-conflict"
    files = [data / model["file"] for model in reference["models"].values()]
    result, people = analyses.consistency(*files, humans=folder), reference["humans"]
    pairs = result.tables["pairs"].set_index(["first", "second"])

    def check(name, metric, expected, condition="all"):
        assert figure(result, name, metric, condition) == pytest.approx(expected, abs=1e-9)

    for file, model in zip(files, reference["models"].values(), strict=True):
        name = pd.read_csv(file)["subj"][0]
        check(name, "kappa", model["kappa_mean"])
        check(name, "accuracy", model["accuracy"])
        check(name, "shape_bias", model["shape_bias"])
        assert figure(result, name, "shape_bias", column="n") == model["shape"] + model["texture"]
        each = pairs.loc[[(name, person) for person in people["observers"]]]
        assert each["kappa"].tolist() == pytest.approx(model["kappa_per_human"], abs=1e-9)
        for metric in ("js_classwise", "js_interclass"):
            check(name, metric, model[metric]["mean_over_humans"])
            assert each[metric].tolist() == pytest.approx(model[metric]["per_human"], abs=1e-9)
        for category, bias in model["shape_bias_per_class"].items():
            check(name, "class_shape_bias", bias, category)
    check("humans", "kappa", people["kappa_mean"])
    check("humans", "accuracy", people["accuracy"])
    check("humans", "shape_bias", people["pooled"]["shape_bias"])
    for metric in ("js_classwise", "js_interclass"):
        check("humans", metric, people[f"{metric}_mean_over_pairs"])
    for category, counts in people["pooled_per_class"].items():
        check("humans", "class_shape_bias", counts["shape_bias"], category)
    for pair, kappa in people["kappa_pairs"].items():
        assert pairs["kappa"][tuple(pair.split("|"))] == pytest.approx(kappa, abs=1e-9)
    assert result.summary.eval("low <= value <= high").all()


@given(st.integers(0, 10**6))
def test_every_pair_agrees_with_scikit_learn_and_scipy_on_the_trials_that_it_shares(seed):
    rng = np.random.default_rng(seed)
    truths = rng.choice(ANIMALS, 80)
    tables = {
        name: trials(name, guesses(rng, truths, 0.4, [*ANIMALS, "na"]), truths).sample(
            rng.integers(60, 81), random_state=rng
        )
        for name in ("model", "p", "q")
    }
    result = compared([tables["model"]], [tables["p"], tables["q"]])
    pairs = result.tables["pairs"].set_index(["first", "second"])
    for a, b in combinations(tables, 2):
        shared = tables[a].index.intersection(tables[b].index).intersection(tables["model"].index)
        responses = [tables[name]["object_response"][shared].to_numpy(str) for name in (a, b)]
        errors = [confusion_matrix(truths[shared], each, labels=ANIMALS) * (1 - np.eye(4)) for each in responses]
        ours = pairs.loc[a, b]
        assert ours["n"] == len(shared)
        assert ours["kappa"] == pytest.approx(cohen_kappa_score(*(each == truths[shared] for each in responses)))
        assert ours["js_classwise"] == pytest.approx(jensenshannon(*(each.sum(axis=1) for each in errors)))
        assert ours["js_interclass"] == pytest.approx(jensenshannon(*(each.ravel() for each in errors)))
    assert figure(result, "model", "kappa") == pytest.approx(pairs["kappa"]["model"].mean())


@given(st.integers(1, 11), st.integers(1, 11))
def test_the_bounds_are_the_extremes_over_every_overlap(first, second):
    overlaps = np.arange(max(0, first + second - 12), min(first, second) + 1)
    kappa, least, most = kappa_with_bounds(
        np.array([overlaps, first - overlaps, second - overlaps, 12 - first - second + overlaps], float)
    )
    assert least == pytest.approx(kappa.min())
    assert most == pytest.approx(kappa.max())


def test_kappa_keeps_its_sign():
    assert figure(compared([right_or_wrong("m", "1100")], [right_or_wrong("p", "0011")]), "m", "kappa") == -1


@pytest.mark.parametrize(("outcomes", "reason"), [("1111", "always right"), ("0000", "always wrong")])
def test_an_undefined_kappa_says_why(outcomes, reason):
    result = compared([right_or_wrong("m", outcomes)], [right_or_wrong("p", outcomes)])
    assert np.isnan(figure(result, "m", "kappa"))
    assert "is undefined" in result.finding
    page = probe.report(result, "r.html").read_text()
    assert f"both are {reason}" in page
    assert "it takes two people" in page
    assert ("never gives a wrong answer" in page) == (reason == "always right")
    assert ">nan" not in page


def test_a_mean_leaves_out_an_undefined_pair():
    people = [right_or_wrong("p", "1111"), right_or_wrong("q", "1100")]
    result = compared([right_or_wrong("m", "1111")], people)
    assert figure(result, "m", "kappa") == 0
    assert any("can only be 0 for m and q" in line for line in result.details)


def test_shape_bias_leaves_out_other_answers_and_images_without_a_conflict():
    names = [*(f"cat{number}-dog1.png" for number in range(6)), "cat1-cat1.png", "bear1-bear2.png"]
    responses, truths = ["cat"] * 3 + ["dog", "oven", "na", "cat", "bear"], ["cat"] * 7 + ["bear"]
    result = compared([trials("m", responses, truths, names)], [trials("p", truths, truths, names)])
    assert (figure(result, "m", "shape_bias"), figure(result, "m", "shape_bias", column="n")) == (0.75, 4)
    assert figure(result, "humans", "shape_bias", column="low") < 0.6
    assert np.isnan(figure(result, "m", "class_shape_bias", "bear"))
    assert any("Shape bias is undefined for m (bear)" in line for line in result.details)


def test_the_difficulty_of_a_condition_is_not_agreement():
    rng = np.random.default_rng(0)
    names = [f"1_cop_x_c_cat_10_n0{number % 2}234567_{number // 2}.png" for number in range(600)] * 2
    accuracy = np.repeat([0.95, 0.1], 600)
    model, person = (
        right_or_wrong(name, rng.random(1200) < accuracy, names=names, condition=np.repeat(levels, 600))
        for name, levels in (("m", ["0.0", "0.1"]), ("p", ["0", "0.10"]))
    )
    result = compared([model], [person])
    right = [table["object_response"].eq("cat").to_numpy().reshape(2, 600) for table in (model, person)]
    within = [cohen_kappa_score(*pair) for pair in zip(*right, strict=True)]
    assert [figure(result, "m", "kappa", level) for level in ("0", "0.1")] == pytest.approx(within)
    assert figure(result, "m", "kappa") == pytest.approx(np.mean(within))
    assert abs(np.mean(within)) < 0.1 < 0.6 < cohen_kappa_score(*(each.ravel() for each in right))
    assert figure(result, "m", "kappa", column="n") == 1200


def test_differences_are_paired_and_use_only_shared_trials():
    rng = np.random.default_rng(0)
    truths = rng.choice(ANIMALS, 400)
    first, people = guesses(rng, truths, 0.5), [trials(name, guesses(rng, truths, 0.5), truths) for name in "pq"]
    better = np.where(np.arange(400) < 40, truths, first)
    models = [trials("first", first, truths), trials("better", better, truths), trials("part", first, truths)[:200]]
    result = compared(models, people)
    gaps = analyses.compare([result]).query("minus == 'first'").set_index(["model", "metric"])
    gain = gaps.loc["better", "accuracy"]
    assert gain["value"] == pytest.approx((first != truths)[:40].sum() / 400)
    assert gain["low"] > 0
    assert figure(result, "better", "accuracy", column="low") < figure(result, "first", "accuracy")
    assert (gaps.loc["part"][["value", "n"]] == [0, 200]).all(axis=None)
    assert figure(result, "first", "kappa") == figure(compared(models[:1], people), "first", "kappa")


def test_two_changed_answers_are_no_significant_difference():
    people = [right_or_wrong(name, "1110" * 50) for name in "pq"]
    result = compared([right_or_wrong("a", "0100" * 50), right_or_wrong("b", "1100" * 2 + "0100" * 48)], people)
    gaps = analyses.compare([result]).query("minus == 'a' and metric in ('accuracy', 'kappa')")
    assert gaps.eval("low < 0 < value").tolist() == [True, True]


def simulated(rng, size, error_rate, objects):
    """Three observers who find the same stimuli, or the same objects, hard."""
    a, b = rng.integers(objects or 1, size=(2, size))
    same = np.arange(size) % 2 == 0
    hard = (
        rng.exponential(size=objects)[[a, np.where(same, a, b)]].mean(axis=0) if objects else rng.exponential(size=size)
    )
    wrong = rng.random((3, size)) < error_rate * hard
    return wrong, same, ({"object_a": a, "object_b": np.where(same, a, b)} if objects else {})


@pytest.mark.parametrize(("size", "error_rate", "objects"), [(300, 0.3, 0), (300, 0.02, 0), (400, 0.2, 60)])
def test_intervals_of_kappa_cover_the_truth(size, error_rate, objects):
    rng = np.random.default_rng(0)
    truth = cohen_kappa_score(*simulated(rng, 400_000, error_rate, objects and 200_000)[0][:2])
    covered = []
    for _ in range(100):
        wrong, same, ids = simulated(rng, size, error_rate, objects)
        table = pd.DataFrame({"stimuli": "s", "condition": "all", "trial": range(size), "truth": same * 1, **ids})
        answers = pd.concat(
            table.assign(observer=str(n), tested=n == 0, person=n > 0, response=(same ^ wrong[n]) * 1) for n in range(3)
        )
        experiment = Experiment(answers.astype({"truth": str, "response": str}))
        low, high = interval(experiment.consistency("0", np.ones(size, bool))[0])
        covered.append(low <= truth <= high)
    assert np.mean(covered) >= 0.9


def test_intervals_of_the_distances_cover_their_mean_at_that_number_of_trials():
    rng, truths, found = np.random.default_rng(0), np.arange(300) % 12, []
    table = pd.DataFrame({"stimuli": "s", "condition": "all", "trial": range(300), "truth": truths.astype(str)})
    for _ in range(100):
        responses = ((truths + rng.geometric(slope, 300) - 1) % 12 for slope in (0.2, 0.5, 0.5))
        experiment = Experiment(
            pd.concat(
                table.assign(observer=str(n), tested=n == 0, person=n > 0, response=each.astype(str))
                for n, each in enumerate(responses)
            )
        )
        distances = experiment.consistency("0", np.ones(300, bool))[-2:]
        found.append([(values[0], *interval(values, centred=True)) for values in distances])
    value, low, high = np.array(found).transpose(2, 0, 1)
    assert ((low <= value.mean(axis=0)) & (value.mean(axis=0) <= high)).mean(axis=0).min() >= 0.9


def test_the_command_writes_its_report_without_torch():
    saved("m.csv", right_or_wrong("=<b>m", "110100"))
    saved("people/p.csv", right_or_wrong("p", "110001"), right_or_wrong("q", "100101"))
    code = (
        "import atexit; from probe.cli import main; atexit.register(lambda: print('torch' in sys.modules)); "
        "main('consistency m.csv --humans people --out r.html'.split())"
    )
    root = Path(probe.__file__).parents[1]
    done = subprocess.run(
        [sys.executable, "-c", f"import sys; sys.path[:0] = [{str(root)!r}]; {code}"], capture_output=True, text=True
    )
    assert (done.returncode, done.stderr) == (0, "")
    assert all(part in done.stdout for part in ("=<b>m", "2 people", "0.333"))
    assert done.stdout.endswith("False\n")
    summary = pd.read_csv("r/summary.csv")
    assert list(summary) == ["model", "analysis", "stimuli", "condition", "metric", "value", "low", "high", "n"]
    assert (set(summary["model"]), set(summary["analysis"])) == ({"'=<b>m", "humans"}, {"consistency"})
    assert "<b>" not in Path("r.html").read_text()
