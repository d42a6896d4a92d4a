"""Running a model: precision, the cache and hooks."""

import os
import sqlite3
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import Mock

import numpy as np
import pytest
import timm
import torch
from PIL import Image
from timm.layers.activations import QuickGELU

import probe
from probe.models.running import cache, recorder
from probe.models.running.inputs import prepare
from probe.models.running.interventions import Passes
from probe.models.running.runner import inputs_for, one_ahead
from tests.support import TINY_CNN, TINY_VIT, small_set


@pytest.fixture(scope="module")
def stimuli():
    return small_set("SHA").sample(12)


@pytest.fixture
def model(checkpoint):
    return probe.load(checkpoint, precision="fp32")


@pytest.fixture
def images_run(monkeypatch):
    counts = []
    monkeypatch.setattr(
        "probe.models.running.runner.prepare", lambda batch, how: counts.append(len(batch)) or prepare(batch, how)
    )
    return counts


def plainly(model, stimuli):
    with torch.no_grad():
        size = (model.preprocessing.size,) * 2
        pictures = np.stack([Image.fromarray(each).resize(size, Image.Resampling.BICUBIC) for each in stimuli.images()])
        inputs = prepare(torch.from_numpy(pictures).to(model.runtime.device), model.preprocessing)
        logits = model.head(model.backbone(inputs)).cpu()
    return (logits[:, 1] - logits[:, 0]).numpy()


def test_the_fast_path_gives_the_plain_networks_margins(model, stimuli):
    np.testing.assert_allclose(model.margins(stimuli), plainly(model, stimuli), atol=1e-5)


@pytest.mark.parametrize("name", [TINY_VIT, TINY_CNN])
def test_half_precision_never_changes_a_decision(name):
    """The head is set to cut through the middle of the trials, where rounding flips many."""
    stimuli = small_set("SHA").sample(300)
    exact, half = (probe.load(name, precision=precision) for precision in ("fp32", "bf16"))
    embeddings = exact.embeddings(stimuli)
    torch.manual_seed(0)
    exact.head = half.head = torch.nn.Linear(embeddings.shape[1], 1).to(exact.runtime.device)
    exact.head.bias.data -= float(np.median(exact.margins(stimuli)))
    truth = exact.margins(stimuli) > 0
    assert ((half.margins_from(half.embeddings(stimuli)).numpy(force=True) > 0) != truth).any()
    assert np.array_equal(half.margins(stimuli) > 0, truth)


def test_nan_is_an_error_and_never_an_answer(checkpoint, stimuli):
    model = probe.load(checkpoint, precision="bf16")
    model.backbone.norm.weight.data[0] = float("nan")
    with pytest.raises(probe.ProbeError, match="not finite"):
        model.margins(stimuli)


def on_apple_silicon():
    raise RuntimeError("MPS backend out of memory (MPS allocated: 9.00 GiB, other allocations: 1.00 MiB)")


@pytest.mark.parametrize("exhaust", [on_apple_silicon, lambda: torch.empty(2**55), lambda: np.empty(2**55)])
def test_a_batch_that_does_not_fit_is_halved(model, stimuli, exhaust):
    def refuse_large(_, args):
        if len(args[0]) > 2:
            exhaust()

    expected = model.margins(stimuli)
    model.backbone.register_forward_pre_hook(refuse_large)
    np.testing.assert_allclose(model.margins(stimuli), expected, atol=1e-5)


def test_running_out_of_memory_on_one_image_is_one_line(model, stimuli):
    def refuse(*_):
        raise torch.OutOfMemoryError

    model.backbone.register_forward_pre_hook(refuse)
    with pytest.raises(probe.ProbeError, match="even on the smallest batch"):
        model.margins(stimuli)


def test_images_made_ahead_come_in_order(stimuli):
    parts = np.array_split(np.arange(len(stimuli)), 5)
    assert np.array_equal(np.concatenate(list(one_ahead(stimuli.images, parts))), stimuli.images())


