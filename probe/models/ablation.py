"""`probe.ablate`: a model whose named heads give their mean output at each token position."""

import copy
import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
import torch
import xxhash
from timm.layers import Attention
from torch import nn

from probe.arrays import Arrays
from probe.code_digest import code_digest
from probe.console import progress, say
from probe.errors import ProbeError, Unsuitable, unknown
from probe.models.ablation_sample import OPTIONS, Source, choose_sample
from probe.models.mean_heads import Ablation, Head
from probe.models.metadata import AblationRecord
from probe.models.model import Model
from probe.models.running import cache
from probe.models.running.interventions import Passes, within_memory
from probe.models.running.resizing import few_at_a_time, fitted_images
from probe.models.running.runner import cache_context, is_known
from probe.observers import Observer
from probe.stimuli import StimulusSet

MOST_NAMED = 4
SITE = "blocks.{}.attn.hook_z"
HOW_TO_NAME = 'Write each as LAYER.HEAD, counted from 0, in text such as "4.0,5.3".'

type Heads = str | Iterable[str | Head]


def ablate(
    model: Observer, heads: Heads, over: Source | None = None, *, tested: Sequence[Source] = (), **options: Any
) -> Model:
    """A copy of the model in which these heads, such as "4.0,5.3", give their mean output at each token position.

    The means are the intact model's, in fp32, over a fixed sample of the set `over`, whose objects are then kept out
    of tests. By default that is the built-in set that the model was trained on, or else the first of the sets to be
    `tested` that has training trials, or else SQU. `options` say how a named set is loaded: `object_size`, `canvas`,
    `stroke`, `task`, `hold_out` and `data`.
    """
    chosen = parse_heads(heads)
    model = checked(model, chosen)
    for option in options.keys() - set(OPTIONS):
        raise unknown("option", option, OPTIONS)
    options = {name: value for name, value in options.items() if value is not None}
    sample = choose_sample(model, over, tested, options)
    stimuli = sample.stimuli.for_input(model.input_size)
    stimuli.prepare()
    record = AblationRecord(
        heads=[f"{layer}.{head}" for layer, head in chosen],
        stimuli=stimuli.name,
        source=sample.source,
        options={name: value for name, value in options.items() if isinstance(value, str | int | float)},
        images=len(stimuli),
        pixels=_digest_of(stimuli, model.input_size),
        intact_name=model.name,
        intact_weights=model.fingerprint(),
    )
    name = _name(record)
    say(f"{name}: {record.describe()}")
    with torch.inference_mode(False):  # the copy must be able to give gradients
        outputs = _remembered_means(model, stimuli, record.pixels)
        means = {layer: torch.tensor(outputs[SITE.format(layer)]) for layer, _ in chosen}
        ablation = Ablation(chosen, means, sample.seen, record, stimuli.task.classifies)
        return replace(model, name=name, head=copy.deepcopy(model.head), ablation=ablation)


def heads_asked(heads: Heads | None, over: Source | None) -> list[Head] | None:
    """What the options `ablate` and `ablate_over` come to."""
    if heads is None and over is not None:
        raise ProbeError("--ablate-over names the sample of an ablation. Name its heads too, as in --ablate 4.0,5.3.")
    return None if heads is None else parse_heads(heads)


def parse_heads(heads: Heads) -> list[Head]:
    """In order, and each once. A float is refused, since 4.1 and 4.10 would be one head."""
    if isinstance(heads, str):
        heads = heads.split(",")
    given = list(heads) if isinstance(heads, Iterable) else [heads]
    if not given:
        raise ProbeError(f"--ablate names no head. {HOW_TO_NAME}")
    return sorted({_parse_head(each) for each in given})


def _parse_head(head: Any) -> Head:
    if isinstance(head, str):
        if numbers := re.fullmatch(r"([0-9]{1,6})\.([0-9]{1,6})", head.strip()):
            return int(numbers[1]), int(numbers[2])
    elif np.shape(head) == (2,) and all(isinstance(number, Integral) and int(number) >= 0 for number in head):
        return int(head[0]), int(head[1])
    raise ProbeError(f"--ablate cannot read {head!r} as a head. {HOW_TO_NAME}")


