"""Checkpoints from elsewhere as people save them, what is asked about them, and what is refused."""

import argparse
import json
import os
from functools import partial
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from torch import nn

import probe
from probe.errors import Unavailable, Unsuitable
from probe.models.loading.opening import before_tuning, untrained
from probe.models.running.inputs import prepare
from tests.models.foreign_models import (
    HALF,
    IMAGENET,
    Noise,
    assert_equal,
    hugging_face,
    open_clip_model,
    saved,
    saved_folder,
    timm_vit,
    torchvision_resnet,
    with_head,
)
from tests.support import TINY_VIT, small_set

HINTS = {"heads": 4, "normalization": "half"}
load = partial(probe.load, device="cpu", precision="fp32")
load_vit = partial(load, **HINTS)


@pytest.fixture
def vit():
    return timm_vit()


def under(prefix, state):
    return {prefix + key: tensor for key, tensor in state.items()}


def training_state(state):
    optimizer = torch.optim.Adam([weight := nn.Parameter(torch.ones(2, 2))])
    weight.sum().backward()
    optimizer.step()
    return {
        "model": state,
        "optimizer": optimizer.state_dict(),
        "args": argparse.Namespace(lr=np.float32(0.1)),
        "best": np.float64(0.9),
        "epoch": np.int64(3),
        "loss": torch.tensor(0.1),
        "confusion_matrix": torch.ones(2, 2),
        "curve": [torch.tensor(0.1)],
        "generators": [torch.get_rng_state(), np.random.RandomState(0).get_state()],
    }


WRAPPINGS = {
    "DDP": partial(under, "module."),
    "compiled in DDP": partial(under, "_orig_mod.module."),
    "blocks compiled": lambda state: {k.replace("blocks.0.", "blocks.0._orig_mod."): v for k, v in state.items()},
    "training state": training_state,
    "Lightning": lambda state: {
        "state_dict": under("net._orig_mod.", state) | {"criterion.weight": torch.ones(2)},
        "callbacks": {"ModelCheckpoint{'monitor': 'loss'}": {"best_model_score": torch.tensor(0.1)}},
        "optimizer_states": [training_state(state)["optimizer"]],
        "hyper_parameters": {"lr": 0.1},
    },
    "averaged": lambda state: under("module.", state) | {"n_averaged": torch.tensor(3)},
    "tuple": lambda state: (3, state),
    "head apart": lambda state: {
        "encoder": {key: tensor for key, tensor in state.items() if not key.startswith("head")},
        "probe": {"weight": state["head.weight"], "bias": state["head.bias"]},
    },
}


@pytest.mark.parametrize("wrapping", WRAPPINGS)
def test_wrappers_leave_the_logits_as_they_are(vit, wrapping):
    assert_equal(load_vit(saved(WRAPPINGS[wrapping](vit.state_dict()))), vit, HALF)


def test_the_format_is_told_by_the_content_and_not_the_extension(vit):
    safetensors.torch.save_file(vit.state_dict(), "safe.pt")
    for file in ("safe.pt", saved(vit, "zip.safetensors")):
        assert_equal(load_vit(file), vit, HALF)
    with pytest.raises(probe.ProbeError, match=r"before 1\.6.*save it again"):
        load_vit(saved(vit, "old", _use_new_zipfile_serialization=False))


@pytest.mark.parametrize("precision", [torch.float16, torch.bfloat16, torch.float64])
def test_other_precisions_are_read_exactly(vit, precision):
    assert_equal(load_vit(saved(vit.to(precision))), vit.float(), HALF)


def test_any_other_class_is_named_and_nothing_in_it_runs(vit):
    class Trap:
        def __reduce__(self):
            return os.makedirs, ("sprung",)

    allowed = torch.serialization.get_safe_globals()
    for content, name in (({"model": vit.state_dict(), "x": Trap()}, "os.makedirs"), ([vit], "VisionTransformer")):
        with pytest.raises(probe.ProbeError, match=f"{name}, and probe runs no code"):
            load_vit(saved(content))
    assert not Path("sprung").exists()
    assert set(torch.serialization.get_safe_globals()) == set(allowed)


def test_of_two_models_the_user_chooses(vit):
    other = timm_vit(depth=1)
    saved({"model": under("module.", vit.state_dict()), "model_ema": other.state_dict()})
    with pytest.raises(probe.ProbeError, match="--part model or --part model_ema"):
        load_vit("theirs.pt")
    assert_equal(load_vit("theirs.pt", part="model"), vit, HALF)
    assert_equal(load_vit("theirs.pt", part="model_ema"), other, HALF)


def test_a_state_dict_that_fits_two_architectures_names_both():
    state = with_head(open_clip_model(width=768, layers=1, patch_size=32, mlp_ratio=0.01)[0].visual, 24).state_dict()
    saved({key.replace("resblocks.0", f"resblocks.{block}"): state[key] for key in state for block in range(12)})
    both = "vit_base_patch32_clip_quickgelu_224 .* or vit_base_patch32_clip_224 .*--model clip-vit-b32 or --model"
    with pytest.raises(probe.ProbeError, match=both):
        load("theirs.pt")


