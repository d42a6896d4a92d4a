"""What a study file can lay out, and the project's own study files. Runs take place in this process."""

import shutil
import tomllib
from pathlib import Path
from types import SimpleNamespace

import pandas as pd
import pytest

import probe
from probe.files import split_kind
from probe.models.loading import backbones
from probe.stimuli.catalog import locate
from probe.studies import jobs, local_workers
from probe.studies import schema as study_file
from probe.studies.plan import Plan
from probe.training.recipe import make_recipe
from tests.support import TINY_VIT, draw_objects

STUDIES = sorted((Path(__file__).parents[2] / "analyses").glob("*.toml"))
STUDY = """
models = ["random-test_vit"]
training_sets = ["SQU"]
recipe = { steps = 1, batch_size = 2, validation_trials = 2 }
stimuli.objects = 48
analysis = { stimuli = ["SQU", "SHA"], objects = 48, trials = 8 }
"""


@pytest.fixture(autouse=True)
def _in_this_process(monkeypatch):
    monkeypatch.setattr(local_workers, "run_locally", lambda work, free: [job(free[0]) for job in work])
    monkeypatch.setattr(jobs, "speak_as", lambda _: None)


def write(text):
    Path("s.toml").write_text(text)
    return Path("s.toml")


def test_a_scale_changes_tables_key_by_key_and_a_named_recipe_starts_afresh(run):
    write(STUDY + '[scale.long]\nrecipe.epochs = 2\nanalysis.trials = 4\n[scale.theirs.recipe]\nname = "paper"')
    long, theirs = (Plan.read(Path("s.toml"), scale=name).searches[0].candidates[0] for name in ("long", "theirs"))
    assert long.recipe == {"epochs": 2, "batch_size": 2, "validation_trials": 2}
    assert (long.analyses[0]["trials"], long.analyses[0]["stimuli"]) == (4, ["SQU", "SHA"])
    assert theirs.recipe == {"name": "paper"}
    assert "Did you mean 'long'" in run("study", "s.toml", "--scale", "lnog")[2]


def test_a_study_trains_and_tests_on_odd_one_out():
    _, result = probe.study(write(STUDY + 'stimuli.task = "odd-one-out"')).results
    assert result.task.name == "odd-one-out"
    assert result.trials["label"].value_counts().tolist() == [4] * 4


def test_more_grids_and_lists_of_sizes_are_crossed_and_named():
    write(STUDY + '[[also]]\nname = "small"\nstimuli = { objects = [24, 32], trials = [4, 8] }')
    outcome = probe.study("s.toml")
    assert [result.model.removeprefix(f"{TINY_VIT}/SQU/") for result in outcome.results[1:]] == [
        "seed0",
        *(f"small/objects={objects},trials={trials}/seed0" for objects in (24, 32) for trials in (4, 8)),
    ]
    assert [result.provenance["training"]["objects"] for result in outcome.results[1:]] == [36, 18, 18, 24, 24]
    grid = outcome.results[0].charts[0]
    assert (grid.rows, grid.columns) == (("24", "32"), ("4", "8"))
    assert grid.values[1][0] == outcome.results[4].summary.query("metric == 'accuracy'")["value"].iloc[0]


@pytest.mark.parametrize(("same_trials", "objects"), [("true", [3, 3]), ("false", [48, 3])])
def test_no_run_is_tested_on_its_own_objects(same_trials, objects):
    write(f"same_trials = {same_trials}" + STUDY.replace('["SQU"]', '["SQU", "SHA"]').replace("= 8", "= 96"))
    results = probe.study("s.toml").results[1:]
    shown = [set(result.trials.query("stimuli == 'SHA'")["object_a"]) for result in results]
    assert list(map(len, shown)) == objects
    assert not shown[1] & set(probe.load(next(Path().rglob("sha/*.pt"))).training.objects)


