"""The threshold account at each layer, as rows, words and charts."""

import re

import numpy as np
import pandas as pd

from probe.analyses import wording
from probe.analyses.charts import Curve, Curves, SimilarityAndAuc
from probe.analyses.result import SUMMARY_COLUMNS, Result, TableStyle, stack
from probe.analyses.scoring import MAIN_SETS
from probe.analyses.sections.account_by_layer import NAMED, PAPERS, Readout, Summary, supports_the_account
from probe.analyses.sections.embedding import STAGES
from probe.analyses.sections.threshold_account import FAILING_AUC, POOLED
from probe.metrics import Metric
from probe.observers.encoders import EMBEDDING
from probe.stats.evidence import LEAST_TRIALS
from probe.stats.rank_correlation import LEAST_CASES, PERMUTATIONS, RankCorrelation
from probe.stimuli.sources.puebla import FIGURES

SETS_EXPLORED = {*MAIN_SETS, *FIGURES}  # the suite's defaults, which the run that suggested NAMED may have used
NAMED_CONDITIONS = {PAPERS: "readout_of_the_paper", NAMED: "readout_named_in_advance"}
EXPLORED_CONDITION = "explored_"

METRICS = {
    "rank_correlation": Metric(
        "Rank correlation",
        "Spearman’s, over sets, between the mean cosine of different objects and the AUC. The account expects it to "
        "be negative. Its interval is not corrected for the number of readouts.",
        decimals=2,
    ),
    "p_value": Metric("p", "Two-sided, from shuffling the sets’ AUCs.", decimals=4),
    "corrected_p_value": Metric(
        "Corrected p", "How often shuffled AUCs correlate as strongly with any readout but the named one.", decimals=4
    ),
}
METHOD = (
    "For the account by layer, each object is taken once. After a block or stage it is read from the mean of the "
    "tokens or positions that hold its ink; a layer without them is read whole. The AUC is always that of the model "
    "itself. One readout is named in advance, the final embedding before fine-tuning, and is tested alone, by "
    f"{PERMUTATIONS:,} shuffles of the sets’ AUCs. Every other readout must beat the strongest of them all in each "
    "shuffle (Westfall and Young). The interval is Fisher’s, with Bonett and Wright’s variance, and includes zero "
    "unless the readout’s own test excludes it. Test and interval take the sets as independent, which forms of the "
    "same objects are not."
)


def add_to(result: Result, summary: Summary, trained_on: str | None) -> None:
    figures = [_figure_11(summary, each, trained_on) for each in (PAPERS, NAMED) if len(summary.sets_at(each)) > 1]
    result.charts += [*figures, *_over_layers(summary)]
    result.summary = stack([result.summary, _rows(summary)])
    result.metrics |= METRICS
    result.labels |= {condition(each): _heading(each) for each in summary.correlations}
    result.folded[EXPLORED_CONDITION] = "Exploratory readouts"
    result.details += _paragraphs(summary)
    result.method.append(METHOD)
    result.tables["lone_cosines"] = summary.cosines
    result.table_styles["lone_cosines"] = TableStyle(role="saved")


def condition(readout: Readout) -> str:
    stage = "" if readout.stage == PAPERS.stage else f"{readout.stage}_"
    place = _place(readout.layer).replace(" ", "_")
    return NAMED_CONDITIONS.get(readout, f"{EXPLORED_CONDITION}{stage}{place}")


def _place(layer: str) -> str:
    """Such as "layer 3". Blocks and stages count from 0, as their sites do."""
    if found := re.match(r"(blocks|stages)\.(\d+)\.", layer):
        return f"{'layer' if found[1] == 'blocks' else 'stage'} {found[2]}"
    return layer


def _in_words(readout: Readout) -> str:
    place = "the final embedding" if readout.layer == EMBEDDING else _place(readout.layer)
    return place if readout.stage == PAPERS.stage else f"{place} before fine-tuning"


def _heading(readout: Readout) -> str:
    role = {PAPERS: " (the paper’s text)", NAMED: " (named in advance)"}.get(readout, "")
    return _in_words(readout).capitalize() + role


def _rows(summary: Summary) -> pd.DataFrame:
    rows = []
    for readout, each in summary.correlations.items():
        test = "p_value" if readout == NAMED else "corrected_p_value"
        rows.append((POOLED, condition(readout), "rank_correlation", each.value, each.low, each.high, each.n))
        rows.append((POOLED, condition(readout), test, each.p, np.nan, np.nan, each.n))
    return pd.DataFrame(rows, columns=SUMMARY_COLUMNS[2:])


