"""`probe demo`: the whole path, from pretrained CLIP to a report."""

from pathlib import Path
from typing import Any

import probe
from probe.analyses import Result
from probe.console import say
from probe.files import StrPath
from probe.reporting.destination import check_destination
from probe.stimuli.sources.downloads import data_folder

CHECKPOINT, REPORT = Path("checkpoints/demo.pt"), Path("reports/demo.html")
MODEL = "clip-vit-b16"
BUDGET: dict[str, Any] = {"steps": 450, "validate": "each_quarter", "validation_trials": 200}


def run_demo(data: StrPath | None = None, device: str = "auto", precision: str = "auto", cache: bool = True) -> Result:
    data = data_folder(Path(data) if data else None)  # mistakes first, before the minutes of training
    check_destination(REPORT)
    if CHECKPOINT.exists():
        say(f"Reusing {CHECKPOINT}. Delete it to train again.")
    else:
        probe.train(MODEL, "SQU", out=CHECKPOINT, device=device, precision=precision, **BUDGET)
    model = probe.load(CHECKPOINT, device=device, precision=precision, cache=cache)
    result = probe.analyses.reflection(model, data=data)
    probe.report([result], REPORT)
    return result