def test_all_that_tensors_cannot_show_is_asked_at_once(vit):
    with pytest.raises(probe.ProbeError, match=r"--heads N; nor .*--normalization"):
        load(saved(vit))


def test_white_arrives_as_one(vit):
    white = torch.full((1, 32, 32, 3), 255, dtype=torch.uint8)
    for normalization in ("half", "0.5/0.5", "0.5,0.5,0.5/0.5"):
        assert prepare(white, load(saved(vit), heads=4, normalization=normalization).preprocessing).eq(1).all()


def test_one_logit_and_either_order_give_the_margins_and_gradients_of_the_twin(vit):
    state = vit.state_dict()

    def answers(change, **hints):
        model = load_vit(saved(state | {key: change(state[key]) for key in ("head.weight", "head.bias")}), **hints)
        logits = model.head(model.backbone(images := Noise().tensor(HALF).requires_grad_()))
        [gradients] = torch.autograd.grad((logits[:, 1] - logits[:, 0]).sum(), images)
        return np.concatenate([model.margins(Noise()), gradients.flatten()])

    twin = answers(lambda rows: rows)
    np.testing.assert_allclose(answers(lambda rows: rows[1:] - rows[:1]), twin, atol=1e-5)
    np.testing.assert_allclose(answers(lambda rows: rows.flip(0), labels="same,different"), twin, atol=1e-5)
    np.testing.assert_allclose(answers(lambda rows: rows[:1] - rows[1:], labels="same,different"), twin, atol=1e-5)


@pytest.mark.parametrize(
    ("names", "sign"),
    [(["Same", "Different"], -1), (["not_same", "same"], 1), (["LABEL_0", "LABEL_1"], 1), (["different"], -1)],
)
def test_a_folders_labels_give_the_order(names, sign):
    network = hugging_face("ViTForImageClassification", id2label=dict(enumerate(names)))
    logits = network(Noise().tensor(HALF)).logits.detach()
    margins = logits[:, -1] - logits[:, :-1].sum(1)
    np.testing.assert_allclose(load(saved_folder(network)).margins(Noise()), sign * margins, atol=1e-4)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"id2label": {"0": "cat", "1": "dog"}}, "which of its labels, cat, dog, .*--labels"),
        ({"model_type": "bert"}, "model_type is 'bert'"),
        ({"auto_map": {"AutoModel": "own.Model"}}, "code of its own"),
        ({"pooler_act": "relu"}, "pooler_act"),
        ({"hidden_act": "mish"}, "mish"),
        ({"num_hidden_layers": 3}, "2 blocks .* not the model of config.json"),
    ],
)
def test_settings_that_cannot_be_honoured_are_refused(change, cause):
    path = Path(saved_folder(hugging_face("ViTForImageClassification")), "config.json")
    path.write_text(json.dumps(json.loads(path.read_text()) | change))
    with pytest.raises(probe.ProbeError, match=cause):
        load("saved")


NETWORKS = {
    "timm": lambda: (timm_vit(), HINTS),
    "CLIP": lambda: (with_head(open_clip_model()[0].visual, 24), {"heads": 4, "activation": "gelu"}),
    "CLIP ResNet": lambda: (with_head(open_clip_model(layers=(1,) * 4, width=16, head_width=64)[0].visual, 24), {}),
    "ViT": lambda: (hugging_face("ViTForImageClassification"), HINTS),
    "DINOv2": lambda: (hugging_face("Dinov2ForImageClassification"), {"heads": 4}),
    "ResNet": lambda: (hugging_face("ResNetForImageClassification"), {"size": 64}),
}


@pytest.mark.parametrize("kind", NETWORKS)
def test_a_missing_tensor_is_named(kind):
    network, hints = NETWORKS[kind]()
    state = network.state_dict()
    keys = [key for key in state if not key.endswith(("num_batches_tracked", "mask_token"))]
    for lost in {*keys[:4], *keys[4::7], *keys[-4:]} - {keys[-1]}:  # a head may have no bias
        with pytest.raises(probe.ProbeError) as refusal:
            load(saved({key: tensor for key, tensor in state.items() if key != lost}), **hints)
        assert lost in str(refusal.value)


