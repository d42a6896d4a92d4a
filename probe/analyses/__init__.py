"""Each analysis is a function from a model and stimuli to a Result. None knows an architecture, or HTML."""

from probe.analyses.alignment import alignment
from probe.analyses.attention import attention
from probe.analyses.attribution import attribution
from probe.analyses.bias import bias
from probe.analyses.comparison import compare
from probe.analyses.generalization import generalization
from probe.analyses.held_out import HeldOut
from probe.analyses.patching import patching
from probe.analyses.people.consistency import consistency
from probe.analyses.people.human import human
from probe.analyses.probes import probes
from probe.analyses.reflection import reflection
from probe.analyses.registry import analysis
from probe.analyses.result import Result
from probe.analyses.similarity import similarity
from probe.analyses.subspaces import subspaces
from probe.analyses.suites import run

__all__ = [
    "HeldOut",
    "Result",
    "alignment",
    "analysis",
    "attention",
    "attribution",
    "bias",
    "compare",
    "consistency",
    "generalization",
    "human",
    "patching",
    "probes",
    "reflection",
    "run",
    "similarity",
    "subspaces",
]
