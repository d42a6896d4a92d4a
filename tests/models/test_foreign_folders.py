"""What lies beside the weights: their settings are read, and other weights are never passed over."""

import json
from functools import partial
from pathlib import Path

import huggingface_hub
import pytest
import safetensors.torch
import timm
import torch

import probe
from tests.models.foreign_models import (
    HALF,
    IMAGENET,
    assert_equal,
    hugging_face,
    open_clip_model,
    saved,
    saved_folder,
    scrambled,
    timm_vit,
    torchvision_resnet,
)

load = partial(probe.load, device="cpu", precision="fp32")
SAME_FIRST = {0: "same", 1: "different"}


@pytest.fixture
def network():
    """It is in the folder `saved`."""
    network = hugging_face("ViTForImageClassification", id2label=SAME_FIRST, hidden_act="relu")
    saved_folder(network)
    return network


def swapped(network):
    def logits(images):
        output = network(images)
        return getattr(output, "logits", output).flip(1)

    return logits


@pytest.mark.parametrize("source", ["saved", "saved/model.safetensors", "owner/tuned", "adapter"])
def test_an_adapter_is_refused_with_the_remedy(network, monkeypatch, source):
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: "saved")
    Path("adapter").mkdir()
    for folder in ("saved", "adapter"):
        Path(folder, "adapter_config.json").write_text('{"peft_type": "LORA"}')
        safetensors.torch.save_file({"query.lora_A.weight": torch.ones(2, 32)}, f"{folder}/adapter_model.safetensors")
    with pytest.raises(probe.ProbeError, match=r"adapter.*merge_and_unload"):
        load(source)


@pytest.mark.parametrize("other", ["head.pt", "best.safetensors", "pytorch_model.bin", "tuned/adapter_config.json"])
def test_a_folder_with_other_weights_is_refused_until_a_file_is_named(network, other):
    Path("saved/tuned").mkdir()
    state = safetensors.torch.load_file("saved/model.safetensors")
    saved(state | {"classifier.bias": torch.ones(2)}, f"saved/{other}")
    with pytest.raises(probe.ProbeError, match=Path(other).parts[0]):
        load("saved")
    assert_equal(load("saved/model.safetensors"), swapped(network), HALF)


def test_a_copy_in_another_format_and_a_trainers_state_are_no_other_weights(network):
    saved(safetensors.torch.load_file("saved/model.safetensors"), "saved/pytorch_model.bin")
    for name in ("optimizer.pt", "scheduler.pt", "rng_state_0.pth", "training_args.bin"):
        saved({}, f"saved/{name}")
    assert_equal(load("saved"), swapped(network), HALF)


@pytest.mark.parametrize("source", ["saved", "saved/best.safetensors"])
def test_the_settings_are_read_whatever_the_weights_are_called(network, source):
    Path("saved/model.safetensors").rename("saved/best.safetensors")
    assert_equal(load(source), swapped(network), HALF)


def test_so_are_those_of_timm_and_open_clip():
    network = scrambled(timm.create_model("test_convnext", num_classes=2))
    timm.models._hub.save_for_hf(network, "timm", {"label_names": ["same", "different"]}, safe_serialization=True)
    Path("timm/model.safetensors").rename("timm/best.safetensors")
    assert_equal(load("timm", size=64), swapped(network), HALF, 64)

    clip, tower = open_clip_model()
    settings = {"model_cfg": {"vision_cfg": tower, "quick_gelu": True}, "preprocess_cfg": {"mean": 0.5, "std": 0.5}}
    Path("open_clip_config.json").write_text(json.dumps(settings))
    assert_equal(load(saved(clip)), clip.encode_image, HALF)


def test_the_labels_of_the_model_it_was_tuned_from_do_not_hide_its_own(network):
    hugging_face("ViTForImageClassification", id2label={0: "cat", 1: "dog"}, hidden_act="relu").save_pretrained("base")
    assert_equal(load("saved", model="base"), swapped(network), HALF)


@pytest.mark.parametrize("text", ['{"model_type": "vit", "lr": 0.1}', '{"best": NaN}', "[1]", '{"label_names": 3}'])
def test_a_scripts_own_config_changes_nothing(text):
    Path("config.json").write_text(text)
    network = hugging_face("ViTForImageClassification")
    assert_equal(load(saved(network), heads=4, normalization="half"), network, HALF)


def test_labels_are_found_among_hyperparameters_and_above_a_folder_of_checkpoints():
    vit, hints, labels = timm_vit(), {"heads": 4, "normalization": "half"}, {"id2label": {0: "same", 1: "different"}}
    assert_equal(load(saved({"model": vit.state_dict(), "hyper_parameters": labels}), **hints), swapped(vit), HALF)
    with pytest.raises(probe.ProbeError, match="--labels"):
        load(saved({"model": vit.state_dict(), "id2label": {0: "twins", 1: "strangers"}}), **hints)
    Path("config.json").write_text(json.dumps(labels))
    Path("checkpoints").mkdir()
    assert_equal(load(saved(vit, "checkpoints/best.pt"), **hints), swapped(vit), HALF)


def test_files_without_weights_do_not_count_as_checkpoints(network):
    torch.save({"features": torch.zeros(3)}, "saved/predictions.pt")
    assert_equal(load("saved"), swapped(network), HALF)


def test_another_librarys_config_changes_nothing(network):
    resnet = torchvision_resnet()
    assert_equal(load(saved(resnet, "saved/resnet.pt"), size=64), resnet, IMAGENET, 64)


@pytest.mark.parametrize("labels", [{"id2label": SAME_FIRST}, {"class_to_idx": {"different": 1, "same": 0}}])
def test_labels_that_a_script_saved_give_the_order(labels):
    vit, hints = timm_vit(), {"heads": 4, "normalization": "half"}
    assert_equal(load(saved({"model": vit.state_dict()} | labels), **hints), swapped(vit), HALF)
    Path("config.json").write_text(json.dumps(labels))
    assert_equal(load(saved(vit), **hints), swapped(vit), HALF)
