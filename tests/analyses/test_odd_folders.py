"""Finished odd-one-out stimuli that probe did not make, which keep fewer promises than its own."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import probe
from probe import analyses
from tests.analyses.test_odd_one_out import odd_vit
from tests.odd_observers import observer, perfect
from tests.support import value

SIDE, BOX, INK = 64, 28, (200, 0, 0)


def blocks(seed, block=4):
    """A figure without any symmetry."""
    cells = np.random.default_rng(seed).random((4, 4)) < 0.5
    cells[[0, 0, 3, 3], [0, 3, 0, 3]], cells[0, 1:3] = (True, False, False, False), True
    cells[1, 0], cells[3, 1], cells[1, 3] = False, True, True
    return np.kron(cells, np.ones((block, block), bool))


def plain(trial, quarter, is_odd):
    return f"{trial}-{is_odd}", blocks(2 * trial + is_odd)


def folder(shown, ground=255, labels=(0, 1, 2, 3) * 3):
    """`shown` gives the id and the figure of one quarter. Figures lie off the centre of their boxes."""
    Path("own").mkdir()
    rows = []
    for trial, label in enumerate(labels):
        picture, row = np.full((SIDE, SIDE, 3), ground, np.uint8), {"file": f"{trial}.png", "label": label}
        for quarter, slot in enumerate("abcd"):
            name, figure = shown(trial, quarter, quarter == label)
            x, y = 2 + 32 * (quarter % 2), 2 + 32 * (quarter // 2)
            picture[y : y + len(figure), x : x + len(figure)][figure] = INK
            row |= {f"object_{slot}": name, f"x_{slot}": x, f"y_{slot}": y, f"width_{slot}": BOX, f"height_{slot}": BOX}
        Image.fromarray(picture).save(Path("own", row["file"]))
        rows.append(row)
    pd.DataFrame(rows).to_csv("own/trials.csv", index=False)
    return probe.stimuli.load("own", task="odd-one-out", canvas=SIDE)


def reflection(stimuli):
    return analyses.reflection(observer(lambda image: perfect(np.where(image == INK, image, 255))), stimuli)


def test_a_mirror_image_is_the_only_odd_one_though_the_file_s_other_three_differ():
    result = reflection(folder(lambda trial, quarter, _: (f"{trial}-{quarter}", blocks(4 * trial + quarter))))
    assert [value(result, key, "accuracy") for key in ("mirrored", "rotated_90")] == [1, 1]
    assert (result.trials.query("condition == 'mirrored'").filter(regex="^object_").nunique(axis=1) == 1).all()


@pytest.mark.parametrize("ground", [128, 30])
def test_symmetric_objects_are_left_out_on_any_plain_ground(ground):
    def half_symmetric(trial, quarter, is_odd):
        name, figure = plain(trial, quarter, is_odd)
        return name, figure | figure[:, ::-1] if trial < 4 else figure

    result = reflection(folder(half_symmetric, ground))
    assert result.tables["left_out"].set_index("condition")["symmetric"]["mirrored"] == 4
    assert value(result, "mirrored", "accuracy") == 1
    assert "not plain" not in result.finding


def test_a_ground_that_is_turned_with_the_copy_is_disclosed():
    assert "not plain" in reflection(folder(plain, np.linspace(20, 190, SIDE)[:, None])).finding


def test_an_odd_one_with_the_id_of_the_others_is_not_called_another_object():
    stimuli = folder(lambda trial, _, is_odd: (f"{trial}", blocks(trial, 3 if is_odd else 4)))
    assert not stimuli.notes
    with pytest.raises(probe.ProbeError, match="not simply another object"):
        reflection(stimuli)


def test_labels_that_the_ids_contradict_are_counted():
    clockwise = [0, 1, 3, 2]
    stimuli = folder(lambda trial, quarter, _: plain(trial, quarter, quarter == clockwise[trial % 4]))
    assert "In 6 of 12 images, such as 2.png" in stimuli.notes[0]


@pytest.mark.parametrize(
    ("odd_block", "labels", "reason"),
    [(6, (0, 1, 2, 3) * 3, "more patches"), (3, (0,) * 12, "top-left in 100%"), (3, (0, 1, 2, 3) * 3, None)],
)
def test_no_head_is_named_where_size_or_place_would_give_a_lead(odd_block, labels, reason):
    def sized(trial, _, is_odd):
        return f"{trial}-{is_odd}", blocks(2 * trial + is_odd, odd_block if is_odd else 3)

    model = odd_vit()
    for block in model.backbone.blocks:
        block.attn.qkv.weight.zero_()
    result = analyses.attention(model, folder(sized, labels=labels))
    assert "first reliably favours" not in result.finding
    assert (reason or "no head reliably favours") in result.finding
    constant = result.summary.query("condition == 'uniform' and metric in ['entropy', 'to_prefix']")
    assert constant[["low", "high"]].to_numpy() == pytest.approx(np.array([[1, 1], [1 / 17, 1 / 17]]), abs=1e-6)
