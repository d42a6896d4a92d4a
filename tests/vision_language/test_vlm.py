"""`vlm:`, against plain passes of the library's own model."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
import transformers
from PIL import Image

import probe
from probe.errors import ProbeError
from probe.models.vlm import asking
from probe.models.vlm.spellings import Spellings
from probe.observers.wordings import ways_of_asking
from probe.tasks import Task
from tests.conftest import absent
from tests.support import small_set
from tests.vision_language import tiny_vlms

SMOLVLM = "HuggingFaceTB/SmolVLM-256M-Instruct"


class Pictures:
    def __init__(self, pixels):
        self.pixels = np.array(pixels, np.uint8)

    def __len__(self):
        return len(self.pixels)

    def images(self, rows):
        return self.pixels[rows]


def noise(count):
    return Pictures(np.random.default_rng(0).integers(256, size=(count, 4, 4, 3)).repeat(28, 1).repeat(28, 2))


def load(folder, **options):
    return probe.load(f"vlm:{folder}", **{"device": "cpu", "precision": "fp32", "max_tokens": 3} | options)


def library_inputs(processor, picture, question, **options):
    turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}
    has_template = processor.chat_template is not None
    text = processor.apply_chat_template([turn], add_generation_prompt=True) if has_template else f"<image>{question}"
    return processor(text=[text], images=[[Image.fromarray(picture)]], return_tensors="pt", **options)


@torch.no_grad()
def plain_probability(network, inputs, tokens):
    """One whole pass over the prompt and the answer."""
    answer, whole = torch.tensor([tokens]), {name: value for name, value in inputs.items() if name != "labels"}
    tails = {"input_ids": answer, "attention_mask": 1, "token_type_ids": 1, "mm_token_type_ids": 0}
    for name in tails.keys() & whole.keys():
        whole[name] = torch.cat([whole[name], torch.zeros_like(answer) + tails[name]], dim=1)
    logs = network(**whole).logits[0, -len(tokens) - 1 : -1].double().log_softmax(-1)
    return logs[range(len(tokens)), tokens].sum().exp().item()


@pytest.mark.parametrize(("family", "is_shared"), [("idefics", True), ("qwen", True), ("paligemma", False)])
def test_scores_and_texts_are_the_librarys(family, is_shared, monkeypatch):
    folder = tiny_vlms.save(getattr(tiny_vlms, family), Path("model"))
    task, pictures = Task("side", "Where?", ("top", "top-left", "top-right")), noise(2)
    observer = load(folder, task=task, wordings="{question} {choices}")
    passes, tower = [], observer.checkpoint.network.get_encoder(modality="image")
    tower.register_forward_hook(lambda *_: passes.append(1))
    [answers] = observer.ask([pictures])
    assert len(passes) == 1
    assert [each.shares_prefix for each in observer._askings.values()] == [is_shared]

    processor = transformers.AutoProcessor.from_pretrained(folder)
    network = transformers.AutoModelForImageTextToText.from_pretrained(folder)
    options = {"do_image_splitting": False} if family == "idefics" else {}
    for row, (way, reading) in enumerate(zip(observer.ways, answers.readings.values(), strict=True)):
        inputs = library_inputs(processor, pictures.pixels[row], way.text, **options)
        spelt = [{"top", "Top", "TOP"}]
        for side in ("left", "right"):
            cases = [("top", side), ("Top", side), ("Top", side.title()), ("TOP", side.upper())]
            spelt.append({joint.join(parts) for parts in cases for joint in "- "})
        tokens = [[processor.tokenizer.encode(space + x) for x in each for space in ("", " ")] for each in spelt]
        top, left, right = (sum(plain_probability(network, inputs, x) for x in each) for each in tokens)
        shares = np.array([top - left - right, left, right]) / top
        assert reading.scores[row] == pytest.approx(np.log(shares), abs=1e-3)
        assert 1 - reading.measures["p_neither"][row] == pytest.approx(top, rel=1e-3)
        said = network.generate(**inputs, do_sample=False, max_new_tokens=3)[0, inputs["input_ids"].shape[1] :]
        assert reading.texts[row] == processor.decode(said, skip_special_tokens=True).strip()
    assert answers.scores == pytest.approx(np.mean([each.scores for each in answers.readings.values()], axis=0))


def test_a_model_that_misreads_the_fast_pass_is_asked_the_plain_way(tiny_vlm, monkeypatch):
    options = {"wordings": "{up=same, on=different}", "cache": False}
    [right] = load(tiny_vlm, **options).ask([noise(1)])
    monkeypatch.setattr(asking.SharedPrefix, "_mask", lambda *_: None)
    assert load(tiny_vlm, **options).ask([noise(1)])[0].scores == pytest.approx(right.scores, abs=1e-3)


def test_a_longer_answer_does_not_count_for_the_shorter():
    tree = Spellings(tiny_vlms.tokenizer(), "How many:", ["1", "12"])
    logs = tree.log_probabilities(np.full((1, len(tree.steps)), np.log(0.1)))
    assert np.exp(logs[0]) == pytest.approx([0.11 * 0.9, 0.11 * 0.1])  # each with and without a space before it


def test_each_picture_is_asked_once_and_the_cache_knows_what_changed(tiny_vlm, monkeypatch):
    counts, call = [], asking.Asking.__call__
    monkeypatch.setattr(asking.Asking, "__call__", lambda self, batch: counts.append(len(batch)) or call(self, batch))
    folder, pictures = shutil.copytree(tiny_vlm, "copy"), Pictures(noise(2).pixels[[0, 1, 0]])

    def ask(**options):
        counts.clear()
        observer = load(folder, **{"wordings": "Same or different?"} | options)
        return observer.ask([pictures, pictures])[1], observer

    first, _ = ask()
    assert counts == [2]
    again, observer = ask()
    assert not counts
    assert "network" not in vars(observer.checkpoint)
    assert (again.texts, again.margins.tolist()) == (first.texts, first.margins.tolist())
    assert "1 × 3 × 32 × 32" in observer.describe()["resolution"]
    assert "5 × 3 × 32 × 32" in ask(tiling=True)[1].describe()["resolution"]
    assert sum(counts) == 2
    for change in ({"cache": False}, {"wordings": "Different or same?"}):
        ask(**change)
        assert counts == [2]

    weights = safetensors.torch.load_file(path := Path(folder, "model.safetensors"))
    safetensors.torch.save_file({name: each * np.nan for name, each in weights.items()}, path)
    with pytest.raises(ProbeError, match="NaN"):
        ask()
    safetensors.torch.save_file(dict(list(weights.items())[1:]), Path("fewer"))
    Path("fewer").replace(path)
    with pytest.raises(ProbeError, match="lacks 1"):
        ask()


def test_half_precision_turns_no_decision(tiny_vlm, monkeypatch):
    exact = np.random.default_rng(0).normal(-3, 0.5, (200, 2, 2))
    rounded = exact + np.random.default_rng(1).normal(0, 0.02, exact.shape)
    assert (exact.argmax(2) != rounded.argmax(2)).any()

    def planted(self, batch):
        logs = rounded if torch.is_autocast_enabled("cpu") else exact
        return [asking.Heard(logs[picture[0, 0, 0]], ["", ""]) for picture in batch]

    monkeypatch.setattr(asking.Asking, "__call__", planted)
    pictures = Pictures([np.full((8, 8, 3), number) for number in range(200)])
    [answers] = load(tiny_vlm, precision="bf16", wordings="{choices}?", cache=False).ask([pictures])
    assert np.array_equal([each.labels for each in answers.readings.values()], exact.argmax(2).T)
    assert np.array_equal(answers.labels, exact.mean(1).argmax(1))


def test_a_report_has_the_wordings_and_cautions_about_what_falls_on_neither(tiny_vlm):
    result = probe.analyses.generalization(load(tiny_vlm, max_tokens=1), small_set(), trials=4)
    assert list(result.tables["wordings"]["text"]) == result.provenance["ways_of_asking"]
    assert {f"wording_{number}" for number in range(1, 7)} < set(result.summary["condition"])
    assert "Caution: most of the probability" in result.finding
    assert (result.provenance["tiling"], result.provenance["precision"]) == (False, "fp32")


def test_what_is_no_vlm_is_refused_as_it_loads():
    Path("config.json").write_text('{"model_type": "own", "auto_map": {}}')
    for source, cause in {".": "does not run", "nowhere": "neither a folder"}.items():
        with pytest.raises(ProbeError, match=cause):
            load(source)


@pytest.mark.weights
def test_smolvlm_names_a_colour_as_generate_does():
    task, pictures = Task("colour", "What colour is the square?", ("red", "blue")), np.full((2, 224, 224, 3), 255)
    pictures[:, 60:160, 60:160] = np.array([[220, 0, 0], [0, 0, 220]])[:, None, None]
    try:
        observer = load(SMOLVLM, task=task, wordings="{question} Answer {choices}.", max_tokens=4)
        [answers] = observer.ask([Pictures(pictures)])
    except probe.errors.Unavailable as error:
        absent(str(error))
    assert answers.labels.tolist() == [0, 1]  # the second order alone calls both blue
    assert answers.measures["p_neither"].max() < 0.5
    assert all(each.shares_prefix for each in observer._askings.values())

    processor, network = observer.checkpoint.processor, observer.checkpoint.network
    question = ways_of_asking(task, observer.wordings)[1].text
    inputs = library_inputs(processor, pictures[0].astype(np.uint8), question, do_image_splitting=False)
    output = network.generate(**inputs, max_new_tokens=4, output_logits=True, return_dict_in_generate=True)
    said, second = output.sequences[0, inputs["input_ids"].shape[1] :], answers.readings["wording_2"]
    assert second.texts[0] == processor.decode(said, skip_special_tokens=True).strip()
    chances = output.logits[0][0].softmax(-1)
    red, blue = (chances[[processor.tokenizer.encode(x)[0] for x in (f" {word}", f" {word.title()}")]].sum()
                 for word in task.choices)  # fmt: skip
    assert second.margins[0] == pytest.approx((blue / red).log().item(), abs=0.02)