def checked(model: Observer, heads: Sequence[Head]) -> Model:
    """Refuses whatever does not have these heads to ablate."""
    if not isinstance(model, Observer):
        raise ProbeError(f"ablate takes a model from probe.load, not a {type(model).__name__}.")
    if not isinstance(model, Model):
        raise Unsuitable(f"{model.name} only answers trials, so it has no heads to ablate. Leave it or --ablate out.")
    if model.ablation:
        raise ProbeError(f"{model.name} is ablated already. Ablate the intact model, and name all the heads at once.")
    if model.is_hooked:
        raise ProbeError(f"{model.name} has hooks, which a copy would keep. Ablate it first, and hook the result.")
    sites = _head_sites(model)
    if not sites:
        raise Unsuitable(f"{model.name} has no attention heads that probe can reach. --ablate needs a timm ViT.")
    vit: Any = model.backbone
    for layer, head in heads:
        lack = f"{model.name} has no head {layer}.{head}"
        if layer >= len(vit.blocks):
            raise ProbeError(f"{lack}. Choose a layer from 0 to {len(vit.blocks) - 1}.")
        if SITE.format(layer) not in sites or not _is_plain(attention := vit.blocks[layer].attn):
            raise Unsuitable(f"Layer {layer} of {model.name} is not plain attention. Ablate it with model.patching.")
        if head >= attention.num_heads:
            raise ProbeError(f"{lack}. In that layer, choose a head from 0 to {attention.num_heads - 1}.")
    return model


def _is_plain(attention: Any) -> bool:
    """Whether its heads' outputs go through an empty `norm`, and then straight to the projection."""
    is_timms = type(attention).forward is Attention.forward
    return is_timms and isinstance(attention.norm, nn.Identity) and getattr(attention, "gate", None) is None


def _head_sites(model: Model) -> list[str]:
    return [site for site in model.sites if site.endswith(".hook_z")]


def _name(record: AblationRecord) -> str:
    heads = ", ".join(record.heads)
    if len(record.heads) > MOST_NAMED:
        heads = f"{len(record.heads)} heads #{xxhash.xxh3_64_hexdigest(heads.encode()):.6}"
    return f"{record.intact_name} ({heads} ablated)"


def _digest_of(stimuli: StimulusSet, size: int) -> str:
    digest = xxhash.xxh3_128()
    for rows in few_at_a_time(stimuli, np.arange(len(stimuli))):
        digest.update(fitted_images(stimuli, rows, size).tobytes())
    return digest.hexdigest()


def _remembered_means(model: Model, stimuli: StimulusSet, pixels: str) -> Arrays:
    """Those of all heads are kept, so that ablating others costs no pass."""
    compute = partial(within_memory, partial(_mean_outputs, model, stimuli), model.name)
    if not (model.cache and is_known(model)):
        return compute()
    key = cache.key(code_digest(_mean_outputs), cache_context(model, model.runtime.exact), pixels)
    return cache.remembered_arrays(key, compute)


def _mean_outputs(model: Model, stimuli: StimulusSet) -> Arrays:
    """By site, [token, head, width]."""
    passes, sites = Passes(model, model.runtime.exact).without_head(), _head_sites(model)
    totals = dict.fromkeys(sites, np.zeros((), np.float64))
    with progress(f"Averaging the heads of {model.name}", len(stimuli)) as advance:
        for rows in passes.batches(len(stimuli)):
            _, outputs = passes.record(passes.inputs_of(rows, stimuli), sites)
            totals = {site: total + outputs[site].sum(0).cpu().numpy() for site, total in totals.items()}
            advance(len(rows))
    means: Arrays = {site: (total / len(stimuli)).astype(np.float32) for site, total in totals.items()}
    for each in means.values():
        model.check_finite(each)
    return means
