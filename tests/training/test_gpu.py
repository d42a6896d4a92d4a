"""The paths that only a GPU takes. The rest of the tests also run on it when there is one."""

import signal

import numpy as np
import pytest
import torch

import probe
from probe.training.batches import painter
from probe.training.resume import Interrupted
from probe.training.step import Learner
from tests.support import TINY_CNN, TINY_VIT, small_set, weights

pytestmark = pytest.mark.gpu

OPTIONS = {"steps": 60, "batch_size": 16, "learning_rate": 1e-4, "validation_trials": 16, "precision": "fp32"}


def train(out, name=TINY_VIT, **options):
    return probe.train(name, small_set("SHA"), out=out, device="cuda", **OPTIONS | options)


@pytest.mark.parametrize("name", ["SHA-flipped", "LEPORI"])
def test_images_made_on_the_device_are_the_sets_own(name):
    stimuli, rows = small_set(name), torch.tensor([5, 0, 17], device="cuda")
    assert np.array_equal(painter(stimuli, rows.device)(rows).cpu(), stimuli.images([5, 0, 17]))


@pytest.mark.parametrize("recipe", ["fast", "strict"])
def test_replayed_and_compiled_steps_equal_eager_ones(monkeypatch, recipe):
    replayed, compiled = train("replayed.pt", recipe=recipe), train("compiled.pt", recipe=recipe, compile=True)
    monkeypatch.setattr("probe.training.step.EAGER_STEPS_BEFORE_CAPTURE", 10**9)
    eager = train("eager.pt", recipe=recipe)
    for fast in (replayed, compiled):
        np.testing.assert_allclose(fast.training.losses, eager.training.losses, atol=1e-3)
        assert (weights(fast) - weights(eager)).abs().mean() < 1e-5


@pytest.mark.parametrize("name", [TINY_VIT, TINY_CNN])
@pytest.mark.parametrize("precision", ["bf16", "fp16"])
def test_half_precision_trains_resumes_and_opens_on_a_cpu(monkeypatch, name, precision):
    unbroken, original = train("unbroken.pt", name, precision=precision), Learner.step
    with monkeypatch.context() as patch:
        patch.setattr(Learner, "step", lambda *args: signal.raise_signal(signal.SIGTERM) or original(*args))
        with pytest.raises(Interrupted):
            train("m.pt", name, precision=precision)
    resumed = train("m.pt", name, precision=precision)
    np.testing.assert_allclose(resumed.training.losses, unbroken.training.losses, atol=0.02)
    on_cpu, on_gpu = (
        probe.load("m.pt", device=device, precision="fp32").margins(small_set()) for device in ("cpu", "cuda")
    )
    np.testing.assert_allclose(on_cpu, on_gpu, atol=1e-4)
