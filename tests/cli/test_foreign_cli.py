"""Checkpoints from elsewhere at the command line, and what reports say of them."""

import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probe
from probe.studies.plan import Plan
from tests.models.foreign_models import hugging_face, saved, saved_folder, timm_vit
from tests.support import matches, planted, small_set

FLAGS = ("--heads", "4", "--normalization", "half", "--epsilon", "1e-5")
FEW = ("--stimuli", "SQU", "--objects", "48", "--trials", "8")


def test_predict_states_the_label_order_and_follows_the_flag(run):
    probe.stimuli.export(small_set(trials=2), "pictures")
    command = ("predict", saved(timm_vit()), "pictures/test", *FLAGS)
    (_, assumed, said), (_, flipped, _) = run(*command), run(*command, "--labels", "same,different")
    assert "label 0 is “different” and label 1 is “same” (--labels)" in said.partition("Assumed:")[2]
    assert "epsilon 1e-05" in said.partition("Given:")[2]
    first, second = (pd.read_csv(io.StringIO(table))["margin"] for table in (assumed, flipped))
    assert first.ne(0).all()
    assert first.tolist() == pytest.approx((-second).tolist())


def test_each_checkpoint_among_several_gets_its_own_flags(run, checkpoint):
    models = saved(timm_vit(), "a.pt"), saved(timm_vit(), "b.pt"), checkpoint
    status, _, said = run("analyze", *models, "--suite", "generalization", *FEW, *FLAGS, "--heads", "b.pt=2")
    assert status == 0, said
    assert ["4 attention heads" in line for line in said.splitlines()[:2]] == [True, False]


def test_a_file_without_its_head_suits_only_the_suites_that_need_none(run):
    command = ("analyze", saved(timm_vit(num_classes=0)), *FEW, *FLAGS, "--suite")
    status, _, said = run(*command, "reflection")
    assert (status, said.count("\n"), "lacks head.weight, head.bias" in said) == (1, 1, True)
    assert run(*command, "probes", "--trials", "32")[0] == 0


def test_train_and_study_take_the_same_hints(run):
    saved(timm_vit())
    command = ("train", "--model", "theirs.pt", "--steps", "1", "--batch-size", "2", *FEW, "--out", "tuned.pt")
    assert "as in --architecture imagenet-vit-b16" in run(*command)[2]
    assert run(*command, *FLAGS)[0] == 0
    study = 'models = ["theirs.pt"]\ntraining_sets = ["SQU"]\nstimuli.objects = 48\nanalysis.objects = 64\n'
    Path("s.toml").write_text(study + '[hints."theirs.pt"]\nheads = 4\nnormalization = "half"\nepsilon = 1e-5')
    hints = Plan.read(Path("s.toml")).searches[0].candidates[0].start.hints
    assert hints == {"heads": 4, "normalization": "half", "epsilon": 1e-5}
    assert probe.load("tuned.pt").architecture.shape.epsilon == 1e-5


def test_the_report_says_what_was_read_and_assumed(run):
    folder = saved_folder(hugging_face("ViTForImageClassification"))
    assert run("analyze", folder, "--suite", "generalization", *FEW, "--out", "r.html")[0] == 0
    page = Path("r.html").read_text()
    assert "What the model was trained on is unknown" in page
    assert "Assumed: label 0 is “different”" in page
    assert "From config.json: gelu activation; 4 attention heads" in page


@pytest.mark.parametrize(
    ("margin", "flagged"),
    [
        (lambda image: 0.5 - matches(image), True),
        (lambda image: matches(image, np.fliplr) - 0.5, False),
        (lambda image: np.sin(image.sum() + image.argmin()), False),
    ],
)
def test_only_a_model_well_below_chance_is_flagged_in_its_finding(objects_folder, margin, flagged):
    results = probe.analyses.run(planted(margin), "generalization,reflection", objects_folder, trials=48)
    assert ["well below chance on blocks (AUC 0.00)" in result.finding for result in results] == [flagged] * 2
    assert ("below chance" in results[0].finding) == flagged
