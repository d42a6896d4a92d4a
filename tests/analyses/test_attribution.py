from dataclasses import replace

import numpy as np
import pytest
import timm
import torch
from captum import attr
from torch import nn

import probe
from probe import analyses
from probe.errors import Unsuitable
from probe.interpret.saliency_maps import Explainer, Subject
from probe.models.running.resizing import fit
from tests.analyses.circuits import PATCH, comparing_vit, squares
from tests.support import observer, small_set, value

RAW = probe.Preprocessing((0, 0, 0), (1, 1, 1), 56)
STIMULI = small_set("SHA", seed=3).sample(2)


def maps(model, steps=16):
    return Subject(Explainer(model, steps, 128), STIMULI.images()[0], 1).maps()


class Redness(nn.Module):
    """Adds up how much redder than blue each pixel is, with a weight for each cell."""

    def __init__(self):
        super().__init__()
        self.filter = nn.Conv2d(3, 1, 1, bias=False)
        self.filter.weight.data = torch.tensor([1.0, 0, -1]).view(1, 3, 1, 1)
        self.cells = nn.Parameter(torch.rand(14, 14, generator=torch.Generator().manual_seed(0)) ** 8)

    def forward(self, images):
        return (self.filter(images)[:, 0] * self.cells.kron(torch.ones(4, 4))).sum((1, 2))


def test_on_a_linear_model_the_exact_methods_give_each_cells_contribution_and_beat_the_ink_order():
    model = probe.load(Redness(), preprocessing=RAW, precision="fp32", device="cpu")
    image = fit(STIMULI.images(), 56)[0] / 255
    truth = (image[..., 0] - image[..., 2]).reshape(14, 4, 14, 4).sum((1, 3))
    truth *= model.backbone.cells.detach().numpy()
    found = maps(model)
    for name in ("integrated_gradients", "occlusion"):
        np.testing.assert_allclose(found[name], truth, atol=1e-4)

    result = analyses.attribution(model, "SHA", trials=24, steps=4)
    assert value(result, "integrated_gradients", "completeness_error") < 1e-3
    assert value(result, "occlusion", "over_ink", "low") > 0
    assert value(result, "ink", "faithfulness") > value(result, "random", "faithfulness")
    assert not any("passes" in line for line in result.details)
    assert "trust" not in result.finding  # redness says nothing of same and different


def test_the_maps_of_a_model_that_does_the_task_can_be_trusted():
    model = probe.load(Redness(), preprocessing=RAW, precision="fp32", device="cpu")
    stimuli = probe.stimuli.load(probe.stimuli.export(probe.stimuli.load("SHA", objects=60).sample(24), "out"))
    margins = model.margins(stimuli)
    by_redness = replace(stimuli, trials=stimuli.trials.assign(label=(margins > np.median(margins)).astype(int)))
    result = analyses.attribution(model, by_redness, trials=24, steps=4)
    assert "trust integrated gradients" in result.finding
    passing = [line for line in result.details if "passes every check" in line]
    assert all(any(name in line for line in passing) for name in ("integrated gradients", "occlusion"))
    assert result.tables["choice"]["check"].item() == "faithfulness"  # finished pictures are not edited


