"""What attention adds on odd-one-out: how much goes to the odd one, beside how much goes to one copy."""

from collections.abc import Iterator

from probe.analyses.sections.attention_heads import ByHead
from probe.analyses.wording import percent, points
from probe.arrays import Ints
from probe.metrics import Metric
from probe.stats.evidence import reliably_above, reliably_below
from probe.stats.intervals import Estimate, Estimates, share
from probe.tasks import ODD_ONE_OUT

NEGLIGIBLE = 0.01  # of the attention
FROM_COPIES = {"to_odd": "The odd one", "to_copy": "One other copy"}
FROM_PREFIX = {"prefix_to_odd": "The odd one", "prefix_to_copy": "One copy"}
CURVES = {"a copy’s attention": FROM_COPIES, "the prefix tokens’ attention": FROM_PREFIX}
# Each lead is the first share minus the second.
LEADS = {"odd_lead": tuple(FROM_COPIES), "prefix_odd_lead": tuple(FROM_PREFIX)}
ROLLOUT_LEAD = "rollout_odd_lead"
SOURCES = {"odd_lead": "the copies", "prefix_odd_lead": "the prefix tokens"}
GRIDS = {
    "odd_lead": "odd one minus a copy, from the copies",
    "prefix_odd_lead": "odd one minus a copy, from the prefix",
}

METRICS = {
    "to_odd": Metric("Copy to odd one", "The share of a copy’s attention that goes to the odd one.", "%"),
    "to_copy": Metric("Copy to copy", "The share of a copy’s attention that goes to one other copy.", "%"),
    "odd_lead": Metric(
        "Odd one minus copy", "A copy’s attention to the odd one, minus that to another copy.", "points"
    ),
    "prefix_to_odd": Metric("Prefix to odd one", "The share of the prefix tokens’ attention on the odd one.", "%"),
    "prefix_to_copy": Metric("Prefix to copy", "The share of the prefix tokens’ attention on one copy.", "%"),
    "prefix_odd_lead": Metric(
        "Prefix: odd minus copy", "The prefix tokens’ attention to the odd one, minus that to one copy.", "points"
    ),
    "rollout_odd": Metric("Rollout: odd one", "The share of the output’s rollout that ends on the odd one.", "%"),
    "rollout_copy": Metric("Rollout: a copy", "The share of the output’s rollout that ends on one copy.", "%"),
    ROLLOUT_LEAD: Metric("Odd one minus copy", "The rollout on the odd one, minus that on one copy.", "points"),
}
METHOD = (
    "The odd one is compared with one copy, as the mean of the copies, so attention that does not tell them apart "
    "gives both the same, if the odd one is on average as large as a copy, and as often in each quarter. Only then is "
    "a head named, if it reliably favours one of them by over a point, among all the heads."
)


def in_words(by_head: ByHead, estimates: Estimates, labels: Ints) -> Iterator[str]:
    """The heads that lean most either way, and the rollout."""
    if confound := _confound(estimates["uniform"], labels):
        yield f"No head is said to favour the odd one or a copy, since {confound}."
    else:
        yield from _leanings(by_head)
    on_odd, on_copy = (percent(estimates["all"][name]) for name in ("rollout_odd", "rollout_copy"))
    yield f"Of the rollout, {on_odd} ends on the odd one, and {on_copy} on one copy."


def _confound(uniform: dict[str, Estimate], labels: Ints) -> str | None:
    """Why a head that compares nothing would lean one way on these trials."""
    lead = uniform["odd_lead"]
    # A head that ignores the ground multiplies the lead, up to where the objects have all its attention.
    level = NEGLIGIBLE * (uniform["within"].value + uniform["other_objects"].value)
    if reliably_above(lead, level) or reliably_below(lead, -level):
        return (
            f"the odd one covers {'more' if lead.value > 0 else 'fewer'} patches than a copy, and even under uniform "
            f"attention they differ by {points(lead)}"
        )
    for label in ODD_ONE_OUT.labels:
        there = share(lead.units, labels == label, lead.rows)
        if reliably_above(there, ODD_ONE_OUT.chance) or reliably_below(there, ODD_ONE_OUT.chance):
            return (
                f"the odd one is {ODD_ONE_OUT.choices[label]} in {there.value:.0%} of the trials, so a head that "
                "follows only the place would lean one way"
            )
    return None


def _leanings(by_head: ByHead) -> Iterator[str]:
    for lead, source in SOURCES.items():
        leads = {head: found[lead] for head, found in by_head.items() if lead in found}
        among = len(SOURCES) * len(leads)
        to_odd = [head for head, each in leads.items() if reliably_above(each, NEGLIGIBLE, among)]
        to_copy = [head for head, each in leads.items() if reliably_below(each, -NEGLIGIBLE, among)]
        for heads, sign, favoured in ((to_odd, 1, "the odd one over a copy"), (to_copy, -1, "a copy over the odd one")):
            if heads:
                layer, head = max(heads, key=lambda head: abs(leads[head].value))
                yield (
                    f"From {source}, attention first reliably favours {favoured} in layer {min(heads)[0]}; of the "
                    f"heads that do, {layer}.{head} leads, by {points(leads[layer, head].scaled(sign))}."
                )
        if leads and not (to_odd or to_copy):
            yield f"From {source}, no head reliably favours the odd one or a copy."
