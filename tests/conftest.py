import contextlib
import functools
import gc
import importlib
import os
import shutil
from pathlib import Path

import hypothesis
import numpy as np
import pandas as pd
import pytest
import timm
import torch
from matplotlib.figure import Figure

import probe
from probe import cli
from probe.models.loading import backbones
from probe.models.readouts import imagenet_readout
from probe.reporting import figures
from probe.stimuli import catalog
from probe.stimuli.sources import shapes
from probe.stimuli.sources.built_in import SOURCES
from tests.support import TINY_VIT, draw_objects, small_set

os.environ.setdefault("NUMBA_DISABLE_JIT", "1")  # compiling UMAP takes far longer than a test's few points do
hypothesis.settings.register_profile("quick", max_examples=12, deadline=None, derandomize=True, database=None)
hypothesis.settings.load_profile("quick")
# As in a plain install of probe, which has no pyarrow. Small tables are also quicker so.
pd.options.mode.string_storage = "python"

DATA = Path(os.environ.get("PROBE_DATA") or Path(__file__).parents[2] / "shared" / "data").absolute()
FEW_STEPS = {"steps": 6, "batch_size": 8, "learning_rate": 1e-3, "validation_trials": 16}

_SUBSPACES = vars(importlib.import_module("probe.analyses.suites.subspaces"))
# Where each of the slowest defaults is kept, its name, and what tests take instead.
SHORT_DEFAULTS = [
    (_SUBSPACES, "SEARCH_TRIALS", 32),
    (_SUBSPACES, "SOURCE_TRIALS", 64),
    (probe.analyses.subspaces.__wrapped__.__kwdefaults__, "steps", 4),
    (probe.analyses.attribution.__wrapped__.__kwdefaults__, "steps", 4),
]
TRUE_DEFAULTS = [(place, name, place[name]) for place, name, _ in SHORT_DEFAULTS]


def absent(reason):
    """CI provides all but a GPU, so there a missing resource is a failure and not a skip."""
    (pytest.fail if os.environ.get("PROBE_TEST_EVERYTHING") else pytest.skip)(reason)


def pytest_runtest_setup(item):
    marks = {mark.name for mark in item.iter_markers()}
    if "gpu" in marks and not torch.cuda.is_available():
        pytest.skip("needs a CUDA device")
    if "data" in marks and not (DATA / "omniglot").is_dir():
        absent("needs the outside data: set PROBE_DATA")
    if "browser" in marks and not shutil.which("chromium"):
        absent("needs chromium on PATH")
    if "slurm" in marks and not (os.environ.get("PROBE_TEST_SLURM") and shutil.which("sbatch")):
        absent("needs a Slurm that tests may use: set PROBE_TEST_SLURM=1")


@pytest.fixture(scope="session", autouse=True)
def _isolated(tmp_path_factory):
    """An empty data folder keeps every test from downloading a data set. The slowest defaults are cut short."""
    torch.set_num_threads(1)
    gc.freeze()  # or every collection walks all of torch
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROBE_DATA", str(tmp_path_factory.mktemp("no-data")))
        patch.setenv("PROBE_CACHE", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("OMP_NUM_THREADS", "1")
        patch.setattr(shapes, "_object", functools.lru_cache(8192)(shapes._object))  # many tests draw the same ones
        for default in SHORT_DEFAULTS:
            patch.setitem(*default)
        yield
    gc.unfreeze()  # Triton would report what is frozen as leaked


@pytest.fixture
def true_defaults(monkeypatch):
    for default in TRUE_DEFAULTS:
        monkeypatch.setitem(*default)


@pytest.fixture(autouse=True)
def _own_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PROBE_CACHE", str(tmp_path / ".cache"))


@pytest.fixture(autouse=True)
def _generated_sets_are_made_once(request, monkeypatch):
    """But not for the tests of stimuli, some of which make a set twice and compare."""
    if "stimuli" not in request.path.parts[-2:]:
        monkeypatch.setattr(catalog, "_compose", _compose_once)


_compose = catalog._compose
_composed = functools.lru_cache(128)(_compose)


def _compose_once(name, source, modifiers, options, task):
    if source.download or source not in SOURCES.values():
        return _compose(name, source, modifiers, options, task)
    design = _composed(name, source, tuple(modifiers), options, task)
    return design._with(design.groups, design.trials.copy())  # a test may edit its table


@pytest.fixture(autouse=True)
def _charts_without_layout(request, monkeypatch):
    """Every chart is drawn, but fitting its labels takes most of the time, and only some tests look at the result."""
    if not {"browser", "true_layout"} & {mark.name for mark in request.node.iter_markers()}:
        monkeypatch.setattr(figures, "Figure", lambda size, layout: Figure(size))
        monkeypatch.setitem(figures.STYLE, "axes.titley", 1)


@pytest.fixture
def data():
    return DATA


@pytest.fixture
def offline(monkeypatch):
    """Published weights become seeded random ones."""
    create = timm.create_model

    def seeded(name, pretrained=False, **options):
        with backbones.seeded(1):
            return create(name, **options)

    monkeypatch.setattr(timm, "create_model", seeded)
    monkeypatch.setattr(backbones, "Unread", contextlib.nullcontext)  # which would leave them undrawn
    return seeded


@pytest.fixture
def pretrained():
    def load(name, **options):
        try:
            return probe.load(name, device="cpu", **options)
        except probe.errors.Unavailable as error:
            return absent(str(error))

    return load


@pytest.fixture(scope="session")
def checkpoint(tmp_path_factory):
    """A tiny ViT after a few steps on 48 squiggles."""
    path = tmp_path_factory.mktemp("trained") / "tiny.pt"
    probe.train(TINY_VIT, small_set(), out=path, **FEW_STEPS)
    return path


@pytest.fixture(scope="session")
def shallow_checkpoint(tmp_path_factory):
    """Like `checkpoint` at a tenth of the cost: 2 layers of 2 heads, on 6 × 6 patches."""
    folder = tmp_path_factory.mktemp("shallow")
    with backbones.seeded(0):
        vit = timm.models.VisionTransformer(96, 16, num_classes=0, embed_dim=32, depth=2, num_heads=2)
    torch.save(vit.state_dict(), folder / "start.pt")
    hints = {"heads": 2, "normalization": "half"}
    probe.train(folder / "start.pt", small_set(), out=folder / "tiny.pt", hints=hints, **FEW_STEPS)
    return folder / "tiny.pt"


@pytest.fixture(scope="session")
def objects_folder(tmp_path_factory):
    return draw_objects(tmp_path_factory.mktemp("pictures") / "blocks", 24)


@pytest.fixture
def run(capsys):
    """Runs the CLI in this process, and returns its status, output and messages."""

    def call(*arguments):
        capsys.readouterr()
        with pytest.raises(SystemExit) as stop:
            cli.main([str(argument) for argument in arguments])
        return stop.value.code, *capsys.readouterr()

    return call


@pytest.fixture
def any_model_names_categories(monkeypatch):
    """Tiny models have no published classifier, so their first outputs stand in for one."""

    def logits(outputs):
        return np.resize(outputs, (len(outputs), len(imagenet_readout.CLASSES)))

    monkeypatch.setattr(imagenet_readout, "readout_of", lambda model: imagenet_readout.Readout(model, None, logits, ""))


@pytest.fixture
def browser():
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"))