def test_claims_are_judged_on_the_median_and_a_missing_set_is_named():
    claim = '[[claims]]\nsays = "{}"\nruns = "random-test_vit/SQU"\nstimuli = "{}"\nmetric = "auc"\n{}\n'
    text = "seeds = [0, 1, 2]\nskip_missing = true" + STUDY.replace('"SHA"]', '"SHA", "NAT"], trials_of.sha = 20')
    summary = pd.concat(result.summary for result in probe.study(write(text)).results[1:])
    assert summary.query("metric == 'auc'").groupby("stimuli")["n"].first().to_dict() == {"SHA": 20, "SQU": 8}
    middle = sorted(summary.query("metric == 'auc' and stimuli == 'SHA'")["value"])[1]
    claims = [
        ("<b>", "SHA", f"at_least = {middle}"),
        ("b", "SHA", f"at_most = {middle - 1e-6}"),
        ("c", "NAT", "at_most = 1"),
    ]
    outcome = probe.study(write(text + "".join(claim.format(*each) for each in claims)))
    assert outcome.results[0].tables["claims"]["verdict"].tolist() == ["holds", "fails", "not measured"]
    page = outcome.report.read_text()
    assert all(words in page for words in ("1 of 2 claims holds", "NAT is skipped", "&lt;b&gt;"))
    assert page.index("1 of 2 claims holds") < page.index("The accuracy of")


def test_a_missing_training_set_takes_only_its_own_runs_and_a_count_follows_any_spelling():
    text = "skip_missing = true" + STUDY.replace('"SHA"]', '"random-color"], trials_of.random-color = 4')
    text += '[[also]]\ntraining_sets = ["NAT"]\n[[claims]]\nsays = ""\nstimuli = "SQU"\nat_most = 1\n'
    plan = Plan.read(write(text + f'runs = "{TINY_VIT}/NAT"'))
    assert list(plan.describe()) == [f"{TINY_VIT}/SQU/seed0"]
    assert plan.searches[0].candidates[0].analyses[0]["trials_of"] == {"random-colour": 4}


def test_without_training_sets_the_models_are_analysed_as_they_are():
    text = f'models = ["{TINY_VIT}"]\ntraining_sets = []\nsuite.probes = {{ stimuli = ["SHA"], trials = 16 }}'
    _, ours = probe.study(write(text)).results
    pd.testing.assert_frame_equal(ours.summary, probe.analyses.probes(probe.load(TINY_VIT), "SHA", trials=16).summary)
    assert not Path("checkpoints").exists()


BEFORE_AND_AFTER = f"""
suite.attention = {{ stimuli = ["SQU"], objects = 48, trials = 4 }}
[[also]]
name = "strict"
recipe = {{ name = "strict", steps = 3, batch_size = 2, validation_trials = 2, learning_rate = 0.01 }}
[[changes]]
before = "{TINY_VIT}/SQU"
after = "{TINY_VIT}/SQU/strict"
"""


def test_before_and_after_names_no_head_on_four_trials():
    outcome = probe.study(write(STUDY + BEFORE_AND_AFTER))
    assert [result.analysis for result in outcome.results].count("attention") == 2
    assert outcome.results[1].tables["heads that changed most"].empty
    assert "Before and after" in outcome.report.read_text()
    assert f"{TINY_VIT}/SQU/strict/seed0" in set(pd.read_csv("reports/s/summary.csv")["model"])


def test_development_sets_are_judged_and_drawn_apart():
    claim = f'[[claims]]\nsays = "{{0}}"\nruns = "{TINY_VIT}/SQU"\nstimuli = "{{0}}"\nat_most = 1\n'
    own, run = probe.study(write('development_sets = ["SHA"]' + STUDY + claim.format("SQU") + claim.format("SHA")))[0]
    assert [own.tables[name]["claim"].item() for name in ("claims", "development_claims")] == ["SQU", "SHA"]
    assert {("SHA" in chart.rows + chart.columns, "Development" in chart.caption) for chart in own.charts} == {
        (True, True),
        (False, False),
    }
    assert "Development sets: SHA" in run.notes[-1]


