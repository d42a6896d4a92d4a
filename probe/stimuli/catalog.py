"""From a name such as `SHA-G-flipped`, or a folder, to a stimulus set."""

import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import islice
from operator import attrgetter
from pathlib import Path
from typing import Any

import pandas as pd

from probe.console import say
from probe.errors import ProbeError, Unsuitable, unknown
from probe.files import StrPath
from probe.randomness import random_stream
from probe.stimuli.composed import Composition
from probe.stimuli.design import Design
from probe.stimuli.folders.class_reader import read_classes
from probe.stimuli.folders.image_folder import FinishedSet
from probe.stimuli.folders.object_folder import folder_objects, masked_tile, with_copies_marked
from probe.stimuli.folders.reader import holds_finished_stimuli, read_finished, task_of
from probe.stimuli.layouts import pairing, placement, quarters
from probe.stimuli.objects import Group, Object, distinct, split_in_proportion, with_their_copies
from probe.stimuli.options import CANVAS, OBJECTS, TRIALS, NotApplicable, Options, as_hold_out, flag
from probe.stimuli.pictures import pixels
from probe.stimuli.scenes.mesh_files import find_meshes, read_meshes
from probe.stimuli.scenes.scene_set import SceneSet
from probe.stimuli.sources.built_in import SOURCES, Source
from probe.stimuli.sources.squiggles import STROKE
from probe.stimuli.stimulus_set import StimulusSet
from probe.tasks import ODD_ONE_OUT, SAME_DIFFERENT, TASKS, Task, as_task, asks_for_classes

MODIFIERS = {
    "same-rotation": "photorealistic and folders of meshes only: both objects are turned alike",
    "G": "greyscale",
    "M": "masked: every pixel that is not white becomes grey",
    "flipped": '"different", or the odd one, is the object’s left-right mirror image',
    "aligned": "objects lie on the patch grid",
}
# Endings with a number, as in SQU-stroke4, set an option for that one set: its name, and its type.
NUMBERED: dict[str, tuple[str, type]] = {"size": ("object_size", int), "stroke": ("stroke", float)}
_NUMBERED_ENDING = r"size\d{1,4}|stroke\d{1,2}(?:\.\d+)?"
FORMS = {"G": pixels.greyscale, "M": pixels.masked}

# A generator is asked for this many objects for each one wanted before it is taken to have run dry.
_ATTEMPTS = 3
_COPIES_NAMED = 5
_FIXED_RULES = (pairing.as_given, pairing.match_to_sample)  # whose "different" is not just two objects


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
    task: Task | str | None = None,
    default_task: Task = SAME_DIFFERENT,
    hold_out: str | None = None,
    default_trials: int = TRIALS,
) -> StimulusSet:
    """A built-in set, or a folder of object pictures, of meshes, or of finished stimuli.

    `trials` counts the images of each split. `data` is a folder to read instead of downloading. A pool of objects
    is shown as same-different pairs, or under the `task` "odd-one-out". With any other task, a folder holds finished
    stimuli whose labels are its choices. `default_task` does the same, but gives way where the set cannot have it.

    Under "classify", the choices are the folder's own classes. `hold_out="images"` lets the objects of finished
    stimuli recur in training and test. `default_trials` is `trials` for a design alone, and leaves a folder whole.
    """
    folder = Path(data) if data else None
    options = Options(objects, trials, object_size, canvas, stroke, seed, folder, default_trials=default_trials)
    if hold_out is not None and as_hold_out(hold_out) == "images":
        options = replace(options, hold_out="images")
    base, modifiers = _parse(name)
    options = replace(options, **_options_among(modifiers))
    finds_classes = asks_for_classes(task)
    asked = as_task(task) if task and not finds_classes else None
    if isinstance(base, str):
        if finds_classes:
            raise Unsuitable(
                f"{base} is a set of pairs, and classify needs a folder of classes. Pass one as --stimuli."
            )
        if asked and asked not in TASKS.values():
            asked.require(SAME_DIFFERENT, base)
        usual = default_task if default_task in TASKS.values() else SAME_DIFFERENT
        return _make("-".join([base, *modifiers]), SOURCES[base], modifiers, options, asked or usual)
    title = "-".join([Path(os.path.abspath(base)).name, *modifiers])  # noqa: PTH100 (a link keeps its own name)
    if not (finds_classes or (asked and asked.classifies)):  # classes are matched by name, even those of an export
        asked = task_of(base, asked, default_task)
    if asked is None or asked.classifies:
        return _finished(partial(read_classes, base, title, modifiers, asked, options), base, modifiers)
    if asked in TASKS.values() and find_meshes(base):
        note = "A reconstruction of the paper's photorealistic design, with the meshes of this folder."
        source = Source(description="", solids=partial(read_meshes, base), published=False, note=note)
        return _make(title, source, modifiers, options, asked)
    if holds_finished_stimuli(base, asked):
        return _finished(partial(read_finished, base, title, modifiers, asked, options), base, modifiers)
    source = Source(description="", pool=partial(folder_objects, base), objects=None, published=False)
    return _make(title, source, modifiers, options, asked)


