"""The batches of a run, made on the training device. A batch depends only on the seed, the earlier run and its step."""

import math
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from probe.models.model import Model
from probe.models.running.inputs import resize
from probe.randomness import random_stream
from probe.stimuli import ComposedSet, StimulusSet
from probe.stimuli.augmented_trials import variations
from probe.stimuli.options import TRIALS
from probe.stimuli.pictures.pixels import WHITE
from probe.tasks import ODD_ONE_OUT
from probe.training import curriculum, sketch, token_dropping
from probe.training.recipe import Recipe

# Images are made a block of steps at a time, since counting their ink makes the host wait for the device.
GPU_BLOCK_PIXELS = 2048 * 224**2
HOST_PIXELS = 256 * 224**2  # of the images that a thread makes at a time
DEVICE_MEMORY_SHARE = 0.2

Painter = Callable[[Tensor], Tensor]
"""Rows of a set -> uint8 [rows, canvas, canvas, 3] on the device."""


class Batch(NamedTuple):
    labels: Tensor
    # Whole pictures; or the fields of `token_dropping.Kept`, and perhaps those of `sketch.Targets`.
    inputs: tuple[Tensor, ...]


class Draw(NamedTuple):
    """The trials of some steps, in the order in which they are shown."""

    paint: Painter
    labels: Tensor
    order: Tensor
    boxes: Tensor | None  # on the model's input, if anything needs them