@pytest.mark.parametrize(
    ("change", "hints", "cause"),
    [
        (lambda state: [state.pop(f"head.{key}") for key in ("weight", "bias")], {}, "lacks head.weight, head.bias"),
        (lambda state: state["norm.bias"][:1].fill_(float("nan")), {}, "norm.bias holds NaN"),
        (lambda state: state.update({"pixel_mean": torch.ones(3)}), {}, "has pixel_mean, for which ViT has no place"),
        (lambda state: state.update({"extra.weight": torch.ones(2, 2)}), {}, "several layers"),
        (lambda state: state.update({"norm.bias": torch.ones(3)}), {}, r"norm.bias has the shape \[3\]"),
        (lambda state: state.update({"norm.bias": torch.ones(32).char()}), {}, "no plain weights"),
        (lambda state: state.update({"head.weight": torch.ones(2, 9)}), {}, "reads 9 features"),
        (lambda state: state.update(timm_vit(img_size=(32, 48)).state_dict()), {}, "a square grid"),
        (lambda state: state.clear(), {}, "holds no state dict"),
        (len, {"model": "deit-s"}, "which is not deit-s"),
        (len, {"model": "imagenet-rn50"}, "imagenet-rn50"),
        (len, {"epsilon": 0}, "for --epsilon"),
        (len, {"heads": 5}, "5 heads cannot share"),
        (len, {"heads": "many"}, "for --heads"),
        (len, {"labels": "yes,no"}, "--labels is different,same or"),
        (len, {"normalization": "1/0"}, "--normalization is imagenet"),
        (len, {"size": 36}, "do not tile 36 px"),
        (len, {"part": "ema"}, "no part 'ema'"),
    ],
)
def test_a_file_that_is_not_whole_or_not_as_said_is_refused(vit, change, hints, cause):
    change(state := vit.state_dict())
    with pytest.raises(probe.ProbeError, match=cause):
        load_vit(saved(state), **hints)


@pytest.mark.parametrize(
    ("inside", "outside", "named"),
    [
        ({"transformer.norm.weight": torch.ones(32)}, {}, "transformer.norm.weight"),
        ({"logit_scale": torch.tensor(2.0)}, {}, "logit_scale"),
        ({"metric_norm.running_mean": torch.ones(32)}, {}, "metric_norm.running_mean"),
        ({"net.blocks.0.step_size": torch.ones(1)}, {}, "step_size"),
        ({"net.decoder_pred.weight": torch.ones(2, 32)}, {}, "decoder_pred"),
        ({"net.blocks.0.attn.qkv.lora_A.default.weight": torch.ones(2, 32)}, {}, "merge_and_unload"),
        ({}, {"prompts": [torch.ones(4, 32)]}, "prompts.0"),
        ({}, {"temperature": torch.tensor(2.0)}, "temperature"),
    ],
)
def test_no_tensor_that_could_change_the_answer_is_passed_over(vit, inside, outside, named):
    with pytest.raises(probe.ProbeError, match=named):
        load_vit(saved({"model": under("net.", vit.state_dict()) | inside} | outside))


def test_a_table_of_prototypes_is_not_taken_for_a_head_without_a_bias():
    with pytest.raises(probe.ProbeError, match=r"criterion\.bias"):
        load_vit(saved(timm_vit(num_classes=0).state_dict() | {"criterion.weight": torch.ones(2, 32)}))


def test_a_hint_that_would_change_nothing_is_refused(checkpoint):
    for source in (checkpoint, TINY_VIT, saved(torchvision_resnet())):
        with pytest.raises(probe.ProbeError, match=r"--heads .* Leave it out"):
            load(source, heads=4)


def test_a_classifier_is_kept_and_refused_as_a_judge_of_pairs_before_any_image_runs():
    network = timm_vit(num_classes=1000)
    model = load_vit(saved(network))
    assert_equal(model, network, HALF)
    model.backbone.register_forward_pre_hook(lambda *_: 1 / 0)
    with pytest.raises(Unsuitable, match="no same-different head"):
        probe.analyses.generalization(model, small_set())


def test_a_head_beside_an_unused_classifier_is_the_one_that_is_read():
    network = torchvision_resnet()
    unused = under("net.", network.state_dict() | {"fc.weight": torch.ones(1000, 512), "fc.bias": torch.ones(1000)})
    assert_equal(load(saved(unused | under("out.", network.fc.state_dict())), size=64), network, IMAGENET, 64)


@pytest.mark.parametrize("kind", [*NETWORKS, "classifier"])
def test_training_starts_from_half_precision_and_its_checkpoint_reloads_exactly(kind):
    network, hints = NETWORKS[kind]() if kind in NETWORKS else (timm_vit(num_classes=1000), HINTS)
    options = {"steps": 2, "batch_size": 4, "validation_trials": 4, "precision": "fp32", "device": "cpu"}
    tuned = probe.train(saved(network.half()), small_set(), out="tuned.pt", hints=hints, **options)
    reloaded, start, few = load("tuned.pt"), load("theirs.pt", **hints), small_set().sample(4)
    assert np.array_equal(reloaded.margins(few), tuned.margins(few))
    assert not np.array_equal(reloaded.embeddings(few), start.embeddings(few))
    assert np.array_equal(before_tuning(reloaded).embeddings(few), start.embeddings(few))
    assert np.isfinite(untrained(reloaded).embeddings(few)).all()


def test_a_start_that_is_read_otherwise_or_has_changed_is_another_start(vit):
    train = partial(probe.train, saved(vit), small_set(), out="tuned.pt", steps=1, batch_size=2, validation_trials=2)
    tuned = train(hints=HINTS)
    with pytest.raises(probe.ProbeError, match="is not this run's"):
        train(hints=HINTS | {"heads": 2})
    saved(timm_vit(depth=1))
    with pytest.raises(Unavailable, match="has changed since"):
        before_tuning(tuned)
