import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probe
from probe import analyses, demo
from tests.support import TINY_VIT, small_set


@pytest.mark.parametrize("command", ["--help", "train --help", "list", "stimuli lines --out o --trials 2"])
def test_torch_is_not_imported_where_no_model_runs(command):
    done = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "probe", *command.split()], capture_output=True, text=True
    )
    imported = {line.split()[-1] for line in done.stderr.splitlines()}
    assert done.returncode == 0
    assert not {"torch", "umap"} & imported
    assert ("numpy" in imported) != ("help" in command)


def test_list_shows_sets_models_suites_and_downloads(run):
    output = run("list")[1]
    assert all(
        word in output for word in ("connected-circles", "-flipped", "clip-rn50", "reflection", "needs a download")
    )


def test_stimuli_writes_the_documented_layout(run):
    assert run("stimuli", "sha-g", "--out", "o", "--trials", 6, "--objects", 20, "--seed", 3)[0] == 0
    trials = pd.read_csv("o/trials.csv")
    assert {"file", "split", "label", "object_a", "object_b"} <= set(trials)
    assert sorted(trials["file"]) == sorted(str(path.relative_to("o")) for path in Path("o").glob("*/*/*.png"))
    assert trials["file"].str.contains("/same/").equals(trials["label"] == 1)
    assert trials.groupby("split").size().to_dict() == {"train": 6, "val": 6, "test": 6}
    assert trials.groupby("object_a")["split"].nunique().max() == 1
    assert Path("o/contact_sheet.png").exists()


def test_train_then_analyze_gives_the_numbers_of_the_python_api(run):
    status, output, _ = run(
        "train", "--model", TINY_VIT, "--out", "m.pt", "--steps", 2, "--batch-size", 4, "--objects", 48, "--trials", 8
    )
    assert (status, "after 2 steps" in output) == (0, True)
    status, output, _ = run(
        "analyze", "m.pt", "--suite", "reflection", "--stimuli", "squ,lines", "--trials", 8, "--no-cache"
    )
    result = analyses.reflection(probe.load("m.pt"), stimuli=["SQU", "lines"], trials=8)
    assert (status, output.splitlines()[0]) == (0, result.finding)
    pd.testing.assert_frame_equal(pd.read_csv("reports/m-reflection/summary.csv"), result.summary, check_dtype=False)
    page = Path("reports/m-reflection.html").read_text()
    assert "probe train --model random-test_vit" in page
    assert "probe analyze m.pt --suite reflection" in page


def test_checkpoints_of_one_name_are_told_apart(run, checkpoint):
    for folder in ("a", "b"):
        Path(folder).mkdir()
        Path(folder, "m.pt").write_bytes(checkpoint.read_bytes())
    run(
        "analyze",
        "a/m.pt",
        "b/m.pt",
        "--suite",
        "generalization",
        "--stimuli",
        "lines",
        "--trials",
        4,
        "--out",
        "r.html",
    )
    assert set(pd.read_csv("r/summary.csv")["model"]) == {"a/m", "b/m"}


def test_predict_prints_the_margins_of_the_analyses(run, checkpoint):
    probe.stimuli.export(small_set(canvas=160, trials=4), "o")
    printed = pd.read_csv(io.StringIO(run("predict", checkpoint, "o/test", "--precision", "fp32")[1]))
    assert list(printed) == ["file", "margin", "p_same", "decision"]
    expected = probe.load(checkpoint, precision="fp32", cache=False).margins(probe.stimuli.load("o/test", canvas=160))
    np.testing.assert_allclose(printed["margin"], expected, atol=1e-6)
    np.testing.assert_allclose(printed["p_same"], 1 / (1 + np.exp(-expected)), atol=1e-6)
    assert (printed["decision"] == "same").equals(printed["margin"] > 0)


def test_the_demo_reuses_its_checkpoint(run, monkeypatch):
    monkeypatch.setattr(demo, "MODEL", TINY_VIT)
    monkeypatch.setattr(demo, "BUDGET", {"steps": 2, "validation_trials": 4})
    monkeypatch.setitem(probe.analyses.reflection.__wrapped__.__kwdefaults__, "trials", 8)
    assert run("demo")[0] == 0
    written = Path("checkpoints/demo.pt").stat().st_mtime_ns
    status, _, messages = run("demo")
    assert (status, "Reusing" in messages) == (0, True)
    assert Path("checkpoints/demo.pt").stat().st_mtime_ns == written
    assert "ALPH is skipped" in Path("reports/demo.html").read_text()


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("analyze missing.pt --suite reflection", "no checkpoint at missing.pt"),
        ("analyze damaged.pt --suite reflection", "damaged.pt is damaged"),
        ("analyze good.pt --suite reflexion", "Did you mean 'reflection'"),
        ("analyze good.pt --suite reflection --stimuli empty", "empty holds no pictures"),
        ("analyze good.pt --suite reflection --stimuli ALPH", "Put https://"),
        ("analyze good.pt --suite reflection --out r.pdf", "is an HTML file"),
        ("analyze good.pt --suite reflection --out good.pt/r.html", "good.pt"),
        ("analyze good.pt --suite reflection --trials -4", "--trials must be between"),
        ("analyze good.pt --suite reflection --data nowhere", "nowhere does not exist"),
        ("analyze good.pt --suite reflection --precision int4", "Unknown precision"),
        ("analyze good.pt good.pt --suite reflection", "named twice"),
        ("analyze good.pt", "--suite"),
        ("train --stimuli empty", "empty holds no pictures"),
        ("train --steps many", "--steps"),
        ("predict good.pt nothing.png", "no picture or folder"),
        ("predict good.pt damaged.pt", "Cannot read the picture damaged.pt"),
        ("study nothing.toml", "no study file"),
        ("analyse", "No such command"),
    ],
)
def test_a_mistake_gets_one_line(run, checkpoint, command, cause):
    Path("empty").mkdir()
    Path("good.pt").write_bytes(checkpoint.read_bytes())
    Path("damaged.pt").write_bytes(checkpoint.read_bytes()[:9999])
    status, output, message = run(*command.split())
    assert (status != 0, output, message.count("\n")) == (True, "", 1), message
    assert cause in message
