"""Every family against its source library, and the user's own modules."""

import random
import re

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image
from torch import nn

import probe
from probe.models.loading import backbones
from probe.models.loading.names import MODELS
from probe.models.loading.opening import before_tuning
from probe.models.running.inputs import prepare
from tests.models.foreign_models import HALF, hugging_face, saved, timm_vit
from tests.support import RAW, TINY_CNN, TINY_VIT, small_set


@pytest.fixture(scope="module")
def few():
    return small_set("SHA").sample(2)


def through(transform, stimuli):
    return torch.stack([transform(Image.fromarray(image)) for image in stimuli.images()])


@pytest.mark.weights
@pytest.mark.parametrize(
    ("name", "theirs"),
    [
        ("clip-vit-b16", "ViT-B-16-quickgelu"),
        ("vit_base_patch16_clip_224.openai", "ViT-B-16-quickgelu"),  # timm itself would build plain GELU
        ("clip-rn50", "RN50-quickgelu"),
        ("RN50:openai", "RN50-quickgelu"),
    ],
)
def test_clip_equals_open_clip(pretrained, few, name, theirs):
    import open_clip

    ours = pretrained(name, precision="fp32").embeddings(few)
    model, _, transform = open_clip.create_model_and_transforms(theirs, pretrained="openai")
    with torch.no_grad():
        np.testing.assert_allclose(ours, model.eval().encode_image(through(transform, few)), atol=1e-4, rtol=0)


@pytest.mark.weights
@pytest.mark.parametrize("name", ["imagenet-vit-b16", "imagenet-rn50", "deit-s", "dinov2-s"])
def test_pretrained_models_equal_timm(pretrained, few, name):
    ours = pretrained(name, precision="fp32").embeddings(few)
    model = timm.create_model(
        MODELS[name].timm_name, True, num_classes=0, **({"img_size": 224} if "dino" in name else {})
    )
    config = timm.data.resolve_model_data_config(model) | {"input_size": (3, 224, 224), "crop_pct": 1.0}
    with torch.no_grad():
        np.testing.assert_allclose(
            ours, model.eval()(through(timm.data.create_transform(**config), few)), atol=1e-4, rtol=1e-4
        )


@pytest.mark.parametrize(("name", "theirs"), [("random-rn50", "resnet50"), ("random-imagenet-rn152", "resnet152")])
def test_resnets_are_torchvisions(few, name, theirs):
    model, reference = probe.load(name, device="cpu", precision="fp32"), getattr(torchvision.models, theirs)().eval()
    reference.fc = nn.Identity()
    assert model.backbone.layer1[0].bn3.weight.eq(1).all()
    reference.load_state_dict(model.backbone.state_dict())
    with torch.no_grad():
        expected = reference(prepare(torch.from_numpy(few.images()), model.preprocessing)).numpy()
    np.testing.assert_allclose(model.embeddings(few), expected, atol=1e-4 * abs(expected).max())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "width"),
    [("clip-vit-b32", 512), ("imagenet-vit-b32", 768), ("convnext-b", 1024), ("ViT-B-32:laion2b_s34b_b79k", 512)],
)
def test_other_architectures_train_and_reload(few, name, width):
    tuned = probe.train(
        f"random-{name}", small_set(), out="m.pt", steps=1, batch_size=2, validation_trials=2, precision="fp32"
    )
    reloaded = probe.load("m.pt", precision="fp32").embeddings(few)
    assert reloaded.shape == (2, width)
    np.testing.assert_allclose(reloaded, tuned.embeddings(few), atol=1e-4)


@pytest.mark.parametrize(
    ("name", "mean"),
    [
        ("clip-vit-b16", 0.4815),
        ("clip-rn50", 0.4815),
        ("imagenet-vit-b16", 0.5),
        ("deit-s", 0.485),
        ("convnext-b", 0.485),
    ],
)
def test_each_model_has_its_own_preprocessing(name, mean):
    assert backbones.resolve(name).preprocessing.mean[0] == pytest.approx(mean, abs=1e-4)


