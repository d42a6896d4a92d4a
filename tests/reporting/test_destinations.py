"""Results, reports and checkpoints replace their own earlier selves, and nothing else."""

import shutil
from dataclasses import replace
from pathlib import Path

import pandas as pd
import pytest

import probe
from probe import files, provenance
from probe.studies.jobs import Outcome
from tests.observers import right_or_wrong, saved
from tests.support import small_set

ROOT = Path(__file__).parents[2]
TABLE = pd.DataFrame({"x": [1]})


@pytest.fixture
def result():
    return replace(probe.Result.load(ROOT / "tests/analyses/result-format-1/reflection"), charts=[], galleries=[])


def contents():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def refused(action, cause):
    before = contents()
    with pytest.raises(probe.ProbeError, match=cause):
        action()
    return contents() == before


def test_a_result_is_not_saved_among_other_files(result):
    probe.stimuli.export(small_set(trials=2), "stimuli")
    Path("theirs").mkdir()
    Path("theirs/result.json").write_text('{"accuracy": 1}')
    for place in ("stimuli", "theirs", "theirs/result.json"):
        assert refused(lambda place=place: result.save(place), "other files")


@pytest.mark.parametrize("names", ["trials", "Summary", "../up", "a\\b", "", "x" * 300, "Heads heads"])
def test_a_table_that_would_replace_another_file_is_refused(result, names):
    result.save("saved")
    result.tables |= dict.fromkeys(names.split(" "), TABLE)
    assert refused(lambda: result.save("saved"), "table")
    assert refused(lambda: probe.report(result, "r.html"), "table")


def test_saving_again_leaves_no_stale_table_and_keeps_the_users_own(result):
    replace(result, tables={"old": TABLE}).save("saved")
    Path("saved/mine.csv").write_text("mine")
    assert refused(lambda: replace(result, tables={"mine": TABLE}).save("saved"), "mine.csv")
    replace(result, tables={"new": TABLE}).save("saved")
    assert {path.stem for path in Path("saved").glob("*.csv")} == {"summary", "trials", "new", "mine"}
    assert list(probe.Result.load("saved").tables) == ["new"]


def test_a_save_that_was_cut_short_does_not_load_and_can_be_repeated(result, monkeypatch):
    def until_the_arrays(path):
        if path.name == "arrays.npz":
            raise KeyboardInterrupt
        return whole(path)

    whole = files.atomic_write
    result.save("saved")
    with monkeypatch.context() as patch:
        patch.setattr(files, "atomic_write", until_the_arrays)
        with pytest.raises(KeyboardInterrupt):
            replace(result, tables={"half": TABLE}).save("saved")
    assert refused(lambda: probe.Result.load("saved"), "not a whole")
    result.save("saved")
    assert probe.Result.load("saved").summary.equals(result.summary)
    assert not Path("saved/half.csv").exists()


def test_a_report_does_not_replace_another_page(result):
    Path("index.html").write_text("<h1>My notes on a probe report</h1>")
    assert refused(lambda: probe.report(result, "index.html"), "index.html")


@pytest.mark.parametrize("name", ["replication", "strict"])
def test_the_committed_reports_can_be_made_again_in_a_fresh_clone(name, result, monkeypatch):
    Path("reports", name).mkdir(parents=True)
    for committed in (f"reports/{name}.html", f"reports/{name}/summary.csv"):
        shutil.copy(ROOT / committed, committed)
    Path(f"{name}.toml").write_text('models = ["random-test_vit"]\ntraining_sets = ["SQU"]\nstimuli.objects = 48')
    done = Outcome(results=[result])
    monkeypatch.setattr("probe.studies.local_workers.run_locally", lambda jobs, free: [done] * len(jobs))
    assert probe.study(f"{name}.toml", device="cpu").report == Path(f"reports/{name}.html")
    assert len(pd.read_csv(f"reports/{name}/summary.csv")) == len(result.summary)


def copied(checkpoint, *paths):
    for path in map(Path, paths):
        path.parent.mkdir(exist_ok=True)
        shutil.copy(checkpoint, path)


@pytest.fixture
def analyze(run, result, monkeypatch):
    """Returns the default report. What is in it does not matter here."""

    def report_on(model):
        return run("analyze", model, "--suite", "reflection")[1].rpartition("Report: ")[2].strip()

    def analysed(*args, **options):
        return [replace(result, provenance={"command": provenance.command()})]

    monkeypatch.setattr("probe.analyses.run", analysed)
    return report_on


@pytest.mark.parametrize(
    ("first", "second", "usual"),
    [
        ("run1/ckpt.pt", "run2/ckpt.pt", "ckpt-reflection"),
        ("模型.pt", "модель.pt", "模型-reflection"),
        ("x" * 80 + "1.pt", "x" * 80 + "2.pt", "x" * 80),
    ],
)
def test_each_checkpoint_has_a_default_report_of_its_own(analyze, checkpoint, first, second, usual):
    copied(checkpoint, first, second)
    reports = [analyze(first), analyze(second)]
    assert reports[0] == f"reports/{usual}.html" != reports[1]
    assert [analyze(f"./{first}"), analyze(Path(second).absolute())] == reports
    assert len(list(Path("reports").glob("*.html"))) == 2


def test_a_report_that_was_named_by_hand_or_by_an_earlier_release_stays_its_models(analyze, run, checkpoint):
    copied(checkpoint, "run1/ckpt.pt", "run2/ckpt.pt")
    run("analyze", "run1/ckpt.pt", "--suite", "reflection", "--out", usual := "reports/ckpt-reflection.html")
    assert analyze("run2/ckpt.pt") != usual == analyze("run1/ckpt.pt")


def test_training_on_from_two_checkpoints_of_one_name_overwrites_neither(run, checkpoint):
    copied(checkpoint, "run1/ckpt.pt", "run2/ckpt.pt")
    few = ["--stimuli", "SHA", "--steps", 1, "--batch-size", 2, "--objects", 12, "--trials", 2, "--overwrite"]
    for start in ("run1/ckpt.pt", "run2/ckpt.pt", "run1/ckpt.pt"):
        assert run("train", "--model", start, *few)[0] == 0
    assert len(list(Path("checkpoints").glob("*.pt"))) == 2
    assert "run1/ckpt.pt" in probe.load("checkpoints/ckpt-sha-seed0.pt").training.command


def test_each_comparison_of_trial_files_has_a_default_report_of_its_own(run):
    for name in "ab":
        saved(f"{name}.csv", right_or_wrong(name, "1100"), right_or_wrong("other", "1010"))
        assert run("consistency", f"{name}.csv")[0] == 0
    assert len(list(Path("reports").glob("*.html"))) == 2
    assert "a" in set(pd.read_csv("reports/consistency/summary.csv")["model"])
