"""The benchmarks' harness. No time is asserted."""

from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from benchmarks import training
from benchmarks.__main__ import GROUPS, rows
from benchmarks.bench import MODELS, VIT, Bench, laid_out
from benchmarks.timing import Comparison, Reading


def test_rows_are_measured_against_the_first():
    cases = {"peer": lambda: Reading(4, 8, answer=1), "probe": lambda: Reading(2, 16, answer=3)}
    with ThreadPoolExecutor(1) as pool:
        first, second = rows(Comparison("Work", cases, lambda a, b: f"off by {b - a}"), pool)
    assert first.startswith("| Work | peer | 4.00 | 2.0 | 1.00 |")
    assert second.startswith("|  | probe | 2.00 | 8.0 | 4.00 |")
    assert second.endswith("| off by 2 |")


@pytest.mark.parametrize("group", [group for group in GROUPS if group not in ("probes", "scale")])
def test_every_group_lays_out_its_cases(group, checkpoint):
    comparisons = laid_out(GROUPS[group], Bench("cpu", Path.cwd(), dict.fromkeys(MODELS, checkpoint)))
    assert comparisons
    assert all(callable(case) for comparison in comparisons for case in comparison.cases.values())


def test_probe_agrees_with_the_plain_hooks_that_it_is_timed_against(shallow_checkpoint):
    sweep, *_ = laid_out(GROUPS["mechanisms"], Bench("cpu", Path.cwd(), {VIT: shallow_checkpoint}))
    theirs, ours = (case().answer for case in sweep.cases.values())
    assert abs(ours - theirs).max() < 0.02


def test_both_ways_of_learning_are_given_the_same_steps(shallow_checkpoint, monkeypatch):
    monkeypatch.setitem(MODELS, VIT, shallow_checkpoint)
    for name, few in {"STEPS_BETWEEN_CHECKS": 1, "MOST_STEPS": 2, "VALIDATION_TRIALS": 8, "GOAL": 2}.items():
        monkeypatch.setattr(training, name, few)
    [comparison] = laid_out(GROUPS["learning"], Bench("cpu", Path.cwd(), {}))
    assert all(case().remark.endswith("after 2 steps") for case in comparison.cases.values())
