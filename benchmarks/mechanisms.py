"""python -m benchmarks.mechanisms FILE.pt: patching and integrated gradients on a tuned ViT, beside the plain ways."""

import argparse
import time
from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from captum.attr import IntegratedGradients

import probe
from probe.analyses.important_heads import TOP, rank_heads
from probe.analyses.mechanisms import patching, regions
from probe.analyses.mechanisms.saliency_maps import Explainer, Subject
from probe.models.passes import Passes


def timed(work: Callable):
    started = time.perf_counter()
    return work(), time.perf_counter() - started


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


def layer_sweep(model, different, same) -> None:
    site = model.sites["blocks.0.hook_resid_pre"]

    def masks(rows):
        pixels = regions.coverage(regions.at_input_size(model, different.masks(rows) | same.masks(rows)), site)
        return [each.repeat(2, 1)[..., None] for each in patching.swap_regions(pixels, site.prefix_tokens)]

    theirs, plain = timed(lambda: Plain(model, different, same).shifts(model.backbone.blocks, masks))
    found, ours = timed(lambda: patching.by_region(model, different, same))
    changes = (found["patched"] - found["margins"][..., None, None]).mean(0)
    gap = abs((changes[0] - changes[1]) / 2 - theirs).max()
    print(
        f"Layer sweep, {len(same)} pairs: {plain:.1f} s against {ours:.1f} s, {plain / ours:.2f}×; shifts differ by "
        f"{gap:.2f} at most"
    )


def top_heads(model, different, same) -> None:
    attentions = [block.attn for block in model.backbone.blocks]
    masks = torch.eye(attentions[0].num_heads, device=model.runtime.device).repeat_interleave(attentions[0].head_dim, 1)
    theirs, plain = timed(
        lambda: Plain(model, different, same).shifts([a.proj for a in attentions], lambda _: masks > 0)
    )
    (ranked, *_), ours = timed(lambda: rank_heads(model, different, same))
    truth = {divmod(number, theirs.shape[1]) for number in np.argsort(-theirs, axis=None)[:TOP].tolist()}
    right = len(truth.intersection(ranked[:TOP]))
    print(
        f"Top {TOP} of {theirs.size} heads, {len(same)} pairs: {plain:.1f} s against {ours:.1f} s, "
        f"{plain / ours:.1f}×; {right} right"
    )


def integrated_gradients(model, stimuli) -> None:
    explainer = Explainer(model, 64, 128)
    subjects = [Subject(explainer, image, 1.0) for image in stimuli.images()]
    sums, ours = timed(lambda: [float(each.integrated_gradients().sum()) for each in subjects])
    gaps = np.array([float(each.margin - explainer.baseline_margin) for each in subjects])
    print(
        f"Integrated gradients, {len(gaps)} images: probe {ours:.1f} s, error "
        f"{abs(sums - gaps).sum() / abs(gaps).sum():.1%}"
    )

    captum = IntegratedGradients(lambda images: model.margins_from(model.backbone(images)))
    for steps in (50, 100, 200):
        explain = partial(
            captum.attribute, baselines=explainer.baseline.contiguous(), n_steps=steps, internal_batch_size=8
        )
        theirs, plain = timed(lambda f=explain: [float(f(each.inputs.contiguous()).sum()) for each in subjects])
        error = abs(theirs - gaps).sum()
        print(
            f"  Captum in fp32, {steps} steps: {plain:.1f} s, {plain / ours:.1f}×, error {error / abs(gaps).sum():.1%}"
        )
        if error <= abs(sums - gaps).sum():
            break


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mechanisms")
    parser.add_argument("checkpoint")
    parser.add_argument("--pairs", type=int, default=12, help="for the heads; the others take a third as many")
    options = parser.parse_args()
    model = probe.load(options.checkpoint, cache=False)
    print(f"{model.runtime}; torch {torch.__version__}")

    def trials(pairs: int):
        return probe.stimuli.load("SQU").unseen_by(model.seen).sample(2 * pairs)

    def matched(pairs: int):
        different = (stimuli := trials(pairs)).where(stimuli.trials["label"] == 0)
        return different, different.with_copy()

    layer_sweep(model, *matched(options.pairs // 3))
    top_heads(model, *matched(options.pairs))
    integrated_gradients(model, trials(options.pairs // 6))


if __name__ == "__main__":
    main()
