"""Each analysis is a function from a model and stimuli to a Result. None knows an architecture, or HTML."""

from probe.analyses.generalization import generalization
from probe.analyses.reflection import reflection
from probe.analyses.registry import analysis
from probe.analyses.result import Result
from probe.analyses.suites import run

__all__ = ["Result", "analysis", "generalization", "reflection", "run"]
