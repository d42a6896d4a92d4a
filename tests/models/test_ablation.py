"""Ablation by name, against hand-written hooks, the patching suite's ablation and a planted mechanism."""

import json
from pathlib import Path

import msgspec
import numpy as np
import pandas as pd
import pytest
import torch

import probe
from probe import analyses
from probe.analyses import paper
from probe.interpret import libragrad, patching
from probe.models import ablation, ablation_sample
from probe.models.loading import checkpoint as checkpoints
from probe.models.loading.opening import before_tuning, untrained
from probe.models.readouts.imagenet_readout import readout_of
from probe.models.running.interventions import Passes
from probe.models.running.runner import Runner, inputs_for
from tests.analyses.circuits import comparing_vit, squares
from tests.classes import draw_classes
from tests.support import TINY_CNN, TINY_VIT, small_set, value

HEADS = [(0, 1), (2, 0), (5, 1)]  # the last layer runs for the class token alone


@pytest.fixture(autouse=True)
def _small_sample(monkeypatch):
    monkeypatch.setattr(ablation_sample, "IMAGES", 8)


@pytest.fixture(scope="module")
def sample():
    return small_set("SHA").of_split("train").sample(6)


@pytest.fixture(scope="module")
def images():
    return small_set("SHA").of_split("val").sample(6)


@pytest.fixture
def model(checkpoint):
    return sharpened(probe.load(checkpoint, precision="fp32")).marked_as_loaded()


def sharpened(model):
    """Random heads attend evenly and write little, so they would hardly differ from their means."""
    for block in model.backbone.blocks:
        block.attn.qkv.weight.data *= 6
        block.attn.proj.weight.data *= 6
    if model.head is not None:
        model.head.weight.data *= 100
    return model


def by_hand(model, sample, inputs):
    """The backbone's outputs, with torch's own hooks on timm's own network."""
    vit, kept = model.backbone, {}

    def hook(layer, head):
        columns = slice(head * vit.blocks[layer].attn.head_dim, (head + 1) * vit.blocks[layer].attn.head_dim)

        def keep_or_replace(_, args):
            if (layer, head) not in kept:
                kept[layer, head] = args[0].detach()[..., columns].mean(0)
                return None
            outputs = args[0].clone()
            outputs[..., columns] = kept[layer, head]
            return outputs

        return vit.blocks[layer].attn.proj.register_forward_pre_hook(keep_or_replace)

    handles = [hook(*head) for head in HEADS]
    vit(inputs_for(model, sample.images()))
    outputs = vit(inputs)
    for handle in handles:
        handle.remove()
    return outputs


def test_margins_and_gradients_equal_those_with_hooks_written_by_hand(model, sample, images):
    intact, inputs = model.margins(images), inputs_for(model, images.images()).requires_grad_()
    expected = model.margins_from(by_hand(model, sample, inputs))
    with torch.inference_mode():
        ablated = probe.ablate(model, HEADS, sample)
    np.testing.assert_allclose(ablated.margins(images), expected.detach().cpu(), atol=1e-5)
    assert abs(ablated.margins(images) - intact).max() > 1e-3
    assert np.array_equal(model.margins(images), intact)

    passes, site = Passes(ablated), "blocks.2.hook_resid_pre"
    margins, recorded = passes.record(inputs, [site])
    gradients = [torch.autograd.grad(each.sum(), inputs)[0] for each in (margins, expected)]
    torch.testing.assert_close(*gradients, rtol=0, atol=1e-3 * gradients[1].abs().max().item())
    assert passes.resumes
    torch.testing.assert_close(passes.resumed(inputs, site, recorded[site]), margins)


def test_libragrad_counts_the_means_as_biases(model, sample, images):
    ablated = probe.ablate(model, HEADS, sample)
    found = libragrad.decompose(ablated, inputs_for(model, images.images([0])), 1, model.patch_size)
    assert found.adds_up
    assert found.total == pytest.approx(ablated.margins(images)[0], rel=1e-3)


