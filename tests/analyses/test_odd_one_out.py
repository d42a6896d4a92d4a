"""The suites on odd-one-out, against observers and a ViT whose mechanism is known."""

import re

import numpy as np
import pytest
import torch
from torch import nn

import probe
from probe import analyses
from probe.analyses.sections import odd_patching
from probe.interpret import patching
from probe.tasks import ODD_ONE_OUT
from tests.analyses import circuits
from tests.odd_observers import blind_to_mirroring, compares_colour, observer, odd_set, perfect, says_top_left
from tests.support import TINY_CNN, TINY_VIT, value


def of_set(result, stimuli, condition="all", metric="accuracy"):
    return result.summary.query("stimuli == @stimuli and condition == @condition and metric == @metric")["value"].item()


def speaks_of_pairs(result):
    words = [result.finding, *result.details, *result.method, *result.labels.values()]
    return re.findall(r"(?i)“same”|“different”|partner|identical pair", repr([words, result.charts, result.metrics]))


def test_generalization_has_default_sets_and_breaks_down_by_quarter():
    result = analyses.generalization(observer(says_top_left), trials=24, objects=24, by="label")
    assert result.task == ODD_ONE_OUT
    assert [of_set(result, name) for name in ("SQU", "SHA")] == [0.25, 0.25]
    assert [of_set(result, "SQU", f"label={quarter}") for quarter in ODD_ONE_OUT.choices] == [1, 0, 0, 0]
    quarters = [name.removeprefix("label=") for name in result.summary["condition"].unique() if "label=" in name]
    assert tuple(quarters) == ODD_ONE_OUT.choices
    assert "not reliably above chance on SQU and SHA" in result.finding


@pytest.mark.parametrize(
    ("choose", "accuracies", "claim"),
    [
        (perfect, [1, 1, 1], "mostly finds"),
        (blind_to_mirroring, [1, 0.25, 1], "mostly misses"),
        (says_top_left, [0.25, 0.25, 0.25], "say little"),
    ],
)
def test_reflection(choose, accuracies, claim):
    result = analyses.reflection(observer(choose), "SQU", trials=32, objects=48)
    assert [value(result, key, "accuracy") for key in ("original", "mirrored", "rotated_90")] == accuracies
    assert value(result, "mirrored", "minus_original") == pytest.approx(accuracies[1] - accuracies[0])
    assert value(result, "mirrored", "minus_rotated") == pytest.approx(accuracies[1] - accuracies[2])
    assert claim in result.finding
    assert not speaks_of_pairs(result)


def test_reflection_leaves_symmetric_objects_out():
    result = analyses.reflection(observer(perfect), "rectangles", trials=8, objects=12)
    assert "all symmetric" in result.finding
    assert set(result.trials["condition"]) <= {"original", "rotated_90"}


def test_alignment_finds_an_observer_that_compares_whole_patches():
    def by_patches(image):
        patches = image.reshape(2, 7, 16, 2, 7, 16, 3).transpose(0, 3, 1, 4, 2, 5, 6).reshape(4, 49, -1)
        bags = [sorted(map(bytes, quarter)) for quarter in patches]
        return np.argmin([bags.count(bag) for bag in bags])

    result = analyses.alignment(observer(by_patches), "SQU", trials=24, objects=48)
    assert [value(result, key, "accuracy") for key in ("aligned", "same_phase", "unaligned")] == [1, 1, 0.25]
    assert [value(result, "all", key) for key in ("grid_effect", "phase_effect")] == [0, 0.75]
    assert "better by 75 points when all four share a phase on" in result.finding
    shifted = result.trials.query("condition == 'one_shifted'")
    is_off = shifted.filter(regex="^x_").to_numpy() % 16 != 0
    assert (is_off.sum(axis=1) == 1).all()
    assert 0 < (is_off.argmax(axis=1) == shifted["label"]).mean() < 0.5
    assert not speaks_of_pairs(result)
    assert "not shown to be above" in analyses.alignment(observer(says_top_left), trials=8, objects=24).finding


@pytest.mark.parametrize(
    ("choose", "weights", "claim"),
    [(compares_colour, [1, 0, 0], "best with colour"), (perfect, [0.25] * 3, ""), (says_top_left, [0] * 3, "no bias")],
)
def test_bias(choose, weights, claim):
    result = analyses.bias(observer(choose), odd_set("SHA", objects=24), trials=48)
    assert [value(result, feature, "weight") for feature in ("colour", "texture", "shape")] == pytest.approx(weights)
    assert claim in result.finding
    assert ("best with" in result.finding) == (choose is compares_colour)
    assert not speaks_of_pairs(result)


