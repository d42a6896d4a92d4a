"""Families that have no converter to timm, against transformers itself."""

import json
from pathlib import Path

import huggingface_hub
import numpy as np
import pytest
import safetensors.torch
import torch

import probe
from probe.errors import Unsuitable
from probe.models.loading import transformers_backbone
from probe.models.loading.opening import untrained
from probe.models.running.runner import cache_context, is_known
from tests.models.foreign_models import HALF, HF, IMAGENET, SIZE, Noise, assert_equal, scrambled
from tests.support import small_set

VIT = HF | {"intermediate_size": 48}
TEXT = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8, "vocab_size": 9}
SETTINGS = {
    "Siglip": {"vision_config": VIT, "text_config": TEXT},
    "ConvNext": {"hidden_sizes": [8, 24], "depths": [1, 1], "num_stages": 2},  # 8 channels on 8 rows
    "Swin": {"image_size": SIZE, "embed_dim": 8, "depths": [2, 1, 1], "num_heads": [2, 2, 2], "window_size": 2},
    "DINOv3": VIT | {"num_register_tokens": 4},
    "MobileViT": {"hidden_sizes": [8] * 3, "neck_hidden_sizes": [8] * 7},
}


def network_of(name, **options):
    import transformers

    kind = getattr(transformers, name)
    settings = next((settings for family, settings in SETTINGS.items() if name.startswith(family)), VIT)
    return scrambled(kind(kind.config_class(**settings | options)))


def load(source, **options):
    return probe.load(source, device="cpu", precision="fp32", **options)


def saved_folder(network, normalization=HALF):
    """With plain numbers for sizes, which each family's processor reads in its own way."""
    network.save_pretrained("saved")
    images = {"image_mean": normalization[0], "image_std": normalization[1], "size": SIZE, "crop_size": SIZE}
    Path("saved/preprocessor_config.json").write_text(json.dumps(images))
    return "saved"


