"""One picture's explanation, against a planted circuit, hand-written hooks and the pictures themselves."""

import re
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given, strategies
from PIL import Image

import probe
from probe.analyses.explanation.pictures import Shown
from probe.analyses.sections.map_checks import METHODS
from probe.interpret import one_picture
from probe.models.running.runner import inputs_for
from probe.stimuli.pictures.two_objects import TwoObjects
from tests.analyses.circuits import COMPARING, READING, comparing_vit
from tests.support import TINY_CNN, TINY_VIT, small_set, value

RED, GREEN = (200, 0, 0), (0, 160, 0)


def squares(first, second):
    picture = np.full((64, 64, 3), 255, np.uint8)
    picture[16:32, :16], picture[32:48, 48:] = first, second
    return picture


@pytest.fixture(scope="module")
def planted():
    model = comparing_vit()
    return model, *probe.explain(model, squares(RED, GREEN))


def test_the_blank_canvas_and_the_lone_objects_are_answered_as_if_drawn_so(planted):
    model, result = planted
    drawn = {"blank": squares(255, 255), "left_alone": squares(RED, 255), "right_alone": squares(255, GREEN)}
    drawn |= {"picture": squares(RED, GREEN), "other": squares(RED, RED)}
    for condition, margin in zip(drawn, model.margins(list(drawn.values())), strict=True):
        assert value(result, condition, "log_odds") == pytest.approx(-margin, abs=1e-4)  # "different" is explained
    assert result.summary["low"].isna().all()


def test_the_planted_circuit_is_traced_from_one_pair(planted):
    _, result = planted
    gap = value(result, "other", "log_odds") - value(result, "picture", "log_odds")
    changes = result.summary.query("metric == 'change'").set_index("condition")["value"] / gap
    assert changes["layer_0_changed"] == pytest.approx(1, abs=1e-4)
    assert changes[["layer_0_objects", "layer_2_background", "layer_2_prefix"]].abs().max() < 1e-3
    assert changes["layer_2_objects"] == pytest.approx(0.5, abs=0.01)  # each square holds the mismatch by then
    heads = changes[changes.index.str.startswith("head_")]
    assert heads.idxmax() == "head_{}_{}".format(*READING)
    assert set(heads[heads.abs() > 1e-3].index) <= {"head_{}_{}".format(*head) for head in (COMPARING, READING)}
    assert result.viewers[0].start == READING
    assert [value(result, f"layer_{layer}_readout", "log_odds") > 0 for layer in range(3)] == [False, False, True]


def test_heads_are_estimated_by_the_mean_of_both_pictures_gradients():
    model = probe.load(TINY_VIT, device="cpu", precision="fp32")
    model.head = torch.nn.Linear(model.backbone.num_features, 2)
    pictures = np.random.default_rng(0).integers(0, 256, (2, model.input_size, model.input_size, 3), np.uint8)
    found = one_picture.patched(model, *pictures, 1, np.ones((1, *pictures.shape[1:3]), bool))

    outputs = []
    for block in model.backbone.blocks:
        block.attn.proj.register_forward_pre_hook(lambda _, args: outputs.append(args[0]))
    margins = model.head(model.backbone(inputs_for(model, pictures).requires_grad_())).diff()
    gradients = torch.stack(torch.autograd.grad(margins.sum(), outputs))
    changes = (torch.stack(outputs).diff(dim=1)[:, 0] * gradients.mean(1)).sum(1).detach()
    np.testing.assert_allclose(found["estimated"], changes.view(*found["estimated"].shape, -1).sum(-1), atol=1e-5)


def test_a_target_turns_the_sign_of_every_figure(planted):
    model, result = planted
    [same] = probe.explain(model, squares(RED, GREEN), target="SAME", against=squares(RED, RED))
    for condition in ("picture", "blank", "layer_2_objects", "layer_1_readout"):
        assert value(same, condition, "log_odds") == pytest.approx(-value(result, condition, "log_odds"), abs=1e-4)