@pytest.mark.slow
@pytest.mark.usefixtures("true_defaults")
def test_at_its_defaults_it_explains_the_planted_comparison(tmp_path):
    """The planted margin is that of a plain picture, less 20 times the distance between the squares' colours."""
    stimuli = squares(tmp_path / "squares")
    result = analyses.attribution(comparing_vit(), stimuli)
    assert "64 steps" in result.notes[0]
    trials = result.trials.query("condition == 'integrated_gradients'")
    assert len(trials) == 40
    first, second = (
        np.array([stimuli.objects[name].tile[0, 0] / 255 for name in trials[f"object_{slot}"]]) for slot in "ab"
    )
    distances = abs(first - second).sum(axis=1)
    totals = result.arrays["integrated_gradients_0"].sum(axis=(1, 2))
    np.testing.assert_allclose(totals, 20 * distances, rtol=0.05, atol=1e-3)
    assert value(result, "integrated_gradients", "completeness_error") < 0.02

    on_squares = np.zeros((len(trials), 4, 4), bool)
    for slot in "ab":
        on_squares[np.arange(len(trials)), trials[f"y_{slot}"] // PATCH, trials[f"x_{slot}"] // PATCH] = True
    assert np.array_equal(abs(result.arrays["occlusion_0"]) > 1e-3, on_squares)
    assert value(result, "random", "on_objects") == 2 / 16
    assert value(result, "occlusion", "over_random", "low") > 0


def test_maps_that_ignore_the_weights_are_not_trusted():
    class Ink(nn.Module):
        def forward(self, images):
            return (1 - images).square().mean((1, 2, 3)) * 100 - 2

    result = analyses.attribution(probe.load(Ink(), preprocessing=RAW), "SHA", trials=6, steps=4)
    assert value(result, "saliency", "like_shuffled") == pytest.approx(1)
    assert not any("passes every check" in line for line in result.details)
    assert "libragrad" not in set(result.summary["condition"])  # a square has no rule
    assert any("LibraGrad is left out" in note for note in result.notes)


def test_integrated_gradients_equal_captums_on_the_plain_network(checkpoint):
    model = probe.load(checkpoint, precision="fp32")
    subject = Subject(Explainer(model, 64, 128), STIMULI.images()[0], 1)
    plain = attr.IntegratedGradients(lambda images: model.head(model.backbone(images)).diff()[:, 0])
    theirs = plain.attribute(subject.inputs.contiguous(), subject.explainer.baseline.contiguous(), n_steps=64)
    theirs = theirs.sum(1).view(10, 16, 10, 16).sum((1, 3))
    assert (subject.integrated_gradients() - theirs).abs().sum() < 0.01 * theirs.abs().sum()


def test_gradient_rollout_equals_its_definition(checkpoint):
    model = probe.load(checkpoint, precision="fp32")
    subject, patterns = Subject(Explainer(model, 4, 128), STIMULI.images()[0], 0), []
    found = subject.gradient_rollout()
    for block in model.backbone.blocks:
        block.attn.fused_attn = False
        block.attn.attn_drop.register_forward_hook(lambda _, __, pattern: patterns.append(pattern))
    margin, relevance = model.head(model.backbone(subject.inputs)).diff(), torch.eye(101, device=found.device)
    for pattern, gradient in zip(patterns, torch.autograd.grad(-margin, patterns), strict=True):
        relevance = relevance + (pattern * gradient)[0].clamp(min=0).mean(0) @ relevance
    torch.testing.assert_close(found.flatten(), relevance[0, 1:], rtol=1e-3, atol=1e-9)


@pytest.mark.parametrize("name", ["test_vit", "test_resnet", "test_convnext"])
def test_grad_cam_reads_a_layer_that_feeds_the_output(name):
    torch.manual_seed(0)
    model = probe.load(timm.create_model(name, num_classes=2))
    explainer = Explainer(model, 4, 128)
    both = sum(Subject(explainer, STIMULI.images()[0], answer).grad_cam() for answer in (1, 0))
    assert (both > 0).float().mean() > 0.9
    assert both.std() > 0


def test_saliency_and_grad_cam_equal_captums_and_share_one_pass():
    torch.manual_seed(0)
    network = timm.create_model("test_resnet", num_classes=1).eval()
    subject, passes = Subject(Explainer(probe.load(network, precision="fp32")), STIMULI.images()[0], 1), []
    inputs = subject.inputs.clone().requires_grad_()
    cam = attr.LayerGradCam(network, network.layer4).attribute(inputs, relu_attributions=True)
    saliency = subject._in_cells(attr.Saliency(network).attribute(inputs)[0])
    assert subject.explainer.cam_site
    network.register_forward_pre_hook(lambda *_: passes.append(1))
    found = subject.maps(["saliency", "grad_cam"])
    torch.testing.assert_close(
        found, {"saliency": saliency, "grad_cam": subject._resized(cam[0, 0])}, rtol=1e-3, atol=1e-6
    )
    assert len(passes) == 1


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_a_frozen_backbone_under_no_grad_works_and_is_left_as_it_was(checkpoint, mode):
    model = probe.load(checkpoint, cache=False)
    model.backbone.requires_grad_(False).train()
    before = model.fingerprint()
    with mode():
        result = analyses.attribution(model, STIMULI, trials=2, steps=4)
    assert abs(result.arrays["saliency_0"]).min() > 0
    assert [weight.requires_grad for weight in model.head.parameters()] == [True, True]
    assert not any(weight.requires_grad for weight in model.backbone.parameters())
    assert all(weight.grad is None for part in (model.backbone, model.head) for weight in part.parameters())
    assert (model.backbone.training, model.fingerprint(), model.is_hooked) == (True, before, False)


def test_more_steps_take_no_larger_batches_and_add_up_better(checkpoint):
    model, largest, errors = probe.load(checkpoint, precision="fp32"), [], []
    sizes = []
    model.backbone.register_forward_pre_hook(lambda _, args: sizes.append(len(args[0])))
    for steps in (8, 128):
        explainer = Explainer(model, steps, 128)
        explainer.passes.batch_size = 4
        subject = Subject(explainer, STIMULI.images()[0], 1)
        errors.append(abs(subject.integrated_gradients().sum() - subject.gap))
        largest.append(max(sizes))
    assert largest == [4, 4]
    assert errors[1] < errors[0]


def test_a_one_logit_head_and_its_two_logit_twin_give_the_same_maps(checkpoint):
    two = probe.load(checkpoint, precision="fp32")
    head = nn.Linear(two.head.in_features, 1)
    head.weight.data, head.bias.data = two.head.weight.diff(dim=0), two.head.bias.diff()
    one = probe.load(two.backbone, head=head, precision="fp32")
    np.testing.assert_allclose(one.margins(STIMULI), two.margins(STIMULI), atol=1e-6)
    torch.testing.assert_close(maps(one), maps(two), atol=1e-5, rtol=1e-3)


def test_a_model_without_gradients_is_refused():
    with pytest.raises(Unsuitable, match="gives no gradients"):
        analyses.attribution(observer(), "SHA", trials=2)


def test_grad_cam_is_left_out_where_only_a_patch_embedding_could_be_read():
    wrapped = nn.Sequential(timm.create_model("test_vit", num_classes=2, img_size=56, patch_size=4))
    model = probe.load(wrapped, preprocessing=RAW)
    assert set(maps(model, 4)) == {"integrated_gradients", "saliency", "occlusion", "libragrad"}
    with pytest.raises(probe.ProbeError, match="grad_cam"):
        Subject(Explainer(model), STIMULI.images()[0], 1).maps(["grad_cam"])
