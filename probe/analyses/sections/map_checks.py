"""Which attribution maps pass their checks, why the others do not, and which is recommended."""

from collections.abc import Iterator
from typing import NamedTuple

from probe.analyses.sections.map_choice import FAITHFULNESS, Choice, is_a_lead
from probe.analyses.wording import listing, percent, points
from probe.arrays import Float32
from probe.stats.evidence import beats_chance, ranks_pairs, reliably_below
from probe.stats.intervals import Estimates
from probe.stimuli import StimulusSet
from probe.tasks import SAME_DIFFERENT

METHODS = {
    "integrated_gradients": "Integrated gradients",
    "occlusion": "Occlusion",
    "saliency": "Saliency",
    "grad_cam": "Grad-CAM",
    "gradient_rollout": "Gradient rollout",
    "libragrad": "LibraGrad",
}
ORDERS = METHODS | {
    "ink": "Ink order",
    "contrast": "Contrast order",
    "random_ink": "Random order of the objects’ cells",
    "random": "Random order",
}
UNSIGNED = "Saliency has no sign, and nor has LibraGrad on a CNN or a wrapped ViT."
NO_LIBRAGRAD = "LibraGrad is left out on {}: its terms do not add up to the output, so a part of the model has no rule."
MOST_INCOMPLETE, MOST_ALIKE = 0.1, 0.5
ANSWERS = "answers"  # the estimates of the model's own answers, which only the finding uses


class Judged(NamedTuple):
    """The maps of one set."""

    stimuli: StimulusSet
    maps: dict[str, Float32]  # by method
    control: str  # the order, beside the random one, that a map must beat
    estimates: Estimates
    choice: Choice | None
    is_labelled: bool = True  # otherwise it is unknown whether the answers are right, and only the maps are judged

    @property
    def recommended(self) -> str | None:
        choice = self.choice
        return choice.method if choice and self._does_the_task and not choice.unbeaten else None

    @property
    def trusted(self) -> list[str]:
        return [method for method in self.maps if self._does_the_task and not self._doubts(method)]

    @property
    def _does_the_task(self) -> bool:
        if not self.is_labelled:
            return True
        answers = self.estimates[ANSWERS]
        if self.stimuli.task == SAME_DIFFERENT or "auc" in answers:
            return ranks_pairs(answers)
        return beats_chance(answers)

    def verdict(self) -> str:
        name = self.stimuli.name
        if not self._does_the_task and self.stimuli.task == SAME_DIFFERENT:
            return (
                f"the margins are not shown to rank the pairs of {name} above chance, so no map there explains a "
                "same-different judgement"
            )
        if not self._does_the_task:
            return (
                f"the answers on {name} are not shown to be above chance, so no map there explains how the task is done"
            )
        if self.choice and (method := self.recommended):
            why = "its faithfulness" if self.choice.check == FAITHFULNESS else "how often it points at a local edit"
            words = f"the recommended method on {name} is {in_prose(method)}, for {why}"
            if method not in self.trusted:
                words += f", though {listing(self._doubts(method))}"
            return (
                f"{words}, and the checks of faithfulness and sanity say to trust {_listed(self.trusted)}"
                if self.trusted
                else words
            )
        if trusted := self.trusted:
            others = ", and not the other maps" if len(trusted) < len(self.maps) else ""
            return f"trust {_listed(trusted)} on {name}{others}, though no one method is shown to be the one to use"
        words = f"no method passes all its checks on {name}, so trust none of the maps to say which parts matter"
        beating = [method for method in self.maps if self._beats(method, "random")]
        return f"{words}, though a random order is beaten by {_listed(beating)}" if beating else words

    def caption(self, method: str) -> str:
        if method == self.recommended:
            return f"{METHODS[method]} (recommended)"
        return METHODS[method] if method in self.trusted else f"{METHODS[method]} (not trusted)"

    def choice_in_words(self) -> str:
        name, choice = self.stimuli.name, self.choice
        if not self._does_the_task:
            return f"{name}: the answers are not shown to be above chance, so no method is recommended."
        if choice is None:
            return f"{name}: there are too few trials to choose a method on some and score it on others."
        if choice.check == FAITHFULNESS:
            check, score = "deletion and insertion decide", f"its faithfulness is {points(choice.score)}"
        else:
            check, score = "the check with edits decides", f"it hits in {percent(choice.score)}"
        leads = listing([f"from {in_prose(order)} by {points(lead)}" for order, lead in choice.leads.items()])
        words = (
            f"{name}: {check}, choosing {in_prose(choice.method)} on {choice.chosen_on:,} trials. On "
            f"{choice.score.n:,} held-out trials {score}, which differs {leads}."
        )
        if choice.unbeaten:
            return f"{words} It does not reliably beat {_listed(choice.unbeaten)}, so no method is recommended."
        return words

    def in_words(self) -> Iterator[str]:
        passed = "it passes every check of faithfulness and sanity"
        if not self._does_the_task:
            passed = "it is not trusted, since the answers that it explains are not shown to be above chance"
        for method in self.maps:
            found, doubts = self.estimates[method], self._doubts(method)
            words = f"{self.stimuli.name}, {in_prose(method)}: {listing(doubts) or passed}."
            over_control = points(found[f"over_{self.control}"])
            words += f" Its faithfulness differs from the {self.control} order’s by {over_control}."
            if error := found.get("completeness_error"):
                words += f" Its completeness error is {percent(error)}."
            yield words

    def _beats(self, method: str, order: str) -> bool:
        return is_a_lead(self.estimates[method][f"over_{order}"], among=len(self.maps))

    def _doubts(self, method: str) -> list[str]:
        found, doubts = self.estimates[method], []
        if not self.maps[method].any():
            return ["its maps are empty"]
        if not self._beats(method, "random"):
            doubts.append("it is not reliably more faithful than a random order")
        elif not self._beats(method, self.control):
            doubts.append(f"it is not reliably more faithful than the {self.control} order")
        if "like_shuffled" not in found or not reliably_below(found["like_shuffled"], MOST_ALIKE):
            doubts.append("it is not reliably unlike the map of shuffled weights")
        if "completeness_error" in found and found["completeness_error"].value >= MOST_INCOMPLETE:
            doubts.append("it does not add up to the change of the margin")
        return doubts


def in_prose(order: str) -> str:
    """As it is named within a sentence."""
    if order in ("grad_cam", "libragrad"):
        return METHODS[order]
    article = "" if order in METHODS else "a " if order.startswith("random") else "the "
    return article + ORDERS[order].lower()


def _listed(orders: list[str]) -> str:
    return listing([in_prose(name) for name in orders])
