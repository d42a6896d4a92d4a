"""The inside of a model on one picture. A lead is the log-odds of the explained answer against all the others."""

from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor

from probe.arrays import Arrays, Mask
from probe.interpret import attention, patching, regions
from probe.interpret.attribution import deletion_curves
from probe.interpret.caching import finite, measurement
from probe.interpret.saliency_maps import SLOW_METHODS, Explainer, Subject
from probe.models.mean_heads import with_heads
from probe.models.model import Model
from probe.models.running import vit_shortcuts
from probe.models.running.interventions import Passes
from probe.stimuli.pictures.pixels import Pixels

SHARES_DELETED = np.array([1 / 32, 1 / 8, 1 / 4, 1 / 2])
HEADS_PATCHED = 8


@measurement
def maps(model: Model, image: Pixels, frame: Sequence[int], target: int, methods: Sequence[str] | None) -> Arrays:
    """`map_NAME` by each method, by default the quick ones. `deleted_NAME` is the target's probability once each of
    `SHARES_DELETED` is gone, in the order of that map, of `contrast` or of `random`.
    """
    explainer = Explainer(model)
    subject = Subject(explainer, image, target, frame)
    found = subject.maps(methods or [name for name in explainer.methods if name not in SLOW_METHODS])
    curves = deletion_curves(subject, found | {"contrast": subject.contrast()}, insertion=False, shares=SHARES_DELETED)
    arrays: Arrays = {f"map_{name}": finite(model, each) for name, each in found.items()}
    return arrays | {f"deleted_{name}": each[0] for name, each in curves.items()}


def can_be_read_out(model: Model) -> bool:
    """Whether every block writes in the space that the head reads."""
    return vit_shortcuts.is_plain(model.backbone)


@measurement
def forward(model: Model, image: Pixels, with_readout: bool, with_attention: bool) -> Arrays:
    """The picture's `scores`, and what is asked for from the same pass.

    `readout` [layer, choice] is what the model's own last norm and head make of each block's output. `attention` is
    [layer, head, query, patch].
    """
    outputs = regions.sites_ending(model, "hook_resid_post") if with_readout else []
    patterns = regions.sites_ending(model, attention.PATTERN) if with_attention else []
    passes = Passes(model).without_head()
    final, recorded = passes.record(passes.inputs(image[None]), outputs + patterns)
    found: Arrays = {"scores": model.scores_from(final)[0]}
    model.check_finite(found["scores"])
    if outputs:
        found["readout"] = model.scores_from(passes.readout(torch.cat([recorded[site] for site in outputs])))
        model.check_finite(found["readout"])
    if patterns:
        rows, columns = attention.patch_grid(model)
        to_patches = torch.cat([recorded[site][..., -rows * columns :] for site in patterns])
        found["attention"] = finite(model, to_patches).astype(np.float16)
    return found


@measurement
def patched(model: Model, image: Pixels, other: Pixels, target: int, parts: Mask) -> Arrays:
    """The picture's leads when it runs with some activations of the other.

    `parts` is [regions, size, size]. A position goes to the first region that it shows any of. `by_region` is
    [stream, regions], with one more region for any prefix tokens, and `sizes` counts their positions. With heads,
    `estimated` [layer, head] is each one's change of the lead by the mean of the two pictures' gradients, and
    `by_head` the lead with each of the most promising `heads` patched.
    """
    passes = Passes(model).towards(target)
    inputs, streams = passes.inputs(image[None]), patching.streams(model)
    own = patching.traced(passes, inputs, streams)
    source = patching.traced(passes, passes.inputs(other[None]), streams)
    covered = regions.at_input_size(model, parts[None])

    by_region, sizes = [], []
    for name in streams:
        activation, theirs = own.activations[name], source.activations[name]
        site = patching.as_run(passes.sites[name], activation)
        positions = _positions(regions.coverage(covered, site) > 0, site.prefix_tokens)
        leads = []
        for region in positions:
            mixed = patching.mixed_at(region, theirs, activation)
            if mixed.equal(activation):
                leads.append(own.margins)
            elif passes.resumes and mixed.equal(theirs):  # before the first block, it is simply the other picture
                leads.append(source.margins)
            else:
                leads.append(passes.resumed(inputs, name, mixed))
        by_region.append(torch.cat(leads))
        sizes.append([int(each.sum()) for each in positions])
    found: Arrays = {"by_region": finite(model, torch.stack(by_region)), "sizes": np.array(sizes)}
    if not (outputs := list(own.gradients)):
        return found

    # Where a model is sure of "different" its gradient is nearly flat, and so it is on most of the way to the other
    # picture. The gradients at the two ends serve whichever of them is explained.
    [changes] = (own.changes_by_token(source.activations) - source.changes_by_token(own.activations)) / 2
    estimated = finite(model, changes.sum(1))
    heads = patching.in_turn([abs(estimated), finite(model, changes.norm(dim=1))])[:HEADS_PATCHED]
    by_head = []
    for layer, head in heads:
        swap = {outputs[layer]: partial(with_heads, [head], source.activations[outputs[layer]])}
        by_head.append(passes.resumed(inputs, streams[layer], own.activations[streams[layer]], swap))
    return found | {"estimated": estimated, "heads": np.array(heads), "by_head": finite(model, torch.cat(by_head))}


def _positions(shown: Tensor, prefix_tokens: int) -> list[Tensor]:
    """[1, positions] for each region of [1, regions, positions]. The last takes what the others leave."""
    prefix = torch.arange(shown.shape[-1], device=shown.device)[None] < prefix_tokens
    taken, positions = prefix, []
    for region in shown.unbind(1)[:-1]:
        positions.append(region & ~taken)
        taken = taken | region
    return [*positions, ~taken, *([prefix] if prefix_tokens else [])]
