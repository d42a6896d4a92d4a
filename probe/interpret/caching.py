"""Keeps whole measurements in the cache."""

import functools
import uuid
from collections.abc import Callable, Iterator
from typing import Any, Concatenate

import numpy as np
import torch

from probe.arrays import Arrays, Float32
from probe.code_digest import code_digest
from probe.errors import ProbeError
from probe.models.model import Model
from probe.models.running import cache
from probe.models.running.full_precision import unrounded_fp32
from probe.models.running.interventions import within_memory
from probe.models.running.network import Network
from probe.models.running.resizing import few_at_a_time
from probe.models.running.runner import cache_context, fingerprint, is_known, network_identity
from probe.stimuli import StimulusSet

type Measurement[**P] = Callable[Concatenate[Model, P], Arrays]


def measurement[**P](measure: Measurement[P]) -> Measurement[P]:
    """For a function of a model, stimulus sets and plain values. It works under `no_grad` and `inference_mode` too."""

    @functools.wraps(measure)
    def run(model: Model, /, *args: P.args, **options: P.kwargs) -> Arrays:
        values = [_ready(value, model) for value in args]
        named = {name: _ready(value, model) for name, value in options.items()}

        def compute() -> Arrays:
            with torch.inference_mode(False), torch.enable_grad(), unrounded_fp32(model.runtime.device):
                return within_memory(lambda: measure(model, *values, **named), model.name)

        if model.is_hooked or not (model.cache and is_known(model)):
            return compute()
        context = (
            code_digest(measure, measurement),
            cache_context(model, model.runtime),
            network_identity(model.head) if model.head else "",
        )
        return cache.remembered_arrays(cache.key(*context, *_content([values, named])), compute)

    return run


def finite(model: Network, values: torch.Tensor) -> Float32:
    if not values.isfinite().all():
        raise ProbeError(f"{model.name} gives values that are not finite. Check its weights, or use --precision fp32.")
    return values.detach().float().cpu().numpy()


def _ready(value: Any, model: Model) -> Any:
    if isinstance(value, StimulusSet):
        value = value.for_input(model.preprocessing.size)
        value.prepare()
    return value


def _content(value: object) -> Iterator[str | bytes]:
    if isinstance(value, StimulusSet):
        yield code_digest(type(value))  # which makes its masks
        yield value.trials.to_csv()
        yield from (cache.key(value.images(rows)) for rows in few_at_a_time(value, np.arange(len(value))))
    elif isinstance(value, list | tuple | dict):
        yield f"{type(value).__name__} of {len(value)}"
        for item in value.items() if isinstance(value, dict) else value:
            yield from _content(item)
    elif isinstance(value, np.ndarray):
        yield cache.key(value)
    elif isinstance(value, torch.Tensor):
        yield fingerprint({str(value.dtype): value})
    elif value is None or isinstance(value, str | int | float | range | np.generic):
        yield repr(value)
    else:  # its repr may leave things out, so it equals nothing
        yield uuid.uuid4().hex