def test_a_list_of_transforms_is_one_meaning_and_not_a_search():
    plan = Plan.read(write(STUDY.replace("steps = 1", 'steps = 1, different = ["mirrored", "rotated"]')))
    assert [make_recipe(**run.recipe).different for run in plan.searches[0].candidates] == [("mirrored", "rotated")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('development_sets = ["lines"]' + STUDY, "development_sets"),
        (STUDY.replace("steps = 1", 'steps = 1, name = ["fast", "strict"]'), "easiest meaning"),
        (STUDY + BEFORE_AND_AFTER.replace('SQU/strict"', 'SQU/strikt"'), r"changes\[0\].after"),
        (STUDY.replace('["SQU"]', '["SQU-flipped"]') + BEFORE_AND_AFTER, "labels of its own"),
    ],
)
def test_a_comparison_that_cannot_be_made_is_refused_before_training(text, cause):
    with pytest.raises(probe.ProbeError, match=cause):
        Plan.read(write(text))


def tiny(grid):
    """One small model, step and seed, on a few objects. The sets, suites and grids stay as they are."""
    grid = grid | {"seeds": grid.get("seeds", [0])[:1]} | ({"models": [TINY_VIT]} if "models" in grid else {})
    named = {"name": "strict"} if grid.get("recipe", {}).get("name") == "strict" else {}
    grid["recipe"] = named | {"steps": 1, "batch_size": 2, "validation_trials": 2, "validate": "at_end"}
    varied = isinstance(grid.get("stimuli", {}).get("objects"), list)
    grid["stimuli"] = {"objects": [12, 16], "trials": [4, 6]} if varied else {"objects": 12, "trials": 4}
    few = {"objects": 12, "trials": 4, "seed": 1}
    grid["analysis"] = grid.get("analysis", {}) | few | {"trials_of": {}}
    grid["suite"] = {name: table | few for name, table in grid.get("suite", {}).items()}
    return grid | ({"also": list(map(tiny, grid["also"]))} if "also" in grid else {})


@pytest.fixture(scope="module")
def drawings_as_nat(tmp_path_factory):
    folder = tmp_path_factory.mktemp("nat")
    shutil.make_archive(folder / "ObjectsAll", "zip", draw_objects(folder / "drawn", 36))
    return folder


LONGEST = ("replication", "strict", "threshold-account", "transfer-in-full")  # CI only plans these, in the next test


@pytest.mark.data
@pytest.mark.slow
@pytest.mark.parametrize(
    "file",
    [
        pytest.param(file, marks=[pytest.mark.exhaustive] if file.stem in LONGEST else [])
        for file in STUDIES
        if file.stem != "untuned"  # its models have no tiny form
    ],
    ids=lambda file: file.stem,
)
@pytest.mark.usefixtures("any_model_names_categories")
def test_the_projects_studies_run_on_a_tiny_model(file, data, drawings_as_nat, monkeypatch):
    Path("data").mkdir()
    for part in data.iterdir():
        Path("data", part.name).symlink_to(part)
    if not Path("data/nat").exists():
        Path("data/nat").symlink_to(drawings_as_nat)
    raw = tomllib.loads(file.read_text().replace("clip-vit-b16", TINY_VIT))
    monkeypatch.setattr(study_file, "tomllib", SimpleNamespace(loads=lambda _: tiny(raw)))
    outcome = probe.study(file, data="data")
    assert not outcome.failures
    assert not outcome.results[0].skipped
    summary = pd.read_csv(f"reports/{file.stem}/summary.csv")
    assert set(summary["analysis"]) >= {*raw.get("suite", ()), *raw.get("analysis", {}).get("suites", ())}
    assert set(summary["stimuli"]) >= {*raw.get("analysis", {}).get("stimuli", raw["training_sets"])}
    assert "not measured" not in set(outcome.results[0].tables["claims"].get("verdict", ()))


@pytest.mark.parametrize("file", STUDIES, ids=lambda file: file.stem)
def test_the_projects_studies_name_real_models_sets_and_recipes_at_every_scale(file):
    scales = study_file.read_study_file(file)[0].scale
    assert "laptop" in scales or file.stem == "four-models"  # which is small as it is
    for scale in (None, *scales):
        for grid in study_file.read_study_file(file, scale)[1].values():
            assert all(backbones.resolve(name) for _, name in map(split_kind, grid.models) if "/" not in name)
            assert all(locate(name, Path()) == name for name in grid.training_sets + (grid.analysis.stimuli or []))
            assert make_recipe(**{key: x[0] if isinstance(x, list) else x for key, x in grid.recipe.items()})
