"""Results of format 1 did not describe themselves. What the report then knew by name is in result_format_1.toml."""

import tomllib
from collections.abc import Mapping
from functools import cache
from importlib import resources
from typing import Any

import pandas as pd


def upgraded(description: dict[str, Any], frames: Mapping[str, pd.DataFrame]) -> dict[str, Any]:
    """In a user's analysis a name may mean anything, so only the metrics that `scoring.measure` gave are described."""
    known = _known()
    if description["analysis"] in known["built_in"]:
        supplied = {
            "metrics": known["decision_metrics"] | known["metrics"],
            "table_styles": {name: style for name, style in known["table_styles"].items() if name in frames},
            "folded": known["folded"],
        }
    else:
        supplied = {"metrics": dict(known["decision_metrics"])}
        if "false_same_rate" not in set(frames["summary"]["metric"]):  # `measure` gave both rates or neither
            del supplied["metrics"]["hit_rate"]
    return description | supplied


@cache
def _known() -> dict[str, Any]:
    return tomllib.loads(resources.files("probe.analyses").joinpath("result_format_1.toml").read_text(encoding="utf-8"))
