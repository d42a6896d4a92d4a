import subprocess
import sys

import numpy as np
import pytest

import probe
from tests.support import weights

TORCHRUN = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node", "2", "--rdzv-backend", "c10d"]
ON_LOOPBACK = ["--rdzv-endpoint", "127.0.0.1:0", "--local-addr", "127.0.0.1"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("device", "recipe"),
    [
        ("cpu", ["--steps", "5", "--batch-size", "7", "--micro-batch", "2"]),
        ("cpu", ["--recipe", "paper", "--epochs", "2", "--batch-size", "8"]),  # its last batch has one trial
        pytest.param("cuda:0", ["--steps", "5", "--batch-size", "7"], marks=pytest.mark.gpu),
    ],
)
def test_two_processes_train_the_model_that_one_does(run, checkpoint, monkeypatch, device, recipe):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo" if sys.platform == "linux" else "lo0")
    train = ["train", "--model", str(checkpoint), "--objects", "48", "--trials", "17", *recipe, "--lr", "1e-3"]
    train += ["--device", device, "--precision", "fp32"]
    assert run(*train, "--out", "one.pt")[0] == 0
    done = subprocess.run(
        [*TORCHRUN, *ON_LOOPBACK, "-m", "probe", *train, "--out", "two.pt"], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("two.pt") == 1

    one, two = probe.load("one.pt"), probe.load("two.pt")
    assert two.training.processes == 2
    np.testing.assert_allclose(two.training.losses, one.training.losses, atol=1e-4)
    assert two.training.validations[-1].trials == one.training.validations[-1].trials == 17
    assert two.training.validations[-1].loss == pytest.approx(one.training.validations[-1].loss, abs=1e-4)
    assert (
        (weights(two) - weights(one)).abs().mean()
        < 1e-6
        < (weights(two) - weights(probe.load(checkpoint))).abs().mean()
    )
