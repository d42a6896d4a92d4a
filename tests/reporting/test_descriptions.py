"""The page goes by what a result says of itself, and by no name."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import cohen_kappa_score

import probe
from probe import Metric, analyses
from probe.analyses import scoring
from probe.analyses.charts import Dots
from probe.analyses.result import PAPER_STYLE, SUMMARY_COLUMNS, TableStyle, summary_rows
from probe.studies.claims import verdicts
from probe.studies.schema import Claim
from tests.pages import cells, page_of

SYLLABLES = probe.Task("syllables", "Which syllable is written?", ("ba", "da", "na"))


def result_with(figures, condition="all", model="m", **fields):
    """`figures` has each metric's value, low and high."""
    rows = [(model, "mine", "set", condition, metric, *numbers, 10) for metric, numbers in figures.items()]
    summary = pd.DataFrame(rows, columns=SUMMARY_COLUMNS)
    return probe.Result(
        analysis="mine", model=model, title="Mine", finding="", summary=summary, trials=pd.DataFrame(), **fields
    )


def answering(name, labels, decisions, described=None):
    """What `generalization` gives for an observer of syllables."""
    trials = pd.DataFrame({"stimuli": "set", "condition": "all", "trial": range(len(labels)), "label": labels})
    trials = trials.assign(decision=decisions, correct=decisions == labels)
    summary = summary_rows("set", "all", scoring.measure(trials, SYLLABLES))
    return probe.Result(
        analysis="generalization",
        model=name,
        title="Generalization",
        finding="",
        summary=summary.assign(model=name, analysis="generalization"),
        trials=trials,
        task=SYLLABLES,
        paired={"accuracy": "correct"},
        charts=[Dots("Accuracy", (("accuracy", "Accuracy"),), (("set", "all", "set"),))],
        provenance={"options": {}, **(described or {})},
    )


def test_an_undescribed_metric_is_its_own_number_whatever_its_name():
    figures = {
        "weight": (2.5, 2.25, 2.75),
        "hit_rate": (0.125, np.nan, np.nan),
        "tiny": (-0.0000312, -0.00004, -0.00002),
        "large": (1234567.2, 1e6, 2e6),
        "narrow": (1000.02, 1000.01, 1000.03),
    }
    page = page_of(result_with(figures, condition="layer_cake"))
    assert cells(page) == ["10", "2.5", "0.125", "−3.12e−05", "1234567", "1000.02"]
    assert "1000.01 to 1000.03" in page
    assert "<details" not in page


def test_each_result_is_shown_by_its_own_description():
    grams, share = Metric("Ink", "Its <mass>.", decimals=2), Metric("Pull", "A gain.", "points")
    first = result_with({"weight": (0.25, 0.2, 0.3)}, metrics={"weight": grams})
    second = result_with({"weight": (0.25, 0.2, 0.3)}, "by_1", "n", metrics={"weight": share}, folded={"by_": "Each"})
    page = page_of(first, second)
    assert cells(page) == ["10", "0.25", "10", "25.0 pts"]
    assert "<summary>Each: pull" in page
    assert [text.strip() for text in cells(page, "dd")] == ["Its <mass>.", "A gain."]


@pytest.mark.parametrize("name", ["paper", "confusion", "differences", "claims"])
def test_a_table_without_a_style_is_listed_whole_whatever_its_name(name):
    result = result_with({}, tables={name: pd.DataFrame({"accuracy": [0.125, 0.125]})})
    assert cells(page_of(result)) == ["0.125", "0.125"]
    assert analyses.compare([result]).empty
    result.table_styles[name] = TableStyle(role="saved")
    assert cells(page_of(result)) == []


@pytest.mark.parametrize(("style", "cites_the_paper"), [(PAPER_STYLE, True), (TableStyle(role="published"), False)])
def test_published_values_stand_beside_ours_under_their_own_source(style, cites_the_paper):
    theirs = pd.DataFrame([{"stimuli": "set", "condition": "all", "metric": "x", "value": 0.9, "source": "Table 4"}])
    result = result_with({"x": (0.5, 0.4, 0.6)}, metrics={"x": Metric("X", decimals=3)})
    result.tables["theirs"], result.table_styles["theirs"] = theirs, style
    page = page_of(result)
    assert all(text in page for text in ("<td>0.500", "paper 0.90<", "Table 4"))
    assert ("Tartaglini" in page) == cites_the_paper


def test_a_claim_is_written_as_the_page_writes_its_metric():
    claim = Claim(says="", runs="a", stimuli="set", analysis="mine", metric="weight", at_least=2.5)
    plain = result_with({"weight": (2.49999, 2, 3)})
    described = result_with({"weight": (2.6, 2, 3)}, metrics={"weight": Metric("Weight", unit="points")})
    rows = [verdicts([claim], {"a": [result]}).iloc[0] for result in (plain, described)]
    assert [(row["median"], row["verdict"]) for row in rows] == [("2.49999", "fails"), ("260.0 pts", "holds")]


def test_observers_of_three_choices_are_compared_with_their_unanswered_trials_as_errors():
    rng, labels = np.random.default_rng(0), np.arange(90) % 3
    hard = rng.random(90) < 0.4
    first, second = (np.where(hard & (rng.random(90) < 0.8), rng.integers(-1, 3, 90), labels) for _ in range(2))
    results = [answering("a", labels, first), answering("b", labels, second)]
    page = page_of(*results)

    kappa = pd.read_csv("page/summary.csv").query("metric == 'kappa'")["value"]
    assert kappa.tolist() == pytest.approx([cohen_kappa_score(first == labels, second == labels)] * 2)
    gap = (second == labels).mean() - (first == labels).mean()
    assert pd.read_csv("page/differences.csv")["value"].item() == pytest.approx(gap)
    assert f"{(first == -1).mean():.1%}" in cells(page)
    assert all(text in page for text in (SYLLABLES.question, "ba, da, na", "33.3%"))
    [chance] = [line for line in results[0].plot().axes[0].lines if line.get_linestyle() == ":"]
    assert chance.get_xdata()[0] == pytest.approx(1 / 3)


def test_an_observer_may_describe_itself_in_any_words():
    odd = {"weights": [0.5, 2], "training": "<none>", "command": ["ask", "-q"], "versions": 3, "precision": 0.5}
    labels = np.arange(6) % 3
    page = page_of(*(answering("x", labels, labels, odd | {"temperature": each}) for each in (0, 1)))
    assert cells(page, "dd")[-6:] == ["[0.5, 2]", "<none>", '["ask", "-q"]', "3", "0.5", "1"]
    named = json.loads(Path("page/provenance.json").read_text())["models"]
    assert list(named) == ["x (temperature=0)", "x (temperature=1)"]
