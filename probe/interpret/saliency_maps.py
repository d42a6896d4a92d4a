"""The attribution methods. Each explains, for one image, the lead of the model's answer over the other choices."""

import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from captum import attr
from torch import Tensor, nn

from probe.errors import Unsuitable, brief, unknown
from probe.interpret import regions
from probe.interpret.attention import PATTERN, rollout
from probe.interpret.libragrad import Decomposition, decompose
from probe.models.model import Model
from probe.models.running.interventions import Passes
from probe.models.running.resizing import scaled_batch
from probe.models.running.runtime import is_out_of_memory
from probe.models.sites import Site
from probe.stimuli.pictures.ground import filling, ground_of
from probe.stimuli.pictures.pixels import Pixels

SLOW_METHODS = ("integrated_gradients", "occlusion")  # each takes a hundred passes or so
CELLS_ACROSS = 14  # for a model without patches
STEPS_A_PIECE = 4
OCCLUSIONS_AT_ONCE = 32
CAM, LIBRAGRAD, INPUT = "grad_cam", "libragrad", "input"


class Explainer:
    """What all the images of one model share. Making one runs no pass."""

    def __init__(self, model: Model, steps: int = 64, baseline: int = 128) -> None:
        self.model, self.steps, size = model, steps, model.preprocessing.size
        self.passes, self.exact = Passes(model).towards(1), Passes(model, model.runtime.exact).towards(1)
        patches = (site.stride for site in model.sites.values() if "token" in site.axes)
        self.cell = next(patches, model.patch_size) or max(1, size // CELLS_ACROSS)
        self.baseline = self.passes.inputs(np.full((1, size, size, 3), baseline, np.uint8))
        self.patterns = regions.sites_ending(model, PATTERN)

    @property
    def methods(self) -> list[str]:
        """The names of those that suit the model. Each is a method of `Subject`.

        Whether LibraGrad has a rule for every part shows only on a picture: see `Subject.maps`.
        """
        names = ["saliency", "integrated_gradients", "occlusion"]
        if self.cam_site:
            names.append(CAM)
        if self.patterns:
            names.append("gradient_rollout")
        return [*names, LIBRAGRAD]

    @cached_property
    def cam_site(self) -> Site | None:
        """The last block's input, since its patch outputs need not reach the head; else the last feature map."""
        if inputs := regions.sites_ending(self.model, "hook_resid_pre"):
            return self.passes.sites[inputs[-1]]
        calls: list[tuple[str, bool]] = []
        convolutions = [part for part in self.model.backbone.modules() if isinstance(part, nn.Conv2d)]
        if not convolutions:
            return None

        def note(path: str, _: nn.Module, __: object, output: object) -> None:
            is_map = isinstance(output, Tensor) and output.dim() == 4 and output.shape[2] == output.shape[3] > 1
            calls.append((path, is_map))

        handles = [
            module.register_forward_hook(partial(note, path))
            for path, module in self.model.backbone.named_modules()
            if any(isinstance(part, nn.Conv2d) for part in module.modules())
        ]
        try:
            self.passes.margins(self.baseline)
        finally:
            for handle in handles:
                handle.remove()
        times = Counter(path for path, _ in calls)
        paths = [path for path, is_map in calls if is_map and times[path] == 1]
        # A lone convolution that cuts patches is the start of a transformer, and not its last feature map.
        only_patches = self.model.patch_size or (len(convolutions) == 1 and max(convolutions[0].stride) > 1)
        return Site(paths[-1], ("channel", "row", "column")) if paths and not only_patches else None


class Traced(NamedTuple):
    """An activation of one image, and the lead's gradient there."""

    activation: Tensor
    gradient: Tensor


@dataclass
class Subject:
    """One image. Its maps are [rows, columns] of cells."""

    explainer: Explainer
    image: Pixels
    answer: int  # the label whose lead is explained
    frame: Sequence[int] | None = None  # x, y, width and height of the picture, if the rest is padding

    def __post_init__(self) -> None:
        explainer, size = self.explainer, len(self.image)
        self.passes, self.exact = explainer.passes.towards(self.answer), explainer.exact.towards(self.answer)
        self.inputs = self.passes.inputs(self.image[None])
        # The padding stays as it is, both in the baseline and where a part is removed.
        x, y, width, height = frame = self.frame or (0, 0, size, size)
        self.inside = regions.in_frames(explainer.model, np.array([frame])) > 0
        self.baseline = explainer.baseline.where(self.inside, self.inputs) if self.frame else explainer.baseline
        # What a part is replaced with to remove it: on a white canvas, white.
        emptied, picture = self.image.copy(), np.s_[y : y + height, x : x + width]
        emptied[picture] = self._empty_colour(self.image[picture])
        self.emptied = self.passes.inputs(emptied[None])

    def _empty_colour(self, picture: Pixels) -> Pixels:
        # A silhouette may cover most of its picture, and the median is then the object's own colour.
        return filling(picture, ground_of(picture) if self.frame else None)

    def support(self, inputs: Tensor) -> Tensor:
        return torch.cat([self.passes.margins(part) for part in inputs.split(self.passes.batch_size)])

    @cached_property
    def lead(self) -> Tensor:
        return self.exact.margins(self.inputs)[0]

    @cached_property
    def baseline_lead(self) -> Tensor:
        return self.exact.margins(self.baseline)[0]

    @property
    def gap(self) -> Tensor:
        """What integrated gradients should add up to."""
        return self.lead - self.baseline_lead

    def maps(self, methods: Sequence[str] | None = None) -> dict[str, Tensor]:
        """By method; by default all that suit the model. LibraGrad is left out where it does not add up."""
        suited, name = self.explainer.methods, self.explainer.model.name
        maps = {}
        for method in suited if methods is None else methods:
            if method not in suited:
                raise unknown(f"attribution method for {name}", method, suited)
            try:
                if method != LIBRAGRAD or self._libragrad_adds_up():
                    maps[method] = getattr(self, method)().detach().float()
            except RuntimeError as error:
                if is_out_of_memory(error):
                    raise
                raise Unsuitable(f"{name} gives no gradients, which attribution needs: {brief(error)}.") from error
        return maps

    def contrast(self) -> Tensor:
        """An order that knows nothing of the model: how much removing each cell changes its pixels."""
        return self._in_cells((self.inputs - self.emptied)[0].abs())

    @cached_property
    def _traced(self) -> dict[str, Traced]:
        """The one backward pass that saliency, Grad-CAM and gradient rollout share."""
        kept, sites = {INPUT: self.inputs.clone().requires_grad_()}, list(self.explainer.patterns)
        if cam := self.explainer.cam_site:
            self.passes.sites[CAM] = cam
            sites.append(CAM)

        def keep(site: str, activation: Tensor) -> Tensor:
            kept[site] = activation
            return activation.clone() if site == CAM else activation  # a CNN's next layer may work in place

        lead = self.passes.margins(kept[INPUT], {site: partial(keep, site) for site in sites})
        gradients = torch.autograd.grad(lead, list(kept.values()))
        return {
            site: Traced(activation.detach().float(), gradient.float())
            for (site, activation), gradient in zip(kept.items(), gradients, strict=True)
        }

    def integrated_gradients(self) -> Tensor:
        """A tuned model's margin may do all its changing in 2% of the path, so the steps are put where it changes."""
        baseline, steps = self.baseline, self.explainer.steps

        def at(share: float) -> Tensor:
            return baseline.lerp(self.inputs, share)

        known = {0.0: float(self.baseline_lead), 1.0: float(self.lead)}
        while STEPS_A_PIECE * len(known) <= steps:
            change = max(known.values()) - min(known.values()) + 1e-9
            start, end = max(
                pairwise(sorted(known)),
                key=lambda piece: (
                    (abs(known[piece[1]] - known[piece[0]]) / change + 0.1) * (piece[1] - piece[0]) ** 0.5
                ),
            )
            known[(start + end) / 2] = float(self.support(at((start + end) / 2)))

        method, pieces = attr.IntegratedGradients(self.support), list(pairwise(sorted(known)))
        together, total = max(1, self.passes.batch_size // STEPS_A_PIECE), torch.zeros_like(baseline[0])
        for first in range(0, len(pieces), together):
            starts, ends = (torch.cat([*map(at, side)]) for side in zip(*pieces[first : first + together], strict=True))
            total += method.attribute(ends.contiguous(), starts.contiguous(), n_steps=STEPS_A_PIECE).sum(0)
        return self._in_cells(total)

    def saliency(self) -> Tensor:
        return self._in_cells(self._traced[INPUT].gradient[0].abs())

    def occlusion(self) -> Tensor:
        """In fp32, since one cell may move a confident margin by less than rounding does."""
        exact, side = self.exact, self.explainer.cell

        def support(inputs: Tensor) -> Tensor:
            margins, changed = self.lead.repeat(len(inputs)), (inputs != self.inputs).flatten(1).any(1)
            if changed.any():
                margins[changed] = torch.cat([exact.margins(part) for part in inputs[changed].split(exact.batch_size)])
            return margins

        window, together = (3, side, side), scaled_batch(OCCLUSIONS_AT_ONCE, self.inputs.shape[-1])
        drops = attr.Occlusion(support).attribute(
            self.inputs, window, window, self.emptied, perturbations_per_eval=together
        )
        return drops[0, 0, ::side, ::side].clone()  # a view would keep every pixel alive

    def grad_cam(self) -> Tensor:
        """Selvaraju et al. (2017): the positive part of the channels' sum, each weighted by its mean gradient."""
        site = self.explainer.cam_site
        assert site
        activation, gradient = (each[0] for each in self._traced[CAM])
        if "token" in site.axes:
            activation, gradient = (
                each[site.prefix_tokens :].T.unflatten(1, site.grid) for each in (activation, gradient)
            )
        return self._resized((activation * gradient.mean((1, 2), keepdim=True)).sum(0).relu())

    def gradient_rollout(self) -> Tensor:
        """Chefer, Gur and Wolf (2021): each layer adds the mean over heads of the positive attention × gradient."""
        layers = [self._traced[name] for name in self.explainer.patterns]
        site = self.passes.sites[self.explainer.patterns[0]]
        identity = torch.eye(layers[0].activation.shape[-1], device=self.inputs.device)
        steps = [identity + (pattern * gradient).relu().mean(1) for pattern, gradient in layers]
        assert site.grid
        return self._resized(rollout(self.explainer.model, steps)[0, site.prefix_tokens :].view(site.grid))

    @cached_property
    def decomposition(self) -> Decomposition:
        """LibraGrad's terms, whether or not they add up."""
        return decompose(self.explainer.model, self.inputs, self.answer, self.explainer.cell)

    def _libragrad_adds_up(self) -> bool:
        try:
            return self.decomposition.adds_up
        except (RuntimeError, TypeError) as error:  # what the rules cannot run must not cost the other maps
            if is_out_of_memory(error):
                raise
            return False

    def libragrad(self) -> Tensor:
        if not self._libragrad_adds_up():
            raise Unsuitable(
                f"LibraGrad has no rule for a part of {self.explainer.model.name}, so its terms do not add up to the "
                "output. Use another method."
            )
        return self.decomposition.map

    def _in_cells(self, by_pixel: Tensor) -> Tensor:
        return regions.in_cells(by_pixel.sum(0, keepdim=True), self.explainer.cell)[0]

    def _resized(self, coarse: Tensor) -> Tensor:
        across = math.ceil(self.inputs.shape[-1] / self.explainer.cell)
        return F.interpolate(coarse[None, None], (across, across), mode="bilinear")[0, 0]
