"""Results that share a model's name."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch

import probe
from probe import analyses
from tests.observers import right_or_wrong, saved
from tests.support import observer, value


def names_compared(*results):
    return analyses.compare(results)[["model", "minus"]].drop_duplicates().to_numpy().tolist()


@pytest.fixture
def score(objects_folder):
    def on_mirror_images(model, **options):
        return analyses.generalization(model, f"{objects_folder}-flipped", trials=8, **options)

    return on_mirror_images


def test_an_intact_and_an_ablated_model_both_appear(score):
    model = observer()
    intact = score(model)
    with model.backbone.register_forward_hook(lambda module, inputs, output: torch.ones_like(output)):
        ablated = score(model)
    before = ablated.files()
    page = probe.report([intact, ablated], "r.html").read_text()

    accuracy = pd.read_csv("r/summary.csv").query("metric == 'accuracy'")
    assert accuracy[["model", "value"]].to_numpy().tolist() == [["planted", 1], ["planted (hooked)", 0.5]]
    for differences in (pd.read_csv("r/differences.csv"), analyses.compare([intact, ablated])):
        assert differences[["model", "minus", "value"]].to_numpy().tolist() == [["planted (hooked)", "planted", -0.5]]
    assert list(json.loads(Path("r/provenance.json").read_text())["models"]) == ["planted", "planted (hooked)"]
    table = page.partition("<h3>Results</h3>")[2].partition("</table>")[0]
    assert all(text in table for text in ("planted (hooked)", "100.0%", "50.0%"))
    assert all(ablated.files()[name] == before[name] for name in ("result.json", "summary.csv", "trials.csv"))


def test_a_replaced_forward_counts_as_a_hook(score):
    model = observer()
    intact = score(model)
    model.backbone.forward = lambda images: torch.ones(len(images))
    assert names_compared(intact, score(model)) == [["planted (hooked)", "planted"]]


def test_a_model_has_one_name_under_all_suites_whatever_their_order(checkpoint):
    def both():
        return [suite(model, "SHA", trials=4, objects=12) for suite in (analyses.generalization, analyses.reflection)]

    def ablated(number):
        with model.head.register_forward_hook(lambda module, inputs, output: output + number):
            return both()

    model = probe.load(checkpoint)
    intact, one, two = both(), ablated(1), ablated(2)
    differences = analyses.compare([*intact, one[0], two[0], two[1], one[1]])
    assert differences.groupby("analysis")["model"].unique().map(list).to_dict() == {
        "generalization": ["tiny (hooked)", "tiny (hooked, 2)"],
        "reflection": ["tiny (hooked, 2)", "tiny (hooked)"],
    }
    model.head.bias.data += 1
    edited = both()
    assert names_compared(*intact, *edited) == [
        [f"tiny (weights {each[0].provenance['weights'][:6]})" for each in (edited, intact)]
    ]


def test_options_tell_runs_apart_and_numbers_the_rest(score):
    assert names_compared(score(observer()), score(observer(), seed=0)) == [["planted (seed=0)", "planted"]]
    assert names_compared(score(observer()), score(observer(np.fliplr))) == [["planted (2)", "planted"]]


def test_results_on_different_sets_keep_their_name_and_are_all_compared(objects_folder):
    strict, lax = observer(), observer(np.fliplr)
    lax.name = "lax"
    sets = [objects_folder, f"{objects_folder}-flipped"]
    results = [analyses.generalization(model, each, trials=8) for model in (strict, lax) for each in sets]
    assert analyses.compare(results)[["model", "minus", "value"]].to_numpy().tolist() == [
        ["lax", "planted", 0],
        ["lax", "planted", value(results[3], "all", "accuracy") - 1],
    ]


def test_two_comparisons_of_trial_files_with_one_observer_name():
    people = saved("people.csv", right_or_wrong("subject-01", "11000110"), right_or_wrong("subject-02", "10010011"))
    files = (saved("m.csv", right_or_wrong("m", outcomes)) for outcomes in ("11000000", "11111100"))
    probe.report([analyses.consistency(file, humans=people) for file in files], "r.html")
    accuracy = pd.read_csv("r/summary.csv").query("metric == 'accuracy'").set_index("model")["value"]
    assert (accuracy["m"], accuracy["m (2)"]) == (0.25, 0.75)
