"""The code that computes a cached value is part of its key, and wording is not."""

import math
import runpy
import sys
from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pytest
import torch

import probe
from probe import code_digest
from probe.files import cache_folder
from probe.interpret import patching
from probe.interpret.caching import measurement
from probe.models.running.cache import remembered
from probe.models.running.runner import Runner
from probe.stimuli.scenes import render_cache
from tests.support import small_set

SCRIPT = '''
import own_helper
from probe.interpret.caching import measurement

def scaled(values):
    """Old words."""
    print("Computing, in old words")  # old words
    if not len(values):
        raise ValueError("old words")
    return values * own_helper.factor() + 0

@measurement
def measured(model, values):
    return {"values": scaled(values)}

def finding():
    return "old words"
'''
HELPER = "FACTOR = 2\ndef factor():\n    return FACTOR\n"


@pytest.fixture
def restart(monkeypatch):
    """Makes the keys those of a process that started after the files were saved."""

    def forget():
        monkeypatch.setattr(code_digest, "STARTED", math.inf)
        sys.modules.pop("own_helper", None)
        for memo in (code_digest._read, code_digest._reached_from, code_digest._find, code_digest._is_library):
            memo.cache_clear()
        render_cache._renderer.cache_clear()

    yield forget
    forget()


@pytest.mark.parametrize("way", ["remembered", "measurement"])
def test_a_script_is_computed_again_just_when_its_code_changes(checkpoint, way, restart, monkeypatch, capsys):
    monkeypatch.syspath_prepend(Path.cwd())
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    model, one = probe.load(checkpoint), np.ones(1)

    def run(script, helper):
        Path("suite.py").write_text(script)
        Path("own_helper.py").write_text(helper)
        restart()
        made = runpy.run_path(str(Path("suite.py").resolve()))
        if way == "remembered":
            values = remembered(made["scaled"], one, enabled=True)
        else:
            values = made["measured"](model, one)["values"]
        return values.item(), "Computing" in capsys.readouterr().out

    assert run(SCRIPT, HELPER) == (2, True)
    assert run(SCRIPT.replace("old words", "new ones").replace("Old", "New"), HELPER) == (2, False)
    assert run(SCRIPT.replace("+ 0", "+ 5"), HELPER) == (7, True)
    assert run(SCRIPT, HELPER.replace("2", "3")) == (3, True)


def test_a_file_that_is_saved_while_it_runs_leaves_no_old_value_under_the_new_code(restart, monkeypatch):
    path = Path("suite.py").resolve()
    path.write_text("def compute(values):\n    return values * 2\n")
    old = runpy.run_path(str(path))["compute"]
    path.write_text("def compute(values):\n    return values * 3\n")
    assert remembered(old, np.ones(1), enabled=True) == 2
    restart()
    assert remembered(runpy.run_path(str(path))["compute"], np.ones(1), enabled=True) == 3


def test_what_a_closure_holds_or_a_repr_omits_is_never_mistaken(checkpoint):
    def times(factor):
        return lambda values: values * factor

    assert [remembered(times(factor), np.ones(1), enabled=True).item() for factor in (2, 3)] == [2, 3]
    model, values = probe.load(checkpoint), torch.zeros(5000)
    assert total(model, [values])["sum"] == 0
    values[2500] = 1
    assert total(model, [values])["sum"] == 1


@measurement
def total(model, tensors):
    return {"sum": tensors[0].sum().numpy()}


@pytest.mark.parametrize(
    ("module", "old", "new", "computed_again"),
    [
        ("probe.models.running.inputs", "div_(255)", "div_(256)", {"margins", "measurement"}),
        ("probe.models.sites", '"mean"', '"first"', {"margins", "measurement"}),
        ("probe.interpret.regions", "divisor_override=1", "divisor_override=2", {"measurement"}),
        ("probe.stimuli.scenes.postprocess", "SHEEN = 0.04", "SHEEN = 0.05", {"scene"}),
        ("probe.stimuli.scenes.postprocess", "A film-like curve", "A curve", set()),
        ("probe.models.running.runner", "There are no images", "No images", set()),
        ("probe.analyses.scoring", "Intervals are 95%", "Intervals", set()),
    ],
)
def test_an_edit_to_probe_discards_just_what_it_may_change(
    checkpoint, restart, monkeypatch, module, old, new, computed_again
):
    """The edit is made as the file is read, so the code that runs stays as it is."""
    model, stimuli, computed = probe.load(checkpoint, precision="fp32"), small_set("SHA").sample(2), set()
    for name, owner, step in (("margins", Runner, "_forward"), ("measurement", patching, "_over_pairs")):
        monkeypatch.setattr(owner, step, noting(computed, name, getattr(owner, step)))

    def run():
        computed.clear()
        model.margins(stimuli)
        patching.by_region(model, stimuli.with_copy("mirrored"), stimuli.with_copy())
        return render_cache._renderer()

    before, file, read = run(), Path(sys.modules[module].__file__), Path.read_bytes
    assert old in file.read_text()
    edited = file.read_text().replace(old, new).encode()
    monkeypatch.setattr(Path, "read_bytes", lambda path: edited if path == file else read(path))
    restart()
    if run() != before:
        computed.add("scene")
    assert computed == computed_again


def noting(calls, name, function):
    def noted(*arguments):
        calls.add(name)
        return function(*arguments)

    return noted


def test_a_damaged_scene_that_cannot_be_replaced_is_rendered_all_the_same(monkeypatch):
    scene = probe.stimuli.load("photorealistic", canvas=48).sample(2)
    expected = scene.images([0])
    [file] = (cache_folder() / "renders").iterdir()
    file.write_bytes(b"rubbish")
    with monkeypatch.context() as patch:
        for step in ("unlink", "replace"):  # a read-only folder does not stop root
            patch.setattr(Path, step, Mock(side_effect=PermissionError))
        assert np.array_equal(scene.images([0]), expected)


class Without(torch.nn.Module):
    def __init__(self, channels):
        super().__init__()
        self.channels = torch.tensor(channels)

    def forward(self, tokens):
        return tokens.index_fill(-1, self.channels, 0)


def test_a_layer_of_the_users_own_is_never_taken_for_another(checkpoint):
    model, images = probe.load(checkpoint), small_set().sample(2)
    for channel in (0, 1):
        model.backbone.head_drop = Without([channel])
        assert np.flatnonzero(~model.embeddings(images).any(axis=0)).tolist() == [channel]
