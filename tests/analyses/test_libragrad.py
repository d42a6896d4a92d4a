"""LibraGrad's terms add up to the output exactly, or else no map is given."""

import pytest
import timm
import torch
from timm.layers import GluMlp, SwiGLU
from timm.models import ResNet, VisionTransformer
from timm.models.resnet import Bottleneck
from torch import nn

import probe
from probe.errors import Unsuitable
from probe.interpret.saliency_maps import Explainer, Subject
from probe.tasks import classify

SIDE = 32
PICTURE = torch.randint(256, (SIDE, SIDE, 3), generator=torch.Generator().manual_seed(0), dtype=torch.uint8).numpy()


def vit(classes=2, **options):
    return VisionTransformer(SIDE, 8, num_classes=classes, embed_dim=16, depth=2, num_heads=2, **options)


def resnet():
    return ResNet(Bottleneck, [1, 1, 1, 1], num_classes=2, channels=(4, 4, 8, 8))


def loaded(make, classes=2, precision="fp32"):
    """With no bias, scale or running mean left at its start, where a forgotten one would not show."""
    torch.manual_seed(0)
    network = make()
    for name, values in network.state_dict().items():
        if values.is_floating_point() and "running_var" not in name:
            values += torch.randn_like(values) * (0.1 if values.dim() == 4 else 0.3)
    task = {"task": classify([f"c{number}" for number in range(classes)])} if classes > 2 else {}
    preprocessing = probe.Preprocessing((0.5,) * 3, (0.25,) * 3, SIDE)
    return probe.load(network, preprocessing=preprocessing, precision=precision, **task)


def subject_of(model, answer=1):
    return Subject(Explainer(model), PICTURE, answer)


def assert_complete(subject):
    found = subject.decomposition
    assert found.lead == pytest.approx(float(subject.lead), rel=1e-4)
    assert found.total == pytest.approx(float(subject.lead), rel=1e-4)
    assert abs(float(found.pixels.sum()) / found.lead - 1) > 0.01  # the biases matter
    assert subject.maps(["libragrad"])["libragrad"].std() > 0


NETWORKS = {
    "gelu": vit,
    "clip": lambda: vit(act_layer="quick_gelu", pre_norm=True),
    "swiglu": lambda: vit(mlp_layer=SwiGLU, act_layer=nn.SiLU, init_values=1.0, reg_tokens=2, global_pool="avg"),
    "dinov2": lambda: vit(mlp_layer=GluMlp, act_layer=nn.SiLU, reg_tokens=4, no_embed_class=True, qk_norm=True),
    "siglip": lambda: vit(global_pool="map", class_token=False, act_layer="gelu_tanh"),
    "rms_norm": lambda: vit(norm_layer=nn.RMSNorm),
    "resnet": resnet,
    "convnext": lambda: timm.create_model("test_convnext", num_classes=2),
    "efficientnet": lambda: timm.create_model("test_efficientnet", num_classes=2),
}


@pytest.mark.parametrize("name", NETWORKS)
def test_the_terms_add_up_to_the_plain_networks_output(name):
    assert_complete(subject_of(loaded(NETWORKS[name])))


def test_they_add_up_to_a_lead_over_many_choices_and_in_fp32_whatever_the_precision():
    assert_complete(subject_of(loaded(lambda: vit(classes=7), classes=7, precision="bf16"), answer=3))


def in_place(activation, rows):
    activation = activation.clone()
    activation[:, :, 1] = torch.linspace(-1, 1, 8, device=activation.device)
    return activation


def through_a_view(activation, rows):
    activation = activation.clone()
    activation.flatten(2)[..., :8].fill_(0.7)
    return activation


def by_mask(activation, rows):
    return activation.where(torch.arange(2, device=activation.device)[:, None] == 0, torch.ones_like(activation[0]))