def odd_vit():
    """Head 1.2 averages the squares' colours, an MLP measures how far each is from that, and head 2.1 takes the class
    token to the farthest, and reads its quarter."""
    vit, answer = circuits.comparing_vit().backbone, slice(26, 30)
    width = circuits.WIDTH // circuits.HEADS
    comparing, reading = (
        vit.blocks[layer].attn.qkv.weight.view(3, circuits.HEADS, width, -1)[:, head]
        for layer, head in (circuits.COMPARING, circuits.READING)
    )
    comparing[:2, 1:] = 0
    _, key, read = reading
    key[0, circuits.INK], key[0, circuits.MISMATCH] = 1000, 100
    rows, columns = np.divmod(np.arange(16), 4)
    read[1:5, circuits.PLACE] = torch.eye(4)[:, 2 * (rows // 2) + columns // 2]
    vit.blocks[2].attn.proj.weight[answer, width + 1 : width + 5] = torch.eye(4)
    vit.head = nn.Linear(circuits.WIDTH, 4, bias=False).requires_grad_(False)
    vit.head.weight.zero_()[:, answer] = 5 * torch.eye(4)
    preprocessing = probe.Preprocessing((0, 0, 0), (1, 1, 1), circuits.SIDE)
    return probe.load(vit, preprocessing=preprocessing, precision="fp32", task=ODD_ONE_OUT)


@pytest.fixture
def squares(tmp_path):
    circuits.squares(tmp_path / "squares")
    return probe.stimuli.load("squares-aligned", canvas=circuits.SIDE, object_size=circuits.PATCH, task="odd-one-out")


def test_patching_finds_the_planted_head_and_ablating_it_gives_chance(squares):
    result = analyses.patching(odd_vit(), squares, trials=32)
    assert value(result, "unpatched", "gap") == pytest.approx(10, abs=0.01)
    recovered = {
        **{"layer_0_swapped": 1, "layer_2_swapped": 1, "layer_2_other_copies": 0, "layer_2_background": 0},
        **{"layer_0_mlp": 0, "layer_1_mlp": 1, "head_2_1": 1, "head_1_2": 0},
    }
    assert {key: value(result, key, "recovered") for key in recovered} == pytest.approx(recovered, abs=0.01)
    assert [value(result, key, "accuracy") for key in ("intact", "top_heads")] == [1, 0.25]
    assert "chance is 25%" in result.finding
    assert any("head 2.1 recovers" in line for line in result.details)
    assert not speaks_of_pairs(result)


def test_an_export_is_patched_as_its_design_is_and_people_s_answers_are_refused(squares):
    folder = probe.stimuli.export(squares.sample(96), "shown")
    result = analyses.patching(odd_vit(), folder, trials=16)
    assert [value(result, key, "recovered") for key in ("layer_0_swapped", "head_2_1")] == pytest.approx([1, 1], 0.01)
    file = probe.stimuli.load(folder).trials.query("label == 0")["file"].iloc[0]
    (folder / "answers.csv").write_text(f"observer,file,response\nann,{file},top-left\n")
    with pytest.raises(probe.ProbeError, match="needs the task same-different"):
        analyses.human(observer(perfect), folder)


def test_attention_finds_the_head_that_looks_at_the_odd_one(squares):
    result = analyses.attention(odd_vit(), squares, trials=32)
    shares = [value(result, "head_2_1", name) for name in ("prefix_to_odd", "prefix_to_copy", "to_odd", "to_copy")]
    assert shares == pytest.approx([1, 0, 1, 0], abs=0.01)
    assert [value(result, "head_1_2", name) for name in ("to_odd", "to_copy")] == pytest.approx([0.25, 0.25])
    assert value(result, "uniform", "to_copy") == pytest.approx(1 / 17)
    assert "favours the odd one over a copy in layer 2; of the heads that do, 2.1 leads" in result.finding
    assert "a copy over the odd one" not in result.finding
    assert not speaks_of_pairs(result)


def untrained(name):
    model = probe.load(name, device="cpu", precision="fp32")
    torch.manual_seed(0)
    model.head, model.task = nn.Linear(model.backbone.num_features, 4), ODD_ONE_OUT
    return model


def test_patched_margins_are_those_of_plain_hooks():
    model, block = untrained(TINY_VIT), 2
    first, second = odd_patching.matched(odd_set("SHA", canvas=160, objects=12).split("test"), 4, seed=0)
    found = patching.by_region(model, first, second)["patched"][:, :, block]
    mean, std = (torch.tensor(each)[:, None, None] for each in (model.preprocessing.mean, model.preprocessing.std))
    for row, direction in np.ndindex(4, 2):
        images = np.concatenate([each.images([row]) for each in (first, second)])
        quarters = [each.trials["label"].iloc[row] for each in (first, second)]
        has_ink = (images < 255).any(axis=(0, 3)).reshape(10, 16, 10, 16).any(axis=(1, 3))
        rows, columns = np.indices((10, 10)) // 5
        tokens = 1 + np.flatnonzero(has_ink & (2 * rows + columns == quarters[direction]))  # of its own odd one

        def patch(_, inputs, tokens=tokens):
            mixed = inputs[0].clone()
            mixed[:, tokens] = inputs[0].flip(0)[:, tokens]
            return mixed

        with torch.no_grad(), model.backbone.blocks[block].register_forward_pre_hook(patch):
            logits = model.head(model.backbone((torch.tensor(images).permute(0, 3, 1, 2) / 255 - mean) / std))
        expected = logits[direction, quarters[1]] - logits[direction, quarters[0]]
        assert found[row, direction, 1] == pytest.approx(expected.item(), abs=1e-4)
        assert abs(found[row, direction, 1] - found[row, direction, 0]) > 1e-3


def test_nothing_is_traced_in_an_untrained_cnn_and_suites_of_pairs_say_so():
    model = untrained(TINY_CNN)
    result = analyses.patching(model, odd_set(), trials=8)
    assert "little to trace" in result.finding
    assert "Every answer" not in result.finding  # a margin between two quarters is no answer
    for suite in (analyses.tolerance, analyses.subspaces):
        with pytest.raises(probe.ProbeError, match="needs same-different pairs"):
            suite(model)
