"""Saved results. Those in result-format-1/ were written by 0.4.1, or earlier."""

import json
from pathlib import Path

import pandas as pd
import pytest

import probe
from probe import analyses
from probe.analyses.result import TableStyle
from tests.pages import cells, page_of
from tests.support import value

FORMAT_1 = Path(__file__).parent / "result-format-1"


def old(name):
    return probe.Result.load(FORMAT_1 / name)


@pytest.mark.parametrize("name", ["reflection", "own", "study", "consistency"])
def test_format_1_opens_whole_and_saves_as_format_2(name):
    result = old(name)
    result.save("again")
    before, after = (json.loads((folder / "result.json").read_text()) for folder in (FORMAT_1 / name, Path("again")))
    assert (before.pop("format_version"), after["format_version"]) == (1, 2)
    for key in ("charts", "galleries"):  # which have gained fields
        assert all(a.items() <= b.items() for a, b in zip(before.pop(key), after[key], strict=True))
    assert before.items() <= after.items()
    assert all(path.read_text() == Path("again", path.name).read_text() for path in (FORMAT_1 / name).glob("*.csv"))
    again = probe.Result.load("again")
    assert (again.metrics, again.table_styles, again.folded) == (result.metrics, result.table_styles, result.folded)


def test_a_built_in_suite_of_format_1_gets_its_units_and_titles():
    result = old("reflection")
    assert (value(result, "mirrored", "accuracy"), len(result.trials)) == (0.5, 20)
    assert set(result.metrics) == set(result.summary["metric"])
    assert (result.style("paper").role, result.style("left_out").title) == ("published", "Objects left out")
    assert "head_" in result.folded
    page = page_of(result)
    assert {"50.0%", "0.500"} <= set(cells(page))
    assert cells(page, "th")[1:7] == ["Accuracy", "AUC", "Answered “same”", "Wrongly “same”", "d′", "Criterion"]


def test_a_users_suite_of_format_1_gets_only_the_decision_metrics():
    result = old("own")
    page = page_of(result)
    assert {"100.0%", "2.5", "A4", "0.125"} <= set(cells(page))
    assert not result.metrics["hit_rate"].tabled
    assert "By layer" not in page  # its condition is `layer_cake`


def test_a_study_and_a_comparison_of_format_1_keep_their_tables():
    page = page_of(old("study"))
    assert page.index("It learns") < page.index("<figure>") < page.index("Each seed")
    assert cells(page).count("50.0%") == 5  # the claim's median and seed, the matrix's two, and the validation
    gaps = analyses.compare([old("consistency")]).set_index("metric")
    assert (gaps.loc["accuracy", "minus"], gaps.loc["accuracy", "value"]) == ("humans", 0)


def test_format_2_keeps_the_descriptions_and_refuses_damage_and_later_formats():
    task = probe.Task("shapes", "Which shape?", ("dot", "bar", "ring"), {"line": "bar"})
    descriptions = {
        "task": task,
        "metrics": {"weight": probe.Metric("Ink", "In grams.", decimals=1)},
        "table_styles": {"paper": TableStyle("Sheets", columns={"accuracy": probe.Metric("Fit", unit="%")})},
        "folded": {"layer_": "Cakes"},
    }
    probe.Result(title="", finding="", summary=old("own").summary, trials=pd.DataFrame(), **descriptions).save("r")
    loaded = probe.Result.load("r")
    assert {name: getattr(loaded, name) for name in descriptions} == descriptions
    assert loaded.task.label_named("line") == 1

    saved = json.loads(Path("r/result.json").read_text())
    for change, cause in [({"format_version": 3}, "later version"), ({"metrics": 1}, "not a whole")]:
        Path("r/result.json").write_text(json.dumps(saved | change))
        with pytest.raises(probe.ProbeError, match=cause):
            probe.Result.load("r")