def _paragraphs(summary: Summary) -> list[str]:
    aucs = summary.aucs
    if not summary.correlations:
        return [
            f"By layer the account cannot be tested: it needs {LEAST_CASES} sets, which must differ in their AUC and "
            "in their objects’ cosine."
        ]
    opening = f"The account expects a negative rank correlation, over the {len(aucs)} sets, between cosine and AUC."
    if (perfect := int(np.isclose(aucs, 1, rtol=0).sum())) > 1:
        opening += f" {perfect} sets tie at an AUC of 1, which limits how strong it can be."
    if len(aucs) < LEAST_TRIALS:
        opening += f" Nothing is concluded from fewer than {LEAST_TRIALS} sets."
    if papers := summary.correlations.get(PAPERS):
        opening += f" For the readout of the paper’s text, the model’s final embedding, it is {wording.number(papers)}."
    return [f"{opening} {_named_in_words(summary)}", *_explored_in_words(summary)]


def _named_in_words(summary: Summary) -> str:
    start = f"For the readout that is named in advance, {_in_words(NAMED)},"
    if summary.sets_at(NAMED).empty:
        return f"{start} there is no figure, since no model from before fine-tuning is at hand."
    if not (named := summary.correlations.get(NAMED)):
        return f"{start} it is undefined, since all sets have one cosine."
    verdict = "reliably goes with" if supports_the_account(named) else "is not shown to go with"
    words = f"{start} it is {wording.number(named)}, with {_p(named)}: there, a higher cosine {verdict} a lower AUC."
    if again := [name for name in summary.aucs.index if name in SETS_EXPLORED]:
        words += (
            f" That readout was chosen after a look at CLIP, which may have included {len(again)} of these sets, so "
            "for CLIP this may be no independent test of it."
        )
    return words


def _explored_in_words(summary: Summary) -> list[str]:
    explored = summary.explored
    if not explored.keys() - {PAPERS}:
        return []
    start = f"The other layers are exploratory. After correction for {len(explored)} readouts, the paper’s among them,"
    passing = sorted((each for each in explored if supports_the_account(explored[each])), key=explored.__getitem__)
    if not passing:
        return [f"{start} at none is a higher cosine shown to go with a lower AUC."]
    lowest = explored[passing[0]]
    return [
        f"{start} a higher cosine reliably goes with a lower AUC at {wording.listing(list(map(_in_words, passing)), 5)}"
        f". For {_in_words(passing[0])} the correlation is {wording.number(lowest)}, with a corrected {_p(lowest)}. "
        "The lowest of many overstates its own strength, and none is shown to do better than another."
    ]


def _p(correlation: RankCorrelation) -> str:
    return f"p = {correlation.p:.2g}"


def _over_layers(summary: Summary) -> list[Curves]:
    curves = []
    for stage, words in STAGES.items():
        readouts = [Readout(stage, layer) for layer in summary.layers(stage)]
        points = tuple((condition(each), x) for x, each in enumerate(readouts) if each in summary.correlations)
        if len(points) > 1:
            curves.append(Curve(words, POOLED, points, "rank_correlation"))
    caption = (
        "Exploratory. Below zero, the sets of more similar objects have the lower AUC. Bands are 95% intervals for one "
        "layer at a time, and are not corrected for the number of layers."
    )
    x_label = "Layer or stage, and last the final embedding"
    chart = Curves("The account by layer", x_label, tuple(curves), caption, -1, "Rank correlation", shares=False)
    return [chart] if curves else []


def _figure_11(summary: Summary, readout: Readout, trained_on: str | None) -> SimilarityAndAuc:
    sets = summary.sets_at(readout).sort_values("mean", kind="stable")
    solved = sets["mean"][sets["auc"] >= FAILING_AUC]
    return SimilarityAndAuc(
        _in_words(readout).capitalize(),
        tuple(sets[["stimuli", "mean", "deviation", "auc"]].itertuples(index=False, name=None)),
        trained_on,
        float(solved.max()) if len(solved) else None,
        "As the paper’s Figure 11. Green is the mean cosine between a set’s different objects, with one standard "
        "deviation of its pairs, and a star marks the training set if it is there. Magenta is the model’s AUC. A "
        f"dashed line is the highest cosine of any set with an AUC of {FAILING_AUC} or more. It is drawn after the "
        "fact, and is no test.",
    )
