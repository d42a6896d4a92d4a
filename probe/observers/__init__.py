"""Whatever answers trials. A file for each kind; a network, which also has insides, is in `probe.models`."""

from probe.observers.observer import Answers, Observer
from probe.observers.rule import Rule

__all__ = ["Answers", "Observer", "Rule"]
