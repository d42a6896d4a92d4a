"""The paper's figures, to set beside ours. They are in paper.toml, each with its source."""

import tomllib
from collections.abc import Iterable, Mapping
from functools import cache
from importlib import resources
from itertools import product
from typing import Any

import pandas as pd

from probe.analyses.scoring import is_model
from probe.models.loading.names import MODELS
from probe.observers import Observer
from probe.stimuli import StimulusSet
lazy from probe.models.loading.backbones import resolve
lazy from probe.models.model import Model

DECISIONS = {"accuracy": "accuracy", "auc": "auc", "p_same": "p_same"}
TABLE_17_EPOCHS = 30


@cache
def _contents() -> dict[str, Any]:
    return tomllib.loads(resources.files("probe.analyses").joinpath("paper.toml").read_text(encoding="utf-8"))


def quoted(sets: Iterable[StimulusSet]) -> list[str]:
    """What the paper says of these sets where it prints no table."""
    in_words = _contents()["in_words"]
    return [in_words[stimuli.name] for stimuli in sets if stimuli.comparable and stimuli.name in in_words]


@cache
def figures() -> dict[tuple[str, str, str, str], tuple[float, str]]:
    """(model, training set, test set, metric) -> (value, source)"""
    found: dict[tuple[str, str, str, str], tuple[float, str]] = {}
    for block in _contents()["block"]:
        for trained_on, values in block["trained_on"].items():
            for tested_on, value in zip(block["tested_on"], values, strict=True):
                found.setdefault((block["model"], trained_on, tested_on, block["metric"]), (value, block["source"]))
    return found


def beside(
    model: Observer,
    sets: Iterable[StimulusSet],
    condition: str,
    *,
    ending: str = "",
    metrics: Mapping[str, str] = DECISIONS,
    trained_on: str | None = None,
) -> pd.DataFrame:
    """The paper's values for this model on these sets, under our `condition`.

    `ending` turns our sets' names into the paper's, and `metrics` maps ours to its own. `trained_on` is by default
    the model's training set. The paper has no value for an observer that is not a model.
    """
    rows = []
    if is_model(model):
        name, trained_on = _name_in_paper(model), trained_on or _training_in_paper(model)
        for stimuli, (ours, theirs) in product(sets, metrics.items()):
            cell = (name, trained_on, stimuli.name + ending, theirs)
            if stimuli.comparable and cell in figures():
                rows.append((stimuli.name, condition, ours, *figures()[cell]))
    return pd.DataFrame(rows, columns=["stimuli", "condition", "metric", "value", "source"])


def _training_in_paper(model: Model) -> str:
    if not model.training:
        return "none"
    if model.training.stimuli == "NAT" and model.training.recipe["epochs"] == TABLE_17_EPOCHS:
        return "NAT-unaligned"  # the paper's other tables are for 70 epochs
    return model.training.stimuli


def _name_in_paper(model: Model) -> str:
    """Empty for a model that the paper's values say nothing of, whatever it is called."""
    name, weights = model.as_loaded
    if model.is_hooked or model.origin or weights != model.fingerprint():
        return ""
    if model.training:
        return model.training.model.lower() if model.training.like_the_papers else ""
    name = name.lower()
    return name if name in MODELS and resolve(name)[:2] == (model.architecture, model.preprocessing) else ""
