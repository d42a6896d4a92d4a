import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import pandas as pd
import pytest

import probe
from probe.studies.plan import Plan
from tests.forking import FORKED

STUDY = """
models = ["random-test_vit"]
training_sets = ["SQU"]
seeds = [0, 1]
[recipe]
steps = 3
batch_size = 4
validation_trials = 8
[stimuli]
objects = 48
[analysis]
stimuli = ["SQU", "SHA"]
objects = 48
trials = 8
"""
ONE_LONG_RUN = STUDY.replace("[0, 1]", "[0]").replace("steps = 3", "steps = 200")


def write(text):
    Path("s.toml").write_text(text)
    return Path("s.toml")


def wait_for(condition, seconds=300):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_a_dry_run_lists_the_runs_and_starts_none(run):
    write(STUDY.replace("steps = 3", "steps = 3\nlearning_rate = [1e-3, 1e-4]"))
    assert run("study", "s.toml", "--dry-run")[1].splitlines() == [
        "random-test_vit/SQU/learning_rate=0.001/seed0",
        "random-test_vit/SQU/learning_rate=0.0001/seed0",
        "random-test_vit/SQU/seed1  (with the best of those)",
    ]
    assert not Path("checkpoints").exists()


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        ("seeds", "seed", "unknown field `seed`"),
        ("[0, 1]", '[0, "1"]', "key seeds[1]: Expected `int`"),
        ("[0, 1]", "[1, 1]", "key seeds: 1 occurs twice"),
        ("test_vit", "test_vat", "key models: Unknown model"),
        ('["SQU"]', '["lines"]', "key training_sets:"),
        ("steps = 3", "stpes = 3", "key recipe.stpes:"),
        ("steps = 3", "steps = [3, -1]", "key recipe.steps:"),
        ("steps = 3", 'name = "slow"', "key recipe.name: Unknown recipe"),
        ("[stimuli]\nobjects = 48", "[stimuli]\nobjects = 1", "key stimuli.objects:"),
        ('"SHA"]', '"SHAH"]', "key analysis.stimuli: Unknown stimulus set"),
        ("[analysis]", '[analysis]\nsuites = ["mirror"]', "key analysis.suites: Unknown suite"),
        ("[analysis]", "[slurm]\ngpus = 1\n[analysis]", "key slurm: Object contains unknown field `gpus`"),
        ("[recipe]", "[[also]]\nseeds = [1]\n[recipe]", "Give one of them a `name`"),
        ("[recipe]", '[[also]]\nname = "x"\nrecipe.steps = 0\n[recipe]', "key also[0].recipe.steps:"),
        ("[recipe]", "[[also]]\ntitle = 1\n[recipe]", "key also[0]: Object contains unknown field `title`"),
        ("[recipe]", "[[also]]\nseeds = [2]\nrecipe.steps = 4\n[recipe]", "Give one of them a `name`"),
        ("[recipe]", "[suite.all]\n[recipe]", "generalization occurs twice"),
        ("[recipe]", "[suite.mirror]\n[recipe]", "key suite.mirror: Unknown suite"),
        ("[recipe]", "[suite.generalization]\n[recipe]", "generalization occurs twice"),
        ("[analysis]", "[analysis]\ntrials_of.SQ = 4", "key analysis.trials_of.SQ:"),
        ("[recipe]", '[[claims]]\nsays = ""\nruns = "x"\nstimuli = ""\n[recipe]', "needs `at_least`"),
        ("[recipe]", '[[claims]]\nsays = ""\nruns = "x"\nstimuli = ""\nat_most = 1\n[recipe]', "key claims[0].runs:"),
        ('"SHA"]', '"NAT"]', "key analysis.stimuli: NAT is not in"),
        ("[recipe]", "[recipe", "not valid TOML"),
    ],
)
def test_a_mistake_is_reported_with_its_key_before_anything_runs(run, old, new, cause):
    status, _, message = run("study", write(STUDY.replace(old, new)))
    assert status == 1
    assert cause in message
    assert message.count("\n") == 1
    assert not Path("checkpoints").exists()


def test_an_edited_study_gets_checkpoints_of_its_own():
    def checkpoint(text):
        return Plan.read(write(text)).searches[0].candidates[0].checkpoint

    assert checkpoint(STUDY) == checkpoint("\ufeff" + STUDY.replace("\n", "\r\n").replace("[0, 1]", "[0, 1, 2]"))
    assert checkpoint(STUDY) != checkpoint(STUDY.replace("steps = 3", "steps = 4"))
    assert checkpoint(STUDY) != checkpoint(STUDY.replace("[stimuli]", "[stimuli]\nstroke = 3"))


