"""What tensors cannot show. Each such fact is given, read from saved settings, assumed and stated, or asked for."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import msgspec

from probe.errors import ProbeError
from probe.models.metadata import Hints
from probe.tasks import SAME_DIFFERENT

Normalization = tuple[tuple[float, ...], tuple[float, ...]]

NORMALIZATIONS: dict[str, Normalization] = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "clip": ((0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)),
    "half": ((0.5,) * 3, (0.5,) * 3),
    "none": ((0.0,) * 3, (1.0,) * 3),
}
LABELS = SAME_DIFFERENT.choices
GIVEN, ASSUMED = "Given", "Assumed"
CLASSES = ("classes",)  # in place of the labels of a head that is not about sameness
# How the facts that have a flag are stated.
_WORDS = {
    "labels": "label 0 is “{0[0]}” and label 1 is “{0[1]}”",
    "heads": "{} attention heads",
    "activation": "{} activation",
    "pooling": "{} pooling",
    "epsilon": "LayerNorm epsilon {:g}",
    "normalization": "mean {} and deviation {}",
    "size": "{} px input",
}


def as_hints(hints: Mapping[str, Any]) -> Hints:
    try:
        return msgspec.convert({name: value for name, value in hints.items() if value is not None}, Hints, strict=False)
    except msgspec.ValidationError as error:
        problem = re.sub(r" - at `\$\.(\w+)`", r" for --\1", str(error))
        raise ProbeError(f"{problem}. See `probe analyze --help`.") from error


def normalization(mean: Any, std: Any) -> Normalization:
    """From one number for all channels, or three. Raises ValueError or TypeError."""
    listed = [[*map(float, part)] if isinstance(part, list | tuple) else [float(part)] for part in (mean, std)]
    means, stds = (tuple(part * 3 if len(part) == 1 else part) for part in listed)
    if not (len(means) == len(stds) == 3 and min(stds) > 0 and math.isfinite(sum(means + stds))):
        raise ValueError("it needs three means and three positive deviations")
    return means, stds


@dataclass
class Facts:
    known: dict[str, tuple[Any, str]] = field(default_factory=dict)  # by topic, the value and where it is from
    stated: dict[str, list[str]] = field(default_factory=lambda: {ASSUMED: []})  # by where they are from
    questions: list[str] = field(default_factory=list)
    settled: set[str] = field(default_factory=set)

    @classmethod
    def given(cls, hints: Hints) -> Facts:
        values = {topic: getattr(hints, topic) for topic in _WORDS}
        if hints.labels:
            values["labels"] = tuple(hints.labels.lower().replace(",", " ").split())
            if sorted(values["labels"]) != sorted(LABELS) and values["labels"] != CLASSES:
                raise ProbeError(f"--labels is different,same or same,different or classes, not '{hints.labels}'.")
        if hints.normalization:
            values["normalization"] = _parse_normalization(hints.normalization)
        facts = cls()
        facts.learn(values, GIVEN)
        return facts

    def learn(self, values: Mapping[str, Any], source: str) -> None:
        """What is already known comes first."""
        self.known = {topic: (value, source) for topic, value in values.items() if value is not None} | self.known

    def get(self, topic: str, default: Any = None) -> Any:
        return self.known.get(topic, (default,))[0]

    def is_given(self, *topics: str) -> bool:
        return any(self.known[topic][1] == GIVEN for topic in topics if topic in self.known)

    def settle(self, topic: str, assumption: Any = None, question: str = "") -> Any:
        """None, with the question noted, if it is neither known nor safe to assume."""
        value, source = self.known.get(topic, (assumption, ASSUMED))
        self.settled.add(topic)
        if value is None:
            self.questions.append(question)
            return None
        parts = map(_numbers, value) if topic == "normalization" else [value]
        option = f" (--{topic})" if source == ASSUMED else ""
        self.state(_WORDS[topic].format(*parts) + option, source)
        return value

    def state(self, words: str, source: str = ASSUMED) -> None:
        self.stated.setdefault(source, []).append(words)

    def close(self, name: str) -> list[str]:
        """All that was settled, in sentences. Every open question is asked at once."""
        if self.questions:
            raise ProbeError(f"The tensors of {name} cannot show {'; nor '.join(self.questions)}.")
        if idle := [topic for topic in _WORDS if self.is_given(topic) and topic not in self.settled]:
            raise ProbeError(f"--{idle[0]} does not apply to {name}. Leave it out.")
        return [f"{source}: {'; '.join(words)}." for source, words in self.stated.items() if words]


def _parse_normalization(text: str) -> Normalization:
    try:
        return NORMALIZATIONS.get(text.lower()) or normalization(*(part.split(",") for part in text.split("/")))
    except (ValueError, TypeError) as error:
        raise ProbeError(
            f"--normalization is {', '.join(NORMALIZATIONS)} or MEAN/STD, as in 0.5,0.5,0.5/0.2,0.2,0.2; not '{text}'."
        ) from error


def _numbers(values: tuple[float, ...]) -> str:
    return f"{values[0]:.4g}" if len(set(values)) == 1 else f"({', '.join(f'{value:.4g}' for value in values)})"
