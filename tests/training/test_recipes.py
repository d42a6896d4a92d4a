"""The recipes, against plain torch."""

import copy
import shutil
from itertools import islice
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import probe
from probe.models.running.inputs import prepare
from probe.training import token_dropping
from probe.training.batches import Feed, pasting_painter
from probe.training.recipe import make_recipe, rate_factor
from probe.training.step import Classifier
from tests.support import RAW, TINY_CNN, TINY_VIT, small_set, weights

CPU = torch.device("cpu")


def tiny_vit(**options):
    torch.manual_seed(0)
    return timm.create_model("test_vit", num_classes=0, img_size=224, **options).eval()


def kept_of(pictures, count=None):
    patches, has_ink = token_dropping.cut(pictures, 16)
    count = count or token_dropping.kept_count(int(has_ink.sum(1).max()), 196, 1, CPU)
    return token_dropping.keep(patches, has_ink, torch.rand(has_ink.shape), count)


@pytest.mark.parametrize(
    "options", [{}, {"dynamic_img_size": False}, {"reg_tokens": 4, "no_embed_class": True}, {"pre_norm": True}]
)
def test_with_every_patch_kept_the_ink_path_is_the_vit(options):
    vit, pictures = tiny_vit(**options), torch.from_numpy(small_set("SHA").images(slice(4)))
    torch.testing.assert_close(
        token_dropping.embed(vit, vit.blocks, kept_of(pictures, 196), RAW)[0], vit(prepare(pictures, RAW))
    )


def test_weighted_blanks_are_exact_when_blanks_are_alike():
    vit, pictures = tiny_vit(), torch.from_numpy(small_set().images(slice(4)))
    vit.pos_embed.data.zero_()
    torch.testing.assert_close(
        token_dropping.embed(vit, vit.blocks, kept_of(pictures), RAW)[0], vit(prepare(pictures, RAW))
    )


@given(seed=st.integers(0, 999), size=st.integers(8, 112))
def test_ink_is_never_cut(seed, size):
    pictures = torch.from_numpy(small_set("NOISE", objects=6, seed=seed, object_size=size).images(slice(4)))
    assert torch.equal((255 - kept_of(pictures).patches).sum((1, 2, 3, 4)), (255 - pictures).sum((1, 2, 3)))


@pytest.mark.parametrize("name", ["SQU-flipped", "SHA"])
def test_pasting_with_torch_gives_the_sets_own_pixels(name):
    stimuli = small_set(name)
    assert np.array_equal(pasting_painter(stimuli, CPU)(torch.arange(len(stimuli))), stimuli.images())


@pytest.mark.parametrize("optimizer", ["AdamW", "Adam", "SGD"])
def test_the_paper_recipe_is_a_plain_loop_even_when_it_accumulates(checkpoint, optimizer):
    stimuli, options = small_set(trials=20), {"device": "cpu", "precision": "fp32"}
    changes = {
        "epochs": 3,
        "batch_size": 8,
        "learning_rate": 1e-3,
        "optimizer": optimizer.lower(),
        "scheduler": "exponential",
    }
    tuned = probe.train(checkpoint, stimuli, out="m.pt", recipe="paper", micro_batch=3, **options, **changes)

    plain = probe.load(checkpoint, **options)
    network = torch.nn.Sequential(plain.backbone, plain.head)
    steps = getattr(torch.optim, optimizer)(network.parameters(), 1e-3)
    schedule = torch.optim.lr_scheduler.ExponentialLR(steps, 0.95)
    batches, losses = Feed(stimuli.split("train"), plain, make_recipe("paper", **changes), 0).batches(0), []
    for _ in range(3):
        epoch = list(islice(batches, 3))
        assert len({picture.numpy().tobytes() for batch in epoch for picture in batch.inputs[0]}) == 20
        for labels, (pictures,) in epoch:
            losses.append(F.cross_entropy(network(prepare(pictures, plain.preprocessing)), labels))
            steps.zero_grad()
            losses[-1].backward()
            steps.step()
        schedule.step()
    np.testing.assert_allclose(tuned.training.losses, [loss.item() for loss in losses], atol=1e-4)
    assert (weights(tuned) - weights(plain)).abs().mean() < 1e-6
    assert [validation.step for validation in tuned.training.validations] == [3, 6, 9]


def test_the_paper_recipe_has_the_published_settings():
    recipe = make_recipe("paper")
    assert (recipe.epochs, recipe.batch_size, recipe.optimizer, recipe.learning_rate) == (70, 128, "adamw", 2e-6)
    assert not any([recipe.fresh_trials, recipe.drop_blank_patches, recipe.warmup_steps, recipe.clip_norm])