def load_with_what_applies(name: StrPath, options: Mapping[str, Any]) -> StimulusSet:
    """For options that are meant for several sets. Each set's notes say which it was made with."""
    try:
        return load(name, **options)
    except NotApplicable as error:
        if options.get(error.option) is None:  # the name itself asks for it
            raise
        return load_with_what_applies(name, {**options, error.option: None})


def _finished(read: Callable[[], FinishedSet], folder: Path, modifiers: Sequence[str]) -> FinishedSet:
    if rearranged := [modifier for modifier in modifiers if modifier not in FORMS]:
        raise ProbeError(f"Finished stimuli cannot be {rearranged[0]}. Pass the folder of their objects.")
    finished = read()
    if finished.masked:
        if "table_x_a" in finished.trials:
            raise Unsuitable(f"-M needs a plain ground, and {folder} holds rendered scenes. Leave that ending out.")
        finished.sample(8).thumbnails(1)  # refuses pictures without a plain ground now, rather than in a run
    return finished


def require_known(name: StrPath) -> None:
    """Without loading it."""
    _parse(name)


def locate(name: str, beside: Path) -> str:
    """A built-in name as it is; a folder's path as seen from `beside`."""
    stem, _ = _endings(name)[-1]
    return name if _normal(stem) in _BUILTINS else str((beside / Path(name).expanduser()).absolute())


def _endings(name: str) -> list[tuple[str, list[str]]]:
    """Each way to read the name as a stem and modifiers, from no modifier to all of them."""
    suffixes = {modifier.lower(): modifier for modifier in MODIFIERS}
    readings: list[tuple[str, list[str]]] = [(name, [])]
    while parts := re.fullmatch(f"(?ais)(.+)-({'|'.join(suffixes)}|{_NUMBERED_ENDING})", readings[-1][0]):
        ending = parts[2].lower()
        found = {suffixes.get(ending, ending), *readings[-1][1]}
        readings.append((parts[1], [each for each in MODIFIERS if each in found] + sorted(found - MODIFIERS.keys())))
    return readings


def _options_among(modifiers: Sequence[str]) -> dict[str, Any]:
    options = {}
    for word, (option, kind) in NUMBERED.items():
        endings = [each for each in modifiers if each.startswith(word)]
        if len(endings) > 1:
            raise ProbeError(f"The endings -{endings[0]} and -{endings[1]} contradict each other. Keep one.")
        if endings:
            options[option] = kind(endings[0].removeprefix(word))
    return options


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


def _make(name: str, source: Source, modifiers: Sequence[str], options: Options, task: Task) -> StimulusSet:
    options.refuse(name, "hold_out")
    if task == ODD_ONE_OUT and (source.solids or source.composition.rule in _FIXED_RULES):
        kind = "rendered scenes of two objects" if source.solids else "pairs with a meaning of their own"
        raise Unsuitable(f"{name} has {kind}, so it has no odd-one-out form. Use SQU, say, or a folder of objects.")
    if not source.solids:
        if "same-rotation" in modifiers:
            raise ProbeError(f"The objects of {name} are flat. -same-rotation is for photorealistic and for meshes.")
        return _compose(name, source, modifiers, options, task)
    scenes = SceneSet.of(name, source.solids, set(modifiers), options)
    if (options.trials or 0) > len(scenes):
        raise ProbeError(f"{name} has {len(scenes):,} images. Lower --trials.")
    notes = _notes(source, options, len(scenes.solids), symmetric=0)
    comparable = source.published and not scenes.grey and scenes.canvas == CANVAS
    chosen = replace(scenes, notes=notes, comparable=comparable).sample(options.trials or len(scenes), options.seed)
    return replace(chosen, is_design=True)


