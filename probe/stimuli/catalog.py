"""From a name such as `SHA-G-flipped`, or a folder, to a stimulus set."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from functools import partial, reduce
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import TypeVar

import pandas as pd

from probe.console import say
from probe.errors import ProbeError, Unsuitable, unknown
from probe.files import StrPath
from probe.stimuli import pairing, pixels, placement
from probe.stimuli.composed import ComposedSet, Design
from probe.stimuli.finished_reader import holds_finished_stimuli, read_finished
from probe.stimuli.objects import Group, Object, distinct, split_in_proportion
from probe.stimuli.options import CANVAS, TRIALS, Options, flag, random_stream
from probe.stimuli.pictures import folder_objects
from probe.stimuli.scenes.mesh_files import find_meshes, read_meshes
from probe.stimuli.scenes.scene_set import SceneSet
from probe.stimuli.sources import SOURCES, Source
from probe.stimuli.squiggles import STROKE
from probe.stimuli.stimulus_set import StimulusSet

MODIFIERS = {
    "same-rotation": "photorealistic and folders of meshes only: both objects are turned alike",
    "G": "greyscale",
    "M": "masked: every pixel that is not white becomes grey",
    "flipped": '"different" is an object and its left-right mirror image',
    "aligned": "objects lie on the patch grid",
}
FORMS = {"G": pixels.greyscale, "M": pixels.masked}

# A generator is asked for this many objects for each one wanted before it is taken to have run dry.
_ATTEMPTS = 3

T = TypeVar("T")


def load(
    name: StrPath,
    *,
    objects: int | None = None,
    trials: int | None = None,
    object_size: int | None = None,
    canvas: int | None = None,
    stroke: float | None = None,
    seed: int = 0,
    data: StrPath | None = None,
) -> StimulusSet:
    """A built-in set, or a folder of object pictures, of meshes, or of finished stimuli.

    `trials` counts the images of each split. `data` is a folder to read instead of downloading.
    """
    options = Options(objects, trials, object_size, canvas, stroke, seed, Path(data) if data else None)
    base, modifiers = _parse(name)
    if isinstance(base, str):
        return _make("-".join([base, *modifiers]), SOURCES[base], modifiers, options)
    title = "-".join([Path(os.path.abspath(base)).name, *modifiers])  # noqa: PTH100 (a link keeps its own name)
    if find_meshes(base):
        note = "A reconstruction of the paper's photorealistic design, with the meshes of this folder."
        source = Source(description="", solids=partial(read_meshes, base), published=False, note=note)
        return _make(title, source, modifiers, options)
    if holds_finished_stimuli(base):
        if rearranged := [modifier for modifier in modifiers if modifier not in FORMS]:
            raise ProbeError(f"Finished stimuli cannot be {rearranged[0]}. Pass the folder of their objects.")
        finished = read_finished(base, title, tuple(FORMS[modifier] for modifier in modifiers), options)
        if "M" in modifiers and "table_x_a" in finished.trials:
            raise Unsuitable(f"-M needs objects on white, and {base} holds rendered scenes. Leave that ending out.")
        return finished
    source = Source(description="", pool=partial(folder_objects, base), objects=None, published=False)
    return _make(title, source, modifiers, options)


def locate(name: str, beside: Path) -> str:
    """A built-in name as it is; a folder's path as seen from `beside`."""
    stem, _ = _endings(name)[-1]
    return name if _normal(stem) in _BUILTINS else str((beside / Path(name).expanduser()).absolute())


def _endings(name: str) -> list[tuple[str, list[str]]]:
    """Each way to read the name as a stem and modifiers, from no modifier to all of them."""
    suffixes = {modifier.lower(): modifier for modifier in MODIFIERS}
    readings: list[tuple[str, list[str]]] = [(name, [])]
    while parts := re.fullmatch(f"(?ais)(.+)-({'|'.join(suffixes)})", readings[-1][0]):
        found = (suffixes[parts[2].lower()], *readings[-1][1])
        readings.append((parts[1], [each for each in MODIFIERS if each in found]))
    return readings


def _parse(name: StrPath) -> tuple[str | Path, list[str]]:
    """A built-in name or a folder, and the modifiers after it in their standard order."""
    readings = _endings(os.fspath(name))
    stem, modifiers = readings[-1]
    if isinstance(name, str) and _normal(stem) in _BUILTINS:
        if Path(name).is_dir():
            say(f"{name} is the built-in set. For the folder of that name, write .{os.sep}{name}.")
        return _BUILTINS[_normal(stem)], modifiers
    for stem, modifiers in readings:
        if stem and (folder := Path(stem).expanduser()).is_dir():
            return folder, modifiers
    if Path(name).is_file():
        raise ProbeError(f"{name} is a file. A stimulus set is a built-in name or a folder.")
    raise unknown("stimulus set or folder", os.fspath(name), SOURCES, "`probe list` shows the sets.")


def _normal(name: str) -> str:
    return re.sub(r"[-_ ]", "", name.lower()).replace("color", "colour")


_BUILTINS = {_normal(name): name for name in SOURCES}


