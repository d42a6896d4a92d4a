"""A model answers with any number of choices."""

from dataclasses import replace

import numpy as np
import pytest
import torch

import probe
from probe.errors import Unsuitable
from probe.models.loading import backbones
from tests.formats import OLD_CHECKPOINT
from tests.support import RAW, planted, small_set

COLOUR = probe.Task("colour", "Which colour is it?", ("red", "green", "blue"))


def test_a_module_answers_in_the_order_of_its_choices():
    model = planted(lambda image: image.mean((0, 1)), task=COLOUR)
    sets = [small_set("SHA").sample(count) for count in (3, 5)]
    for stimuli, answers in zip(sets, model.answer_all(sets), strict=True):
        means = stimuli.images().mean((1, 2)) / 255
        np.testing.assert_allclose(answers.scores, means, atol=1e-3)
        assert answers.labels.tolist() == model.answer(stimuli).labels.tolist() == means.argmax(1).tolist()


def test_close_calls_among_three_choices_are_settled_in_fp32():
    backbone = probe.load(OLD_CHECKPOINT, device="cpu", precision="bf16")
    images = small_set(trials=200, canvas=32, object_size=14).split("test")
    embeddings = torch.from_numpy(replace(backbone, runtime=backbone.runtime.exact).embeddings(images))
    with backbones.seeded(0):
        head = torch.nn.Linear(embeddings.shape[1], 3).requires_grad_(False)
    head.bias.copy_(-head.weight @ embeddings.mean(0))
    expected, model = head(embeddings).argmax(1), replace(backbone, head=head, task=COLOUR)
    assert np.array_equal(model.answer(images).labels, expected)
    assert not np.array_equal(head(torch.from_numpy(model.embeddings(images))).argmax(1), expected)


def test_logits_that_are_not_the_tasks_are_refused():
    with pytest.raises(Unsuitable, match="gives 2 outputs"):
        planted(lambda image: [0, 1], task=COLOUR).answer(small_set().sample(2))
    with pytest.raises(probe.ProbeError, match="one logit for each choice"):
        probe.load(torch.nn.Flatten(), head=torch.nn.Linear(4, 2), preprocessing=RAW, task=COLOUR)
    with pytest.raises(probe.ProbeError, match="not for the task colour"):
        probe.load(OLD_CHECKPOINT, task=COLOUR)
    assert probe.load(OLD_CHECKPOINT, task="same-different").judges_pairs