def test_checkpoint_folders_keep_their_ascii_names(checkpoint):
    shutil.copy(checkpoint, "Modèle 1.pt")
    run = Plan.read(write(STUDY.replace("random-test_vit", "Modèle 1.pt"))).searches[0].candidates[0]
    assert run.checkpoint.parent == Path("checkpoints/s/mod-le-1/squ").absolute()


def test_test_sets_look_like_the_training_sets():
    plan = Plan.read(write(STUDY.replace("[stimuli]", "[stimuli]\nstroke = 3\nobject_size = 32")))
    [options] = plan.searches[0].candidates[0].analyses
    assert (options["stroke"], options["object_size"]) == (3, 32)


def test_a_study_selects_survives_a_failure_and_repeats_no_finished_run(run, monkeypatch):
    monkeypatch.setattr("multiprocessing.get_context", lambda _: FORKED)  # the next test spawns, as probe does
    write(STUDY.replace("steps = 3", "steps = 3\nlearning_rate = [1e-3, 1e30, 1e-5]"))
    status, _, messages = run("study", "s.toml", "--device", "cpu,cpu")
    assert status == 1
    assert "These runs failed: random-test_vit/SQU/learning_rate=1e+30/seed0" in messages

    files = {path: path.stat().st_mtime_ns for path in Path("checkpoints").rglob("*.pt")}
    runs = [probe.load(path).training for path in files]
    best = max((r for r in runs if r.seed == 0), key=lambda r: (r.validations[-1].accuracy, -r.validations[-1].loss))
    assert [r.recipe["learning_rate"] for r in runs if r.seed == 1] == [best.recipe["learning_rate"]]

    summary = pd.read_csv("reports/s/summary.csv").query("metric == 'accuracy'")
    assert set(summary["model"]) == {"random-test_vit/SQU/seed0", "random-test_vit/SQU/seed1"}
    matrix = probe.Result.load("reports/s/results/1-study-study").tables["matrix"]
    assert matrix.groupby("tested_on")["median"].first().equals(summary.groupby("stimuli")["value"].median())
    assert "not finite" in Path("reports/s.html").read_text()

    write(STUDY.replace("steps = 3", "steps = 3\nlearning_rate = [1e-3, 1e-5]"))
    assert run("study", "s.toml", "--device", "cpu,cpu")[0] == 0
    assert {path: path.stat().st_mtime_ns for path in Path("checkpoints").rglob("*.pt")} == files


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_study_leaves_no_worker_and_resumes(number):
    command = [sys.executable, "-m", "probe", "study", write(ONE_LONG_RUN), "--device", "cpu"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as study:
        assert any("Training" in line for line in study.stderr)
        time.sleep(0.2)
        study.send_signal(number)
        assert "Stopped at step" in study.stderr.read()  # returns once the worker, too, has closed it
    again = subprocess.run(command, capture_output=True, text=True)
    assert again.returncode == 0, again.stderr
    assert "Resuming from step" in again.stderr


@pytest.mark.slurm
@pytest.mark.parametrize("signals", [["USR2"], ["TERM", "USR2"]], ids=["time-limit", "preemption"])
def test_a_slurm_job_array_is_requeued_and_finishes(signals):
    def slurm(*command):
        return subprocess.run(command, capture_output=True, text=True, check=False).stdout.split()

    def logs():
        return "".join(path.read_text() for path in Path("checkpoints/s/slurm").glob("*_log.out"))

    write(ONE_LONG_RUN.replace("[0]", "[0, 1]") + '[slurm]\ntime = 10\ncpus_per_task = 1\nmem = "2G"')
    with subprocess.Popen(
        [sys.executable, "-m", "probe", "study", "s.toml", "--device", "cpu"], stderr=subprocess.PIPE, text=True
    ) as study:
        array = study.stderr.readline().split()[2]
        wait_for(lambda: "seed0] Training" in logs())
        for name in signals:
            time.sleep(0.2)
            slurm("scancel", f"--signal={name}", f"{array}_0")
            wait_for(lambda: list(Path("checkpoints").rglob("seed0*.resume")))
        while study.poll() is None:  # Slurm holds a requeued job back for two minutes unless told otherwise
            slurm("scontrol", "update", f"JobId={array}_0", "StartTime=now")
            time.sleep(1)
        assert study.returncode == 0, study.stderr.read() + logs()
    assert logs().count("seed0] Training random-test_vit on SQU") == 2
    assert "Resuming from step" in logs()
    assert pd.read_csv("reports/s/summary.csv")["model"].nunique() == 2
