"""Every family against its source library, and the user's own modules."""

import numpy as np
import pytest
import timm
import torch
import torchvision
from PIL import Image

import probe
from probe.models import backbones
from probe.models.inputs import prepare
from probe.models.names import MODELS
from tests.models.foreign_models import HALF, hugging_face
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
    reference.fc = torch.nn.Identity()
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


@pytest.mark.parametrize("wrap", [lambda module: module, torch.nn.Module.half])
def test_any_module_runs_the_behaviour_suites_and_is_handed_back_unchanged(wrap):
    module = wrap(hugging_face("ViTForImageClassification").train())
    before = {name: tensor.clone() for name, tensor in module.state_dict().items()}
    model = probe.load(module, preprocessing=probe.Preprocessing(*HALF, 32), device="cpu")
    results = probe.analyses.run(model, "generalization,reflection,bias", "SHA", objects=24, trials=4)
    assert all(len(result.summary) for result in results)
    assert all(part.training and not part._forward_hooks for part in module.modules())
    torch.testing.assert_close(dict(module.state_dict()), before, atol=0, rtol=0)


def test_a_module_needs_its_preprocessing_and_a_same_different_head(few):
    module = torch.nn.Sequential(torch.nn.AdaptiveAvgPool2d(1), torch.nn.Flatten(), torch.nn.Linear(3, 1000))
    with pytest.raises(probe.ProbeError, match="Pass preprocessing="):
        probe.load(module)
    with pytest.raises(probe.ProbeError, match="gives 1000 outputs"):
        probe.load(module, preprocessing=RAW).margins(few)
