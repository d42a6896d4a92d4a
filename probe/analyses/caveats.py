"""What every result says of its model and its trials, whichever suite made it.

That is what an ablation means for the figures, and whatever would make an accuracy mislead: a single answer, a
single label, unbalanced labels, trials without an answer, or answers that run backwards.
"""

from collections.abc import Collection, Iterator

import pandas as pd

from probe.analyses.result import Result
from probe.analyses.scoring import is_model
from probe.analyses.wording import listing, unanswered
from probe.observers import Observer
from probe.observers.untuned import Untuned
from probe.stats.evidence import CHANCE, LEAST_TRIALS
from probe.tasks import SAME_DIFFERENT, Task

WELL_BELOW_CHANCE = 0.35  # of the AUC, which neither a misplaced threshold nor unbalanced labels can lower
UNBALANCED = 0.05  # how far the commonest label's share may exceed chance
MOST_NAMED = 4


def disclose(model: Observer, result: Result, needs: Collection[str], needs_answers: bool) -> None:
    # A suite of one's own may leave its result's task at the default.
    task = model.task if result.task == SAME_DIFFERENT else result.task
    trials = _judged(result, task)
    summary = result.summary
    if result.by:  # its cells would count the same trials again
        summary = summary[~summary["condition"].str.contains("=")]
    cautions = [*_of_labels(trials, task), *_of_answers(trials, result, task), *_of_unanswered(summary)]
    if needs_answers:
        cautions += _of_backwards(model, summary)
    if is_model(model) and model.ablation:
        result.details += [model.ablation.record.describe(), *_of_ablation(result)]
        cautions += _of_ablated_figures(result, needs)
    result.finding = " ".join([result.finding, *cautions])


def _of_ablation(result: Result) -> Iterator[str]:
    """What a suite's own words mean for an ablated model."""
    conditions = set(result.summary["condition"])
    if "top_heads" in conditions:
        yield "The heads that this suite ablates come on top of that, and “intact” means without those."
    if "random_backbone" in conditions:
        yield "The random backbone has all its heads."


def _of_ablated_figures(result: Result, needs: Collection[str]) -> Iterator[str]:
    """Where the finding itself could be misread."""
    if "attention" in needs:
        yield "Ablated heads still attend, and count in these figures, but pass on nothing of what they see."
    if "before_tuning" in set(result.summary["condition"]):
        yield "The model before fine-tuning has all its heads, so a change from it is that of tuning and ablation."


def _judged(result: Result, task: Task) -> pd.DataFrame:
    """The trials that have a right answer. A suite of one's own may lack any of these columns."""
    trials = result.trials.reindex(columns=["stimuli", "condition", "label", "decision"])
    if "decision" not in result.trials and "margin" in result.trials and len(task.choices) == 2:
        trials["decision"] = (result.trials["margin"] > 0).astype(int).where(result.trials["margin"].notna())
    trials = trials.astype({"stimuli": object, "condition": object}).fillna({"stimuli": "the set", "condition": "all"})
    # A set that is scored only by its share of "same" answers, as a dissociation set is, has one label by design.
    by_set = result.summary.groupby("stimuli")
    unscored = [name for name, rows in by_set if set(rows["metric"]) - {"unanswered"} == {"p_same"}]
    return trials[trials["label"].isin(task.labels) & ~trials["stimuli"].isin(unscored)]


def _of_labels(trials: pd.DataFrame, task: Task) -> Iterator[str]:
    lone, uneven = [], []
    for name, part in trials.groupby("stimuli", sort=False):
        shares = part["label"].value_counts(normalize=True)
        if len(shares) == 1:
            lone.append(f"{name} has only “{task.words[shares.index[0]]}” trials")
        elif shares.iloc[0] > task.chance + UNBALANCED and part["decision"].notna().any():
            uneven.append(f"{shares.iloc[0]:.0%} on {name}")
    if lone:
        yield f"{listing(lone, MOST_NAMED)}, so nothing there can show that the labels are told apart."
    if uneven:
        yield f"The labels are not balanced: one answer to all would score {listing(uneven, MOST_NAMED)}."


def _of_answers(trials: pd.DataFrame, result: Result, task: Task) -> Iterator[str]:
    """A whole set is named if it got one answer. Otherwise its conditions are, such as an ablation or a probe."""
    places: dict[int, list[str]] = {}
    for name, part in trials[trials["decision"].isin(task.labels)].groupby("stimuli", sort=False):
        summary = result.summary[result.summary["stimuli"] == name]
        plain = part["condition"].iloc[0]
        if part["decision"].nunique() == 1:
            places.setdefault(part["decision"].iloc[0], []).append(f"on {name}{_auc(summary, plain)}")
            continue
        scored = [plain, *summary["condition"][summary["metric"] == "accuracy"]]
        for condition, rows in part[part["condition"].isin(scored)].groupby("condition", sort=False):
            if rows["decision"].nunique() == 1 and rows["label"].nunique() > 1:
                under = f"under “{result.labels.get(str(condition), condition)!s}”{_auc(summary, condition)}"
                places.setdefault(rows["decision"].iloc[0], []).append(f"on {name} {under}")
    for answer, where in places.items():
        yield f"Every answer is “{task.words[answer]}” {listing(where, MOST_NAMED)}."


def _of_unanswered(summary: pd.DataFrame) -> Iterator[str]:
    """Conditions may share trials, so a set's counts cannot be added up. Its worst condition is given."""
    counts = []
    for name, rows in summary.groupby("stimuli", sort=False):
        missed = rows[(rows["metric"] == "unanswered") & (rows["value"] > 0)]
        if len(missed):
            worst = missed.iloc[missed["value"].argmax()]
            count = f"{worst['value'] * worst['n']:,.0f} of {worst['n']:,}"
            is_whole = rows["condition"][~rows["metric"].isin(["threshold", "slope"])].nunique() == 1
            counts.append(f"{count} on {name}" if is_whole else f"up to {count} in a condition on {name}")
    if counts:
        yield unanswered(counts, MOST_NAMED)


def _auc(summary: pd.DataFrame, condition: object) -> str:
    """It tells a model that cannot rank the pairs from one whose threshold is misplaced."""
    rows = summary[(summary["condition"] == condition) & (summary["metric"] == "auc") & summary["low"].notna()]
    return " (AUC {value:.2f}, {low:.2f} to {high:.2f})".format(**rows.iloc[0]) if len(rows) else ""


def _of_backwards(model: Observer, summary: pd.DataFrame) -> Iterator[str]:
    # A set's first condition is its plain one; the others are meant to fool the model.
    auc = summary[summary["metric"] == "auc"].drop_duplicates("stimuli")
    backwards = auc[(auc["value"] < WELL_BELOW_CHANCE) & (auc["high"] < CHANCE) & (auc["n"] >= LEAST_TRIALS)]
    if len(backwards):
        where = listing([f"{row.stimuli} (AUC {row.value:.2f})" for row in backwards.itertuples()])
        yield f"Caution: {model.name} is well below chance on {where}. {_remedy(model)}".rstrip()


def _remedy(observer: Observer) -> str:
    if is_model(observer) and observer.origin:
        return "Its labels may be in the other order: see --labels."
    if isinstance(observer, Untuned) or (is_model(observer) and observer.architecture):
        return ""
    return f"Check that its outputs are in the order ({', '.join(observer.task.choices)})."
