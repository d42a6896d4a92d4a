"""What is recorded inside a network is what it computed, where it computed it."""

import numpy as np
import pytest
import torch
from torch import nn

import probe
from tests.models.foreign_models import Noise, saved, timm_vit
from tests.support import RAW, small_set


@pytest.mark.parametrize(("registers", "patch"), [(0, 32), (1, 14), (4, 16)])
def test_the_grid_and_the_prefix_tokens_of_a_file_are_told_apart(registers, patch):
    network = timm_vit(img_size=224, patch_size=patch, reg_tokens=registers)
    model, name = probe.load(saved(network), heads=4, normalization="half"), "blocks.0.hook_resid_pre"
    site, noise = model.sites[name], Noise(224)
    assert (site.grid, site.prefix_tokens) == ((224 // patch,) * 2, 1 + registers)
    before = model.record(noise, [name])[name]
    noise.pixels[:, 2 * patch : 3 * patch, patch : 2 * patch] = 0
    changed = np.flatnonzero((model.record(noise, [name])[name] != before).any((0, 2)))
    assert changed.tolist() == [site.prefix_tokens + 2 * site.grid[1] + 1]


def test_a_recording_keeps_the_negative_values_that_an_in_place_relu_overwrites():
    stages = [part for _ in range(2) for part in (nn.Conv2d(3, 3, 2, 2), nn.ReLU(inplace=True))]
    network = nn.Sequential(*stages, nn.AdaptiveAvgPool2d(1), nn.Flatten())
    network.feature_info = [{"module": "0", "reduction": 2}, {"module": "2", "reduction": 4}]
    nn.init.constant_(network[0].bias, -9)
    model = probe.load(network, head=nn.Linear(3, 2), preprocessing=RAW, device="cpu", precision="fp32")
    noise, name = Noise(224), "stages.0.hook_out"
    with torch.no_grad():
        expected = network[0](noise.tensor((RAW.mean, RAW.std))).numpy()
    assert expected.max() < 0
    np.testing.assert_allclose(model.record(noise, [name])[name], expected, atol=1e-5)
    np.testing.assert_allclose(model.embeddings(noise, name), expected.mean((2, 3)), atol=1e-4)


def test_a_result_names_the_side_of_clips_projection_that_it_read():
    model = probe.load(saved(timm_vit(pre_norm=True, num_classes=24)), heads=4, activation="gelu", headless=True)
    before, after = (
        probe.analyses.probes(model, small_set(), trials=32, layer=layer)
        for layer in ("before_projection", "embedding")
    )
    assert "on before_projection of" in before.finding
    assert "on embedding of" in after.finding