def test_it_equals_the_ablation_of_the_patching_suite(model, images):
    first = small_set("SHA").of_split("train").sample(4)
    second = first.with_copy()
    means = patching.by_head(model, first, second, HEADS[:1])["mean_outputs"]
    both = first._with_trials(pd.concat([first.trials, second.trials], ignore_index=True))
    expected = patching.ablated(model, images, HEADS, means)["scores"]
    np.testing.assert_allclose(probe.ablate(model, HEADS, both).scores(images), expected, atol=1e-5)


def test_only_the_planted_heads_take_the_answer_with_them(tmp_path):
    colours, model = squares(tmp_path / "squares"), comparing_vit()
    accuracies = {
        heads: value(analyses.generalization(model, colours, trials=32, ablate=heads), "all", "accuracy")
        for heads in ("1.2", "2.1", "0.2,1.1,2.2")
    }
    assert accuracies == {"1.2": 0.5, "2.1": 0.5, "0.2,1.1,2.2": 1}

    # With the comparing head gone, patching it moves nothing.
    different = colours.sample(8)
    different = different.where(different.trials["label"] == 0)
    found = patching.by_head(probe.ablate(model, "1.2", colours), different, different.with_copy(), [(1, 2)])
    assert abs(patching.shifts(found)).max() < 1e-5


def test_passes_are_cached_apart_by_heads_and_by_means(model, sample, images, monkeypatch):
    def all_margins():
        choices = ("0.0", sample), ("0.1", sample), ("0.0", images)
        others = [probe.ablate(model, *each) for each in choices]
        return [each.margins(images).tobytes() for each in (model, *others)]

    first = all_margins()
    assert len(set(first)) == 4
    monkeypatch.setattr(Passes, "_run", None)
    monkeypatch.setattr(Runner, "_forward", None)
    assert all_margins() == first


def test_an_estimate_from_some_tokens_does_not_take_their_order_for_their_places(model, sample, images):
    passes, site = Passes(probe.ablate(model, "1.0,2.1", sample)), "blocks.0.hook_resid_pre"
    tokens = passes.record(passes.inputs(images.images()), [site])[1][site]
    weights = tokens.new_zeros(len(tokens), 4)
    estimates = [passes.from_some_tokens(site, tokens[:, kept], weights) for kept in ([0, 7, 30, 55], [0, 55, 7, 30])]
    torch.testing.assert_close(*estimates)


def test_each_ablated_model_is_compared_with_its_own_intact_one(checkpoint, model, sample):
    models = [model, probe.load(checkpoint, name="other")]
    results = analyses.run(models, "generalization", "SHA", objects=12, trials=4, ablate="0.0", ablate_over=sample)
    pairs = dict(analyses.compare(results)[["model", "minus"]].to_numpy())
    assert pairs == {"tiny (0.0 ablated)": "tiny", "other": "tiny", "other (0.0 ablated)": "other"}


def test_it_stands_beside_the_intact_model_and_its_provenance_reproduces_it(run, checkpoint, objects_folder):
    arguments = (
        "--suite",
        "generalization",
        "--stimuli",
        "SHA",
        "--objects",
        12,
        "--trials",
        8,
        "--ablate-over",
        objects_folder,
    )
    status, _, messages = run("analyze", checkpoint, *arguments, "--ablate", "1.1, 0.0", "--out", "r.html")
    assert status == 0, messages
    name = "tiny (0.0, 1.1 ablated)"
    pairs = pd.read_csv("r/differences.csv").query("analysis == 'generalization'")[["model", "minus"]]
    assert dict(pairs.to_numpy()) == {name: "tiny"}

    recorded = json.loads(Path("r/provenance.json").read_text())["models"]
    record = recorded[name]["ablation"]
    assert record["intact_weights"] == recorded["tiny"]["weights"] != recorded[name]["weights"]
    assert record["pixels"] in Path("r.html").read_text()
    again = probe.load(checkpoint, cache=False, ablate=record["heads"], ablate_over=record["source"])
    assert (again.name, again.fingerprint()) == (name, recorded[name]["weights"])


