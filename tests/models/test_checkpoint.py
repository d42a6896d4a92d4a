import json
import os
from pathlib import Path

import numpy as np
import pytest
import timm
import torch
import xxhash
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

import probe
from probe.models.loading import checkpoint as checkpoints
from tests.support import small_set, weights


def rewritten(checkpoint, change):
    """Changed, and then sealed again, as if it had been saved that way."""
    content = checkpoints.read_checked(checkpoint, checkpoints.FORMAT)
    change(content)
    checkpoints.write_checked(content, Path("changed.pt"))
    return "changed.pt"


def test_a_checkpoint_describes_itself(checkpoint):
    content = torch.load(checkpoint, weights_only=True)
    assert (content["format_version"], content["architecture"]["name"]) == (1, "test_vit")
    assert list(content["labels"]) == ["different", "same"]
    assert content["preprocessing"]["size"] == 160
    training = content["training"]
    assert (training["recipe"]["steps"], training["seed"], len(training["losses"])) == (6, 0, 6)
    assert training["objects"] == sorted(small_set().split("train").objects)


def test_format_1_opens():
    """Written from docs/formats.md without probe's own writer, so it holds later versions to that format."""
    network, head = timm.create_model("test_vit", num_classes=0).eval(), torch.nn.Linear(64, 2)
    y, x, channel = np.ogrid[:160, :160, :3]
    picture = np.where((x // 64 + y // 64) % 2 == 0, (x // 8 * 37 + y // 8 * 91 + channel * 53) % 256, 255)
    with torch.no_grad():
        embedding = network(torch.tensor(picture / 127.5 - 1).float().permute(2, 0, 1)[None])[0]
        reference = [*embedding.tolist(), *head(embedding).tolist()]
    training = {
        **{"model": "m", "stimuli": "SQU", "recipe": {"name": "fast"}, "seed": 3, "run_key": "k", "objects": ["o"]},
        **{"seen": ["o"], "notes": [], "losses": [0.7], "device": "CPU", "precision": "fp32", "processes": 1},
        **{"validations": [{"step": 1, "accuracy": 0.5, "loss": 0.7, "trials": 2}], "seconds": 1.0, "command": ""},
    }
    content = {
        **{"format": "probe-checkpoint", "format_version": 1, "probe_version": "0.1.0"},
        "architecture": {"library": "timm", "name": "test_vit", "outputs": 0, "image_size": None, "quick_gelu": False},
        "preprocessing": {"mean": [0.5] * 3, "std": [0.5] * 3, "size": 160},
        **{"labels": ["different", "same"], "training": training, "reference_output": reference},
        **{"backbone": dict(network.state_dict()), "head": dict(head.state_dict())},
    }
    text = json.dumps(
        content, default=lambda t: xxhash.xxh3_128_hexdigest(str(list(t.shape)).encode() + t.numpy().tobytes())
    )
    torch.save(content | {"checksum": xxhash.xxh3_128_hexdigest(text.encode())}, "old.pt")
    model = probe.load("old.pt", device="cpu")
    assert (model.training.seed, model.seen) == (3, {"o"})
    assert torch.equal(model.head.weight, head.weight)


@settings(max_examples=40, suppress_health_check=[HealthCheck.function_scoped_fixture])
@given(where=st.floats(0, 1, exclude_max=True), truncate=st.booleans())
def test_a_damaged_file_is_refused_or_still_right(checkpoint, where, truncate):
    content = bytearray(checkpoint.read_bytes())
    position = int(where**3 * len(content))  # mostly in the description, which comes first
    content[position] ^= 0x10
    Path("damaged.pt").write_bytes(content[:position] if truncate else content)
    try:
        damaged = probe.load("damaged.pt")
    except probe.ProbeError as error:
        message = str(error)
    else:
        intact = probe.load(checkpoint)
        assert torch.equal(weights(damaged), weights(intact))
        assert damaged.training == intact.training
        return
    assert "damaged.pt" in message
    assert "\n" not in message


def test_nothing_in_a_file_is_run():
    class Trap:
        def __reduce__(self):
            return os.mkdir, ("sprung",)

    torch.save({"format": "probe-checkpoint", "extra": Trap()}, "trap.pt")
    with pytest.raises(probe.ProbeError, match="not a checkpoint of plain tensors"):
        probe.load("trap.pt")
    assert not Path("sprung").exists()


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda content: content["backbone"].pop("norm.bias"), "Missing key.*norm.bias"),
        (lambda content: content["backbone"]["norm.bias"].fill_(float("nan")), "not finite"),
        (lambda content: content["preprocessing"].update(mean=(0.4, 0.4, 0.4)), "does not give the output"),
        (lambda content: content.update(labels=("same", "different")), "labels are not"),
        (lambda content: content.update(format_version=2), "Upgrade probe"),
        (lambda content: content["architecture"].update(name="hf-hub:some/where"), "no architecture"),
    ],
)
def test_a_checkpoint_that_would_give_other_numbers_is_refused(checkpoint, change, cause):
    with pytest.raises(probe.ProbeError, match=cause):
        probe.load(rewritten(checkpoint, change))


@pytest.mark.weights
def test_quick_gelu_survives_and_its_loss_would_be_noticed(pretrained):
    model = pretrained("clip-vit-b16")
    model.head = torch.nn.Linear(512, 2)
    checkpoints.save(model, Path("clip.pt"))
    assert type(probe.load("clip.pt").backbone.blocks[0].mlp.act).__name__ == "QuickGELU"
    plain = rewritten(Path("clip.pt"), lambda content: content["architecture"].update(name="vit_base_patch16_clip_224"))
    with pytest.raises(probe.ProbeError, match="does not give the output"):
        probe.load(plain)
