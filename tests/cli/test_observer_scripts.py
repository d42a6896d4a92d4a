"""A Python file stands for the observer that it defines, in commands and in studies."""

from pathlib import Path

import pandas as pd
import pytest
from PIL import Image

import probe

SCRIPT = """
import probe

colour = probe.Task("colour", "Which colour is it?", ["red", "green", "blue"])
observer = probe.Rule(lambda picture: "red" if picture[..., 0].any() else "green", colour)
"""


@pytest.fixture(autouse=True)
def _colour_blind():
    Path("no_blue.py").write_text(SCRIPT)
    for choice in ("red", "green", "blue"):
        Path("colours", choice).mkdir(parents=True)
        Image.new("RGB", (8, 8), choice).save(f"colours/{choice}/0.png")


def accuracy(report):
    return pd.read_csv(f"{report}/summary.csv").query("metric == 'accuracy'")[["model", "value"]].to_numpy().tolist()


def test_analyze_takes_an_observer_and_its_task(run):
    status, _, messages = run("analyze", "no_blue.py", "--suite", "generalization", "--stimuli", "colours")
    assert status == 0, messages
    assert accuracy("reports/no_blue-generalization") == [["no_blue", pytest.approx(2 / 3)]]


def test_a_study_takes_one_but_cannot_train_it():
    study = 'models = ["no_blue.py"]\nanalysis = { suites = ["generalization"], stimuli = ["colours"] }\n'
    Path("s.toml").write_text(study + "training_sets = []")
    outcome = probe.study("s.toml")
    assert not outcome.failures
    assert outcome.results[0].finding == "no_blue averages 66.7% on colours."
    assert accuracy("reports/s") == [["no_blue", pytest.approx(2 / 3)]]
    Path("s.toml").write_text(study + 'training_sets = ["SQU"]')
    with pytest.raises(probe.ProbeError, match="cannot be trained"):
        probe.study("s.toml")


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["no_blue.py", "--suite", "attention"], "only answers trials"),
        (["no_blue.py", "--suite", "reflection"], "same-different"),
        (["no_blue.py", "--suite", "generalization", "--heads", "4"], "takes no flags"),
        (["empty.py", "--suite", "generalization"], "defines no observer"),
        (["missing.py", "--suite", "generalization"], "no file"),
    ],
)
def test_a_mistake_gets_one_line(run, arguments, cause):
    Path("empty.py").touch()
    status, _, messages = run("analyze", *arguments)
    assert (status, len(messages.splitlines())) == (1, 1)
    assert cause in messages