@pytest.mark.parametrize(("precision", "tolerance"), [("fp32", 1e-5), ("bf16", 2e-2)])
def test_lean_quick_gelu_gives_the_plain_networks_outputs_and_gradients(stimuli, precision, tolerance):
    model = probe.load(TINY_VIT, precision=precision, cache=False)
    model.head = torch.nn.Linear(64, 1).to(model.runtime.device)
    for block in model.backbone.blocks:
        block.mlp.act = QuickGELU()
        for weights in block.mlp.parameters():
            torch.nn.init.normal_(weights, std=0.2)
    inputs = inputs_for(model, stimuli.images()).requires_grad_()
    with model.runtime.exact.arithmetic():
        plain = model.backbone(inputs)
        [gradient] = torch.autograd.grad(model.head(plain).sum(), inputs)
    [ours] = torch.autograd.grad(Passes(model).margins(inputs).sum(), inputs)
    assert (torch.from_numpy(model.embeddings(stimuli)) - plain.cpu()).norm() < tolerance * plain.norm()
    assert (ours - gradient).norm() < 3 * tolerance * gradient.norm()
    assert not model.is_hooked


def test_a_large_recording_goes_to_disk_and_is_the_same(model, stimuli, monkeypatch):
    sites = ["blocks.0.attn.hook_pattern", "blocks.1.attn.hook_z"]
    expected = model.record(stimuli, sites)
    monkeypatch.setattr(recorder, "MOST_BYTES_IN_MEMORY", 1000)
    with model.recording(sites) as recorded:
        model.margins(stimuli.with_copy("mirrored"))
        earlier = recorded[sites[1]]
        model.margins(stimuli)
    assert all(isinstance(recorded[s], np.memmap) and np.array_equal(recorded[s], expected[s]) for s in sites)
    assert np.array_equal(earlier, model.record(stimuli.with_copy("mirrored"), sites)[sites[1]])
    assert not list(Path(os.environ["PROBE_CACHE"]).iterdir())
    monkeypatch.setattr(recorder.shutil, "disk_usage", lambda _: SimpleNamespace(free=1000))
    with pytest.raises(probe.ProbeError, match="larger disk"):
        model.record(stimuli, sites)


def test_an_image_is_run_once(model, stimuli, images_run):
    first = model.margins(stimuli)
    model.embeddings(stimuli)
    assert np.array_equal(model.margins(stimuli), first)
    assert sum(images_run) == len(stimuli)
    model.cache = False
    model.margins(stimuli)
    assert sum(images_run) == 2 * len(stimuli)


@pytest.mark.parametrize(
    "change",
    [
        lambda model: model.backbone.norm.weight.data.mul_(2),
        lambda model: setattr(model.backbone, "global_pool", "avg"),
        lambda model: setattr(model.backbone.blocks[0].mlp, "act", torch.nn.Tanh()),
        lambda model: setattr(model, "preprocessing", probe.Preprocessing((0, 0, 0), (1, 1, 1), 160)),
        lambda model: model.backbone.blocks[-1].register_forward_hook(lambda _, args, output: output.roll(1, 1)),
        lambda model: setattr(model.backbone.blocks[0], "forward", lambda tokens: tokens),
    ],
)
def test_a_changed_model_is_never_served_from_the_cache(model, stimuli, change):
    before = model.margins(stimuli)
    change(model)
    assert not np.allclose(model.margins(stimuli), before, atol=1e-6)
    np.testing.assert_allclose(model.margins(stimuli), plainly(model, stimuli), atol=1e-5)


def test_a_damaged_cache_is_never_served(model, stimuli):
    expected, path = model.margins(stimuli), Path(os.environ["PROBE_CACHE"], cache.FILE)
    with sqlite3.connect(path) as database:
        database.execute("UPDATE outputs SET value = zeroblob(length(value))")
    database.close()
    assert np.array_equal(model.margins(stimuli), expected)
    path.write_bytes(b"rubbish" * 999)
    assert np.array_equal(model.margins(stimuli), expected)


def test_a_damaged_cache_that_cannot_be_removed_does_not_stop_the_run(model, stimuli, monkeypatch):
    expected, path = model.margins(stimuli), Path(os.environ["PROBE_CACHE"], cache.FILE)
    path.write_bytes(b"rubbish" * 999)
    with monkeypatch.context() as patch:
        patch.setattr(Path, "unlink", Mock(side_effect=PermissionError))  # a read-only folder does not stop root
        assert np.array_equal(model.margins(stimuli), expected)


