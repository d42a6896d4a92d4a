"""Fits the probes of every layer and their baselines, and scores them on held-out trials."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import pandas as pd

from probe.analyses import scoring
from probe.analyses.held_out import HeldOut
from probe.analyses.sections import probe_fitting as probing
from probe.analyses.sections.probe_fitting import Key, trained_on
from probe.arrays import Float32
from probe.observers import Answers
from probe.stats.logistic import predict
from probe.stimuli import StimulusSet
lazy from probe.models.model import Model

TESTED_AT_ONCE = 4096  # bounds the features that are held


class Probe(NamedTuple):
    layer: str
    weights: Float32


def score_probes(
    model: Model,
    held_out: HeldOut,
    training: Mapping[str, StimulusSet],
    tests: Mapping[str, StimulusSet],
    layer: str,
    baselines: bool,
    matrix: bool = True,
) -> dict[Key, pd.DataFrame]:
    """A probe of every layer for each training set. For the `matrix`, those of `layer` are scored on every test."""
    fitted = {name: _fitted(model, fitting, layer, baselines) for name, fitting in training.items()}
    across = {trained_on(name): probes[layer] for name, probes in fitted.items()}
    scored: dict[Key, pd.DataFrame] = {}
    for name, test in tests.items():
        probes = (across if matrix else {}) | fitted.get(name, {})
        for condition, answers in _answers(model, test, probes).items():
            judged = probing.permuted(test) if condition == "permuted_labels" else test
            scored[name, condition] = scoring.with_answers(judged, answers)
    for name, fitting in training.items() if baselines else ():
        test = tests[name]
        scored[name, "raw_pixels"] = scoring.with_answers(test, _kept(probing.from_pixels(model, fitting, test)))
        with held_out.skipping("The random-backbone baseline"):
            random = probing.random_backbone(model)
            [features] = probing.features_of(random, fitting, [layer]).values()
            [answers] = _answers(random, test, {"": Probe(layer, probing.fit(model, fitting, features))}).values()
            scored[name, "random_backbone"] = scoring.with_answers(test, answers)
    return {key: table.assign(condition=key[1]) for key, table in scored.items()}


def _fitted(model: Model, fitting: StimulusSet, layer: str, baselines: bool) -> dict[str, Probe]:
    """By condition."""
    features = probing.features_of(model, fitting, model.layers)
    probes = {name: Probe(name, probing.fit(model, fitting, values)) for name, values in features.items()}
    if baselines:
        probes["permuted_labels"] = Probe(layer, probing.fit(model, probing.permuted(fitting), features[layer]))
    return probes


def _answers(model: Model, test: StimulusSet, probes: Mapping[str, Probe]) -> dict[str, Answers]:
    layers = list(dict.fromkeys(probe.layer for probe in probes.values()))
    part_of_row = np.arange(len(test)) // TESTED_AT_ONCE
    parts: dict[str, list[Answers]] = {condition: [] for condition in probes}
    for part in np.unique(part_of_row):
        features = probing.features_of(model, test.where(part_of_row == part), layers)
        for condition, probe in probes.items():
            parts[condition].append(_kept(predict(probe.weights, features[probe.layer])))
    return {condition: _joined(each) for condition, each in parts.items()}


def _kept(scores: Float32) -> Answers:
    """Margins are kept, for the AUC. A score for each of many classes, at every layer, would swamp the trials."""
    return Answers.from_scores(scores) if scores.ndim == 1 else Answers(scores.argmax(axis=1))


def _joined(parts: Sequence[Answers]) -> Answers:
    scores = [each.scores for each in parts if each.scores is not None]
    return Answers(np.concatenate([each.labels for each in parts]), np.concatenate(scores) if scores else None)
