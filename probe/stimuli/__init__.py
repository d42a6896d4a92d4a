"""Objects become trials, and trials become images. Nothing here knows of models."""

from probe.stimuli.catalog import load
from probe.stimuli.composed import ComposedSet
from probe.stimuli.crossing import cross
from probe.stimuli.design import Design
from probe.stimuli.factorial_set import FactorialSet
from probe.stimuli.folders.image_folder import FinishedSet
from probe.stimuli.folders.writer import contact_sheet, export
from probe.stimuli.scenes.scene_set import SceneSet
from probe.stimuli.stimulus_set import StimulusSet

__all__ = [
    "ComposedSet",
    "Design",
    "FactorialSet",
    "FinishedSet",
    "SceneSet",
    "StimulusSet",
    "contact_sheet",
    "cross",
    "export",
    "load",
]
