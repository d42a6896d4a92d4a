"""Each analysis is a function from a model and stimuli to a Result. None knows an architecture, or HTML."""

from probe.analyses.comparison import compare
from probe.analyses.held_out import HeldOut
from probe.analyses.people.consistency import consistency
from probe.analyses.registry import analysis
from probe.analyses.result import Result
from probe.analyses.running import run
from probe.analyses.suites.alignment import alignment
from probe.analyses.suites.attention import attention
from probe.analyses.suites.attribution import attribution
from probe.analyses.suites.bias import bias
from probe.analyses.suites.generalization import generalization
from probe.analyses.suites.human import human
from probe.analyses.suites.patching import patching
from probe.analyses.suites.probes import probes
from probe.analyses.suites.reflection import reflection
from probe.analyses.suites.similarity import similarity
from probe.analyses.suites.subspaces import subspaces
from probe.analyses.suites.tolerance import tolerance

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
    "tolerance",
]
