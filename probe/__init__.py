"""Find out how a vision model decides that two objects are the same."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from probe.errors import ProbeError
from probe.tasks import Task
from probe.version import __version__

if TYPE_CHECKING:
    from probe import analyses, stimuli
    from probe.analyses import Result
    from probe.metrics import Metric
    from probe.models.loading.opening import load
    from probe.models.metadata import Preprocessing
    from probe.models.model import Model
    from probe.models.prediction import predict
    from probe.observers import Answers, Observer, Rule
    from probe.publishing import report
    from probe.studies.execute import study
    from probe.training.run import train

__all__ = [
    "Answers",
    "Metric",
    "Model",
    "Observer",
    "Preprocessing",
    "ProbeError",
    "Result",
    "Rule",
    "Task",
    "__version__",
    "analyses",
    "load",
    "predict",
    "report",
    "stimuli",
    "study",
    "train",
]

# Imported on first use, so that `probe --help` and `probe stimuli` do not wait for torch.
_HOMES = {
    "Answers": "probe.observers",
    "Metric": "probe.metrics",
    "Model": "probe.models.model",
    "Observer": "probe.observers",
    "Rule": "probe.observers",
    "Preprocessing": "probe.models.metadata",
    "Result": "probe.analyses",
    "load": "probe.models.loading.opening",
    "predict": "probe.models.prediction",
    "report": "probe.publishing",
    "study": "probe.studies.execute",
    "train": "probe.training.run",
}


def __getattr__(name: str) -> Any:
    if name in _HOMES:
        return getattr(import_module(_HOMES[name]), name)
    if name in ("analyses", "stimuli"):
        return import_module(f"probe.{name}")
    raise AttributeError(f"module 'probe' has no attribute '{name}'")


def __dir__() -> list[str]:
    return __all__
