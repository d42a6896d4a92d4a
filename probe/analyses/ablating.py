"""The option `ablate` of an analysis: the sample follows the sets and options of the test."""

from collections.abc import Mapping
from typing import Any

from probe.analyses.held_out import Stimuli, as_list
from probe.observers import Observer
lazy from probe.models.ablation import Heads, ablate
lazy from probe.models.ablation_sample import OPTIONS, Source
lazy from probe.models.model import Model


def ablated_for(
    model: Observer, heads: Heads, over: Source | None, stimuli: Stimuli, options: Mapping[str, Any]
) -> Model:
    of_the_sample = {name: options[name] for name in OPTIONS if name in options}
    return ablate(model, heads, over, tested=as_list(stimuli), **of_the_sample)
