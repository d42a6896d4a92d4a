"""The estimates and words of the reflection suite, where the odd one is a mirrored or rotated copy of the others."""

import pandas as pd

from probe.analyses import scoring
from probe.analyses.wording import percent, points
from probe.metrics import Metric
from probe.stats.evidence import beats_chance, reliably_above, reliably_below
from probe.stats.intervals import Estimates, Units, difference
from probe.tasks import ODD_ONE_OUT

MOSTLY = 0.5
METRICS = {
    "minus_original": Metric(
        "Minus another object", "The accuracy, minus that where the odd one is another.", "points"
    ),
    "minus_rotated": Metric("Minus rotated", "The accuracy, minus that with 90° copies.", "points", tabled=False),
}
METHOD = (
    "At the same four positions, the odd one is another object, one of the two mirror images of the other three, or "
    "one of two rotated copies of them. The rotations are the control: they change as many pixels without being "
    "reflections. Chance is 25%. Where objects have a usual orientation, a turned one may stand out without being "
    "compared with the others."
)


def summarise(trials: pd.DataFrame, units: Units) -> Estimates:
    selections = {key: (trials["condition"] == key).to_numpy() for key in trials["condition"].unique()}
    estimates = {key: scoring.measure(trials, ODD_ONE_OUT, units, rows) for key, rows in selections.items()}
    changes = [(key, "original", "minus_original") for key in selections if key != "original"]
    for key, reference, metric in [*changes, ("mirrored", "rotated_90", "minus_rotated")]:
        if key in selections and reference in selections:
            # On the reference's rows, which name every object that either trial shows.
            in_condition = trials["layout"].map(trials[selections[key]].set_index("layout")["correct"])
            if (rows := selections[reference] & in_condition.notna().to_numpy()).any():
                estimates[key][metric] = difference(units, in_condition.eq(True), trials["correct"], rows)
    return estimates


def verdict(estimates: Estimates) -> str:
    """With {} where the set's name belongs."""
    mirrored = estimates["mirrored"]
    if not beats_chance(estimates["original"]):
        return (
            "is not reliably above chance on {} even where the odd one is another object, so its answers to mirror "
            "images say little"
        )
    if not beats_chance(mirrored):
        if reliably_below(mirrored["accuracy"], MOSTLY):
            return "mostly misses an odd one that is a mirror image, and is not reliably above chance there, on {}"
        return "is not shown to find an odd one that is a mirror image on {}"
    if reliably_above(mirrored["accuracy"], MOSTLY):
        return "mostly finds an odd one that is a mirror image on {}"
    return "finds an odd one that is a mirror image more often than chance, but not reliably in most trials, on {}"


def figure(estimates: Estimates) -> str:
    mirrored, other = (estimates[key]["accuracy"].value for key in ("mirrored", "original"))
    return f" ({mirrored:.0%} found, against {other:.0%} of other objects and 25% by chance)"


def in_words(name: str, estimates: Estimates) -> str:
    words = f"{name}: accuracy is {percent(estimates['original']['accuracy'])} where the odd one is another object"
    if not (mirrored := estimates.get("mirrored")):
        return words + "."
    words += f", and {percent(mirrored['accuracy'])} where it is a mirror image."
    if change := mirrored.get("minus_rotated"):
        words += f" That differs from the accuracy with 90° copies by {points(change)}."
    return words
