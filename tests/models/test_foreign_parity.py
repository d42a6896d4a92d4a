"""Each converter against its source library."""

import json
from functools import partial
from pathlib import Path

import pytest
import safetensors.torch
import timm
import torch
import torchvision
from torch import nn

import probe
from tests.models.foreign_models import (
    CLIP,
    HALF,
    IMAGENET,
    SIZE,
    assert_equal,
    hugging_face,
    open_clip_model,
    saved,
    saved_folder,
    scrambled,
    timm_vit,
    torchvision_resnet,
    with_head,
)

load = partial(probe.load, device="cpu", precision="fp32")


@pytest.mark.parametrize(
    ("options", "hints"),
    [
        ({}, {}),
        ({"global_pool": "avg", "qkv_bias": False, "mlp_ratio": 49 / 32}, {}),
        ({"reg_tokens": 4, "no_embed_class": True, "init_values": 1}, {}),
        ({"reg_tokens": 1, "act_layer": "relu"}, {"activation": "relu"}),
        ({"mlp_layer": timm.layers.SwiGLUPacked, "act_layer": "silu"}, {}),
        (
            {"pre_norm": True, "act_layer": "quick_gelu", "norm_layer": partial(nn.LayerNorm, eps=1e-5)},
            {"activation": "quick_gelu"},
        ),
    ],
)
def test_timm_vits(options, hints):
    network = timm_vit(**options)
    assert_equal(load(saved(network), heads=4, normalization="half", **hints), network, HALF)


@pytest.mark.parametrize(
    ("name", "options"),
    [
        ("test_vit", {"img_size": 64}),
        ("test_vit", {"img_size": 64, "global_pool": "avg"}),
        ("test_vit2", {"img_size": 64}),
        ("test_resnet", {}),
        ("test_convnext", {}),
        ("test_byobnet", {}),
        ("resnetblur18", {}),
    ],
)
def test_any_timm_architecture_by_its_name_or_from_its_folder(name, options):
    network = scrambled(timm.create_model(name, num_classes=2, **options))
    normalization = network.pretrained_cfg["mean"], network.pretrained_cfg["std"]
    assert_equal(load(saved(network), model=name, size=64), network, normalization, 64)
    timm.models._hub.save_for_hf(network, "saved", safe_serialization=True)
    assert_equal(load("saved", size=64), network, normalization, 64)


def test_a_timm_folder_with_sizes_of_its_own():
    options = {"img_size": SIZE, "patch_size": 8, "embed_dim": 48, "depth": 1, "num_heads": 6}
    network = scrambled(timm.create_model("vit_tiny_patch16_224", num_classes=2, **options))
    timm.models._hub.save_for_hf(network, "saved", model_args=options, safe_serialization=True)
    assert_equal(load("saved"), network, HALF)


def test_torchvisions_vit():
    network = scrambled(torchvision.models.VisionTransformer(SIZE, 8, 2, 4, 32, 48, num_classes=2))
    assert_equal(load(saved(network), heads=4), network, IMAGENET)


@pytest.mark.parametrize(
    "options", [{}, {"block": "Bottleneck"}, {"block": "Bottleneck", "groups": 4, "width_per_group": 6}]
)
def test_torchvisions_resnets(options):
    network = torchvision_resnet(**options)
    assert_equal(load(saved(network)), network, IMAGENET, 224)


def test_a_resnet_cut_into_a_sequential():
    *body, head = torchvision_resnet().children()
    network = nn.Sequential(*body, nn.Flatten(), nn.Dropout(), head).eval()
    assert_equal(load(saved(network), size=64), network, IMAGENET, 64)


@pytest.mark.parametrize(("activation", "tower"), [("quick_gelu", {}), ("gelu", {"ls_init_value": 1})])
def test_open_clips_vit(activation, tower):
    clip, tower = open_clip_model(activation == "quick_gelu", **tower)
    hints, tuned = {"heads": 4, "activation": activation}, with_head(clip.visual, 24)
    assert_equal(load(saved(clip), **hints), clip.encode_image, CLIP)
    assert_equal(load(saved(tuned), **hints), tuned, CLIP)

    Path("saved").mkdir()
    safetensors.torch.save_model(clip, "saved/open_clip_model.safetensors")
    settings = {"model_cfg": {"vision_cfg": tower, "quick_gelu": activation == "quick_gelu"}}
    Path("saved/open_clip_config.json").write_text(json.dumps(settings | {"preprocess_cfg": {"mean": 0.5, "std": 0.5}}))
    assert_equal(load("saved"), clip.encode_image, HALF)


def test_a_head_that_goes_around_clips_projection():
    tower = open_clip_model()[0].visual
    tuned = with_head(tower, 32)
    model = load(saved(tuned), heads=4, activation="quick_gelu")
    tower.proj = None
    assert_equal(model, tuned, CLIP)


