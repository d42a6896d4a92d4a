"""Classifiers that probe did not train answer by name, as their own libraries do."""

import io
import json
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import timm
import torch
from PIL import Image
from safetensors.torch import save_file

import probe
from probe.errors import Unsuitable
from probe.models.loading.class_names import imagenet_synsets, task_of
from probe.models.running.runner import inputs_for
from tests.models.foreign_models import SIZE, hugging_face, saved_folder
from tests.support import TINY_VIT, value


def noise(count, size):
    return np.random.default_rng(0).integers(0, 256, (count, size, size, 3), np.uint8)


def test_imagenets_classes_have_distinct_names_and_answer_to_their_other_words():
    task = task_of(imagenet_synsets(1000))
    assert (task.choices[0], task.choices[207], task.choices[999]) == ("tench", "golden retriever", "toilet tissue")
    assert [task.label_of(word) for word in ("Tinca tinca", "n02099601", "207", "crane (517)")] == [0, 207, 207, 517]
    assert task.label_of("crane") is None  # a bird or a machine


def test_a_timm_name_gives_timms_own_leading_classes(offline):
    name = "test_resnet.r160_in1k"
    model, pictures = probe.load(name, device="cpu", precision="fp32"), noise(2, 160)
    whole = offline(name).eval()
    whole.load_state_dict(model.backbone.state_dict(), strict=False)
    with torch.no_grad():
        chances, labels = whole(inputs_for(model, pictures)).softmax(1).topk(5)
    answers = probe.predict(model, pictures)
    columns = ["decision", *(f"runner_up_{place}" for place in range(1, 5))]
    assert answers[columns].to_numpy().tolist() == np.take(task_of(imagenet_synsets(1000)).choices, labels).tolist()
    np.testing.assert_allclose(answers[[f"p_{column}" for column in columns]], chances, rtol=1e-3)
    assert model.head is None


@pytest.mark.parametrize("name", ["test_vit.r160_in1k", "test_resnet.r160_in1k"])
def test_only_the_head_comes_from_the_published_file(name, monkeypatch):
    published = timm.create_model(name).state_dict()
    save_file(published, "published.safetensors")
    from_file = partial(timm.create_model, pretrained_cfg_overlay={"file": "published.safetensors"})
    monkeypatch.setattr(timm, "create_model", from_file)
    model = probe.load(name, device="cpu")
    next(model.backbone.parameters()).data += 1
    whole = probe.as_classifier(model).backbone
    torch.testing.assert_close(whole.state_dict(), published | model.backbone.state_dict(), rtol=0, atol=0)
    assert next(whole.parameters()).data_ptr() != next(model.backbone.parameters()).data_ptr()


@pytest.mark.parametrize("names", [["owl", "Cat", "dog, or wolf"], ["dog", "cat"]])
def test_a_saved_folder_answers_with_its_own_names(names):
    network = hugging_face("ViTForImageClassification", id2label=dict(enumerate(names)))
    folder, pictures = saved_folder(network), noise(2, SIZE)
    if len(names) == 2:
        with pytest.raises(probe.ProbeError, match="--labels classes"):
            probe.load(folder)
    model = probe.load(folder, device="cpu", precision="fp32", labels="classes" if len(names) == 2 else None)
    with torch.no_grad():
        chances = network.eval()(inputs_for(model, pictures)).logits.softmax(1)
    np.testing.assert_allclose(probe.predict(model, pictures)[[f"p_{name}" for name in names]], chances, atol=1e-4)


def test_saved_names_are_read_as_one_would_type_them_and_are_counted():
    folder = saved_folder(hugging_face("ViTForImageClassification", num_labels=4))
    config = Path(folder, "config.json")
    settings = json.loads(config.read_text()) | {"label2id": None}

    def named(*names):
        config.write_text(json.dumps(settings | {"id2label": dict(enumerate(names))}), encoding="utf-8-sig")
        return probe.as_classifier(probe.load(folder)).task.choices

    assert named("n01440764\r\n", "Cafe\u0301", " sea\u00a0lion", None) == ("tench", "Café", "sea lion", "(3)")
    with pytest.raises(Unsuitable, match="4 outputs, and has names for 3"):
        named("owl", "cat", "dog")


