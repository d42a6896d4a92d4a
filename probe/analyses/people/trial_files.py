"""Reads files of answers: model-vs-human's trials, or answers to same-different images."""

import re
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from probe import stimuli, tables
from probe.analyses.people import HUMANS, NO_ANSWER
from probe.analyses.scoring import LABELS
from probe.errors import ProbeError
from probe.files import distinct_names
from probe.stimuli import FinishedSet
from probe.stimuli.folders import reader
from probe.stimuli.pictures.image_io import is_hidden
from probe.tasks import SAME_DIFFERENT
from probe.trial_table import objects_shown

MOST_BYTES = 200e6
# Each layout's columns for the image and for the response. `probe predict` writes the last.
LAYOUTS = [("imagename", "object_response"), *(("file", name) for name in ("response", "answer", "decision"))]
OBSERVER_COLUMNS = ["subj", "subject", "participant", "observer"]
BLANKS = ["", "na", "nan", "n/a", "#n/a"]
# model-vs-human puts the trial, experiment, observer, condition, category and a number before an image's own name,
# as in 0001_s5n_s01_0_bird_00_bird3-bird2.png.
SHOWING = re.compile(r"(?<![^/])\d{4}_[a-z][^_/]*_(?:[a-z]+-?\d+|dnn)_[^_/]+_[a-z]+_\d+_(?=[^/]+$)")


def files_at(path: Path) -> list[Path]:
    """A file, or the tables in a folder."""
    if not path.exists():
        raise ProbeError(f"There is no file or folder at {path}. Check the path.")
    if not path.is_dir():
        return [path]
    found = [p for p in sorted(path.iterdir()) if p.suffix.lower() in (".csv", ".tsv") and not is_hidden(p.name)]
    if (path / reader.DESCRIPTION_FILE).exists():
        found = [p for p in found if p.name != "trials.csv"]
    if not found:
        raise ProbeError(f"{path} holds no CSV files of answers. Name the folder of one experiment, or a file.")
    return found


def read(paths: Sequence[Path]) -> pd.DataFrame:
    """A row for each answer. A file that does not name its observer lends its own name."""
    paths = list({path.resolve(): path for path in paths}.values())
    names = distinct_names([str(path) for path in paths])
    return pd.concat(map(_read, paths, names, strict=False), ignore_index=True)


def refuse(rows: pd.DataFrame, complaint: str) -> None:
    """If there are any rows. The complaint may name their columns, as {response}."""
    if len(rows):
        row = rows.iloc[0].to_dict()
        more = f" {len(rows) - 1:,} more rows are like it." if len(rows) > 1 else ""
        raise ProbeError(f"{row['path']}, line {row['line']}: {complaint.format_map(row)}.{more}")


def _read(path: Path, name: str) -> pd.DataFrame:
    if path.stat().st_size > MOST_BYTES:
        raise ProbeError(f"{path} is larger than {MOST_BYTES / 1e6:.0f} MB. Keep only the trials to compare.")
    found = ((layout, table) for layout in LAYOUTS if (table := tables.read_spreadsheet(path, layout)) is not None)
    (image, response), table = next(found, (LAYOUTS[0], pd.DataFrame()))
    if table.empty:
        raise ProbeError(
            f"{path} holds no trials. It needs rows under the columns subj, object_response, category and imagename; "
            "or, for same-different images, subj, file and response."
        )
    table = table[table[image].str.lower() != image]  # files that were joined end to end repeat their header
    observers = table.filter(OBSERVER_COLUMNS)
    rows = pd.DataFrame(
        {
            "path": str(path),
            "line": table.index,
            "observer": observers.iloc[:, 0] if len(observers.columns) else name,
            "image": table[image].str.replace("\\", "/"),
            "response": table[response].str.lower().replace(BLANKS, NO_ANSWER),
            "truth": table.get("category", table.get("label", pd.Series("", table.index))).str.lower(),
            "condition": table.get("condition", ""),
            "timed": table.get("rt", pd.Series("", table.index)).str.contains("[1-9]"),
            "by_path": image == "file" or table[image].str.contains(r"(?i)(?:same|different)[/\\]").all(),
        }
    )
    rows["observer"] = rows.groupby(rows["observer"].str.lower())["observer"].transform("first")
    refuse(rows[rows["image"] == ""], f"it has no {image}. Add it, or delete the row")
    refuse(rows[rows["observer"] == ""], "it does not name its observer. Fill in every row")
    refuse(rows[rows["observer"] == HUMANS], "'{observer}' is the name of the people as a group. Choose another")
    return rows


