"""Sets whose images are rendered when they are first asked for."""

from collections.abc import Callable, Mapping, Set
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from probe.errors import Unsuitable
from probe.stimuli.options import CANVAS, Options
from probe.stimuli.pictures.pixels import TRANSFORMS, Pixels, greyscale
from probe.stimuli.scenes import asymmetric_objects, render_cache, rounded_objects, tracer
from probe.stimuli.scenes.layout import CAMERAS, Shot, Stand, draw_trials
from probe.stimuli.scenes.meshes import Solid, joined
from probe.stimuli.stimulus_set import ALL, Rows, StimulusSet
from probe.trial_table import box_columns, objects_shown

# Objects that would fill their whole place are made smaller, to look at home beside the others.
SIZES = {"apple": 0.8, "doughnut": 0.88, "mug": 0.92, "pumpkin": 0.95}


@cache
def built_in_solids() -> dict[str, Solid]:
    makers = {make.__name__: make for make in (*asymmetric_objects.MAKERS, *rounded_objects.MAKERS)}
    return {name.replace("_", "-"): Solid.of(joined(make()), SIZES.get(name, 1)) for name, make in makers.items()}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class SceneSet(StimulusSet):
    """Its table also describes each scene. `rotation` is the angle between the two objects, from 0 to 180°."""

    has_tiles: ClassVar[bool] = False

    solids: Mapping[str, Solid]
    grey: bool = False
    is_design: bool = False  # true of all its scenes, as they are loaded

    @classmethod
    def of(cls, name: str, solids: Callable[[], dict[str, Solid]], modifiers: Set[str], options: Options) -> Self:
        options.refuse(name, "objects", "object_size", "stroke")
        if impossible := modifiers - {"G", "same-rotation"}:
            raise Unsuitable(
                f"-{min(impossible)} needs flat objects on white, and {name} is rendered in 3D. Leave that ending out."
            )
        tracer.mitsuba()  # if it is missing, say so before any work
        made, canvas = solids(), options.canvas or CANVAS
        trials = draw_trials(list(made), "same-rotation" in modifiers, options.seed)
        whole = cls(name=name, trials=trials, canvas=canvas, solids=made, grey="G" in modifiers)
        return whole._with_boxes()

    @property
    def origins(self) -> dict[str, str]:
        return {name: self.solids[name].digest for name in self.object_ids}

    def prepare(self) -> None:
        render_cache.render_missing(self._shots(), self.name, announce=True)

    def images(self, rows: Rows = ALL) -> Pixels:
        images = self._rendered(rows, "image")
        return np.array([*map(greyscale, images)] if self.grey else images, np.uint8).reshape(-1, *self._sides, 3)

    def masks(self, rows: Rows = ALL) -> NDArray[np.bool_]:
        """[rows, 2, canvas, canvas]: True on the visible pixels of each object."""
        return np.array(self._rendered(rows, "masks"), bool).reshape(-1, 2, *self._sides)

    def tile(self, row: int, slot: str) -> Pixels:
        raise self._not_flat()

    def keys(self) -> frozenset[str]:
        raise Unsuitable(f"{self.name} is for testing only. Train on another set.")

    def trials_among(self, seen: Set[str]) -> NDArray[np.bool_]:
        known = [name for name, origin in self.origins.items() if origin in seen]
        return objects_shown(self.trials).isin(known).any(axis=1).to_numpy()

    def with_copy(self, transform: str = "identity") -> Self:
        """The same scene, camera and noise, with an object of a's kind in b's place, and turned as b was."""
        if transform != "identity" and transform in TRANSFORMS:
            raise self._not_flat()
        return self._copied(self._copy_trials(transform), transform)._with_boxes()

    def _with_trials(self, trials: pd.DataFrame, **changes: Any) -> Self:
        return replace(self, trials=trials, is_design=False, **changes)

    def _shuffled(self, rng: np.random.Generator) -> NDArray[np.intp]:
        """Round by round, so that objects stay balanced, and a larger sample reuses a smaller one's pictures."""
        rounds = self.trials["round"].to_numpy()
        return np.argsort(rng.permutation(rounds.max() + 1)[rounds], kind="stable")

    @property
    def _sides(self) -> tuple[int, int]:
        return self.canvas, self.canvas

    def _rendered(self, rows: Rows, layer: str) -> list[NDArray[Any]]:
        shots = self._shots(rows)
        render_cache.render_missing(shots, self.name)
        return [render_cache.read(shot, layer) for shot in shots]

    def _shots(self, rows: Rows = ALL) -> list[Shot]:
        return [
            Shot(
                tuple(
                    Stand(self.solids[row[f"object_{s}"]], row[f"table_x_{s}"], row[f"table_y_{s}"], row[f"turn_{s}"])
                    for s in "ab"
                ),
                CAMERAS[row["camera"]],
                row["table"],
                row["wall"],
                row["noise_seed"],
                self.canvas,
            )
            for row in self.trials.iloc[np.arange(len(self))[rows]].to_dict("records")
        ]

    def _with_boxes(self) -> Self:
        names = box_columns("a") + box_columns("b")
        boxes = np.array([[*shot.boxes()] for shot in self._shots()], np.int64).reshape(-1, len(names))
        return replace(self, trials=self.trials.assign(**dict(zip(names, boxes.T, strict=True))))

    def _not_flat(self) -> Unsuitable:
        return Unsuitable(
            f"The objects of {self.name} are part of a rendered scene, so they cannot be cut out, mirrored or "
            "rotated in the picture. Use a set of flat objects, such as SQU."
        )
