"""`probe consistency`: compares files of trials, with no model."""

from datetime import UTC, datetime
from pathlib import Path

import pandas as pd

from probe import provenance
from probe.analyses.people import joining, trial_files
from probe.analyses.people.result import assemble
from probe.analyses.result import Result
from probe.console import say
from probe.errors import ProbeError
from probe.files import StrPath
from probe.stimuli import StimulusSet
from probe.stimuli.sources import cue_conflict


def consistency(*trials: StrPath, humans: StrPath | None = None, stimuli: StrPath | None = None) -> Result:
    """Compare the observers in these files with the people in a folder or file; without any, with each other.

    For same-different trials, `stimuli` is the folder that `probe stimuli` wrote.
    """
    if not trials:
        raise ProbeError("There is nothing to compare. Name at least one file of trials.")
    files = [file for path in trials for file in trial_files.files_at(Path(path).expanduser())]
    rows, notices = trial_files.read(files).assign(person=False), list[str]()
    if humans is not None:
        people, notices = joining.read_people(Path(humans).expanduser(), besides=files)
        rows = pd.concat([rows, people], ignore_index=True)
    elif rows["observer"].nunique() < 2:
        raise ProbeError("One observer has nobody to be compared with. Add --humans DIR, or another file.")
    rows, export = trial_files.identify(rows, Path(stimuli).expanduser() if stimuli else None)
    answers, repeats = joining.join(rows, export.name if export else _experiment(rows))

    result = assemble(answers, "consistency", notices + repeats)
    if export or "texture" in answers:
        result.tables["stimuli"] = describe(export)
    elif rows["by_path"].any():
        result.skipped.append("Intervals resample images, and are too narrow if objects recur. Pass --stimuli DIR.")
    options = [f"{key}={str(value)!r}" for key, value in {"humans": humans, "stimuli": stimuli}.items() if value]
    call = f"probe.analyses.consistency({', '.join([*(repr(str(path)) for path in trials), *options])})"
    result.provenance = {
        "command": provenance.command() or call,
        "date": datetime.now(UTC).date().isoformat(),
        "versions": provenance.versions(),
    }
    for line in result.skipped:
        say(line)
    return result


def describe(stimuli: StimulusSet | None) -> pd.DataFrame:
    """What a report says of same-different stimuli, or else of the cue-conflict set."""
    name, notes = (
        (stimuli.name, [*stimuli.notes, stimuli.credit]) if stimuli else (cue_conflict.NAME, [cue_conflict.CREDIT])
    )
    return pd.DataFrame({"stimuli": [name], "notes": [" ".join(notes).strip() or None]})


def _experiment(rows: pd.DataFrame) -> str:
    """model-vs-human starts each file's name with it."""
    starts = {Path(path).name.rpartition("_")[0].partition("_")[0] for path in rows["path"].unique()}
    fallback = "same-different" if rows["by_path"].any() else "experiment"
    return (starts.pop() if len(starts) == 1 else "") or fallback