def test_open_clips_resnet():
    clip, _ = open_clip_model(layers=(1, 2, 1, 1), width=16, head_width=64, image_size=64)
    tuned = with_head(clip.visual, 24)
    assert_equal(load(saved(clip)), clip.encode_image, CLIP, 64)
    model = load(saved(tuned))
    assert_equal(model, tuned, CLIP, 64)
    assert_equal(load(saved(nn.Sequential(model.backbone, model.head))), tuned, CLIP, 64)  # in timm's layout


@pytest.mark.parametrize(
    ("name", "options", "hints"),
    [
        ("ViTForImageClassification", {}, {"normalization": "imagenet"}),
        (
            "ViTForImageClassification",
            {"qkv_bias": False, "hidden_act": "gelu_new"},
            {"normalization": "imagenet", "activation": "gelu_tanh"},
        ),
        ("Dinov2ForImageClassification", {}, {}),
        ("Dinov2ForImageClassification", {"use_swiglu_ffn": True}, {}),
        ("Dinov2WithRegistersForImageClassification", {}, {}),
        (
            "CLIPForImageClassification",
            {},
            {"normalization": "imagenet", "activation": "quick_gelu", "pooling": "mean"},
        ),
    ],
)
def test_hugging_faces_transformers_in_both_spellings(name, options, hints):
    network = hugging_face(name, **options)
    assert_equal(load(saved(network), heads=4, **hints), network, IMAGENET)
    assert_equal(load(saved_folder(network)), network, HALF)


@pytest.mark.parametrize("name", ["Dinov2ForImageClassification", "Dinov2WithRegistersForImageClassification"])
def test_dinov2s_positions_are_resampled_as_its_library_does(name):
    network = hugging_face(name, image_size=518, patch_size=14)
    assert_equal(load(saved(network), heads=4), network, IMAGENET, 224)
    assert_equal(load(saved_folder(network, size=56)), network, HALF, 56)


@pytest.mark.parametrize(
    ("name", "embedding"),
    [
        ("ViTModel", lambda network, x: network(x).last_hidden_state[:, 0]),
        ("Dinov2Model", lambda network, x: network(x).pooler_output),
        ("CLIPVisionModel", lambda network, x: network(x).pooler_output),
        ("CLIPVisionModelWithProjection", lambda network, x: network(x).image_embeds),
        ("CLIPModel", lambda network, x: network.visual_projection(network.vision_model(x).pooler_output)),
        ("ResNetModel", lambda network, x: network(x).pooler_output.flatten(1)),
    ],
)
def test_hugging_faces_backbones(name, embedding):
    network = hugging_face(name)
    assert_equal(load(saved_folder(network, max_shard_size="30KB")), partial(embedding, network), HALF)


def test_a_head_beside_hugging_faces_pooler_could_read_either():
    network = with_head(hugging_face("ViTModel"), 32)
    (backbone, head), hints = network, {"heads": 4, "normalization": "half"}
    with pytest.raises(probe.ProbeError, match="--pooling token, mean or pooler"):
        load(saved(network), **hints)
    for pooling, pooled in {
        "pooler": lambda x: backbone(x).pooler_output,
        "token": lambda x: backbone(x).last_hidden_state[:, 0],
        "mean": lambda x: backbone(x).last_hidden_state[:, 1:].mean(1),
    }.items():
        assert_equal(load("theirs.pt", pooling=pooling, **hints), lambda x, pooled=pooled: head(pooled(x)), HALF)


@pytest.mark.parametrize(
    "options",
    [{}, {"layer_type": "basic"}, {"downsample_in_bottleneck": True}, {"downsample_in_first_stage": True}],
)
def test_hugging_faces_resnets(options):
    network = hugging_face("ResNetForImageClassification", **options)
    model = load(saved_folder(network, size=64))
    assert_equal(model, network, HALF, 64)
    with torch.no_grad():
        grids = [state.shape[2:] for state in network(torch.zeros(1, 3, 64, 64), output_hidden_states=True)[1]]
    assert [site.grid for site in model.sites.values()][1:] == grids[1:]


def test_a_head_without_a_bias_in_the_place_of_clips_projection():
    """As in the files of Lepori et al."""
    network = hugging_face("CLIPVisionModelWithProjection", projection_dim=2)
    model = load(saved(network), heads=4, activation="quick_gelu")
    assert_equal(model, lambda x: network(x).image_embeds, CLIP)
    assert model.judges_pairs
    assert_equal(load(saved_folder(network)), lambda x: network(x).image_embeds, HALF)
    tower = open_clip_model(outputs=2)[0].visual
    assert_equal(load(saved(tower), heads=4, activation="quick_gelu"), tower, CLIP)