@dataclass
class Feed:
    stimuli: StimulusSet
    model: Model
    recipe: Recipe
    seed: int

    @cached_property
    def steps_per_epoch(self) -> int:
        trials = TRIALS if self.recipe.fresh_trials else len(self.stimuli)
        return math.ceil(trials / self.recipe.batch_size)

    @property
    def steps(self) -> int:
        return self.recipe.steps or (self.recipe.epochs or 0) * self.steps_per_epoch

    @property
    def steps_per_draw(self) -> int:
        """An epoch, unless every trial has figures of its own, which take too long to draw so far ahead."""
        return 1 if self.recipe.meaning and self.recipe.fresh_trials else self.steps_per_epoch

    @property
    def _starts_with_lone_objects(self) -> bool:
        return self.stimuli.task == ODD_ONE_OUT and self.recipe.fresh_trials and isinstance(self.stimuli, ComposedSet)

    def batches(self, first_step: int) -> Iterator[Batch]:
        """Endless. The next trials are drawn while these train."""
        size = self.recipe.batch_size
        steps_at_once = GPU_BLOCK_PIXELS // (size * self.model.preprocessing.size**2)
        block = size * (max(1, steps_at_once) if self.model.runtime.device.type == "cuda" else 1)
        number, skipped = divmod(first_step, self.steps_per_draw)
        with ThreadPoolExecutor(1) as background:
            coming = background.submit(self._draw, number)
            while True:
                draw, coming = coming.result(), background.submit(self._draw, number + 1)
                for start in range(skipped * size, len(draw.order), block):
                    step = number * self.steps_per_draw + start // size
                    yield from self._block(draw, draw.order[start : start + block], step)
                number, skipped = number + 1, 0

    def _stream(self, purpose: str, number: int) -> np.random.Generator:
        """Training on from a checkpoint must not repeat its batches, even with the same seed."""
        earlier = [self.model.training.run_key] if self.model.training else []
        return random_stream(self.seed, purpose, number, *earlier)

    def _draw(self, number: int) -> Draw:
        rng, device = self._stream("epoch", number), self.model.runtime.device
        if self.recipe.fresh_trials:
            count = self.steps_per_draw * self.recipe.batch_size
            stimuli = trials_of(self.stimuli, self.recipe, count, rng, curriculum.easy_share(number, self.steps))
            paint = painter(stimuli, device)
        else:
            stimuli, paint = self._fixed
        labels, order = stimuli.trials["label"].to_numpy(np.int64), rng.permutation(len(stimuli))
        scale = self.model.preprocessing.size / stimuli.canvas
        needs_boxes = self.recipe.sketch_weight or self._starts_with_lone_objects
        boxes = torch.tensor(stimuli.boxes, device=device) * scale if needs_boxes else None
        return Draw(paint, torch.tensor(labels, device=device), torch.tensor(order, device=device), boxes)

    @cached_property
    def _fixed(self) -> tuple[StimulusSet, Painter]:
        stimuli = self.stimuli
        if self.recipe.meaning:
            stimuli = trials_of(stimuli, self.recipe, len(stimuli), random_stream(0, "fixed variations"))
        return stimuli, painter(stimuli, self.model.runtime.device)

    def _pictures(self, draw: Draw, rows: Tensor) -> Tensor:
        """At the model's input size. Those of a larger canvas are made and shrunk a few at a time."""
        side = self.model.preprocessing.size
        if self.stimuli.canvas <= side:
            return resize(draw.paint(rows), side)
        at_once = max(1, HOST_PIXELS // self.stimuli.canvas**2)
        return torch.cat([resize(draw.paint(some), side) for some in rows.split(at_once)])

    def _with_lone_objects(self, pictures: Tensor, draw: Draw, rows: Tensor, first_step: int) -> Tensor:
        """The first trials of each batch lose their three copies, as many as the curriculum asks for."""
        assert draw.boxes is not None
        size, device = self.recipe.batch_size, pictures.device
        batch, place = np.divmod(np.arange(len(rows)), size)
        shares = np.array([curriculum.lone_share(first_step + each, self.steps) for each in range(batch[-1] + 1)])
        is_lone = torch.tensor(place < shares[batch] * size, device=device)

        starts, sizes = draw.boxes[rows, draw.labels[rows], :, None].chunk(2, dim=1)
        pixels = torch.arange(pictures.shape[1], device=device) + 0.5
        in_columns, in_rows = ((pixels > starts) & (pixels < starts + sizes)).unbind(1)
        outside = ~(in_rows[:, :, None] & in_columns[:, None, :])
        return pictures.masked_fill((outside & is_lone[:, None, None])[..., None], WHITE)

    def _block(self, draw: Draw, rows: Tensor, first_step: int) -> Iterator[Batch]:
        size, device = self.recipe.batch_size, self.model.runtime.device
        pictures = self._pictures(draw, rows)
        if self._starts_with_lone_objects and curriculum.lone_share(first_step, self.steps):
            pictures = self._with_lone_objects(pictures, draw, rows, first_step)
        labels = draw.labels[rows].split(size)
        if not self.recipe.drop_blank_patches:
            yield from map(Batch, labels, zip(pictures.split(size)), strict=False)
            return
        vit: Any = self.model.backbone
        patch, most_blanks = vit.patch_embed.patch_size[0], self.recipe.blank_patches
        patches, has_ink = token_dropping.cut(pictures, patch)
        total = has_ink.shape[1]
        streams = (self._stream("blanks", first_step + i) for i in range(len(labels)))
        lots = torch.from_numpy(np.stack([rng.random((size, total), np.float32) for rng in streams])).to(device)
        amounts = has_ink.sum(1).tolist()
        for i, some in enumerate(labels):
            part = slice(i * size, (i + 1) * size)
            count = token_dropping.kept_count(max(amounts[part]), total, vit.num_prefix_tokens, device)
            kept = token_dropping.keep(patches[part], has_ink[part], lots[i, : len(some)], count, most_blanks)
            if draw.boxes is None or not self.recipe.sketch_weight:
                yield Batch(some, kept)
            else:
                values, shares = sketch.targets(pictures[part], draw.boxes[rows[part]], kept.positions, patch)
                yield Batch(some, (*kept, values, shares * curriculum.sketch_share(first_step + i, self.steps)))


def trials_of(
    stimuli: StimulusSet, recipe: Recipe, count: int, rng: np.random.Generator, easy: float = 0
) -> StimulusSet:
    """New trials of these objects, in the recipe's meaning of "same"."""
    if not recipe.meaning:
        return stimuli.sample(count, rng)
    assert isinstance(stimuli, ComposedSet)
    return variations(stimuli, recipe.meaning, count, rng, easy)


def painter(stimuli: StimulusSet, device: torch.device) -> Painter:
    """On a GPU, paste the objects there, or keep the images there. A CPU is fastest with the set's own code."""
    if device.type == "cuda":
        if isinstance(stimuli, ComposedSet) and _pastes_equal_squares(stimuli):
            return pasting_painter(stimuli, device)
        if len(stimuli) * stimuli.canvas**2 * 3 < DEVICE_MEMORY_SHARE * torch.cuda.mem_get_info(device)[1]:
            at_once = max(1, HOST_PIXELS // stimuli.canvas**2)
            chunks = (slice(start, start + at_once) for start in range(0, len(stimuli), at_once))
            with ThreadPoolExecutor() as pool:
                held = torch.cat([torch.from_numpy(part).to(device) for part in pool.map(stimuli.images, chunks)])
            return lambda rows: held[rows]
    return lambda rows: torch.from_numpy(stimuli.images(rows.cpu().numpy())).to(device)


def _pastes_equal_squares(stimuli: ComposedSet) -> bool:
    return (
        stimuli.composition.only_pastes and len({side for tile in stimuli.layout.tiles for side in tile.shape[:2]}) == 1
    )


def pasting_painter(stimuli: ComposedSet, device: torch.device) -> Painter:
    layout, side = stimuli.layout, stimuli.canvas
    tiles, which, corners = (
        torch.from_numpy(part).to(device) for part in (np.stack(layout.tiles), layout.which, layout.corners)
    )
    span = torch.arange(tiles.shape[1], device=device)

    def paint(rows: Tensor) -> Tensor:
        pictures = torch.full((len(rows), side, side, 3), WHITE, dtype=torch.uint8, device=device)
        x, y = corners[rows, :, :, None, None].unbind(2)
        image = torch.arange(len(rows), device=device)[:, None, None, None]
        pictures[image, y + span[:, None], x + span] = tiles[which[rows]]
        return pictures

    return paint
