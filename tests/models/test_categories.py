"""The readout of 16 categories, against timm and open_clip."""

from dataclasses import replace

import msgspec
import numpy as np
import pandas as pd
import pytest
import torch

import probe
from probe.errors import Unsuitable
from probe.models.loading import backbones
from probe.models.readouts import imagenet_readout, zero_shot
from probe.models.readouts.imagenet_readout import CATEGORY_OF, CLASSES, category_scores, readout_of
from probe.models.running.inputs import prepare
from probe.models.running.runner import inputs_for
from probe.stimuli.sources.cue_conflict import CATEGORIES
from tests.support import TINY_CNN, small_set


def mean_probabilities(logits):
    probabilities = pd.DataFrame(torch.as_tensor(logits).double().softmax(1).numpy().T)
    return probabilities.groupby(CATEGORY_OF).mean().loc[list(CATEGORIES)].to_numpy().T


@pytest.mark.data
def test_the_mapping_is_the_published_one(data):
    assert pd.read_csv(data / "mapping/imagenet_16_classes.csv", index_col=0)["category"].to_dict() == CATEGORY_OF


def test_a_category_scores_the_mean_probability_of_its_classes():
    logits = 30 * np.random.default_rng(0).standard_normal((50, 1000)).astype(np.float32)
    ratio = np.log(mean_probabilities(logits)) - category_scores(logits[:, CLASSES])
    assert np.ptp(ratio, axis=1).max() < 1e-4


@pytest.mark.parametrize(
    "name", ["test_resnet.r160_in1k", "test_vit.r160_in1k", "deit_tiny_distilled_patch16_224.fb_in1k"]
)
def test_a_tuned_backbone_gets_timms_own_classifier(offline, name, checkpoint):
    model, whole = probe.load(name, device="cpu", precision="fp32"), offline(name).eval()
    model.training = msgspec.structs.replace(probe.load(checkpoint).training, model=name)
    next(model.backbone.parameters()).data.normal_(generator=torch.Generator().manual_seed(0))
    images = small_set("SHA", trials=2).split("test")
    readout, inputs = readout_of(model), inputs_for(model, images.images())
    for classifier in (readout.before, readout.model):
        whole.load_state_dict(readout.before.backbone.state_dict())
        whole.load_state_dict(model.backbone.state_dict() if classifier is readout.model else {}, strict=False)
        np.testing.assert_allclose(classifier.embeddings(images), whole(inputs).detach(), atol=1e-4)
    assert abs(readout.before.embeddings(images) - readout.model.embeddings(images)).max() > 1e-4


def test_a_head_of_1000_rows_is_read_and_close_calls_are_settled_in_fp32():
    backbone = probe.load(TINY_CNN, device="cpu", precision="bf16")
    images, exact = small_set("SHA", trials=200).split("test"), replace(backbone, runtime=backbone.runtime.exact)
    embeddings = torch.from_numpy(exact.embeddings(images))
    with backbones.seeded(0):
        head = torch.nn.Linear(embeddings.shape[1], 1000).requires_grad_(False)
    head.weight /= embeddings.std(0).mean()
    head.bias.copy_(-head.weight @ embeddings.mean(0))
    expected, model = mean_probabilities(head(embeddings)).argmax(1), replace(backbone, head=head)
    assert np.array_equal(readout_of(model).decide(model, images), expected)
    assert not np.array_equal(mean_probabilities(head(torch.from_numpy(model.embeddings(images)))).argmax(1), expected)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("vit_tiny_patch16_224.augreg_in21k", "a head of 21,843 classes"),
        ("resmlp_12_224.fb_dino", "no classifier"),
        ("random-test_vit", "random weights"),
    ],
)
def test_weights_without_an_imagenet_1k_readout_are_refused(offline, name, cause):
    with pytest.raises(Unsuitable, match=cause):
        readout_of(probe.load(name, device="cpu"))


def test_the_readout_follows_the_weights_and_not_the_name(offline):
    renamed = probe.load("test_vit.r160_in1k", name="imagenet-rn50")
    assert readout_of(renamed).model.backbone.head.weight.cpu().equal(offline("test_vit.r160_in1k").head.weight)
    with pytest.raises(Unsuitable, match="random weights"):
        readout_of(probe.load("random-test_vit", name="test_vit.r160_in1k"))


def test_each_short_name_of_clip_finds_its_text_tower():
    for name, towers in {"clip-vit-b16": "ViT-B-16", "clip-vit-b32": "ViT-B-32", "clip-rn50": "RN50"}.items():
        architecture, _, tag = backbones.resolve(name)
        assert zero_shot.towers_of(architecture, tag) == (towers, "openai")


@pytest.mark.weights
def test_zero_shot_logits_are_open_clips(pretrained):
    import open_clip

    model, images = pretrained("clip-vit-b16", precision="fp32"), small_set("SHA", trials=2).split("test")
    classes, clip = imagenet_readout.CLASSES[::20], open_clip.create_model("ViT-B-16-quickgelu", "openai").eval()
    names, tokenizer = [open_clip.IMAGENET_CLASSNAMES[index] for index in classes], open_clip.get_tokenizer("ViT-B-16")
    theirs = open_clip.build_zero_shot_classifier(clip, tokenizer, names, open_clip.SIMPLE_IMAGENET_TEMPLATES)
    with torch.no_grad():
        seen = clip.encode_image(prepare(torch.from_numpy(images.images()), model.preprocessing), normalize=True)
    head = zero_shot.Head(zero_shot.prompt_weights(("ViT-B-16", "openai"), zero_shot.imagenet_prompts(classes), True))
    np.testing.assert_allclose(head(torch.tensor(model.embeddings(images))), 100 * seen @ theirs, atol=2e-3)

    prompts = ["a red shape", "a blue shape, striped", "nothing"]
    with torch.no_grad():
        expected = (100 * seen @ clip.encode_text(tokenizer(prompts), normalize=True).T).softmax(1)
    answers = probe.predict(model, images.images(), classes=prompts)
    np.testing.assert_allclose(answers[[f"p_{prompt}" for prompt in prompts]], expected, atol=1e-3)
