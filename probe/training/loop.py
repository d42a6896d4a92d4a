"""The training loop: steps, validation, and saving its progress."""

import math
import time
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec
import numpy as np
import torch
import torch.distributed as dist
from torch import Tensor

from probe.console import progress, say
from probe.errors import ProbeError
from probe.models.metadata import Validation
from probe.models.model import Model, surprise
from probe.stimuli import StimulusSet
from probe.training import resume
from probe.training.batches import Feed
from probe.training.distributed import Team
from probe.training.recipe import rate_factor, validation_steps
from probe.training.step import Learner

# Looking at the loss makes the host wait for a GPU, so there it is done only every few steps.
GPU_STEPS_BETWEEN_CHECKS = 25


@dataclass
class Loop:
    learner: Learner
    feed: Feed
    validation: StimulusSet
    out: Path
    settings: dict[str, Any]
    save_every: float
    losses: list[float] = field(default_factory=list)
    validations: list[Validation] = field(default_factory=list)
    seconds: float = 0
    saved_step: int = 0

    def restore(self, state: dict[str, Any]) -> None:
        self.learner.restore(state)
        torch.set_rng_state(state["random"])
        self.losses, self.seconds, self.saved_step = state["losses"], state["seconds"], len(state["losses"])
        self.validations = msgspec.convert(state["validations"], list[Validation])
        say(f"Resuming from step {self.saved_step} of {self.feed.steps}.")

    def run(self) -> None:
        recipe, team, first = self.learner.recipe, self.learner.team, len(self.losses)
        validate_at = validation_steps(recipe, self.feed.steps, self.feed.steps_per_epoch)
        check_every = GPU_STEPS_BETWEEN_CHECKS if team.runtime.device.type == "cuda" else 1
        say(f"Training {self.feed.model.name} on {self.feed.stimuli.name} ({team.runtime}).")
        unchecked: list[Tensor] = []
        saved_at = time.monotonic()
        started = saved_at - self.seconds
        with resume.stop_requests() as stop, progress("Training", self.feed.steps, first) as advance:
            for step, batch in zip(range(first, self.feed.steps), self.feed.batches(first), strict=False):
                accuracies = [validation.accuracy for validation in self.validations]
                factor = rate_factor(recipe, step, self.feed.steps, self.feed.steps_per_epoch, accuracies)
                unchecked.append(self.learner.step(batch, factor))
                done = step + 1
                if done % check_every and done not in validate_at:
                    continue

                self._record_losses(unchecked)
                advance(len(unchecked), f"loss {np.mean(self.losses[-25:]):.3f}")
                unchecked.clear()
                if done in validate_at:
                    self.validations.append(validate(self.feed.model, self.validation, team, done))
                    say(f"Step {done}: validation accuracy {self.validations[-1].accuracy:.1%}.")

                now = time.monotonic()
                self.seconds = now - started
                stopping, due = np.any(team.gather((stop.is_set(), now - saved_at >= self.save_every)), axis=0)
                if (stopping or due) and done < self.feed.steps:
                    self._save()
                    saved_at = time.monotonic()
                    if stopping:
                        raise resume.Interrupted(f"Stopped at step {done}. Run the same command to resume.")

    def _record_losses(self, unchecked: list[Tensor]) -> None:
        for loss in np.sum(self.learner.team.gather(torch.stack(unchecked).tolist()), axis=0).tolist():
            if not math.isfinite(loss):
                raise self._diverged(len(self.losses) + 1)
            self.losses.append(loss)

    def _save(self) -> None:
        state = self.learner.state()
        # A step whose loss was finite can still have ruined the weights.
        if not torch.stack([tensor.isfinite().all() for tensor in state["weights"].values()]).all():
            raise self._diverged(len(self.losses))
        if self.learner.team.leads:
            state |= {
                "settings": self.settings,
                "micro_batch": self.learner.micro_batch,
                "random": torch.get_rng_state(),
                "losses": self.losses,
                "validations": msgspec.to_builtins(self.validations),
                "seconds": self.seconds,
            }
            resume.save_progress(self.out, state)
        self.learner.team.gather(None)  # or torchrun, seeing the others exit, would kill the writer
        self.saved_step = len(self.losses)

    def _diverged(self, step: int) -> ProbeError:
        message = f"The loss or the weights are not finite at step {step}."
        if self.saved_step:
            message += f" The state of step {self.saved_step} is kept in {resume.resume_path(self.out)}."
        return ProbeError(f"{message} Lower --learning-rate, or try --precision fp32.")


def validate(model: Model, stimuli: StimulusSet, team: Team, step: int) -> Validation:
    """Accuracy and loss on whole images. Each process scores its own share of the trials."""
    if team.size > 1:
        for buffer in model.backbone.buffers():  # batch-norm statistics: the leader's are the ones saved
            dist.broadcast(buffer, src=0)
    mine = stimuli.where(np.arange(len(stimuli)) % team.size == team.rank)
    my_scores = model.scores(mine) if len(mine) else np.empty((0, len(model.task.choices)), np.float32)
    shares = team.gather((my_scores, mine.trials["label"].to_numpy(np.int64)))
    scores, labels = map(np.concatenate, zip(*shares, strict=True))
    accuracy = np.mean(scores.argmax(axis=1) == labels)
    return Validation(step, float(accuracy), float(surprise(scores, labels).mean()), len(labels))
