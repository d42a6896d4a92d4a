"""Patching and attribution on a tuned ViT, beside the plain ways."""

from collections.abc import Callable, Iterator
from functools import partial

import numpy as np
import torch
from captum.attr import IntegratedGradients

import probe
from benchmarks.bench import VIT, Bench
from benchmarks.timing import Comparison, Reading, once
from probe.analyses.sections.important_heads import CONFIRMED, TOP
from probe.analyses.sections.map_checks import METHODS
from probe.interpret import patching, regions
from probe.interpret.saliency_maps import Explainer, Subject
from probe.models.running.interventions import Passes


def mechanisms(bench: Bench) -> Iterator[Comparison]:
    load = partial(probe.load, bench.checkpoint(VIT), device=bench.device, cache=False)
    sweep, heads = partial(_on_pairs, load, 4), partial(_on_pairs, load, 12)
    cases = {"plain hooks": partial(sweep, _plain_sweep), "probe": partial(sweep, _our_sweep)}
    yield Comparison("Patching 12 layers × 4 regions, 4 pairs", cases, _shifts_differ)
    cases = {"plain hooks": partial(heads, _plain_heads), "probe": partial(heads, _our_heads)}
    yield Comparison(f"The top {TOP} of 144 heads, 12 pairs", cases, _heads_shared)
    cases = {f"Captum in fp32, {steps} steps": partial(_integrated, load, steps) for steps in (50, 200)}
    yield Comparison("Integrated gradients, 4 images", cases | {"probe": partial(_integrated, load, None)})
    cases = {words: partial(_maps, load, method) for method, words in METHODS.items()}
    yield Comparison("Each attribution method alone, 4 images", cases)


class Plain:
    """Torch hooks and whole forward passes under autocast, at the batch size that probe uses."""

    def __init__(self, model, different, same) -> None:
        self.model, passes = model, Passes(model)
        self.batches = [
            (rows, passes.inputs(np.concatenate([different.images(rows), same.images(rows)])))
            for rows in passes.batches(len(same), images_each=2)
        ]

    def shifts(self, modules, patches: Callable) -> np.ndarray:
        """`patches(rows)` gives masks of what to take from the source. Returns the mean shift by module and mask."""
        found = []
        with torch.no_grad(), torch.autocast(self.model.runtime.device.type, torch.bfloat16):
            for rows, inputs in self.batches:
                recorded = []
                hooks = [
                    each.register_forward_pre_hook(lambda _, x, keep=recorded.append: keep(x[0])) for each in modules
                ]
                before = self.margins(inputs)
                for hook in hooks:
                    hook.remove()
                for module, source in zip(modules, recorded, strict=True):
                    for mask in patches(rows):
                        swap = partial(lambda m, s, _, x: torch.where(m, s, x[0]), mask, source.roll(len(rows), 0))
                        with module.register_forward_pre_hook(swap):
                            to_same, to_different = (self.margins(inputs) - before).chunk(2)
                        found.append(float((to_same - to_different).sum()) / 2)
        return np.reshape(found, (len(self.batches), len(modules), -1)).sum(0) / sum(len(r) for r, _ in self.batches)

    def margins(self, inputs):
        embeddings = self.model.backbone(inputs).float()
        with torch.autocast(inputs.device.type, enabled=False):
            return self.model.margins_from(embeddings)


def _trials(model, count: int):
    return probe.stimuli.load("SQU").unseen_by(model.seen).sample(count)


def _on_pairs(load: Callable, pairs: int, work: Callable) -> Reading:
    stimuli = _trials(model := load(), 2 * pairs)
    different = stimuli.where(stimuli.trials["label"] == 0)
    return once(partial(work, model, different, different.with_copy()))


def _plain_sweep(model, different, same) -> np.ndarray:
    site = model.sites["blocks.0.hook_resid_pre"]

    def masks(rows):
        pixels = regions.coverage(regions.at_input_size(model, different.masks(rows) | same.masks(rows)), site)
        return [each.repeat(2, 1)[..., None] for each in patching.swap_regions(pixels, site.prefix_tokens)]

    return Plain(model, different, same).shifts(model.backbone.blocks, masks)


def _our_sweep(model, different, same) -> np.ndarray:
    return patching.shifts(patching.by_region(model, different, same)).mean(axis=(0, 1))


def _shifts_differ(theirs: np.ndarray, ours: np.ndarray) -> str:
    return f"mean shifts differ by {abs(ours - theirs).max():.2f} at most"


def _plain_heads(model, different, same) -> list[tuple[int, int]]:
    attentions = [block.attn for block in model.backbone.blocks]
    masks = torch.eye(attentions[0].num_heads, device=model.runtime.device).repeat_interleave(attentions[0].head_dim, 1)
    shifts = Plain(model, different, same).shifts([each.proj for each in attentions], lambda _: masks > 0)
    return [divmod(number, shifts.shape[1]) for number in np.argsort(-shifts, axis=None)[:TOP].tolist()]


def _our_heads(model, different, same) -> list[tuple[int, int]]:
    return patching.rank_heads(model, different, same, CONFIRMED).heads[:TOP]


def _heads_shared(theirs: list, ours: list) -> str:
    return f"{len(set(theirs) & set(ours))} of the {TOP}"


def _integrated(load: Callable, captum_steps: int | None) -> Reading:
    explainer = Explainer(model := load(), 64, 128)
    subjects = [Subject(explainer, image, 1) for image in _trials(model, 4).images()]
    captum = IntegratedGradients(lambda images: model.margins_from(model.backbone(images)))

    def total(subject: Subject) -> float:
        if captum_steps is None:
            return float(subject.integrated_gradients().sum())
        inputs, baseline = subject.inputs.contiguous(), explainer.baseline.contiguous()
        return float(captum.attribute(inputs, baseline, n_steps=captum_steps, internal_batch_size=8).sum())

    reading = once(lambda: [total(subject) for subject in subjects])
    gaps = np.array([float(subject.gap) for subject in subjects])
    return reading._replace(remark=f"completeness error {abs(reading.answer - gaps).sum() / abs(gaps).sum():.1%}")


def _maps(load: Callable, method: str) -> Reading:
    explainer = Explainer(model := load())
    first, *images = _trials(model, 5).images()
    Subject(explainer, first, 1).maps([method])  # the first pass packs the weights
    reading = once(lambda: [Subject(explainer, image, 1).maps([method]) for image in images], len(images))
    return reading._replace(answer=None, remark=f"{reading.seconds / len(images):.2f} s an image")