@given(st.lists(st.sampled_from([0.5, 0.6, 0.7, 0.8]), max_size=15))
def test_plateau_is_torchs_and_maximises_accuracy(accuracies):
    optimizer = torch.optim.SGD([torch.zeros(1)], 1.0)
    schedule = torch.optim.lr_scheduler.ReduceLROnPlateau(optimizer, "max", patience=2)
    for accuracy in accuracies:
        schedule.step(accuracy)
    assert rate_factor(make_recipe("paper"), 0, 1, 1, accuracies) == pytest.approx(optimizer.param_groups[0]["lr"])


@pytest.mark.parametrize("name", [TINY_VIT, TINY_CNN])
def test_the_fast_recipe_learns_a_planted_rule_that_holds_on_whole_images(name):
    stimuli = small_set("SHA", trials=96)
    for split, label in np.ndindex(2, 2):  # "same" is planted as grey squares, and "different" as lines
        part = small_set("NOISE" if label else "SQU", trials=48).split(stimuli.splits[split])
        folder = Path("planted", stimuli.splits[split], ("different", "same")[label])
        probe.stimuli.export(part, folder)
        (folder / "contact_sheet.png").unlink()
    tuned = probe.train(
        name, "planted", out="m.pt", steps=60, batch_size=16, learning_rate=1e-4, head_learning_rate=1e-2
    )
    assert tuned.training.validations[-1].accuracy > 0.9
    assert tuned.training.recipe["drop_blank_patches"] == (name == TINY_VIT)


def test_a_vit_that_pools_its_patches_keeps_them_all():
    tuned = probe.train("random-test_vit2", small_set(), out="m.pt", steps=1, batch_size=2, validation_trials=2)
    assert tuned.backbone.global_pool == "avg"
    assert not tuned.training.recipe["drop_blank_patches"]


@pytest.mark.parametrize("name", [TINY_VIT, TINY_CNN])
def test_a_frozen_backbone_stays_as_it_was(name):
    before = copy.deepcopy(probe.load(name).backbone.state_dict())
    tuned = probe.train(name, small_set(), out="m.pt", steps=2, batch_size=5, frozen=True, validation_trials=2)
    assert all(torch.equal(tensor, before[key]) for key, tensor in tuned.backbone.state_dict().items())
    assert tuned.head.weight.any()


def test_further_training_remembers_the_earlier_objects(checkpoint):
    tuned = probe.train(checkpoint, small_set("SHA"), out="m.pt", steps=1, batch_size=2, validation_trials=2)
    assert tuned.seen > probe.load(checkpoint).seen
    assert tuned.training.stimuli == "SQU+SHA"


def test_validation_on_trained_objects_is_marked():
    probe.stimuli.export(small_set(trials=4), "out")
    for split in ("train", "val"):
        shutil.copytree("out/train", f"twice/{split}")
    assert "overstates" in probe.train(TINY_VIT, "twice", out="m.pt", steps=1, batch_size=2).training.notes[-1]


def test_finished_stimuli_without_splits_give_up_images_for_validation():
    probe.stimuli.export(small_set(), "out")
    tuned = probe.train(TINY_VIT, "out/train", out="m.pt", steps=1, batch_size=2)
    assert tuned.training.validations[-1].trials == 6
    assert "held-out images" in tuned.training.notes[-1]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stimuli": "lines"}, "for testing only"),
        ({"steps": 0}, "steps"),
        ({"recipe": "quick"}, "Unknown recipe"),
        ({"optimizer": "lion"}, "optimizer"),
        ({"step": 3}, "unknown field `step`"),
        ({"device": "cuda:99"}, "no device"),
    ],
)
def test_mistakes_are_refused(options, cause):
    with pytest.raises(probe.ProbeError, match=cause):
        probe.train(**{"model": TINY_VIT, "stimuli": small_set(), "out": "m.pt"} | options)
    assert not Path("m.pt").exists()


def test_a_pass_that_runs_out_of_memory_is_halved_and_learns_the_same(monkeypatch):
    def train(out):
        options = {"steps": 3, "batch_size": 16, "validation_trials": 4, "optimizer": "sgd", "precision": "fp32"}
        return weights(probe.train(TINY_VIT, small_set(), out=out, learning_rate=0.1, **options))

    def limited(classifier, *inputs):
        sizes.append(len(inputs[0]))
        if len(inputs[0]) > 4:
            raise torch.OutOfMemoryError
        return unlimited(classifier, *inputs)

    expected, sizes, unlimited = train("whole.pt"), [], Classifier.forward
    monkeypatch.setattr(Classifier, "forward", limited)
    torch.testing.assert_close(train("halved.pt"), expected, atol=1e-5, rtol=0)
    assert [size for size in sizes if size > 4] == [16, 8]
