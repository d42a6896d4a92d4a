"""How the files in written_by_0_4_1/ were made. Run it in an empty folder, with release 0.4.1 installed.

The network is seeded random numbers after one step, and has learnt nothing.
"""

import json
import sys
from pathlib import Path

import msgspec
import torch
from timm.models import VisionTransformer

import probe

if __name__ == "__main__":
    assert probe.__version__ == "0.4.1"
    sys.argv = ["write_old_files.py"]  # a checkpoint keeps the command
    torch.manual_seed(0)
    network = VisionTransformer(32, 8, num_classes=2, embed_dim=8, depth=1, num_heads=2, mlp_ratio=1)
    for weight in network.parameters():
        torch.nn.init.normal_(weight, std=0.3)
    torch.save(network.state_dict(), "start.pt")

    stimuli = probe.stimuli.load("SQU", objects=24, trials=4, canvas=32, object_size=14, stroke=1)
    probe.stimuli.export(stimuli, "export")
    Path("export/contact_sheet.png").unlink()  # nothing reads it, and it is larger than all the rest
    hints = {"heads": 2, "normalization": "half"}
    probe.train("start.pt", stimuli, out="checkpoint.pt", steps=1, batch_size=4, precision="fp32", hints=hints)
    Path("start.pt").unlink()

    model, export = probe.load("checkpoint.pt", precision="fp32"), probe.stimuli.load("export")
    as_read = {
        "margins": model.margins(export).tolist(),
        "training": msgspec.to_builtins(model.training),
        "trials": export.trials.to_dict("list"),
        "set": {"name": export.name, "canvas": export.canvas, "notes": export.notes},
        "untrained_trials": export.unseen_by(model.seen).trials["trial"].tolist(),
    }
    Path("as_read.json").write_text(json.dumps(as_read) + "\n")
