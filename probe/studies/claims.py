"""Sets a study's claims against what its runs measured."""

from collections.abc import Sequence
from statistics import median

import pandas as pd

from probe.analyses import Result
from probe.reporting.summary_table import METRICS, Metric
from probe.studies.schema import Claim

HOLDS, FAILS, NOT_MEASURED = "holds", "fails", "not measured"
METHOD = "A claim holds if the median over its seeds lies within its bounds, whatever the intervals."


def verdicts(claims: Sequence[Claim], results: dict[str, list[Result]]) -> pd.DataFrame:
    """`results` holds those of all the seeds of each group of runs."""
    return pd.DataFrame(_verdict(claim, results.get(claim.runs, [])) for claim in claims)


def apart(claims: Sequence[Claim], development_sets: Sequence[str]) -> tuple[list[Claim], list[Claim]]:
    """The claims on other sets, and those on these."""
    guided = [claim for claim in claims if claim.stimuli.lower() in map(str.lower, development_sets)]
    return [claim for claim in claims if claim not in guided], guided


def in_words(table: pd.DataFrame) -> str:
    held, missing = ((table["verdict"] == verdict).sum() for verdict in (HOLDS, NOT_MEASURED))
    words = f"{held} of {len(table) - missing} claims {'holds' if held == 1 else 'hold'}"
    return words + (f"; {missing} more could not be measured." if missing else ".")


def _verdict(claim: Claim, results: Sequence[Result]) -> dict[str, str]:
    def matching(table: pd.DataFrame) -> list[float]:
        rows = table["stimuli"].str.lower() == claim.stimuli.lower()
        rows &= (table["condition"] == claim.condition) & (table["metric"] == claim.metric)
        return table["value"][rows].dropna().tolist()

    def shown(value: float) -> str:
        unit = METRICS.get(claim.metric, Metric("")).unit
        return f"{100 * value:.1f}{unit}" if unit else f"{value:.3f}"

    results = [result for result in results if result.analysis == claim.analysis]
    ours = [value for each in results for value in matching(each.summary[each.summary["model"] == each.model])]
    theirs = [
        value for each in results if len(table := each.tables.get("paper", pd.DataFrame())) for value in matching(table)
    ]
    bounds = [
        f"{sign}\N{NO-BREAK SPACE}{shown(x)}"
        for sign, x in (("≥", claim.at_least), ("≤", claim.at_most))
        if x is not None
    ]
    row = {"claim": claim.says, "paper": shown(theirs[0]) if theirs else "", "bounds": ", ".join(bounds)}
    if not ours:
        return row | {"median": "", "seeds": "", "verdict": NOT_MEASURED}
    middle = median(ours)
    holds = (claim.at_least is None or middle >= claim.at_least) and (claim.at_most is None or middle <= claim.at_most)
    return row | {"median": shown(middle), "seeds": ", ".join(map(shown, ours)), "verdict": HOLDS if holds else FAILS}