def test_outputs_without_names_are_not_taken_for_classes():
    module, pictures = timm.create_model("test_vit", num_classes=3), noise(1, 160)
    with pytest.raises(Unsuitable, match="--classes"):
        probe.predict(probe.load(module), pictures)
    assert list(probe.predict(probe.load(module), pictures, classes="x, y,z"))[1:4] == ["p_x", "p_y", "p_z"]
    with pytest.raises(Unsuitable, match="no same-different head"):
        probe.predict(probe.load(TINY_VIT), pictures)


def test_attribution_explains_an_imagenet_classifiers_own_answers(offline, tmp_path):
    (tmp_path / "photos").mkdir()
    for number, picture in enumerate(noise(3, 40)):
        Image.fromarray(picture[:30]).save(f"photos/{number}.jpg")
    model = probe.load("test_resnet.r160_in1k", precision="fp32")
    result = probe.analyses.attribution(model, "photos", trials=2)
    answers = probe.predict(model, [f"photos/{file}" for file in result.trials["file"].unique()])
    assert result.trials["answer"][:2].tolist() == answers["decision"].tolist()
    assert value(result, "libragrad", "deletion", "n") == 2
    assert not {"label", "correct"} & set(result.trials)
    assert "2 of 3" in result.tables["stimuli"]["notes"].item()
    with pytest.raises(Unsuitable, match="pass a folder"):
        probe.analyses.attribution(model)


def test_an_ablated_classifier_takes_its_means_from_any_folder_and_not_from_squiggles(offline, run, tmp_path):
    (tmp_path / "photos").mkdir()
    Image.fromarray(noise(1, 160)[0]).save("photos/only.png")
    command = "predict", "test_vit.r160_in1k", "photos/only.png", "--precision", "fp32"
    assert "--ablate-over" in run(*command, "--ablate", "1.0")[2]
    # The mean over one picture is that picture's own output.
    intact, ablated = run(*command)[1], run(*command, "--ablate", "1.0", "--ablate-over", "photos")[1]
    pd.testing.assert_frame_equal(*(pd.read_csv(io.StringIO(each)) for each in (intact, ablated)), atol=1e-6)
    assert "runner_up_4" in ablated

    # Before it has its classes, the same folder is one of objects to pair.
    with pytest.raises(Unsuitable, match="as_classifier"):
        probe.predict(probe.load("test_vit.r160_in1k", ablate="1.0"), "photos")


def test_the_published_head_follows_the_weights_and_not_the_name(offline):
    model, pictures = probe.load("test_vit.r160_in1k", name="mine"), noise(1, 160)
    with torch.inference_mode():
        classifier = probe.as_classifier(model)
    assert not any(weight.is_inference() for weight in classifier.backbone.parameters())
    with pytest.raises(Unsuitable, match="no same-different head"):
        probe.predict(probe.load(TINY_VIT, name="test_vit"), pictures)
    model.backbone.blocks[2] = torch.nn.Identity()
    with pytest.raises(Unsuitable, match=r"blocks\.2 "):
        probe.predict(model, pictures)


def test_a_module_need_not_run_on_a_black_picture():
    class Scaled(torch.nn.Module):
        def forward(self, images):
            return (images / images.amax((1, 2, 3), keepdim=True)).mean((1, 2, 3))

    model = probe.load(Scaled(), preprocessing=probe.Preprocessing((0, 0, 0), (1, 1, 1), 32))
    assert probe.predict(model, noise(1, 32))["decision"].item() == "same"


def test_one_named_logit_is_a_class_whose_accuracy_attribution_leaves_unjudged(tmp_path):
    folder = saved_folder(hugging_face("ViTForImageClassification", id2label={0: "cat"}))
    model = probe.load(folder, precision="fp32", labels="classes")
    assert model.task.choices == ("not cat", "cat")
    (tmp_path / "photos").mkdir()
    for number, picture in enumerate(noise(2, 40)):
        Image.fromarray(picture).save(f"photos/{number}.png")
    assert "chance" not in probe.analyses.attribution(model, "photos").finding
