"""Balanced factorial sets: the same objects, at the same places, under every combination of levels.

"Same" is an object beside a transformed copy of itself, and "different" is that object beside another that is
transformed alike. Two objects p and q make a block, with four trials in each cell: (p, p), (p, q), (q, q) and (q, p).
Every tile and every position is therefore shown once under each label, and only the relation tells them apart.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from probe.arrays import Ints
from probe.errors import ProbeError, Unsuitable
from probe.randomness import random_stream
from probe.stimuli.composed import ComposedSet
from probe.stimuli.design import Design
from probe.stimuli.factorial_set import FactorialSet
from probe.stimuli.factors import Cell, Levels, checked, in_words
from probe.stimuli.layouts import centres, placement
from probe.stimuli.options import LIMITS, Options
from probe.stimuli.stimulus_set import StimulusSet
from probe.stimuli.transforms.poses import Pose, is_symmetric_under, posed, side_for
from probe.tasks import DIFFERENT, SAME
from probe.trial_table import box_columns

# The label, and which object of the pair is a and which is b. Trials with one object a share their positions.
BLOCK = ((SAME, 0, 0), (DIFFERENT, 0, 1), (SAME, 1, 1), (DIFFERENT, 1, 0))
MEANING = (
    "“Same” is an object beside a transformed copy, and “different” is that object beside another, transformed alike."
)
MOST_NAMED = 6


def crossed(pool: StimulusSet, factors: Mapping[str, Levels], trials: int | None = None, seed: int = 0) -> FactorialSet:
    """Every combination of the levels. `trials` counts the images of a split, and is by default the pool's count."""
    Options(trials=trials, seed=seed)  # refuses what is out of range
    levels = checked(factors)
    pool = as_pool(pool)
    block = len(BLOCK) * math.prod(map(len, levels.values()))
    if block > LIMITS["trials"][1]:
        raise ProbeError(f"These levels make {block // len(BLOCK):,} cells, which is too many. Use fewer.")
    wanted = trials or int(pool.trials["split"].value_counts().max())
    blocks = max(1, wanted // block)
    cells = [dict(zip(levels, combination, strict=True)) for combination in product(*levels.values())]
    design = " × ".join(f"{name} ({', '.join(f'{each:g}' for each in its)})" for name, its in levels.items())
    note = f"Crosses {design}, with {len(BLOCK) * blocks:,} images a cell in each split."
    if trials and blocks * block != trials:
        note += f" That is {blocks * block:,} and not {trials:,}, since a cell takes a multiple of {len(BLOCK)}."
    return in_cells(pool.noting(note), cells, blocks, seed, name=f"{pool.name}-crossed")


def as_pool(stimuli: StimulusSet) -> ComposedSet:
    """Refuses a set whose objects cannot be transformed and paired anew."""
    if isinstance(stimuli, FactorialSet):
        raise Unsuitable(f"{stimuli.name} is crossed already. Pass its pool, or break it down with --by.")
    if not isinstance(stimuli, ComposedSet) or stimuli.composition.drawn_at:
        raise Unsuitable(
            f"The objects of {stimuli.name} cannot be redrawn one by one. Use SQU, say, or a folder of objects."
        )
    stimuli.require_plain_pairs()
    return stimuli


def in_cells(pool: ComposedSet, cells: Sequence[Cell], blocks: int, seed: int, name: str) -> FactorialSet:
    """Any cells that name the same factors, with this many blocks in each split."""
    pairs = _pairs(pool, blocks, random_stream(seed, "crossed pairs"))
    shown = sorted({*pairs["object_a"], *pairs["object_b"]})
    poses = [pose_of(cell) for cell in cells]
    sides = {pose: side_of(pool, shown, pose, seed) for pose in dict.fromkeys([Pose(), *poses])}
    # Every cell leaves room for the largest, or the positions would differ with the level.
    largest = max(range(len(cells)), key=lambda number: sides[poses[number]])
    room = sides[Pose()], sides[poses[largest]]
    if not centres.fit(room, pool.canvas):
        raise Unsuitable(
            f"At {in_words(cells[largest])}, objects of {room[0]} and {room[1]} px do not fit on a {pool.canvas} px "
            f"canvas. Use smaller levels, or {centres.MORE_ROOM}."
        )
    places = _places(cells, room, pool.canvas, 2 * len(pairs), random_stream(seed, "crossed places"))

    tables = [
        _cell_table(pairs, cell, places[cell.get("distance")], (sides[Pose()], sides[pose]))
        for cell, pose in zip(cells, poses, strict=True)
    ]
    symmetric = _symmetric_objects(pool, shown, poses)
    if any(symmetric.values()):
        for table, pose in zip(tables, poses, strict=True):
            table["symmetric"] = table["object_b"].isin(symmetric[_orientation(pose)]).astype(int)
    trials = pd.concat(tables).sort_values("block", kind="stable", ignore_index=True)
    notes = (*pool.notes, MEANING, *_of_places(pool, cells, room), *_of_symmetry(symmetric, len(shown)))
    return FactorialSet(
        name=name,
        trials=pool.naming_copies(trials),
        canvas=pool.canvas,
        notes=notes,
        credit=pool.credit,
        paired_with_others=False,  # so that no suite pastes copies of its own, which the factors would not describe
        taken_from=pool.taken_from,
        pool=pool,
        seed=seed,
    )


def pose_of(cell: Cell) -> Pose:
    return Pose(**{factor: level for factor, level in cell.items() if factor in Pose._fields})


def side_of(pool: ComposedSet, names: Sequence[str], pose: Pose, seed: int) -> int:
    """One box for all the objects, so that it says nothing of which is in it."""
    return max(side_for(posed(pool.objects[name], pose, seed)) for name in names)


def _pairs(pool: ComposedSet, blocks: int, rng: np.random.Generator) -> pd.DataFrame:
    """A row for each block. They are the pool's own "different" pairs, so its rule for them holds."""
    if isinstance(pool, Design) and pool.is_design:
        pool = pool.redrawn(len(BLOCK) * blocks, rng)
    different = pool.trials[pool.trials["label"] == DIFFERENT]
    if different.empty:
        raise Unsuitable(f'{pool.name} has no "different" pairs to cross. Use a set that has both labels.')
    # Each pair of a drawn table shares an object with the next, so every other one shows each object once.
    parts = (part.iloc[::2] for _, part in different.groupby("split", sort=False))
    pairs = pd.concat([part.iloc[np.arange(blocks) % len(part)] for part in parts], ignore_index=True)
    return pairs[["split", "object_a", "object_b"]]


def _distances(cells: Sequence[Cell]) -> list[float]:
    return list(dict.fromkeys(cell["distance"] for cell in cells if "distance" in cell))


def _places(
    cells: Sequence[Cell], room: centres.Sides, canvas: int, count: int, rng: np.random.Generator
) -> dict[float | None, Ints]:
    """By distance, the centres of each layout."""
    if distances := _distances(cells):
        return dict(zip(distances, centres.apart(distances, room, canvas, count, rng), strict=True))
    return {None: centres.anywhere(room, canvas, count, rng)}


def _cell_table(pairs: pd.DataFrame, cell: Cell, places: Ints, sides: centres.Sides) -> pd.DataFrame:
    block, turn = np.divmod(np.arange(len(BLOCK) * len(pairs)), len(BLOCK))
    label, *members = np.array(BLOCK)[turn].T
    names, splits = pairs[["object_a", "object_b"]].to_numpy(), pairs["split"].to_numpy()[block]
    layout, words = 2 * block + members[0], in_words(cell)
    columns: dict[str, Any] = {
        "trial": [f"{split}-{number:05d}-{words}" for number, split in enumerate(splits)],
        "split": splits,
        "label": label,
        **cell,
        "block": block,
    }
    for i, (slot, side) in enumerate(zip("ab", sides, strict=True)):
        x, y = (places[layout, i] - side // 2).T
        columns[f"object_{slot}"] = names[block, members[i]]
        columns.update(zip(box_columns(slot), (x, y, side, side), strict=True))
    return pd.DataFrame(columns)


def _orientation(pose: Pose) -> Pose:
    return Pose(angle=pose.angle, mirrored=pose.mirrored)


def _symmetric_objects(pool: ComposedSet, names: Sequence[str], poses: Sequence[Pose]) -> dict[Pose, list[str]]:
    return {
        pose: [name for name in names if is_symmetric_under(pool.objects[name], pose)]
        for pose in dict.fromkeys(map(_orientation, poses))
    }


def _of_symmetry(symmetric: Mapping[Pose, Sequence[str]], objects: int) -> Iterator[str]:
    counts = []
    for pose, names in symmetric.items():
        if names:
            levels = {"angle": pose.angle, "mirrored": pose.mirrored}
            counts.append(f"{len(names):,} at {in_words({name: level for name, level in levels.items() if level})}")
    if counts:
        more = "; and others" if len(counts) > MOST_NAMED else ""
        yield (
            f"Of its {objects:,} objects, some look the same when turned or mirrored: "
            f"{'; '.join(counts[:MOST_NAMED])}{more}. The column symmetric marks their trials."
        )


def _of_places(pool: ComposedSet, cells: Sequence[Cell], room: centres.Sides) -> Iterator[str]:
    if pool.composition.place is not placement.anywhere:
        yield "Its objects are placed freely, and not on the patch grid."
    distances = _distances(cells)
    if distances and not centres.share_a_direction(distances, room, pool.canvas):
        yield "No direction has room for all the distances, so near pairs lie side by side and far ones diagonally."
