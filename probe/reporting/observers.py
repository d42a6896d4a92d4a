"""What the page says of each observer. A network's record is put into sentences, and any other is listed as it is."""

import json
from typing import Any, NamedTuple

import msgspec

from probe.analyses.result import Result


class _Architecture(msgspec.Struct):
    name: str
    library: str


class _Preprocessing(msgspec.Struct):
    size: int


class _Origin(msgspec.Struct):
    notes: list[str]


class _Training(msgspec.Struct):
    recipe: dict[str, Any]
    losses: list[float | None]
    validations: list[dict[str, Any]]


class _Ablation(msgspec.Struct):
    heads: list[str]
    stimuli: str
    images: int
    pixels: str
    intact_name: str
    intact_weights: str


class _Network(msgspec.Struct):
    """The shape of a `Model`'s record. Another observer may use some of these words for other things."""

    weights: str
    device: str
    precision: str
    architecture: _Architecture | None
    preprocessing: _Preprocessing
    training: _Training | None
    hooks: list[str] = []
    origin: _Origin | None = None
    ablation: _Ablation | None = None


class Observed(NamedTuple):
    name: str
    provenance: dict[str, Any]
    is_network: bool
    other_facts: dict[str, str]

    @classmethod
    def of(cls, result: Result) -> Observed:
        is_network = _is_network(result.provenance)
        in_sentences = _Network.__struct_fields__ if is_network else ()
        others = {key: _as_text(value) for key, value in result.observer_facts.items() if key not in in_sentences}
        return cls(result.model, result.provenance, is_network, others)

    @property
    def ablation(self) -> dict[str, Any] | None:
        return self.provenance.get("ablation") if self.is_network else None

    @property
    def training(self) -> dict[str, Any] | None:
        return self.provenance["training"] if self.is_network else None


def _is_network(record: dict[str, Any]) -> bool:
    try:
        msgspec.convert(record, _Network)
    except msgspec.ValidationError:
        return False
    return True


def _as_text(value: object) -> str:
    return value if isinstance(value, str) else json.dumps(value, ensure_ascii=False, default=str)
