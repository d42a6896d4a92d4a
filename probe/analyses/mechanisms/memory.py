"""Keeps whole measurements in the cache."""

import functools
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Concatenate, ParamSpec

import numpy as np
import torch

from probe.errors import ProbeError
from probe.models import cache
from probe.models.cache import Arrays
from probe.models.model import Model
from probe.models.passes import within_memory
from probe.models.runner import cache_context, fingerprint, is_known
from probe.stimuli import StimulusSet

P = ParamSpec("P")
Measurement = Callable[Concatenate[Model, P], Arrays]
CHUNK = 64


def measurement(measure: Measurement[P]) -> Measurement[P]:
    """For a function of a model, stimulus sets and plain values. It works under `no_grad` and `inference_mode` too."""

    @functools.wraps(measure)
    def run(model: Model, /, *args: P.args, **options: P.kwargs) -> Arrays:
        for stimuli in (each for each in args if isinstance(each, StimulusSet)):
            stimuli.prepare()

        def compute() -> Arrays:
            with torch.inference_mode(False), torch.enable_grad():
                return within_memory(lambda: measure(model, *args, **options), model.name)

        if model.is_hooked or not (model.cache and is_known(model)):
            return compute()
        given = (part for value in (*args, *options, *options.values()) for part in _content(value))
        context = (
            cache_context(model, model.runtime),
            fingerprint(model.head.state_dict() if model.head else {}),
            _source(),
        )
        return cache.remembered_arrays(cache.key(*context, measure.__module__, measure.__name__, *given), compute)

    return run


def finite(model: Model, values: torch.Tensor) -> cache.Floats:
    if not values.isfinite().all():
        raise ProbeError(f"{model.name} gives values that are not finite. Check its weights, or use --precision fp32.")
    return values.detach().float().cpu().numpy()


def _content(value: object) -> Iterator[str | bytes]:
    if isinstance(value, StimulusSet):
        yield value.trials.to_csv()
        yield from (cache.key(value.images(slice(start, start + CHUNK))) for start in range(0, len(value), CHUNK))
    else:
        yield cache.key(value) if isinstance(value, np.ndarray) else repr(value)


@functools.cache
def _source() -> bytes:
    return cache.key(*(path.read_bytes() for path in sorted(Path(__file__).parents[2].rglob("*.py"))))
