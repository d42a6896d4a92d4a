"""Before and after, on planted summaries."""

import re
from types import SimpleNamespace

import pandas as pd
import pytest

from probe.analyses import Result
from probe.studies.changes import compare
from probe.studies.jobs import Outcome
from probe.studies.schema import Change


def planted(group, seed, accuracy, heads=(), layers=(), is_random=False, reach=0.01, p_same=0.5):
    """A run whose heads of layer 0 and whose layers recover these shares of the gap."""
    rows = [("generalization", "all", "accuracy", accuracy), ("generalization", "all", "p_same", p_same)]
    rows += [("patching", f"head_0_{head}", "recovered", value) for head, value in enumerate(heads)]
    rows += [("patching", f"layer_{layer}_partner", "recovered", value) for layer, value in enumerate(layers)]
    summary = pd.DataFrame(rows, columns=["analysis", "condition", "metric", "value"]).assign(model="m", stimuli="SQU")
    summary = summary.assign(low=summary["value"] - reach, high=summary["value"] + reach, n=64)
    run = SimpleNamespace(group=group, seed=seed, start=SimpleNamespace(is_random=is_random))
    return run, Outcome(results=[Result(title="", finding="", summary=summary, trials=pd.DataFrame(), model="m")])


def compared(*runs):
    return compare(Change(before="old", after="new"), runs, [])


def test_one_run_before_is_set_against_every_seed_after():
    result = compared(
        planted("old", 0, 0.5, heads=[0.1, 0.1, 0.5], layers=[0.0, 0.2]),
        planted("new", 0, 0.6, heads=[0.2, 0.9, 0.3], layers=[0.1, 0.9]),
        planted("new", 1, 0.9, heads=[0.4, 0.0, 0.2], layers=[0.3, 0.7]),
        planted("new", 2, 0.7, heads=[0.3, 0.8, 0.0], layers=[0.2, 0.5]),
    )
    assert all(part in result.finding for part in ("3 runs", "gains", "SQU", "50.0% to 70.0%"))
    listed = result.tables["heads that changed most"]
    assert listed["head"].tolist() == ["0.2", "0.0"]  # 0.1 moved most, but the other way in one seed
    assert listed["change"].tolist() == pytest.approx([-0.3, 0.2])
    assert result.charts[0].values == ((0.0, 0.2), (0.2, 0.7))


def test_a_head_that_was_patched_in_one_group_only_is_left_out():
    result = compared(planted("old", 0, 0.5, heads=[0.1]), planted("new", 0, 0.5, heads=[0.2, 0.9]))
    assert result.tables["heads that changed most"]["head"].tolist() == ["0.0"]


def test_random_starts_are_paired_by_seed_and_their_heads_are_not_pooled():
    runs = [("old", 0, 0.5), ("old", 1, 0.7), ("new", 0, 0.7), ("new", 1, 0.9), ("new", 2, 0.0)]
    result = compared(*(planted(*run, heads=[run[2]], is_random=True) for run in runs))
    assert "(60.0% to 80.0%)" in result.finding
    assert result.tables["heads that changed most"].empty
    assert "do not correspond" in result.skipped[0]


def test_random_starts_without_a_common_seed_are_not_compared():
    result = compared(planted("old", 0, 0.5, is_random=True), planted("new", 1, 0.9, is_random=True))
    assert "no runs that share" in result.finding


def test_a_change_within_the_intervals_is_not_named():
    result = compared(planted("old", 0, 0.5, heads=[0.1], reach=0.1), planted("new", 0, 0.6, heads=[0.2], reach=0.1))
    assert "does not reliably change" in result.finding
    assert result.details == []


def test_a_head_must_change_by_more_the_more_heads_there_are():
    def named(count):
        runs = planted("old", 0, 0.5, heads=[0] * count), planted("new", 0, 0.5, heads=[0.02] + [0] * (count - 1))
        return len(compared(*runs).tables["heads that changed most"])

    assert [named(1), named(144)] == [1, 0]


def test_a_gain_from_a_single_answer_says_so():
    result = compared(planted("old", 0, 0.5, p_same=1), planted("new", 0, 0.9))
    assert re.search("Before.* SQU .*“same”", result.finding)