def test_the_match_is_answered_otherwise_whatever_the_target():
    model, picture = comparing_vit(), squares(RED, GREEN)
    picture[16:32, :4] = 0
    model.backbone.patch_embed.proj.weight[0, 0, :, :8] *= 2  # so that a mirror image is not the same
    [result] = probe.explain(model, picture, target="same", methods="saliency")
    assert result.trials.set_index("condition")["answer"][["picture", "other"]].tolist() == ["different", "same"]


def test_a_region_without_positions_has_no_figure_and_padding_is_not_agreement(planted):
    model, (wide, other) = planted[0], np.random.default_rng(0).integers(0, 256, (2, 20, 64, 3), np.uint8)
    [both_changed] = probe.explain(model, squares(RED, GREEN), against=squares(0, 0), methods="saliency")
    assert not both_changed.summary["condition"].str.endswith("objects").any()
    [panorama] = probe.explain(model, wide, against=other, methods="saliency")
    assert "layer_0_top_left" in set(panorama.summary["condition"])


def test_a_layer_that_a_hook_silences_has_no_effect(planted):
    with planted[0].patching({"blocks.0.attn.hook_z": lambda outputs, rows: torch.zeros_like(outputs)}):
        [result] = probe.explain(planted[0], squares(RED, GREEN))
    head = "head_{}_{}".format(*READING)
    assert value(result, head, "change") == pytest.approx(value(planted[1], head, "change"), abs=1e-3)


@pytest.mark.parametrize("name", [TINY_VIT, TINY_CNN])
def test_patching_and_deletion_of_many_classes_equal_plain_passes(name):
    model, task = probe.load(name, precision="fp32"), probe.tasks.classify(list("abcde"))
    size, device = model.input_size, model.runtime.device
    model.head, model.task = torch.nn.Linear(model.backbone.num_features, 5).to(device), task
    picture, other = np.random.default_rng(0).integers(0, 256, (2, size, size, 3), np.uint8)
    [result] = probe.explain(model, picture, against=other, target="d", methods="saliency")

    def log_odds(image):
        chance = torch.tensor(model.scores(image)).double().softmax(1)[0, 3]
        return chance.logit().item()

    site, unit = ("blocks.2.hook_resid_pre", "layer_2") if name == TINY_VIT else ("stages.1.hook_out", "stage_1")
    source = torch.tensor(model.record(other, [site])[site], device=device)

    def top_right(activation, rows):
        mixed = activation.clone()
        grids = [each[:, 1:].mT.unflatten(2, (10, 10)) if name == TINY_VIT else each for each in (mixed, source)]
        half = grids[0].shape[-1] // 2
        grids[0][..., :half, half:] = grids[1][..., :half, half:]
        return mixed

    with model.patching({site: top_right}):
        assert value(result, f"{unit}_top_right", "log_odds") == pytest.approx(log_odds(picture), abs=1e-4)

    inputs = inputs_for(model, picture[None]).requires_grad_()
    logits = model.head(model.backbone(inputs))[0]
    [gradient] = torch.autograd.grad(logits.softmax(0)[3].logit(), inputs)
    side = 16 if name == TINY_VIT else size // 14
    saliency = torch.nn.functional.avg_pool2d(gradient.abs().sum(1), side, ceil_mode=True, divisor_override=1)[0].cpu()
    np.testing.assert_allclose(result.arrays["attribution_maps"][0], saliency, rtol=2e-2, atol=1e-7)
    if name == TINY_VIT:
        removed = (saliency > saliency.median()).numpy().repeat(side, 0).repeat(side, 1)[..., None]
        rest = np.where(removed, np.median(picture, axis=(0, 1)).astype(np.uint8), picture)
        assert value(result, "saliency_1_in_2", "after_deletion") == pytest.approx(
            torch.tensor(log_odds(rest)).sigmoid().item(), abs=1e-4
        )


