"""Truncated and altered files give a right result or a one-line error, and nothing else."""

import contextlib
import csv
import io
import json
import tomllib
from pathlib import Path

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import probe
from probe.stimuli.pictures.image_io import read_picture
from probe.studies.plan import Plan
from tests.models.foreign_models import Noise, hugging_face, saved, saved_folder, timm_vit
from tests.support import small_set

HINTS = {"heads": 4, "normalization": "half"}
ROUNDS = 60


def damaged(content, reach=None, rounds=ROUNDS, alphabet=bytes(range(256))):
    """Cut short, or with one byte within `reach` changed, dropped or added."""
    rng = np.random.default_rng(0)
    for number in range(rounds):
        at, byte = rng.integers(reach or len(content)), bytes([alphabet[rng.integers(len(alphabet))]])
        start, rest = content[:at], content[at:]
        yield [content[: rng.integers(len(content))], start + byte + rest[1:], start + rest[1:], start + byte + rest][
            number % 4
        ]


def outcomes(path, versions, read):
    """Each version that was not refused, and what it gave. A refusal must be one line."""
    accepted, refusals = [], []
    for version in versions:
        Path(path).write_bytes(version)
        try:
            accepted.append((version, read()))
        except probe.ProbeError as error:
            refusals.append(str(error))
    assert refusals
    assert not [message for message in refusals if "\n" in message]
    return accepted


def margins(source, **hints):
    return probe.load(source, device="cpu", precision="fp32", cache=False, **hints).margins(Noise()).tolist()


@pytest.mark.parametrize("reach", [3000, None], ids=["index", "anywhere"])
def test_torch_files(reach):
    right = margins(saved(timm_vit()), **HINTS)
    versions = damaged(Path("theirs.pt").read_bytes(), reach)
    assert all(got == right for _, got in outcomes("theirs.pt", versions, lambda: margins("theirs.pt", **HINTS)))


def test_safetensors_files():
    """The format has no checksum, so only its header can be checked."""
    content = safetensors.torch.save(timm_vit().state_dict())
    right, versions = margins(saved(timm_vit()), **HINTS), damaged(content, int.from_bytes(content[:8], "little"))
    assert all(got == right for _, got in outcomes("theirs.pt", versions, lambda: margins("theirs.pt", **HINTS)))


@pytest.mark.parametrize("name", ["ViTForImageClassification", "ResNetForImageClassification"])
def test_tensors_of_another_shape(name):
    state, rng = hugging_face(name).state_dict(), np.random.default_rng(0)
    hints, keys = HINTS if "ViT" in name else {"size": 32}, [key for key in state if state[key].dim()]
    changes = [lambda t: t[..., 1:], lambda t: t[1:], lambda t: t[0], lambda t: t[:0], lambda t: torch.cat([t, t])]

    def version():
        key, file = rng.choice(keys), io.BytesIO()
        torch.save(state | {str(key): changes[rng.integers(len(changes))](state[key])}, file)
        return file.getvalue()

    right = margins(saved(state), **hints)
    accepted = outcomes("theirs.pt", (version() for _ in range(ROUNDS)), lambda: margins("theirs.pt", **hints))
    assert all(got == right for _, got in accepted)


def test_saved_settings():
    """Another number of heads, or another epsilon, is truly another model."""

    def meaning(content):
        return [json.loads(content).get(key) for key in ("num_attention_heads", "layer_norm_eps")]

    path = Path(saved_folder(hugging_face("ViTForImageClassification")), "config.json")
    right, content = margins("saved"), path.read_bytes()
    for version, got in outcomes(path, damaged(content, alphabet=b'019",{}[]-. '), lambda: margins("saved")):
        assert got == right or meaning(version) != meaning(content)


@pytest.mark.parametrize("suffix", ["png", "jpg", "tiff", "gif", "webp", "bmp"])
def test_truncated_pictures(suffix):
    Image.fromarray(Noise().pixels[0]).save(path := Path(f"picture.{suffix}"))
    right, content = read_picture(path), path.read_bytes()
    versions = (content[:length] for length in range(0, len(content), 37))
    assert all(got == right for _, got in outcomes(path, versions, lambda: read_picture(path)))


def test_trial_tables():
    probe.stimuli.export(small_set(trials=2), "out")
    path, whole = Path("out/trials.csv"), probe.stimuli.load("out").trials.set_index("file")

    def read():
        stimuli = probe.stimuli.load("out")
        assert len(stimuli.images()) == len(stimuli)
        return stimuli

    versions = damaged(path.read_bytes(), rounds=2 * ROUNDS, alphabet=b'019,;"\n\r\t -.x\0\xff')
    for version, stimuli in outcomes(path, versions, read):
        trials = stimuli.trials.set_index("file")
        assert trials[["label", "split"]].equals(whole.loc[trials.index, ["label", "split"]]), version
        assert len(trials) == len(whole) or "are not used" in " ".join(stimuli.notes), version
        for row in csv.DictReader(io.StringIO(version.decode("cp1252"), newline="")):
            with contextlib.suppress(KeyError, ValueError, TypeError):
                assert trials.loc[row["file"], "x_b"] == round(float(row["x_b"])), version


STUDY = b"""models = ["random-test_vit"]
training_sets = ["SQU"]
seeds = [0, 1]
[recipe]
steps = 3
learning_rate = [1e-3, 1e-4]
[slurm]
time = 30
"""


def test_study_files():
    small = b"stimuli = {objects = 24, trials = 4}\nanalysis = {objects = 48, trials = 8}\n"
    versions = (small + version for version in damaged(STUDY, alphabet=b'019,"[]=\n#-.x\0\xff'))
    for version, plan in outcomes("s.toml", versions, lambda: Plan.read(Path("s.toml"))):
        written = tomllib.loads(version.decode("cp1252"))
        rates = np.ravel(written.get("recipe", {}).get("learning_rate", [None])).tolist()
        assert [run.recipe.get("learning_rate") for run in plan.searches[0].candidates] == rates
        assert plan.searches[0].seeds == written.get("seeds", [0])
