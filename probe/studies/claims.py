"""Sets a study's claims against what its runs measured."""

from collections.abc import Sequence
from statistics import median

import pandas as pd

from probe.analyses import Result
from probe.metrics import Metric
from probe.studies.schema import Claim

HOLDS, FAILS, NOT_MEASURED = "holds", "fails", "not measured"
METHOD = "A claim holds if the median over its seeds lies within its bounds, whatever the intervals."


def verdicts(claims: Sequence[Claim], results: dict[str, list[Result]]) -> pd.DataFrame:
    """`results` holds those of all the seeds of each group of runs."""
    every = [result for group in results.values() for result in group]
    return pd.DataFrame(_verdict(claim, results.get(claim.runs, []), _metric(claim, every)) for claim in claims)


def apart(claims: Sequence[Claim], development_sets: Sequence[str]) -> tuple[list[Claim], list[Claim]]:
    """The claims on other sets, and those on these."""
    guided = [claim for claim in claims if claim.stimuli.lower() in map(str.lower, development_sets)]
    return [claim for claim in claims if claim not in guided], guided


def in_words(table: pd.DataFrame) -> str:
    held, missing = ((table["verdict"] == verdict).sum() for verdict in (HOLDS, NOT_MEASURED))
    words = f"{held} of {len(table) - missing} claims {'holds' if held == 1 else 'hold'}"
    return words + (f"; {missing} more could not be measured." if missing else ".")


def _metric(claim: Claim, results: Sequence[Result]) -> Metric:
    """As any run describes it, since the claim's own may have failed."""
    for result in results:
        if result.analysis == claim.analysis and claim.metric in result.metrics:
            return result.metrics[claim.metric]
    return Metric(claim.metric)


def _verdict(claim: Claim, results: Sequence[Result], metric: Metric) -> dict[str, str]:
    ours, theirs = [], []
    for result in results:
        if result.analysis == claim.analysis:
            ours += _matching(claim, result.summary[result.summary["model"] == result.model])
            theirs += _matching(claim, result.published)
    limits = {sign: limit for sign, limit in (("≥", claim.at_least), ("≤", claim.at_most)) if limit is not None}

    def shown(value: float) -> str:
        return metric.text(value, beside=limits.values())

    bounds = ", ".join(f"{sign}\N{NO-BREAK SPACE}{shown(limit)}" for sign, limit in limits.items())
    row = {"claim": claim.says, "paper": shown(theirs[0]) if theirs else "", "bounds": bounds}
    if not ours:
        return row | {"median": "", "seeds": "", "verdict": NOT_MEASURED}
    middle = median(ours)
    holds = (claim.at_least is None or middle >= claim.at_least) and (claim.at_most is None or middle <= claim.at_most)
    return row | {"median": shown(middle), "seeds": ", ".join(map(shown, ours)), "verdict": HOLDS if holds else FAILS}


def _matching(claim: Claim, table: pd.DataFrame) -> list[float]:
    rows = table["stimuli"].astype(str).str.lower() == claim.stimuli.lower()
    rows &= (table["condition"] == claim.condition) & (table["metric"] == claim.metric)
    return table["value"][rows].dropna().tolist()