def test_white_arrives_as_one_and_a_corner_object_arrives_whole():
    picture = torch.full((1, 224, 224, 3), 255, dtype=torch.uint8)
    picture[0, :64, :32] = 0
    for size in (224, 112):
        prepared = prepare(picture, probe.Preprocessing((0.5,) * 3, (0.5,) * 3, size))[0, 0]
        assert prepared[-1, -1] == 1
        assert torch.equal(prepared < 0, picture[0, :: 224 // size, :: 224 // size, 0] == 0)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("clip-vit-b17", "Did you mean 'clip-vit-b16'"),
        ("resnet50.nope", "no pretrained weights"),
        ("RN50:nope", "tag of RN50"),
    ],
)
def test_an_unknown_name_is_refused(name, cause):
    with pytest.raises(probe.ProbeError, match=cause):
        probe.load(name)


def test_random_weights_follow_the_seed_and_leave_torchs_generator_alone():
    state = torch.get_rng_state()
    first, again, other = (probe.load(TINY_VIT, seed=seed).fingerprint() for seed in (1, 1, 2))
    assert first == again != other
    assert torch.equal(state, torch.get_rng_state())


def test_a_module_in_training_mode_is_handed_back_unchanged():
    module = timm.create_model(TINY_CNN.removeprefix("random-"), num_classes=2).train()
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    model, stimuli = probe.load(module, precision="fp32"), small_set().sample(8)
    alone = [model.margins(stimuli.where(np.arange(8) == row))[0] for row in range(8)]
    np.testing.assert_allclose(model.margins(stimuli), alone, atol=1e-5)
    assert all(part.training for part in module.modules())
    assert all(torch.equal(tensor, before[name]) for name, tensor in module.state_dict().items())


@pytest.mark.parametrize("wrap", [lambda module: module, nn.Module.half])
def test_any_module_runs_the_behaviour_suites_and_is_handed_back_unchanged(wrap):
    module = wrap(hugging_face("ViTForImageClassification").train())
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    model = probe.load(module, preprocessing=probe.Preprocessing(*HALF, 32), device="cpu")
    results = probe.analyses.run(model, "generalization,reflection,bias", "SHA", objects=24, trials=4)
    assert all(len(result.summary) for result in results)
    assert all(part.training and not part._forward_hooks for part in module.modules())
    torch.testing.assert_close(dict(module.state_dict()), before, atol=0, rtol=0)


def test_a_module_needs_its_preprocessing_and_a_same_different_head(few):
    module = nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(3, 1000))
    with pytest.raises(probe.ProbeError, match="Pass preprocessing="):
        probe.load(module)
    with pytest.raises(probe.ProbeError, match="gives 1000 outputs"):
        probe.load(module, preprocessing=RAW).margins(few)


def test_every_clip_of_timm_has_the_activation_that_open_clip_lists():
    import open_clip

    letters = {"base": "B", "large": "L", "huge": "H", "giant": "g", "gigantic": "bigG"}
    compared = set()
    for name in timm.list_pretrained("vit_*_clip_*"):
        if not (parts := re.fullmatch(rf"vit_({'|'.join(letters)})_patch(\d+)_clip_(?:quickgelu_)?(\d+)\.(\w+)", name)):
            continue
        size, patch, side, tag = parts.groups()
        theirs = [f"ViT-{letters[size]}-{patch}", "worldwide" if "worldwide" in tag else "", side.replace("224", "")]
        tag = {"metaclip_2pt5b": "metaclip_fullcc"}.get(tag, tag)
        if listed := open_clip.get_pretrained_cfg("-".join(filter(None, theirs)), tag):
            assert ("quickgelu" in backbones.resolve(name).architecture.name) == listed.get("quick_gelu", False), name
            compared.add(name)
    assert "vit_base_patch16_clip_224.dfn2b" in compared
    assert len(compared) > 30