def test_the_sample_of_a_checkpoint_shows_its_training_objects_and_so_costs_no_test_object(model):
    ablated = probe.ablate(model, "0.0")
    assert (ablated.ablation.record.stimuli, ablated.ablation.record.images) == ("SQU", 8)
    assert ablated.seen == model.seen


def test_the_sample_is_kept_out_of_the_test(objects_folder):
    classes, backbone = draw_classes("classes"), probe.load(TINY_VIT)
    result = analyses.similarity(backbone, classes, task="classify", ablate="0.0")
    assert "probe.ablate(model, '0.0', 'classes', task='classify')" in result.provenance["command"]

    ablated = probe.ablate(backbone, "0.0", objects_folder)
    whole = probe.stimuli.load(objects_folder)
    in_sample = whole.objects_among(ablated.ablation.seen)
    [tested] = analyses.HeldOut.gather(ablated, objects_folder, (), 64, {}).sets
    assert in_sample
    assert in_sample <= set(whole.of_split("train").objects) - set(tested.object_ids)


def test_it_is_not_taken_for_the_intact_model(model, sample, images):
    model.training = msgspec.structs.replace(model.training, like_the_papers=True)
    ablated = probe.ablate(model, "0.0", sample)
    assert [paper._name_in_paper(each) for each in (model, ablated)] == [TINY_VIT, ""]
    assert ablated.fingerprint() != model.fingerprint()
    for baseline in (before_tuning, untrained):
        assert baseline(ablated).fingerprint() == baseline(model).fingerprint()
        assert np.array_equal(baseline(ablated).embeddings(images), baseline(model).embeddings(images))
    with pytest.raises(probe.ProbeError, match="Save the intact"):
        checkpoints.save(ablated, Path("ablated.pt"))
    with pytest.raises(probe.ProbeError, match="loads its own"):
        probe.train(ablated, out="ablated.pt")


def test_the_published_classifier_is_put_on_the_ablated_backbone(sample, images, offline):
    name = "test_vit.r160_in1k"
    intact = sharpened(probe.load(name, precision="fp32"))
    ablated = probe.ablate(intact, HEADS, sample)
    whole = readout_of(ablated).model
    expected = whole.backbone.head(by_hand(intact, sample, inputs_for(intact, images.images())))
    np.testing.assert_allclose(whole.embeddings(images), expected.detach().cpu(), atol=1e-5)


@pytest.mark.parametrize("heads", ["", "4", "4.0,", "4.0.1", "-1.0", "a.b", "4.0 5.3", 4.1, [4.1], (4, 0), [], True])
def test_a_badly_named_head_is_refused(heads):
    with pytest.raises(probe.ProbeError, match=r"LAYER\.HEAD"):
        ablation.parse_heads(heads)


def test_what_has_no_such_head_is_refused(model, sample):
    assert ablation.parse_heads(" 4.10,4.1,4.1") == ablation.parse_heads([(4, 1), "4.10"]) == [(4, 1), (4, 10)]
    refusals = [
        (model, "6.0", "layer from 0 to 5"),
        (model, "0.2", "head from 0 to 1"),
        (probe.load(TINY_CNN), "0.0", "timm ViT"),
        (probe.Rule(lambda image: 1), "0.0", "only answers"),
        (probe.ablate(model, "0.0", sample), "1.0", "ablated already"),
    ]
    for observer, heads, cause in refusals:
        with pytest.raises(probe.ProbeError, match=cause):
            analyses.run(observer, "generalization", ablate=heads)
    with pytest.raises(probe.ProbeError, match="Name its heads"):
        analyses.generalization(model, ablate_over="SHA")
    with model.patching({"blocks.0.attn.hook_z": lambda z, rows: z}), pytest.raises(probe.ProbeError, match="hooks"):
        probe.ablate(model, "0.0")
