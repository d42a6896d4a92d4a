"""The check with a known answer, on a model that compares two objects pixel by pixel."""

import numpy as np
import pytest
import torch
from torch import nn

import probe
from probe import analyses
from probe.analyses.sections.edit_check import hit_rates
from probe.analyses.sections.map_choice import by_faithfulness
from probe.errors import Unsuitable
from probe.interpret.pointing import hit
from probe.stimuli.transforms.local_edits import copies_of, edit_copy
from tests.support import small_set, value

SIDE, OBJECT = 56, 20


class Overlay(nn.Module):
    """Lays the left object over the right one, and says "same" unless much ink is left over."""

    def __init__(self, allowed):
        super().__init__()
        self.allowed = allowed

    def forward(self, images):
        left, right = images.mean(1).chunk(2, dim=-1)
        return (self.allowed - (left - right).abs().sum((1, 2))) / 4


def overlay(allowed=12):
    return probe.load(Overlay(allowed), preprocessing=probe.Preprocessing((0, 0, 0), (1, 1, 1), SIDE), precision="fp32")


@pytest.fixture(scope="module")
def side_by_side():
    stimuli = small_set(canvas=SIDE, object_size=OBJECT, objects=400).split("test").sample(24)
    return stimuli.moved(np.tile([[4, 18], [32, 18]], (len(stimuli), 1, 1)), "side-by-side")


def test_a_hit_is_the_top_cell_and_cells_that_tie_share_it():
    places = torch.tensor([True, False, False, False])
    maps = [[3, 2, -9, 0], [1, 2, 0, 0], [5, 5 + 1e-6, 1, 1], [0, 0, 0, 0], [-1, -2, -2, -3]]
    assert [hit(torch.tensor(each).float(), places) for each in maps] == [1, 0, 0.5, 0.25, 1]


@pytest.mark.parametrize("name", ["SQU", "SHA"])
def test_an_edit_is_local_and_its_places_match(name):
    copies = copies_of(stimuli := small_set(name).sample(8), 0)
    assert copies.object_ids == stimuli.object_ids
    for row, image in enumerate(copies.images()):
        edit, (partner, own) = edit_copy(copies, row, 0.2, 0), copies.masks([row])[0]
        changed = (edit.image != image).any(-1)
        assert not changed[partner].any()
        assert 0 < changed[own].mean() < 0.5
        assert (changed & edit.places[1]).any()
        assert {*np.unique(edit.image)} <= {*np.unique(image)}  # no blur gives it away
        (top, left), (own_top, own_left) = (np.argwhere(each).min(0) for each in (partner, own))
        on_partner, on_own = np.argwhere(edit.places[0] & partner), np.argwhere(edit.places[1] & own)
        assert np.array_equal(on_partner - [top, left], on_own - [own_top, own_left])
        assert np.abs(np.argwhere(changed) - on_own.mean(0)).max() < 0.6 * np.ptp(np.argwhere(own), axis=0).max()


def test_a_design_gives_each_pair_its_own_unseen_object():
    options = {"canvas": SIDE, "object_size": OBJECT, "objects": 30}
    met = small_set(**options).sample(20)
    edits = analyses.attribution(overlay(1e4), "SQU", trials=6, exclude=met.keys(), **options).tables["edits"]
    assert len({*edits["object_a"]} - {*met.object_ids}) == 6


def test_the_method_recommended_for_a_planted_comparison_points_at_the_edit_on_other_objects(side_by_side):
    result = analyses.attribution(overlay(), side_by_side)
    [choice], edits = result.tables["choice"].itertuples(), result.tables["edits"]
    assert (choice.check, choice.recommended) == ("edits", True)
    assert "the recommended method" in result.finding
    chose, scored = edits.query("chooses"), edits.query("edit.notna() and not chooses")
    assert not set(chose["object_a"]) & set(scored["object_a"])
    assert chose[f"hit_{choice.chosen}"].mean() == chose.filter(like="hit_").mean().max()
    assert value(result, "chosen", "held_out_score") == pytest.approx(scored[f"hit_{choice.chosen}"].mean())
    assert value(result, "chosen", "held_out_score") > 0.9 > 0.6 > value(result, "ink", "edit_hits")
    hits, lead = (value(result, "chosen", name, "low") for name in ("held_out_score", "held_out_lead"))
    assert 0 < lead < hits - scored["hit_ink"].mean()
    assert value(result, "edits", "flipped") == pytest.approx(edits["edit"].notna().mean())
    assert probe.report(result, "r.html").exists()


def test_the_check_alone_takes_maps_of_ones_own_and_an_ink_detector_gains_nothing(side_by_side):
    own = {"darkness": lambda subject: subject.contrast(), "flat": lambda subject: 0 * subject.contrast()}
    rates = hit_rates(overlay(), side_by_side, pairs=12, methods=["occlusion"], own_maps=own)
    rates = rates.set_index(["metric", "condition"])
    assert rates.loc[("flipped", "edits"), "n"] == 12
    assert rates.loc[("edit_hits", "flat"), "value"] == rates.loc[("edit_hits", "random"), "value"]
    assert rates.loc[("hits_over_ink", "darkness"), "low"] < 0
    with pytest.raises(Unsuitable, match="cannot be redrawn"):
        hit_rates(overlay(), probe.stimuli.export(side_by_side.sample(2), "finished"))


@pytest.mark.parametrize(("allowed", "called_same"), [(1e4, 4), (-1, 0)])
def test_without_flips_the_edits_rank_and_recommend_nothing(side_by_side, allowed, called_same):
    result = analyses.attribution(overlay(allowed), side_by_side, trials=4)
    assert result.tables["edits"]["called_same"].sum() == called_same
    assert value(result, "edits", "flipped") == 0
    assert "edit_hits" not in set(result.summary["metric"])
    assert any("too few to rank" in line for line in result.details)
    assert not result.tables["choice"]["recommended"].any()


def test_the_luckiest_of_many_useless_methods_is_rarely_recommended():
    trials, rng = small_set(objects=400).sample(40).trials, np.random.default_rng(0)
    methods, recommended = [f"method_{number}" for number in range(30)], 0
    for _ in range(40):
        scores = {name: {"insertion": rng.random(len(trials)), "deletion": np.zeros(len(trials))} for name in methods}
        even = {"insertion": np.full(len(trials), 0.5), "deletion": np.zeros(len(trials))}
        scores |= {"ink": even, "random": even}
        recommended += not by_faithfulness(trials, scores, methods, "ink").unbeaten
    assert recommended <= 3
