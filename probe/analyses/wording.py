"""Estimates and lists, as a sentence gives them."""

from collections.abc import Mapping, Sequence

from probe.stats.intervals import Estimate
lazy from probe.stats.rank_correlation import RankCorrelation


def percent(estimate: Estimate) -> str:
    return f"{estimate.value:.1%} ({100 * estimate.low:.1f}–{100 * estimate.high:.1f})"


def number(estimate: Estimate | RankCorrelation, decimals: int = 2) -> str:
    value, low, high = (f"{x:z.{decimals}f}".replace("-", "−") for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} ({low} to {high})"


def listing(items: Sequence[str], most: int | None = None) -> str:
    if most and len(items) > most:
        items = [*items[: most - 1], f"{len(items) - most + 1:,} more"]
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} and {items[-1]}"


def unanswered(counts: Sequence[str], most: int | None = None) -> str:
    """Each count is such as "3 of 96 on SQU"."""
    return f"Trials without an answer count as wrong: {listing(counts, most)}."


def extremes(shares: Mapping[str, Estimate]) -> str:
    """The lowest and the highest, each followed by its key, such as "on SQU"."""
    ranked = [f"{percent(shares[where])} {where}" for where in sorted(shares, key=lambda where: shares[where].value)]
    return f"is {ranked[0]}" if len(ranked) == 1 else f"runs from {ranked[0]} to {ranked[-1]}"


def points(estimate: Estimate) -> str:
    value, low, high = (f"{100 * x:+z.1f}".replace("-", "−") for x in (estimate.value, estimate.low, estimate.high))
    return f"{value} points ({low} to {high})"