def test_dfn2b_is_built_with_quick_gelu_and_an_older_checkpoint_keeps_its_gelu(monkeypatch):
    create, fetched = timm.create_model, []

    def small(name, pretrained, **options):
        network = create(name, embed_dim=24, depth=1, **options)
        fetched.extend([network.pretrained_cfg["hf_hub_id"]] if pretrained else [])
        return network

    def activation(model):
        return type(model.backbone.blocks[0].mlp.act).__name__

    name = "vit_base_patch16_clip_224.dfn2b"
    monkeypatch.setattr(timm, "create_model", small)
    assert activation(model := probe.load(name)) == "QuickGELU"
    assert fetched == [f"timm/{name}"]
    assert activation(probe.load(saved(model.backbone), model=name, headless=True)) == "QuickGELU"
    with monkeypatch.context() as older:
        older.setattr(backbones, "UNNOTED_QUICK_GELU", set())
        probe.train(name, small_set(), out="old.pt", steps=1, batch_size=2, validation_trials=2)
    assert activation(old := probe.load("old.pt")) == activation(before_tuning(old)) == "GELU"


class Calling(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function
        self.register_buffer("calls", torch.zeros(()))

    def forward(self, images):
        self.calls += 1
        return self.function(images).flatten(1).mean(1)


@pytest.mark.parametrize(
    "build",
    [
        lambda size: timm_vit(img_size=size, patch_size=16),
        lambda size: hugging_face("ViTForImageClassification", image_size=size, patch_size=16),
        lambda size: Calling(nn.Unfold(16, stride=16)),
        lambda size: Calling(lambda images: images.unfold(2, 16, 16).unfold(3, 16, 16)),
        lambda size: Calling(nn.AvgPool2d(16)),
        lambda size: Calling(nn.Sequential(nn.Conv2d(3, 3, 1), nn.AvgPool2d(16))),
    ],
)
def test_a_module_that_never_sees_the_edge_is_refused(build, few):
    with pytest.raises(probe.ProbeError, match=r"last 6 px .* at 224 px"):
        probe.load(build(230), preprocessing=probe.Preprocessing(*HALF, 230))
    assert len(probe.load(build(224), preprocessing=probe.Preprocessing(*HALF, 224)).margins(few)) == 2


def test_a_file_that_never_sees_the_edge_is_refused():
    with pytest.raises(probe.ProbeError, match="last 2 px"):
        probe.load(saved(timm.create_model("test_convnext", num_classes=2)), model="test_convnext", size=230)


@pytest.mark.parametrize(
    "function",
    [
        lambda images: images + 0.01 * torch.rand(len(images), 1, 1, 1),
        lambda images: images[..., :100] if torch.rand(()) < 0.5 else images,
        lambda images: nn.functional.dropout(images.mean((2, 3))),
        lambda images: images + np.random.rand(),  # noqa: NPY002
        lambda images: images + random.random(),
    ],
)
def test_a_module_that_answers_at_random_is_refused_and_nothing_is_changed(function):
    def states():
        return torch.get_rng_state().tolist(), repr(np.random.get_state()), random.getstate()  # noqa: NPY002

    torch.manual_seed(0)
    module, before = Calling(function).train(), states()
    for backbone, head in ((module, None), (nn.Flatten(), nn.Sequential(nn.Unflatten(1, (3, 224, 224)), module))):
        with pytest.raises(probe.ProbeError, match="different outputs for one picture"):
            probe.load(backbone, head=head, preprocessing=RAW, device="cpu")
    assert (states(), module.calls, module.training) == (before, 0, True)


def test_random_numbers_that_leave_the_answer_alone_are_allowed(few):
    shuffling = Calling(lambda images: images[:, torch.randperm(3)])
    margins = probe.load(shuffling, preprocessing=RAW, precision="fp32").margins(few)
    np.testing.assert_allclose(margins, few.images().mean((1, 2, 3)) / 255, atol=1e-5)
