"""Find out how a vision model decides that two objects are the same."""

# Lazily, so that `probe --help` and `probe stimuli` do not wait for torch.
from probe.errors import ProbeError
from probe.tasks import Task
from probe.version import __version__
lazy from probe import analyses, stimuli
lazy from probe.analyses import Result
lazy from probe.explaining import explain
lazy from probe.metrics import Metric
lazy from probe.models.ablation import ablate
lazy from probe.models.loading.observers import load
lazy from probe.models.metadata import Preprocessing
lazy from probe.models.model import Model
lazy from probe.models.prediction import predict
lazy from probe.models.readouts.classifier import as_classifier
lazy from probe.observers import Answers, Observer, Rule
lazy from probe.publishing import report
lazy from probe.studies.execute import study
lazy from probe.training.run import train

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
    "ablate",
    "analyses",
    "as_classifier",
    "explain",
    "load",
    "predict",
    "report",
    "stimuli",
    "study",
    "train",
]