def test_a_missing_bias_is_stated_and_is_a_loss_where_the_settings_promise_one():
    network = hugging_face("ViTForImageClassification")
    network.classifier.bias = None
    model = load(saved(network), heads=4, normalization="half")
    assert_equal(model, network, HALF)
    assert "classifier.bias" in model.origin.notes[1].partition("Assumed:")[2]
    with pytest.raises(probe.ProbeError, match=r"lacks classifier\.bias"):
        load(saved_folder(network))


def test_maes_encoder_sees_every_patch():
    sizes = {"decoder_hidden_size": 16, "decoder_num_hidden_layers": 1, "decoder_intermediate_size": 8}
    network = hugging_face("ViTMAEForPreTraining", decoder_num_attention_heads=2, **sizes)
    models = load(saved(network), heads=4), load(saved_folder(network, IMAGENET))
    network.config.mask_ratio = 0.0
    for model in models:
        assert_equal(model, lambda x: network.vit(x).last_hidden_state[:, 0], IMAGENET)


def test_maes_own_files_but_not_dinov2s():
    encoder = timm_vit(num_classes=0)
    decoder = nn.Module()
    decoder.mask_token, decoder.decoder_pos_embed = (nn.Parameter(torch.ones(1, n, 16)) for n in (1, 17))
    decoder.decoder_embed, decoder.decoder_pred = nn.Linear(32, 16), nn.Linear(16, 192)
    decoder.decoder_blocks, decoder.decoder_norm = timm_vit(embed_dim=16).blocks, nn.LayerNorm(16)
    assert_equal(load(saved({"model": encoder.state_dict() | decoder.state_dict()}), heads=4), encoder, IMAGENET)
    with pytest.raises(probe.ProbeError, match="mask_token"):
        load(saved(timm_vit(init_values=1).state_dict() | {"mask_token": torch.ones(1, 32)}), heads=4)


def test_epsilon_is_stated_and_can_be_given():
    network, hints = hugging_face("ViTForImageClassification", layer_norm_eps=1e-4), {"normalization": "half"}
    assert "1e-12 (--epsilon)" in load(saved(network), heads=4, **hints).origin.notes[1]
    assert_equal(load("theirs.pt", heads=4, epsilon=1e-4, **hints), network, HALF)
    network = scrambled(timm.create_model("test_vit", num_classes=2, norm_layer=partial(nn.LayerNorm, eps=1e-3)))
    assert_equal(load(saved(network), model="test_vit", epsilon=1e-3), network, HALF, 160)


@pytest.mark.parametrize(("classes", "activation"), [(512, "quick_gelu"), (2, "gelu")])
def test_a_timm_folder_of_clip_has_the_published_activation_unless_timm_tuned_it(classes, activation):
    sizes = {"img_size": SIZE, "embed_dim": 32, "depth": 1, "num_heads": 4}
    create = partial(timm.create_model, "vit_base_patch16_clip_224.dfn2b", num_classes=classes, **sizes)
    timm.models._hub.save_for_hf(scrambled(create()), "saved", model_args=sizes, safe_serialization=True)
    assert_equal(load("saved"), scrambled(create(act_layer=activation)), CLIP)


@pytest.mark.weights
@pytest.mark.parametrize(
    ("name", "normalization"),
    [("google/vit-base-patch16-224", HALF), ("microsoft/resnet-50", IMAGENET), ("facebook/dinov2-small", IMAGENET)],
)
def test_repositories(pretrained, name, normalization):
    import transformers

    model = pretrained(name, precision="fp32")
    if "dinov2" in name:
        network = transformers.AutoModel.from_pretrained(name)
        assert_equal(model, lambda x: network(x).pooler_output, normalization, 224)
    else:
        assert_equal(model, transformers.AutoModelForImageClassification.from_pretrained(name), normalization, 224)
        assert (type(model.head), model.head.out_features) == (nn.Linear, 1000)


@pytest.mark.weights
@pytest.mark.parametrize("name", ["ViT-B-16", "RN50", "vit", "resnet50"])
def test_the_four_formats_of_the_papers_authors(pretrained, name):
    import open_clip
    import transformers

    hints, normalization = {}, CLIP
    if name == "vit":
        pretrained(source := "google/vit-base-patch16-224-in21k")
        network, normalization = transformers.ViTForImageClassification.from_pretrained(source), HALF
    elif name == "resnet50":
        network, normalization = torchvision.models.resnet50(num_classes=2), IMAGENET
        network.load_state_dict(pretrained("imagenet-rn50").backbone.state_dict(), strict=False)
    else:
        width = pretrained("clip-rn50" if name == "RN50" else "clip-vit-b16").architecture.outputs
        network = with_head(open_clip.create_model(f"{name}-quickgelu", "openai").visual, width)
    saved(network.eval())
    if name == "ViT-B-16":
        with pytest.raises(probe.ProbeError, match="--model clip-vit-b16 or --model vit_base_patch16_clip_224"):
            load("theirs.pt")
        hints = {"model": "clip-vit-b16"}
    assert_equal(load("theirs.pt", **hints), network, normalization, 224)
