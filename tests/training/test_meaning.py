"""Training with a meaning of "same", and the sketch task."""

from pathlib import Path

import numpy as np
import pytest
import torch
from scipy import ndimage

import probe
from probe.stimuli.transforms.meaning import Meaning
from probe.training import sketch, token_dropping
from probe.training.batches import Feed
from probe.training.recipe import make_recipe
from tests.support import RAW, TINY_CNN, TINY_VIT, small_set

SHORT = {"steps": 3, "batch_size": 4, "validation_trials": 4}


def test_a_meaning_is_read_from_words_or_lists_and_moves_a_transform_across():
    assert make_recipe(different=" Rotated,mirrored,").meaning == Meaning(different=("mirrored", "rotated"))
    tolerant = make_recipe("strict", same=["rotated"], vary="none")
    assert (tolerant.same, tolerant.vary) == (("rotated",), ())
    assert {*make_recipe("strict").different} - {*tolerant.different} == {"rotated"}


def test_a_recipe_without_a_meaning_names_its_runs_as_before_there_was_one():
    assert list(make_recipe().identity())[-2:] == ["validation_trials", "validate"]
    assert make_recipe(same="rotated").identity() != make_recipe(different="rotated").identity()


def test_the_checkpoint_and_its_report_give_the_meaning(run):
    meaning = ["--different", "mirrored,edited", "--same", "rotated", "--vary", "size"]
    sizes = ["--objects", 48, "--trials", 4]
    assert run("train", "--model", TINY_VIT, "--out", "m.pt", "--steps", 1, *meaning, *sizes)[0] == 0
    training = probe.load("m.pt").training
    assert training.meaning == Meaning(("mirrored", "edited"), ("rotated",), ("size",))
    assert not training.like_the_papers
    assert run("analyze", "m.pt", "--suite", "reflection", "--stimuli", "SQU", "--out", "r.html", *sizes)[0] == 0
    assert all(words in Path("r.html").read_text() for words in ("mirrored, edited copies", "As taught"))


@pytest.mark.parametrize(
    ("name", "changes", "sketches"),
    [
        (TINY_VIT, {}, True),
        (TINY_VIT, {"fresh_trials": False}, True),
        (TINY_VIT, {"frozen": True}, False),
        (TINY_CNN, {}, False),
    ],
)
def test_strict_gives_an_ordinary_network_and_records_whether_it_sketched(name, changes, sketches):
    probe.train(name, small_set(), out="m.pt", recipe="strict", **SHORT, **changes)
    tuned = probe.load("m.pt")
    assert tuned.backbone.state_dict().keys() == probe.load(name).backbone.state_dict().keys()
    assert bool(tuned.training.recipe["sketch_weight"]) == sketches
    assert tuned.training.objects == sorted(small_set().split("train").objects)


def test_strict_on_pictures_says_what_it_does_without(objects_folder):
    training = probe.train(TINY_VIT, objects_folder, out="m.pt", recipe="strict", **SHORT).training
    assert training.meaning.vary == ("size",)
    assert "rearranged, form, stroke, fill" in training.notes[-1]


@pytest.mark.parametrize(
    ("name", "options", "cause"),
    [
        ("SQU", {"different": "mirored"}, "Did you mean 'mirrored'"),
        ("SQU", {"vary": "colour"}, "Unknown variety"),
        ("SQU", {"different": "rotated", "same": "rotated"}, "both different and the same"),
        ("SQU-flipped", {"recipe": "strict"}, "labels of its own"),
        ("SHA", {"vary": "stroke"}, "needs contours"),
    ],
)
def test_a_meaning_that_cannot_be_taught_is_refused(name, options, cause):
    with pytest.raises(probe.ProbeError, match=cause):
        probe.train(TINY_VIT, small_set(name), out="m.pt", **options)
    assert not list(Path().glob("m.pt*"))


def test_padding_changes_neither_an_images_output_nor_its_gradient():
    model, recipe = probe.load(TINY_VIT, device="cpu"), make_recipe("strict", batch_size=6)
    vit, kept = (
        model.backbone,
        token_dropping.Kept(*next(Feed(small_set().split("train"), model, recipe, 0).batches(0)).inputs[:3]),
    )
    used = kept.log_weights.isfinite()
    assert not used.all()
    np.testing.assert_allclose(kept.log_weights.exp().sum(1), vit.patch_embed.num_patches, rtol=1e-5)

    alone = [token_dropping.Kept(*(part[row, used[row]][None] for part in kept)) for row in range(len(used))]
    outputs = [
        torch.cat([token_dropping.embed(vit, vit.blocks, each, RAW)[0] for each in way]) for way in ([kept], alone)
    ]
    torch.testing.assert_close(*outputs, atol=1e-4, rtol=0)
    gradients = [torch.autograd.grad(output[:, 0].sum(), vit.blocks[0].attn.qkv.weight) for output in outputs]
    torch.testing.assert_close(*gradients, atol=1e-4, rtol=1e-3)


def sketch_targets(pictures, boxes):
    positions = torch.arange(196).expand(len(pictures), -1)
    return sketch.targets(torch.from_numpy(pictures), torch.tensor(boxes).float(), positions, 16)


def test_each_patch_is_told_its_place_in_its_own_object():
    stimuli = small_set().split("train")
    pictures, boxes = stimuli.images(slice(4)), stimuli.boxes[:4]
    values, shares = sketch_targets(pictures, boxes)
    assert torch.equal(shares > 0, token_dropping.cut(torch.from_numpy(pictures), 16)[1])
    for picture, (x, y, width, height), told in zip(pictures, boxes[:, 1], values.numpy(), strict=True):
        darkness = np.zeros(picture.shape[:2])
        darkness[y : y + height, x : x + width] = 255 - picture[y : y + height, x : x + width, 0]
        row, column = np.unravel_index(darkness.argmax(), darkness.shape) // np.array(16)
        offset = np.array([row, column]) + 0.5 - (np.array(ndimage.center_of_mass(darkness)) + 0.5) / 16
        np.testing.assert_allclose(told[14 * row + column, :2] * sketch.OFFSET_SPREAD, offset[::-1], atol=1e-3)


@pytest.mark.parametrize("transform", ["identity", "mirrored"])
def test_a_sketch_ignores_where_an_object_is_and_not_which_way_it_faces(transform):
    stimuli = small_set().split("train").with_copy(transform)
    values, shares = sketch_targets(stimuli.images(slice(4)), stimuli.boxes[:4])
    spreads = torch.stack([told[has_ink, 4:].std(0).max() for told, has_ink in zip(values, shares > 0, strict=True)])
    assert (spreads < 1e-2 if transform == "identity" else spreads > 0.3).all()


def test_the_sketch_task_teaches_the_lower_half_alone(monkeypatch):
    def train(out, weight):
        options = SHORT | {"optimizer": "sgd", "learning_rate": 0.1, "precision": "fp32"}
        return probe.train(TINY_VIT, small_set(), out=out, recipe="strict", sketch_weight=weight, **options)

    monkeypatch.setattr("probe.training.step.F.cross_entropy", lambda logits, *_, **__: 0 * logits.sum())
    plain, sketching = train("plain.pt", 0), train("sketching.pt", 1)
    blocks = zip(plain.backbone.blocks, sketching.backbone.blocks, strict=True)
    moved = [not torch.equal(a.mlp.fc1.weight, b.mlp.fc1.weight) for a, b in blocks]
    assert moved == [number < len(moved) // 2 for number in range(len(moved))]
