"""Nothing is lost, whatever stops a run."""

import os
import random
import resource
import signal
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from submitit.core.job_environment import SignalHandler

import probe
from probe.models.loading import checkpoint as checkpoints
from probe.training import resume
from probe.training.step import Learner
from tests.forking import FORKED
from tests.support import TINY_CNN, TINY_VIT, small_set, weights
from tests.training.workers import train_until_killed

OPTIONS = {"steps": 8, "batch_size": 4, "validation_trials": 4, "learning_rate": 1e-3, "device": "cpu"}


def train(name=TINY_VIT, out="m.pt", **options):
    return probe.train(name, small_set(), out=out, **OPTIONS | options)


@pytest.fixture
def at_step(monkeypatch):
    """Calls `act(learner)` just before the given step of the next run."""

    def plan(step, act):
        original, calls = Learner.step, []

        def stepping(learner, *args):
            calls.append(None)
            if len(calls) == step:
                act(learner)
            return original(learner, *args)

        monkeypatch.setattr(Learner, "step", stepping)

    return plan


def saved_step():
    return len(checkpoints.read_checked(Path("m.pt.resume"), resume.RESUME_FORMAT)["losses"])


@pytest.mark.parametrize(
    ("name", "number", "options"),
    [
        (TINY_VIT, signal.SIGINT, {}),
        (TINY_CNN, signal.SIGTERM, {}),
        (TINY_VIT, signal.SIGTERM, {"recipe": "strict"}),
        (
            TINY_VIT,
            signal.SIGTERM,
            {"recipe": "paper", "steps": None, "epochs": 3, "batch_size": 12, "optimizer": "sgd"},
        ),
    ],
)
def test_a_signal_saves_the_step_and_the_same_call_ends_as_if_unbroken(at_step, capsys, name, number, options):
    unbroken = train(name, "unbroken.pt", **options)
    at_step(5, lambda _: signal.raise_signal(number))
    with pytest.raises(resume.Interrupted, match="Stopped at step 5"):
        train(name, **options)
    resumed = train(name, **options)
    assert "Resuming from step 5" in capsys.readouterr().err
    assert torch.equal(weights(resumed), weights(unbroken))
    assert resumed.training.losses == unbroken.training.losses
    assert not Path("m.pt.resume").exists()


@pytest.mark.parametrize(
    ("first", "requeuing"),
    [(signal.SIGUSR2, signal.SIGUSR2), (signal.SIGTERM, signal.SIGUSR2), (signal.SIGTERM, signal.SIGUSR1)],
)
def test_under_submitit_a_run_saves_its_step_and_is_requeued(at_step, first, requeuing):
    """At a time limit, submitit's signal comes alone. In a preemption, it comes some time after SIGTERM."""

    def interrupt(_):
        signal.raise_signal(first)
        if first != requeuing:
            later.start()

    requeued_at, later = [], threading.Timer(1, os.kill, (os.getpid(), requeuing))
    job = SimpleNamespace(global_rank=0, _requeue=lambda countdown: requeued_at.append(saved_step()))
    submitit = SignalHandler(job, None, SimpleNamespace(function=None, _timeout_min=60, _timeout_countdown=3))
    handlers = {signal.SIGTERM: submitit.bypass, requeuing: submitit.checkpoint_and_try_requeue}
    previous = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    at_step(5, interrupt)
    try:
        with pytest.raises(SystemExit):
            train()
    finally:
        later.cancel()
        for number, handler in previous.items():
            signal.signal(number, handler)
    assert requeued_at == [5]


@pytest.mark.slow
def test_twenty_kills_at_random_moments(tmp_path):
    options = OPTIONS | {"steps": 150, "save_every": 0.02}
    rng, steps_reached = random.Random(0), []
    for _ in range(20):
        started = FORKED.Event()
        process = FORKED.Process(target=train_until_killed, args=(tmp_path / "m.pt", options, started, 5))
        process.start()
        assert started.wait(300)
        time.sleep(rng.uniform(0, 0.25))
        os.kill(process.pid, rng.choice([signal.SIGKILL, signal.SIGKILL, signal.SIGTERM, signal.SIGINT]))
        process.join()
        steps_reached.append(saved_step() if Path("m.pt.resume").exists() else 0)
    assert steps_reached == sorted(steps_reached)
    assert len(set(steps_reached)) > 5
    assert torch.equal(weights(train(**options)), weights(train(out="unbroken.pt", **options)))
    assert not list(tmp_path.glob(".*.partial"))


def test_a_full_disk_keeps_the_last_state(at_step):
    limits, unbroken = resource.getrlimit(resource.RLIMIT_FSIZE), train(out="unbroken.pt")
    at_step(4, lambda _: resource.setrlimit(resource.RLIMIT_FSIZE, (1_000_000, limits[1])))
    try:
        with pytest.raises(probe.ProbeError, match=r"Cannot write m\.pt\.resume"):
            train(save_every=0)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert saved_step() == 3
    assert torch.equal(weights(train()), weights(unbroken))


def test_a_loss_that_is_not_finite_stops_the_run_and_keeps_the_last_good_state(at_step):
    at_step(4, lambda learner: learner.classifier.head.bias.data.fill_(float("nan")))
    with pytest.raises(probe.ProbeError, match=r"not finite at step 4\. The state of step 3 is kept"):
        train(save_every=0)
    assert not Path("m.pt").exists()
    assert weights(train()).isfinite().all()


def test_a_second_run_on_the_same_file_is_refused(at_step):
    def intrude(_):
        with pytest.raises(probe.ProbeError, match="Another run is writing"):
            train(seed=1)

    at_step(2, intrude)
    train()
    assert probe.load("m.pt").training.seed == 0


def test_a_finished_checkpoint_is_neither_trained_again_nor_overwritten_unasked():
    train()
    written = Path("m.pt").stat().st_mtime_ns
    train()
    with pytest.raises(probe.ProbeError, match="pass --overwrite"):
        train(seed=1)
    assert Path("m.pt").stat().st_mtime_ns == written
    assert train(seed=1, overwrite=True).training.seed == probe.load("m.pt").training.seed == 1


def test_other_settings_do_not_resume_an_unfinished_run(at_step):
    at_step(2, lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(resume.Interrupted):
        train()
    with pytest.raises(probe.ProbeError, match="differs in batch_size"):
        train(batch_size=6)
    assert saved_step() == 2


def test_a_run_does_not_resume_without_its_meaning(at_step):
    at_step(2, lambda _: signal.raise_signal(signal.SIGTERM))
    with pytest.raises(resume.Interrupted):
        train(different="mirrored")
    with pytest.raises(probe.ProbeError, match="differs in different"):
        train()
