"""Pictures are resized once, in one way, and few large ones are held at a time."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from PIL import Image

import probe
from probe.interpret import attention, patching
from probe.models.running.interventions import Passes
from probe.stimuli import ComposedSet
from tests.models.foreign_models import Noise
from tests.support import small_set


def test_every_way_of_running_a_picture_gives_one_margin(checkpoint):
    model, noise = probe.load(checkpoint, precision="fp32"), Noise(448)
    for number, picture in enumerate(noise.pixels):
        Image.fromarray(picture).save(f"{number}.png")
    expected, passes = probe.predict(model, "0.png", "1.png", "2.png")["margin"], Passes(model)
    model.cache = False
    np.testing.assert_allclose(model.margins(noise), expected, atol=1e-6)
    np.testing.assert_allclose(passes.margins(passes.inputs(noise.pixels)).cpu(), expected, atol=1e-6)


def test_a_set_is_asked_for_the_models_size_and_stays_one_set_for_a_recording(checkpoint, monkeypatch):
    model, stimuli = probe.load(checkpoint, precision="bf16"), small_set("SHA").sample(20)
    adapted, site = stimuli.with_copy("mirrored"), "blocks.0.hook_resid_pre"
    expected = model.record(adapted, [site])[site]
    monkeypatch.setattr(ComposedSet, "for_input", lambda _, size: {160: replace(adapted)}[size])
    with model.recording([site]) as recorded:
        model.margins(stimuli)
    assert np.array_equal(recorded[site], expected)


@pytest.mark.parametrize(
    "run",
    [
        lambda model, stimuli: {"margins": model.margins(stimuli)},
        attention.shares,
        lambda model, stimuli: patching.by_region(model, stimuli, stimuli.with_copy()),
    ],
)
def test_large_pictures_are_made_few_at_a_time_with_the_same_result(checkpoint, monkeypatch, run):
    model, stimuli = probe.load(checkpoint, precision="fp32", cache=False), small_set("SHA", canvas=448).sample(5)
    expected, counts, images = run(model, stimuli), [], ComposedSet.images
    monkeypatch.setattr("probe.models.running.resizing.PIXELS_AT_ONCE", 2 * 448**2)
    monkeypatch.setattr(ComposedSet, "images", lambda self, rows: counts.append(len(rows)) or images(self, rows))
    model.cache = True
    for name, values in run(model, stimuli).items():
        np.testing.assert_allclose(values, expected[name], atol=1e-5)
    assert max(counts) == 2


def test_a_model_with_four_times_the_pixels_gets_a_quarter_of_the_batch():
    def largest_batch(size):
        network, counts = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten()), []
        network.register_forward_pre_hook(lambda _, args: counts.append(len(args[0])))
        raw = probe.Preprocessing((0, 0, 0), (1, 1, 1), size)
        model = probe.load(network, head=torch.nn.Linear(3, 2), preprocessing=raw, device="cpu")
        model.embeddings(small_set("SHA").sample(32))
        return max(counts), Passes(model).batch_size

    assert (largest_batch(224), largest_batch(448)) == ((32, 32), (8, 8))