def _compose(name: str, source: Source, modifiers: Sequence[str], options: Options, task: Task) -> Design:
    composition = _composition(name, source, modifiers, options, task)
    size, canvas = options.object_size or source.object_size, options.canvas or CANVAS
    wanted = options.objects or source.objects
    flipped = composition.rule is pairing.mirror_image
    symmetric: set[str] = set()

    def formed(member: Object) -> Object:
        for form in composition.forms:
            member = replace(member, tile=masked_tile(member) if form is pixels.masked else form(member.tile))
        return member

    def usable(member: Object) -> bool:
        if flipped and pixels.is_symmetric(member.tile, "mirrored"):
            symmetric.add(member.id)
        return member.id not in symmetric

    if source.pool:
        candidates = filter(usable, map(formed, _bounded(source.pool(options, size), wanted, source)))
        # In a flipped set an object brings its mirror image along, so that must not be in another split.
        pool = distinct(candidates, attrgetter("family" if flipped else "content"), wanted)
        if not source.published:  # a published set is split as it was published
            pool = with_copies_marked(pool)
        groups = {split: [part] for split, part in split_in_proportion(pool, composition.least_objects).items()}
    else:
        assert source.pairs
        assert wanted
        pairs = (tuple(map(formed, pair)) for pair in _bounded(source.pairs(options, size), wanted, source))
        groups = {"test": _distinct_pairs(pairs, usable, wanted)}

    has_more = source.endless and not (options.objects or options.first)
    further = replace(options, first=_ATTEMPTS * OBJECTS)
    stimuli = Design(
        name=name,
        trials=pd.DataFrame(),
        canvas=canvas,
        task=task,
        credit=source.credit,
        composition=composition,
        at_published_size=wanted == source.objects and (options.trials or TRIALS) == TRIALS,
        beyond_exports=partial(_compose, name, source, modifiers, further, task) if has_more else None,
        groups=groups,
        paired_with_others=composition.rule in (pairing.any_other, pairing.unlike_in_every_feature),
        comparable=task == SAME_DIFFERENT
        and (source.published or source.pairs is not None)
        and (size, canvas, options.stroke or STROKE) == (source.object_size, CANVAS, STROKE),
    )
    count = len(stimuli.objects)
    if count < (options.objects or composition.least_objects):
        remedy = "Lower --objects." if count >= composition.least_objects else "Use more varied objects."
        kind = "distinct, asymmetric" if flipped else "distinct"
        needed = options.objects or composition.least_objects
        noun = "object" if count == 1 else "objects"
        raise Unsuitable(f"{name} has {count:,} {kind} {noun}; {needed:,} are needed. {remedy}")
    if task == ODD_ONE_OUT and composition.drawn_at:
        _require_small_figures(stimuli, composition.drawn_at)
    notes = _notes(source, options, count, len(symmetric)) + _copies_in_words(name, stimuli.objects.values())
    trials = options.trials or options.default_trials
    return replace(stimuli, notes=notes).redrawn(trials, random_stream(options.seed, "trials"))


def _require_small_figures(stimuli: Design, drawn_at: int) -> None:
    """Of all of them, or whether the set could be used would depend on the draw."""
    if any(2 * max(member.tile.shape[:2]) > drawn_at for member in stimuli.objects.values()):
        raise Unsuitable(
            f"Some figures of {stimuli.name} are too large for a quarter of the canvas, so it has no odd-one-out form. "
            "Use another set."
        )


def _composition(name: str, source: Source, modifiers: Sequence[str], options: Options, task: Task) -> Composition:
    composition = replace(source.composition, forms=tuple(FORMS[key] for key in modifiers if key in FORMS))
    if not source.has_stroke:
        options.refuse(name, "stroke")
    if source.pairs and (options.objects or 0) % 2:
        raise ProbeError(f"The objects of {name} come in pairs. Give --objects an even number.")
    if composition.drawn_at:
        options.refuse(name, "object_size")
        if "aligned" in modifiers or (options.canvas or CANVAS) < composition.drawn_at:
            raise ProbeError(
                f"{name} is drawn at {composition.drawn_at} px and enlarged, so it can be neither aligned nor smaller."
            )
    if "flipped" in modifiers:
        if composition.rule in _FIXED_RULES:
            raise ProbeError(f'{name} cannot be flipped, since it gives "different" a meaning of its own.')
        composition = replace(composition, rule=pairing.mirror_image)
    if "aligned" in modifiers and composition.place is placement.anywhere:
        composition = replace(composition, place=placement.aligned)
    if task == ODD_ONE_OUT:
        is_aligned = composition.place is placement.aligned
        composition = replace(composition, place=quarters.aligned if is_aligned else quarters.anywhere)
    if not composition.drawn_at:
        placement.check_room(composition.place, options.object_size or source.object_size, options.canvas or CANVAS)
    return composition


def _bounded[T](items: Iterator[T], wanted: int | None, source: Source) -> Iterator[T]:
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
    if options.first:
        notes.append(f"A model’s training is partly unknown, so these objects lie beyond the {OBJECTS:,} of an export.")
    return tuple(notes)


def _copies_in_words(name: str, objects: Iterable[Object]) -> tuple[str, ...]:
    kinds = sorted(sorted(member.id for member in kind) for kind in with_their_copies(objects) if len(kind) > 1)
    if not kinds:
        return ()
    named = "; ".join(", ".join(kind[:_COPIES_NAMED]) for kind in kinds[:_COPIES_NAMED])
    note = (
        f"{sum(map(len, kinds)):,} pictures seem to be copies of each other, such as {named}. Copies share a split and "
        "count as one object. The copy_of_ columns of the trials name them all."
    )
    say(f"{name}: {note}")
    return (note,)