def change_config(**changes):
    path = Path("saved/config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def remove_tensors(*starts):
    tensors = safetensors.torch.load_file("saved/model.safetensors")
    kept = {key: tensor.clone() for key, tensor in tensors.items() if not key.startswith(starts)}
    safetensors.torch.save_file(kept, "saved/model.safetensors")


@pytest.mark.parametrize(
    ("name", "pool", "has_pooler"),
    [
        ("SiglipModel", lambda state: state.mean(1), True),
        ("ConvNextModel", lambda state: state.mean((2, 3)), True),
        ("SwinModel", lambda state: state.mean(1), True),
        ("BeitModel", lambda state: state[:, 0], True),
        ("DINOv3ViTModel", lambda state: state[:, 0], True),
        ("IJepaModel", lambda state: state.mean(1), False),
    ],
)
@torch.no_grad()
def test_the_embedding_and_each_layer_are_the_librarys(name, pool, has_pooler):
    network = network_of(name)
    model = load(saved_folder(network, IMAGENET))
    network.config.tie_last_hidden_states = False  # or the last would follow the final norm
    output = getattr(network, "get_image_features", network)(Noise().tensor(IMAGENET), output_hidden_states=True)
    embedding = output.pooler_output if has_pooler else pool(output.last_hidden_state)
    features = model.features(Noise(), model.layers)
    for ours, theirs in zip(features.values(), [*map(pool, output.hidden_states[1:]), embedding], strict=True):
        assert theirs.std(0).mean() > 1e-3
        np.testing.assert_allclose(ours, theirs, atol=1e-4, rtol=0)
    assert not any("text" in key for key in model.backbone.state_dict())


def test_a_classifier_keeps_its_head_and_is_refused_without_it():
    network = network_of("ConvNextForImageClassification", id2label={0: "same", 1: "different"})
    assert_equal(load(saved_folder(network)), lambda x: network(x).logits.flip(1), HALF)
    remove_tensors("classifier.bias")
    with pytest.raises(probe.ProbeError, match=r"lacks classifier\.bias"):
        load("saved", headless=True)
    remove_tensors("classifier")
    with pytest.raises(probe.ProbeError, match=r"lacks classifier\.weight.*headless"):
        load("saved")
    assert_equal(load("saved", headless=True), lambda x: network.convnext(x).pooler_output, HALF)


@torch.no_grad()
def test_pictures_are_prepared_as_by_the_models_own_processor():
    import transformers

    network = network_of("MobileViTForImageClassification", id2label=dict(enumerate("abc")))
    processor = transformers.MobileViTImageProcessor(crop_size=64)  # BGR, and not normalised
    for part in (network, processor):
        part.save_pretrained("saved")
    model, noise = probe.as_classifier(load("saved")), Noise(64)
    expected = network(**processor(list(noise.pixels), do_resize=False, return_tensors="pt")).logits
    assert (model.task.choices, model.input_size) == (("a", "b", "c"), 64)
    assert model.architecture.shape.takes_bgr
    np.testing.assert_allclose(model.scores(noise), expected, atol=1e-4, rtol=0)


def test_a_pooler_that_the_file_lacks_is_not_made_up():
    network = network_of("DeiTModel")
    saved_folder(network)
    remove_tensors("pooler.dense.bias")
    with pytest.raises(probe.ProbeError, match=r"lacks pooler\.dense\.bias"):
        load("saved")
    remove_tensors("pooler")
    model = load("saved")
    assert_equal(model, lambda x: network(x).last_hidden_state[:, 0], HALF)
    assert "class token" in " ".join(model.origin.notes)
    assert untrained(model).backbone.state_dict().keys() == model.backbone.state_dict().keys()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"num_hidden_layers": 3}, r"lacks \S*2\."),
        ({"num_hidden_layers": 1}, r"has \S*1\..*no place"),
        ({"intermediate_size": 8}, "shape of"),
    ],
)
def test_tensors_that_do_not_fit_the_config_are_named(change, cause):
    saved_folder(network_of("IJepaModel"))
    change_config(**change)
    with pytest.raises(probe.ProbeError, match=cause):
        load("saved")


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model_type": "bert"}, "no encoder of pictures"),
        ({"model_type": "idefics3"}, "no encoder of pictures"),
        ({"model_type": "detr"}, "another model"),
        ({"model_type": "unheard_of"}, "Upgrade transformers"),
        ({"model_type": "beit", "auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ({"model_type": "vit", "auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ({"model_type": "siglip"}, r"pip install \"\.\[transformers\]\""),
    ],
)
def test_a_repository_is_refused_before_its_weights_are_fetched(monkeypatch, settings, cause):
    def download(_, allow_patterns):
        assert allow_patterns == ["*config.json"]
        return "."

    monkeypatch.setattr(huggingface_hub, "snapshot_download", download)
    if "pip" in cause:
        monkeypatch.setattr(transformers_backbone, "find_spec", lambda _: None)
    Path("config.json").write_text(json.dumps(settings | {"transformers_version": "5"}))
    with pytest.raises(probe.ProbeError, match=cause):
        load("owner/model")


def test_only_a_repositorys_encoder_is_taken_to_be_as_pretrained(monkeypatch):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: "saved")
    saved_folder(network_of("IJepaModel"))
    assert load("owner/model").training_is_known
    assert not load("saved").training_is_known


def test_the_cache_tells_settings_apart_and_the_baseline_is_seeded():
    saved_folder(network_of("BeitModel"))
    model = load("saved")
    change_config(attn_implementation="owner/kernel")  # is never fetched
    again = load("saved")
    change_config(num_attention_heads=2)  # the same tensors
    keys = [cache_context(each, each.runtime) for each in (model, again, load("saved"))]
    assert is_known(model)
    assert keys[0] == keys[1] != keys[2]
    assert untrained(model).fingerprint() == untrained(again).fingerprint() != model.fingerprint()
    assert untrained(model).layers == model.layers


def test_a_tuned_checkpoint_opens_without_its_source_and_suites_that_need_timm_refuse_it():
    start = load(saved_folder(network_of("SiglipModel")))
    tuned = probe.train("saved", small_set(), out="tuned.pt", steps=2, batch_size=4, device="cpu", precision="fp32")
    Path("saved").rename("gone")
    model = load("tuned.pt")
    np.testing.assert_allclose(model.margins(Noise()), tuned.margins(Noise()), atol=1e-5)
    assert not np.allclose(model.embeddings(Noise()), start.embeddings(Noise()), atol=1e-6)
    for suite in (probe.analyses.attention, probe.analyses.patching, probe.analyses.subspaces):
        with pytest.raises(Unsuitable, match="timm"):
            suite(model, small_set())
