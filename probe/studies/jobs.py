"""The work that a study hands to a worker: train a run unless it is finished, and perhaps analyse it."""

import traceback
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from probe import analyses, provenance
from probe import stimuli as stimulus_sets
from probe.analyses import Result
from probe.analyses.rehearsal import requests_announced
from probe.console import say, speak_as
from probe.errors import ProbeError, brief
from probe.files import is_script
from probe.models.loading.observers import load
from probe.models.metadata import Validation
from probe.models.model import Model
from probe.observers import Observer
from probe.observers.script import observer_in
from probe.studies.run_spec import Run
from probe.training.resume import Interrupted
from probe.training.run import train


@dataclass(frozen=True)
class Outcome:
    validation: Validation | None = None
    results: list[Result] = field(default_factory=list)
    failure: str = ""


Outcomes = Sequence[tuple[Run, Outcome]]


@dataclass(frozen=True)
class Job:
    run: Run
    analyse: bool
    precision: str
    cache: bool
    arguments: Sequence[str] = field(default_factory=provenance.arguments)

    def __call__(self, device: str) -> Outcome:
        """A failure is an outcome, so that it does not stop the other runs. An interruption is not."""
        speak_as(self.run.full_name)
        try:
            with provenance.running(self.arguments):
                return self._work(device)
        except Interrupted as stop:
            say(str(stop))
            raise SystemExit(1) from stop
        except ProbeError as error:
            return Outcome(failure=str(error))
        except Exception as error:
            traceback.print_exc()
            return Outcome(failure=f"{type(error).__name__}: {brief(error)}.")

    def _work(self, device: str) -> Outcome:
        run = self.run
        validation, results = None, list[Result]()
        observer: Observer
        if run.training_set:
            observer = self._trained(device)
            validation = observer.training.validations[-1] if observer.training else None
        elif is_script(run.start.source):
            observer = observer_in(run.start.source, run.name)
        else:
            settings = self._settings(device) | run.start.hints
            observer = load(run.start.source, name=run.name, cache=self.cache, seed=run.seed, headless=True, **settings)
        if self.analyse:
            calls: list[Callable[..., list[Result]]] = [partial(analyses.run, **call) for call in run.analyses]
            with requests_announced([observer], calls):
                results = [result for call in calls for result in call(observer)]
        if run.training_set and run.training_set.is_resized:
            # The paper's values are for its own sizes, which older checkpoints do not record.
            for tables in (result.tables for result in results if "paper" in result.tables):
                tables["paper"] = tables["paper"][:0]
        return Outcome(validation, results)

    def _trained(self, device: str) -> Model:
        run, settings = self.run, self._settings(device)
        assert run.training_set
        if not run.is_trained:
            stimuli, changes = stimulus_sets.load(run.training_set.source, **run.training_set.options), dict(run.recipe)
            changes["recipe"] = changes.pop("name", "fast")
            start = run.start
            train(start.source, stimuli, out=run.checkpoint, seed=run.seed, hints=start.hints, **settings | changes)
        return load(run.checkpoint, name=run.name, cache=self.cache, **settings)

    def _settings(self, device: str) -> dict[str, Any]:
        return {"device": device, "precision": self.precision}
