"""The built-in sources of objects. Adding a set is adding an entry here."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from probe.stimuli.composed import Composition
from probe.stimuli.layouts import pairing, placement
from probe.stimuli.objects import Group, Object
from probe.stimuli.options import OBJECT_SIZE, OBJECTS, Options
from probe.stimuli.scenes.meshes import Solid
from probe.stimuli.scenes.scene_set import built_in_solids
from probe.stimuli.sources import boss, downloads, lepori, puebla
from probe.stimuli.sources.noise import noise_squares
from probe.stimuli.sources.shapes import DISSOCIATIONS, dissociation_pairs, shapes
from probe.stimuli.sources.squiggles import squiggles


@dataclass(frozen=True, kw_only=True)
class Source:
    """Gives a `pool`, which is split by object, or, for testing only, fixed `pairs` or `solids` to render."""

    description: str
    pool: Callable[[Options, int], Iterator[Object]] | None = None
    pairs: Callable[[Options, int], Iterator[Group]] | None = None
    solids: Callable[[], dict[str, Solid]] | None = None
    composition: Composition = field(default_factory=Composition)
    objects: int | None = OBJECTS  # how many to take by default; None is all
    published: bool = True  # whether `objects` is the size of a published set
    object_size: int = OBJECT_SIZE
    has_stroke: bool = False
    endless: bool = False  # whether its pool can start at `Options.first`
    note: str = ""
    credit: str = ""
    download: Callable[[Path | None], bool] | None = None  # for outside data: whether it is at hand


_SHA_NOTE = "A reconstruction: its shapes and textures are generated, and are not the paper's."
_LEPORI_NOTE = "A reconstruction of the set of Lepori et al. (2024), with shapes and colours of its own."

SOURCES = {
    "SQU": Source(
        description="Jagged closed contours, after Fleuret et al.", pool=squiggles, has_stroke=True, endless=True
    ),
    "ALPH": Source(
        description="Handwritten Omniglot characters",
        pool=downloads.OMNIGLOT.objects,
        download=downloads.OMNIGLOT.is_at_hand,
        credit="Omniglot: Lake, Salakhutdinov and Tenenbaum (2015), MIT licence.",
    ),
    "SHA": Source(
        description="Coloured, textured shapes (a reconstruction)",
        pool=shapes,
        endless=True,
        composition=Composition(pairing.unlike_in_every_feature),
        note=_SHA_NOTE,
    ),
    "NAT": Source(
        description="Photographs of objects, from Brady et al.",
        pool=downloads.BRADY.objects,
        download=downloads.BRADY.is_at_hand,
        credit="Photographs: Brady, Konkle, Alvarez and Oliva (2008). They carry no licence to republish.",
    ),
    boss.NAME: Source(
        description="36 photographs of objects, from the Bank of Standardized Stimuli",
        pool=boss.photographs,
        download=boss.is_at_hand,
        objects=None,
        published=False,
        note="These photographs are not the paper's NAT.",
        credit=boss.CREDIT,
    ),
    "NOISE": Source(description="Squares of Gaussian noise", pool=noise_squares, endless=True),
    "LEPORI": Source(
        description="16 shapes × 16 colours on the patch grid, with pixel noise (a reconstruction)",
        pool=lepori.shapes_and_colours,
        composition=Composition(place=placement.aligned, noise=lepori.NOISE),
        objects=256,
        object_size=32,
        note=_LEPORI_NOTE,
    ),
    "RMTS": Source(
        description="Relational match-to-sample: do two LEPORI pairs show the same relation?",
        pool=lepori.shapes_and_colours,
        composition=Composition(
            pairing.match_to_sample, placement.sample_and_display, least_objects=4, noise=lepori.NOISE
        ),
        objects=256,
        object_size=32,
        note=_LEPORI_NOTE,
    ),
    "photorealistic": Source(
        description="3D objects on a table (a reconstruction); also photorealistic-same-rotation",
        solids=built_in_solids,
        objects=16,
        note="A reconstruction: it follows the paper's design, with objects, textures and lighting of its own.",
    ),
    **{
        f"dissociation-{shared}": Source(
            description=f"SHA objects that share {words}",
            pairs=partial(dissociation_pairs, shared),
            composition=Composition(pairing.as_given, least_objects=1 if shared == "CTS" else 2),
            objects=300,
            note=_SHA_NOTE,
        )
        for shared, words in DISSOCIATIONS.items()
    },
    **{
        family: Source(
            description=description,
            pairs=partial(puebla.figure_pairs, family),
            composition=Composition(drawn_at=puebla.CANVAS),
            published=False,
            note="A reconstruction of the set of Puebla and Bowers (2022), counterbalanced so that no single "
            "figure gives the label away.",
        )
        for family, (_, description) in puebla.FIGURES.items()
    },
}