@pytest.mark.parametrize("patch", [in_place, through_a_view, by_mask, lambda z, _: 1 - z, lambda z, _: z.detach()])
def test_a_hooks_constant_counts_as_a_bias(patch):
    model = loaded(lambda: vit(act_layer="quick_gelu"))
    intact = float(subject_of(model).lead)
    with model.patching({"blocks.0.attn.hook_z": patch, "blocks.1.attn.hook_pattern": lambda each, _: each * 0.9}):
        assert_complete(subject := subject_of(model))
    assert subject.decomposition.lead != pytest.approx(intact)
    assert not model.is_hooked
    assert all(weight.requires_grad and weight.grad is None for weight in model.head.parameters())


def test_a_vits_map_equals_the_definition_written_out():
    model = loaded(vit)
    subject, network, kept = subject_of(model), model.backbone, []

    def term(output, part):
        kept.append((output, part))
        return output

    def linear(layer, tokens):
        return term(layer(tokens), layer.bias)

    def norm(layer, tokens):
        deviation = (tokens.var(-1, correction=0, keepdim=True) + layer.eps).sqrt().detach()
        return term((tokens - tokens.mean(-1, keepdim=True)) / deviation * layer.weight + layer.bias, layer.bias)

    inputs = subject.inputs.clone().requires_grad_()
    tokens = torch.cat([network.cls_token, network.patch_embed(inputs)], 1) + network.pos_embed
    term(tokens, network.pos_embed + network.patch_embed.proj.bias)
    for block in network.blocks:
        term(tokens, tokens)
        query, key, value = linear(block.attn.qkv, norm(block.norm1, tokens)).view(17, 3, 2, 8).permute(1, 2, 0, 3)
        mixed = (query @ key.mT / 8**0.5).softmax(-1).detach() @ value
        tokens = tokens + linear(block.attn.proj, mixed.transpose(0, 1).reshape(1, 17, 16))
        hidden = linear(block.mlp.fc1, norm(block.norm2, tokens))
        tokens = tokens + linear(block.mlp.fc2, hidden * torch.special.ndtr(hidden).detach())
    lead = model.margins_from(network.forward_head(norm(network.norm, tokens)))
    of_inputs, *gradients = torch.autograd.grad(lead, [inputs, *(output for output, _ in kept)])
    expected = (inputs * of_inputs).view(3, 4, 8, 4, 8).sum((0, 2, 4))
    for (_, part), gradient in zip(kept, gradients, strict=True):
        expected = expected + (part * gradient)[0, 1:].sum(-1).view(4, 4)
    torch.testing.assert_close(subject.libragrad(), expected.detach(), rtol=1e-3, atol=1e-5)


def test_on_a_relu_network_the_gradients_are_the_plain_ones():
    model = loaded(resnet)
    subject = Subject(Explainer(model), PICTURE, 1)
    subject.explainer.cell = 4
    inputs = subject.inputs.clone().requires_grad_()
    [gradient] = torch.autograd.grad(subject.support(inputs), inputs)
    found = subject.decomposition
    torch.testing.assert_close(found.pixels, (inputs * gradient).view(3, 8, 4, 8, 4).sum((0, 2, 4)), atol=1e-4, rtol=0)
    assert not found.layers.any()
    assert found.map.min() >= 0 > found.biases.min()


class Solves(nn.Module):
    """It cannot be run at zero."""

    def forward(self, rows):
        return torch.linalg.solve(rows[..., :3], torch.ones(3, 64, device=rows.device))


PARTS = {
    "tanh": nn.Tanh,
    "sigmoid": nn.Sigmoid,
    "group_norm": lambda: nn.GroupNorm(1, 3),
    "torch_attention": lambda: nn.TransformerEncoderLayer(64, 2, 8, batch_first=True),
    "solves": Solves,
}


@pytest.mark.parametrize("part", PARTS)
def test_a_part_without_a_rule_gives_no_map(part):
    def network():
        return nn.Sequential(nn.Flatten(2), nn.Linear(SIDE**2, 64), PARTS[part](), nn.Flatten(), nn.Linear(3 * 64, 2))

    subject = subject_of(loaded(network))
    assert list(subject.maps(["saliency", "libragrad"])) == ["saliency"]
    with pytest.raises(Unsuitable, match="no rule"):
        subject.libragrad()