def _make(name: str, source: Source, modifiers: Sequence[str], options: Options) -> StimulusSet:
    if not source.solids:
        if "same-rotation" in modifiers:
            raise ProbeError(f"The objects of {name} are flat. -same-rotation is for photorealistic and for meshes.")
        return _compose(name, source, modifiers, options)
    scenes = SceneSet.of(name, source.solids, set(modifiers), options)
    if (options.trials or 0) > len(scenes):
        raise ProbeError(f"{name} has {len(scenes):,} images. Lower --trials.")
    notes = _notes(source, options, len(scenes.solids), symmetric=0)
    comparable = source.published and not scenes.grey and scenes.canvas == CANVAS
    return replace(scenes, notes=notes, comparable=comparable).sample(options.trials or len(scenes), options.seed)


def _compose(name: str, source: Source, modifiers: Sequence[str], options: Options) -> ComposedSet:
    design = _design(name, source, modifiers, options)
    size, canvas = options.object_size or source.object_size, options.canvas or CANVAS
    wanted = options.objects or source.objects
    flipped = design.rule is pairing.mirror_image
    symmetric: set[str] = set()

    def formed(member: Object) -> Object:
        return replace(member, tile=reduce(lambda tile, form: form(tile), design.forms, member.tile))

    def usable(member: Object) -> bool:
        if flipped and pixels.is_symmetric(member.tile, "mirrored"):
            symmetric.add(member.id)
        return member.id not in symmetric

    if source.pool:
        candidates = filter(usable, map(formed, _bounded(source.pool(options, size), wanted, source)))
        # In a flipped set an object brings its mirror image along, so that must not be in another split.
        pool = distinct(candidates, attrgetter("family" if flipped else "content"), wanted)
        groups = {split: [part] for split, part in split_in_proportion(pool, design.least_objects).items()}
    else:
        assert source.pairs
        assert wanted
        pairs = (tuple(map(formed, pair)) for pair in _bounded(source.pairs(options, size), wanted, source))
        groups = {"test": _distinct_pairs(pairs, usable, wanted)}

    stimuli = ComposedSet(
        name=name,
        trials=pd.DataFrame(),
        canvas=canvas,
        credit=source.credit,
        design=design,
        groups=groups,
        paired_with_others=design.rule in (pairing.any_other, pairing.unlike_in_every_feature),
        comparable=(source.published or source.pairs is not None)
        and (size, canvas, options.stroke or STROKE) == (source.object_size, CANVAS, STROKE),
    )
    count = len(stimuli.objects)
    if count < (options.objects or design.least_objects):
        remedy = "Lower --objects." if count >= design.least_objects else "Use more varied objects."
        kind = "distinct, asymmetric" if flipped else "distinct"
        needed = options.objects or design.least_objects
        raise Unsuitable(f"{name} has {count:,} {kind} object{'s' * (count != 1)}; {needed:,} are needed. {remedy}")
    notes = _notes(source, options, count, len(symmetric))
    return replace(stimuli, notes=notes).redrawn(options.trials or TRIALS, random_stream(options.seed, "trials"))


def _design(name: str, source: Source, modifiers: Sequence[str], options: Options) -> Design:
    design = replace(source.design, forms=tuple(FORMS[key] for key in modifiers if key in FORMS))
    if not source.has_stroke:
        options.refuse(name, "stroke")
    if source.pairs and (options.objects or 0) % 2:
        raise ProbeError(f"The objects of {name} come in pairs. Give --objects an even number.")
    if design.drawn_at:
        options.refuse(name, "object_size")
        if "aligned" in modifiers or (options.canvas or CANVAS) < design.drawn_at:
            raise ProbeError(
                f"{name} is drawn at {design.drawn_at} px and enlarged, so it can be neither aligned nor smaller."
            )
    if "flipped" in modifiers:
        if design.rule in (pairing.as_given, pairing.match_to_sample):
            raise ProbeError(f'{name} cannot be flipped, since it gives "different" a meaning of its own.')
        design = replace(design, rule=pairing.mirror_image)
    if "aligned" in modifiers and design.place is placement.anywhere:
        design = replace(design, place=placement.aligned)
    if not design.drawn_at:
        placement.check_room(design.place, options.object_size or source.object_size, options.canvas or CANVAS)
    return design


def _bounded(items: Iterator[T], wanted: int | None, source: Source) -> Iterator[T]:
    endless = wanted and source.objects and not source.download
    return islice(items, max(_ATTEMPTS * wanted, 300)) if wanted and endless else items


def _distinct_pairs(pairs: Iterable[Group], usable: Callable[[Object], bool], wanted: int) -> list[Group]:
    """Pairs until they hold `wanted` objects. Objects that look the same become one."""
    by_content: dict[str, Object] = {}
    kept = []
    for pair in pairs:
        contents = {member.content: member for member in pair}
        if len(contents) == len(pair) and len(by_content) + len(contents.keys() - by_content) <= wanted:
            members = tuple(by_content.setdefault(key, member) for key, member in contents.items() if usable(member))
            kept += [members] if members else []
        if len(by_content) == wanted:
            break
    return kept


def _notes(source: Source, options: Options, count: int, symmetric: int) -> tuple[str, ...]:
    notes = [source.note] if source.note else []
    if source.published and source.objects and count < source.objects:
        notes.append(f"A subset: {count:,} objects, where the published set has {source.objects:,}.")
    if symmetric:
        notes.append(f"{symmetric:,} objects that are their own mirror image are left out.")
    changed = [name for name in ("object_size", "canvas", "stroke", "seed") if getattr(options, name)]
    if changed:
        notes.append(f"Made with {' '.join(f'{flag(name)} {getattr(options, name):g}' for name in changed)}.")
    return tuple(notes)
