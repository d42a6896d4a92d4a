"""Files that release 0.4.1 wrote give what they gave it. See write_old_files.py."""

import json
from pathlib import Path

import msgspec
import numpy as np
import torch

import probe
from probe.models.loading import checkpoint as checkpoints
from probe.tasks import SAME_DIFFERENT
from tests.formats import OLD_CHECKPOINT, OLD_EXPORT, OLD_FILES

AS_READ = json.loads((OLD_FILES / "as_read.json").read_text())


def test_a_checkpoint_opens_whole():
    model = probe.load(OLD_CHECKPOINT, precision="fp32")
    assert (model.task, model.judges_pairs) == (SAME_DIFFERENT, True)
    training = json.loads(msgspec.json.encode(model.training))
    assert {field: training[field] for field in AS_READ["training"]} == AS_READ["training"]
    np.testing.assert_allclose(model.margins(probe.stimuli.load(OLD_EXPORT)), AS_READ["margins"], atol=1e-5)


def test_an_export_opens_whole():
    export = probe.stimuli.load(OLD_EXPORT)
    assert export.task == SAME_DIFFERENT
    assert {"name": export.name, "canvas": export.canvas, "notes": list(export.notes)} == AS_READ["set"]
    assert export.trials[list(AS_READ["trials"])].to_dict("list") == AS_READ["trials"]


def test_the_checkpoint_knows_which_objects_of_the_export_it_has_seen():
    export, seen = probe.stimuli.load(OLD_EXPORT), probe.load(OLD_CHECKPOINT).seen
    assert export.trials["trial"][~export.trials_among(seen)].tolist() == AS_READ["untrained_trials"]


def test_a_same_different_checkpoint_is_still_written_with_all_that_0_4_1_reads():
    checkpoints.save(probe.load(OLD_CHECKPOINT), Path("again.pt"))
    old, new = (torch.load(file, weights_only=True) for file in (OLD_CHECKPOINT, "again.pt"))
    assert set(old) <= set(new)
    for key in ("format", "format_version", "architecture", "preprocessing", "labels"):
        assert new[key] == old[key]