def test_the_cache_stays_within_its_limit(monkeypatch):
    monkeypatch.setattr(cache, "MAX_BYTES", 200_000)
    for number in range(200):
        cache.put({bytes([number]): np.zeros(1000, np.float32)})
    assert Path(os.environ["PROBE_CACHE"], cache.FILE).stat().st_size < 220_000
    assert set(cache.get([bytes([0]), bytes([199])])) == {bytes([199])}


def test_recorded_attention_has_rows_that_sum_to_one_and_changes_nothing(model, stimuli):
    names = [
        f"blocks.1.{site}"
        for site in ("attn.hook_pattern", "hook_resid_pre", "hook_attn_out", "hook_mlp_out", "hook_resid_post")
    ]
    pattern, before, attention, mlp, after = map(model.record(stimuli, names).get, names)
    assert pattern.shape == (12, 2, 101, 101)
    np.testing.assert_allclose(pattern.sum(-1), 1, atol=1e-5)
    np.testing.assert_allclose(before + attention + mlp, after, atol=1e-5)
    np.testing.assert_allclose(model.margins(stimuli, {names[0]: lambda *_: None}), model.margins(stimuli), atol=1e-5)
    assert model.backbone.blocks[1].attn.fused_attn


@pytest.mark.parametrize("site", ["blocks.2.hook_resid_pre", "blocks.0.hook_resid_post"])
def test_patching_a_whole_site_gives_the_sources_output(model, stimuli, site):
    source = stimuli.with_copy("rotated_90")
    recorded = torch.from_numpy(model.record(source, [site])[site])
    patched = model.margins(stimuli, {site: lambda _, rows: recorded[rows]})
    np.testing.assert_allclose(patched, model.margins(source), atol=1e-5)


@pytest.mark.parametrize(
    ("options", "grid", "prefix"),
    [({"patch_size": 32}, 5, 1), ({"reg_tokens": 4}, 10, 5), ({"class_token": False, "global_pool": "avg"}, 10, 0)],
)
def test_sites_know_their_geometry(stimuli, options, grid, prefix):
    model = probe.load(timm.create_model("test_vit", num_classes=2, **options))
    site = model.sites["blocks.0.attn.hook_z"]
    assert probe.load(torch.nn.Sequential(model.backbone), preprocessing=model.preprocessing).patch_size == 160 // grid
    assert (site.grid, site.prefix_tokens) == ((grid, grid), prefix)
    assert model.record(stimuli, ["blocks.0.attn.hook_z"])["blocks.0.attn.hook_z"].shape == (
        12,
        prefix + grid**2,
        2,
        32,
    )


def test_features_are_the_pooled_sites_and_their_pass_serves_the_margins(model, stimuli, images_run):
    features = model.features(stimuli, model.layers)
    model.margins(stimuli)
    assert sum(images_run) == len(stimuli)
    assert len({values.tobytes() for values in model.features(stimuli, model.layers).values()}) == 7
    last = model.layers[-2]
    np.testing.assert_allclose(features[last], model.record(stimuli, [last])[last][:, 0], atol=1e-5)


@pytest.mark.parametrize(("name", "widths"), [("clip-vit-b32", (768, 512)), ("clip-rn50", (2048, 1024))])
def test_features_before_and_after_clips_projection_are_kept_apart(name, widths):
    model, two = probe.load(f"random-{name}", device="cpu", precision="fp32"), small_set().sample(2)
    before, after = (model.embeddings(two, layer) for layer in ("before_projection", "embedding"))
    assert (before.shape[1], after.shape[1]) == widths
    np.testing.assert_allclose(model.backbone.get_classifier()(torch.from_numpy(before)).detach(), after, atol=1e-4)


def test_a_cnn_has_stages(stimuli):
    model = probe.load(TINY_CNN)
    recorded = model.record(stimuli, list(model.sites))
    assert [array.shape[2:] for array in recorded.values()] == [site.grid for site in model.sites.values()]
    assert len(recorded) == 5


def test_after_an_exception_our_hooks_are_gone_and_the_users_remain(model, stimuli):
    theirs = model.backbone.blocks[0].register_forward_hook(lambda *_: None)
    with pytest.raises(ZeroDivisionError):
        model.margins(stimuli, {"blocks.0.hook_resid_post": lambda *_: 1 / 0})
    assert [key for part in model.backbone.modules() for key in (*part._forward_hooks, *part._forward_pre_hooks)] == [
        theirs.id
    ]
