"""The paper's values stand only beside a model like its own."""

import pytest
from msgspec.structs import replace

import probe
from probe.analyses import paper
from tests.support import TINY_VIT, observer, small_set


def said_to_be_tuned(checkpoint, **training):
    tuned = probe.load(checkpoint)
    tuned.training = replace(tuned.training, like_the_papers=True, **training)
    return tuned


def accuracies(model):
    return paper.beside(model, [small_set()], "all", metrics={"accuracy": "accuracy"})["value"].tolist()


def test_the_papers_values_stand_only_beside_their_own_model_and_set(checkpoint):
    def beside(model, stimuli, **options):
        return paper.beside(said_to_be_tuned(checkpoint, model=model), [stimuli], "all", **options)["value"].tolist()

    assert beside("clip-vit-b16", small_set()) == [0.996, 1]
    assert beside("clip-vit-b16", small_set(), ending="-flipped") == [0.771, 0.729]
    assert beside("clip-vit-b16", small_set("rectangles")) == [0.9997]
    assert beside("deit-s", small_set()) == [0.856]
    assert beside("dinov2-s", small_set()) == beside("clip-vit-b16", small_set("SQU-aligned")) == []
    assert beside("clip-vit-b16", small_set(object_size=32)) == []


@pytest.mark.parametrize(("epochs", "printed"), [(70, 0.973), (30, 0.91)])
def test_table_17_stands_beside_runs_of_its_own_length(checkpoint, epochs, printed):
    model = said_to_be_tuned(checkpoint, model="imagenet-vit-b16", stimuli="NAT", recipe={"epochs": epochs})
    assert paper.beside(model, [small_set("SHA")], "all")["value"].tolist() == [printed]


def test_not_beside_a_hooked_model(checkpoint):
    model = said_to_be_tuned(checkpoint, model="clip-vit-b16")
    with model.patching({next(iter(model.sites)): lambda activation, rows: 0 * activation}):
        assert accuracies(model) == []
    assert accuracies(model) == [0.996]


def test_not_beside_weights_that_were_changed_in_memory(checkpoint):
    model = said_to_be_tuned(checkpoint, model="clip-vit-b16")
    model.head.bias.data += 1
    assert accuracies(model) == []


def test_not_beside_other_weights_of_the_same_architecture():
    model = probe.load("random-deit-s", name="deit-s")
    assert paper.beside(model, [small_set()], "all", trained_on="SQU").empty


@pytest.mark.parametrize("load", [observer, lambda: probe.load(TINY_VIT)], ids=["module", "other-model"])
def test_not_beside_a_model_that_only_has_the_name(load):
    model = load()
    model.name = "clip-vit-b16"
    assert paper.beside(model, [small_set()], "all", metrics={"mean_cosine": "mean_cosine"}).empty


@pytest.mark.weights
def test_beside_the_published_weights(pretrained):
    cosines = paper.beside(pretrained("clip-vit-b16"), [small_set()], "all", metrics={"mean_cosine": "mean_cosine"})
    assert cosines["value"].tolist() == [paper.figures()["clip-vit-b16", "none", "SQU", "mean_cosine"][0]]
