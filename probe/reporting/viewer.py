"""Pictures with maps over them: still ones, and the data of the attention viewer."""

import base64
import hashlib
import zlib
from collections.abc import Sequence
from importlib import resources
from itertools import chain, zip_longest
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from probe.analyses.result import Result
from probe.stimuli.pictures.pixels import Pixels

PAGE_BYTES = 14_500_000
PICTURE_BYTES = 150_000  # at most, for a view's own picture and markup
FOR, AGAINST, OPACITY = (230, 97, 0), (0, 114, 178), 0.72
SCRIPT = resources.files("probe.reporting").joinpath("templates/viewer.js").read_text(encoding="utf-8")
SCRIPT_HASH = base64.b64encode(hashlib.sha256(SCRIPT.encode()).digest()).decode()


class View(NamedTuple):
    caption: str
    picture: Pixels
    shape: tuple[int, ...]  # layers, heads, queries, patches
    start: tuple[int, int]  # layer, head
    data: str  # deflated: each query's peak in two bytes, then the levels


def overlaid(picture: Pixels, values: NDArray[Any]) -> Pixels:
    """Each map is scaled to its own largest magnitude."""
    rows, columns = (np.arange(side) * cells // side for side, cells in zip(picture.shape, values.shape, strict=False))
    strength = (values / max(abs(values).max(), 1e-30))[np.ix_(rows, columns)][..., None]
    tint = np.where(strength > 0, FOR, AGAINST)
    return (picture + OPACITY * abs(strength) * (tint - picture)).round().astype(np.uint8)


def views(results: Sequence[Result], room: float) -> dict[Result, list[View]]:
    """As many as fit in `room` bytes, taken from the results in turn."""
    kept: dict[Result, list[View]] = {result: [] for result in results}
    waiting = ([(result, *each) for each in _examples(result)] for result in kept)
    for result, viewer, number in filter(None, chain.from_iterable(zip_longest(*waiting))):
        pictures, levels, peaks = (
            result.arrays[f"{viewer.array}_{part}"][number] for part in ("pictures", "levels", "peaks")
        )
        content = np.rint(peaks * 0xFFFF).astype("<u2").tobytes() + levels.tobytes()
        packer = zlib.compressobj(strategy=zlib.Z_RLE)  # as small as the default on such data, and far quicker
        data = base64.b64encode(packer.compress(content) + packer.flush()).decode()
        if (size := len(data) + PICTURE_BYTES) <= room:
            room -= size
            kept[result].append(View(viewer.captions[number], pictures, levels.shape, viewer.start, data))
    return kept


def _examples(result: Result) -> list[tuple[Any, int]]:
    return [(viewer, number) for viewer in result.viewers for number in range(len(viewer.captions))]