@given(strategies.sampled_from(["SQU", "SHA"]), strategies.integers(0, 31))
def test_objects_are_taken_apart_as_they_were_composed(name, row):
    stimuli = small_set(name).split("test")
    [picture], [masks] = stimuli.images([row]), stimuli.masks([row])
    if objects := TwoObjects.find(picture, lossy=False):
        composed = {np.where(mask[..., None], picture, 255).astype(np.uint8).tobytes() for mask in masks}
        assert {objects.alone(which).tobytes() for which in (0, 1)} == composed
        if stimuli.trials["label"].iloc[row] and (copied := objects.with_copy("identity")) is not None:
            np.testing.assert_array_equal(copied, picture)


def test_a_picture_is_lossy_by_its_content_and_needs_a_readable_name(planted):
    picture = Image.fromarray(squares(RED, GREEN))
    picture.save("download.png", "JPEG")
    picture.save("exact.jpg", "PNG")
    with Image.open("download.png") as opened:
        loose = probe.stimuli.pictures.loose.LoosePictures.of(["download.png", "exact.jpg", opened, picture], 64)
        assert [each.lossy for each in Shown.each_of(loose)] == [True, False, True, False]
    if sys.platform == "linux":  # the others allow no such name
        with pytest.raises(probe.ProbeError, match="Rename"):
            probe.explain(planted[0], Path("exact.jpg").rename("caf\udce9.png"))


def test_a_wide_jpeg_on_grey_keeps_its_padding_and_leaves_no_ghost():
    picture = np.full((120, 300, 3), 180, np.uint8)
    picture[30:80, 20:60], picture[50:100, 200:250] = RED, GREEN
    Image.fromarray(picture).save("pair.jpg", quality=70)
    [shown] = Shown.each_of(probe.stimuli.pictures.loose.LoosePictures.of(["pair.jpg", "./pair.jpg"], 224))
    alone = shown.changed_to("", TwoObjects.find(shown.picture, shown.lossy).alone(0)).image
    assert (alone[:60] == 255).all()
    assert np.ptp(alone[70:150, 125:]) == 0


def test_the_command_takes_a_picture_from_an_error_gallery(run, checkpoint):
    model, stimuli = probe.load(checkpoint, precision="fp32"), small_set(seed=5).split("test")
    errors = probe.analyses.generalization(model, stimuli)
    page = probe.report(errors, "errors.html").read_text()
    trial, file = re.search(r"<small>(test-\d+)</small><small><code>(.*?)</code>", page).groups()
    hostile = Path(file).rename("<b>=1+1.png")
    status, output, _ = run("explain", checkpoint, hostile, "--out", "why.html")
    assert status == 0
    assert "<b>" not in Path("why.html").read_text()
    [folder] = Path("why/results").iterdir()
    margin = errors.trials.set_index("trial").loc[trial, "margin"]
    assert value(probe.Result.load(folder), "picture", "log_odds") == pytest.approx(abs(margin), abs=1e-3)
    assert "blank canvas" in output


def test_each_picture_has_its_own_section(planted):
    results = probe.explain(planted[0], squares(RED, RED), squares(255, 255), methods=list(METHODS), out="two.html")
    assert Path("two.html").read_text().count("<h2>picture") == 2
    assert not results[1].summary["condition"].str.contains("alone|changed").any()
    assert len(results[1].skipped) == 2


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"target": "sane"}, "Did you mean 'same'"),
        ({"methods": "lime"}, "attribution method"),
        ({"against": [squares(RED, RED)] * 2}, "one picture"),
        ({"classes": "a,b,c"}, "names 3"),
        ({"out": "page.txt"}, "HTML"),
    ],
)
def test_mistakes_are_named(planted, options, words):
    with pytest.raises(probe.ProbeError, match=words):
        probe.explain(planted[0], squares(RED, GREEN), **options)
    with pytest.raises(probe.ProbeError, match="at most 12"):
        probe.explain(planted[0], [squares(RED, GREEN)] * 13)
