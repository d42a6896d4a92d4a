"""From random weights to an observer that compares objects which it has never seen."""

from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image
from timm.models import VisionTransformer

import probe
from tests.support import value


def squares():
    """Of two colours, in one of four patches. Each occurs under both labels, so one square alone tells nothing."""
    Path("squares").mkdir()
    for number, halves in enumerate(np.random.default_rng(0).integers(0, 240, (300, 2, 1, 3), np.uint8)):
        Image.fromarray(halves.repeat(8, 0).repeat(16, 1)).save(f"squares/{number}.png")
    return probe.stimuli.load("squares-aligned", canvas=32, object_size=16, trials=256)


def tiny_vit(seed):
    torch.manual_seed(seed)
    vit = VisionTransformer(32, 16, num_classes=0, embed_dim=48, depth=2, num_heads=8, mlp_ratio=2)
    for weight in vit.parameters():
        if weight.dim() == 2:  # timm's starting weights are too small for so narrow a network
            torch.nn.init.xavier_uniform_(weight)
    torch.save(vit.state_dict(), "start.pt")
    return "start.pt"


@pytest.mark.parametrize("seed", [0])
def test_a_tiny_vit_learns_same_different(seed):
    stimuli, hints = squares(), {"heads": 8, "normalization": "half"}
    recipe = {"steps": 600, "batch_size": 64, "learning_rate": 1e-3}
    probe.train(tiny_vit(seed), stimuli, out="learnt.pt", seed=seed, precision="fp32", hints=hints, **recipe)

    model = probe.load("learnt.pt")
    result = probe.analyses.generalization(model, stimuli)
    assert {*result.trials["object_a"], *result.trials["object_b"]}.isdisjoint(model.training.objects)
    assert value(result, "all", "accuracy") >= 0.9
    assert value(result, "all", "accuracy", "low") > 0.6
