"""`probe.load`: a model, or an observer whose kind stands before its name, as in `cosine:clip-vit-b16`."""

import functools
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import torch
from torch import nn

from probe.errors import ProbeError
from probe.files import StrPath, split_kind
from probe.models.loading import opening
from probe.models.loading.vlm_files import VlmFiles
from probe.models.model import Model
from probe.models.running.runtime import Runtime
from probe.models.vlm.observer import Vlm
from probe.observers.api.observer import Api
from probe.observers.cosine import Cosine
from probe.observers.encoders import PIXELS, RawPixels
from probe.observers.untuned import Untuned
from probe.tasks import Task, as_task

OPTIONS = {  # by kind
    "cosine": ("layer", "shift", "fit_on", "baselines"),
    "vlm": ("wordings", "max_tokens", "tiling"),
    "api": ("wordings", "max_tokens", "base_url", "concurrency"),
}


def load(
    source: StrPath | nn.Module,
    *,
    device: str | torch.device = "auto",
    precision: str = "auto",
    cache: bool = True,
    task: Task | str | None = None,
    name: str | None = None,
    seed: int = 0,
    headless: bool = False,
    **options: Any,
) -> Model | Any:
    """Load a checkpoint file, a saved folder, a name (`clip-vit-b16`, timm's, open_clip's, OWNER/NAME), or a module.

    A module maps normalised images to the logits (different, same), or to one logit for "same". With a
    `head`, it maps them to embeddings, and the head gives the logits. It needs its `preprocessing`, unless it is
    from timm. For another `task`, it gives a logit for each choice, in their order. `seed` draws the weights of a
    `random-` model.

    These options say what the tensors of a checkpoint from elsewhere cannot show: `model`, `activation`, `heads`,
    `pooling`, `epsilon`, `normalization`, `size`, `labels` and `part`. `headless` accepts such a file without a head.

    `ablate` names heads that give their mean output over the set `ablate_over`, as in `probe.ablate`.

    `cosine:MODEL`, `vlm:REPOSITORY` and `api:NAME` give an observer that was never fine-tuned. Their options are in
    docs/untuned.md and docs/vision-language.md.
    """
    kind, inner = split_kind(source) if isinstance(source, str) else (None, "")
    own = options_for(source, options) if isinstance(source, str) else {}
    options = {key: value for key, value in options.items() if key not in own}
    refuse_options_of_others(options)
    running: dict[str, Any] = {"device": device, "precision": precision, "cache": cache, "seed": seed}
    if kind is None:
        return opening.load(source, task=task, name=name, headless=headless, **running, **options)
    observer: Untuned
    if encoder_of(str(source)):
        observer = cosine_of(opening.load(inner, headless=True, **running, **options), precision, own)
    elif options:
        raise ProbeError(f"{source} takes no option {next(iter(options))}. Leave it out.")
    elif kind == "vlm":
        observer = Vlm(VlmFiles(inner), Runtime.choose(device, precision), cache=cache, **own)
    elif kind == "api":
        observer = Api(inner, cache=cache, **own)
    else:
        observer = Cosine(RawPixels(), **own)
    observer.name = name or observer.name
    return observer if task is None else observer.under(as_task(task))


def cosine_of(model: Model, precision: str, options: Mapping[str, Any]) -> Cosine:
    if not model.layers:
        raise ProbeError(f"{model.name} gives only logits, and a cosine observer needs embeddings.")
    if precision == "auto":  # the cosines of early layers differ by less than half precision resolves
        model = replace(model, runtime=model.runtime.exact)
    return Cosine(model, functools.cache(lambda: opening.untrained(model)), **options)


def encoder_of(source: str) -> str | None:
    """The model that a source names, itself or inside a cosine observer."""
    kind, inner = split_kind(source)
    return inner if kind is None or (kind == "cosine" and inner != PIXELS) else None


def options_for(source: str, options: Mapping[str, Any]) -> dict[str, Any]:
    """Those that this kind of observer takes."""
    return {key: value for key, value in options.items() if key in OPTIONS.get(split_kind(source)[0] or "", ())}


def refuse_options_of_others(options: Iterable[str]) -> None:
    for option in options:
        if kinds := [f"{kind}:" for kind, taken in OPTIONS.items() if option in taken]:
            raise ProbeError(
                f"The option {option} is for observers that start with {' or '.join(kinds)}. Leave it out."
            )