def identify(rows: pd.DataFrame, folder: Path | None = None) -> tuple[pd.DataFrame, FinishedSet | None]:
    """Add each row's `trial`, which is the same for one stimulus in every file. Also returns the export, if any."""
    rows = rows[~rows["image"].str.endswith(reader.CONTACT_SHEET)]  # `probe predict` answers that too
    names = rows["image"].str.lower()
    if not rows["by_path"].any():
        if folder:
            raise ProbeError("--stimuli is for answers to same-different images, in a column 'file'. Leave it out.")
        refuse(rows[rows["truth"].isin(BLANKS)], "it has no category. Add the true class in a column 'category'")
        return rows.assign(trial=_endings(names.str.replace(SHOWING, "", regex=True), rows, parts=1)), None

    rows = rows.assign(**{column: rows[column].map(_as_choice) for column in ("truth", "response")})
    export = _export(rows, folder)
    if export is None:
        rows["trial"] = _endings(names, rows, parts=3)  # the split, the label and the file
        known = rows["trial"].str.extract(r"(?:^|/)(same|different)/[^/]*$", expand=False).to_frame("label")
    else:
        SAME_DIFFERENT.require(export.task, export.name)  # or its labels 0 and 1 would pass for those two answers
        rows["trial"] = _files_in(export, names)
        refuse(
            rows[rows["trial"].isna()], "'{image}' is not one image of the stimuli. Give its path as trials.csv does"
        )
        known = export.trials.set_index("file").loc[rows["trial"]].set_index(rows.index)
        known["label"] = known["label"].map(LABELS)
    rows["truth"] = rows["truth"].mask(rows["truth"].isin(BLANKS), known["label"])
    refuse(rows[rows["truth"].isna()], "nothing says whether '{image}' is same or different. Pass --stimuli DIR")
    refuse(rows[known["label"].notna() & (rows["truth"] != known["label"])], "'{image}' is not '{truth}'. Correct it")
    return rows.join(objects_shown(known)), export


def _endings(paths: pd.Series[str], rows: pd.DataFrame, parts: int) -> pd.Series[str]:
    """Each machine has its own folders, so only the last `parts` count: more, if one observer's images need them."""
    endings = paths.map({path: "/".join(path.split("/")[-parts:]) for path in paths.unique()})
    shown = rows[["observer", "condition"]].assign(ending=endings, whole=paths).drop_duplicates()
    if shown.duplicated(["observer", "condition", "ending"]).any():
        return _endings(paths, rows, parts + 1)
    return endings


def _as_choice(cell: str) -> str:
    label = SAME_DIFFERENT.label_of(cell)
    return cell if label is None else SAME_DIFFERENT.choices[label]


def _export(rows: pd.DataFrame, folder: Path | None) -> FinishedSet | None:
    """Unless it is named, it is the one that the images' paths lead to, or that holds a file of answers."""
    prefixes = rows["image"].str.extract(r"^(.*?)(?:[^/]*/){2}[^/]*$", expand=False).dropna().unique()
    places = [*(Path(prefix) for prefix in prefixes if prefix), *(Path(path).parent for path in rows["path"].unique())]
    found = {place.resolve() for place in places if (place / reader.DESCRIPTION_FILE).is_file()}
    if len(exports := sorted(found | ({folder.resolve()} if folder else set()))) > 1:
        raise ProbeError(f"The answers are to both {exports[0]} and {exports[1]}. Compare one set at a time.")
    export = stimuli.load(exports[0]) if exports else None
    if export is not None and not isinstance(export, FinishedSet):
        raise ProbeError(f"{folder} holds no finished stimuli. Name the folder that `probe stimuli` wrote.")
    return export


def _files_in(export: FinishedSet, names: pd.Series[str]) -> pd.Series[str]:
    """A name may have more of the path than the export's table, or less if that leaves no doubt."""

    def endings(path: str) -> list[str]:
        parts = path.split("/")
        return ["/".join(parts[start:]) for start in range(len(parts))]

    whole = {file.lower(): file for file in export.trials["file"]}
    short = pd.DataFrame(
        [(end, file) for name, file in whole.items() for end in endings(name)], columns=["end", "file"]
    )
    by_ending = dict(short.drop_duplicates("end", keep=False).to_numpy().tolist())
    return names.map(lambda name: next((whole[end] for end in endings(name) if end in whole), by_ending.get(name)))
