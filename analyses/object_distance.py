"""An analysis of one's own: probe analyze ckpt.pt --suite analyses/object_distance.py"""

import numpy as np

from probe import analyses
from probe.analyses import scoring
from probe.analyses.charts import Dots
from probe.analyses.result import stack, summary_rows


@analyses.analysis(needs=["head"])
def object_distance(model, stimuli=None, *, trials=256, **options):
    """Is the model better when the two objects are near each other?"""
    held_out = analyses.HeldOut.gather(model, stimuli, ["SQU"], trials, options)
    scored, summaries = [], []
    for each in held_out.sets:
        distance = np.linalg.norm(each.boxes[:, 0, :2] - each.boxes[:, 1, :2], axis=1)
        [table] = scoring.score(model, each)
        scored.append(table.assign(condition=np.where(distance <= np.median(distance), "near", "far")))
        for condition, part in scored[-1].groupby("condition"):
            summaries.append(summary_rows(each.name, condition, scoring.measure(part)))

    accuracy = stack(scored).groupby("condition")["correct"].mean()
    rows = tuple((each.name, key, f"{each.name}, {key}") for each in held_out.sets for key in accuracy.index)
    return analyses.Result(
        title="Object distance",
        finding=f"{model.name} gets {' and '.join(f'{v:.0%} of {key} pairs' for key, v in accuracy.items())} right.",
        summary=stack(summaries),
        trials=stack(scored),
        charts=[Dots("Accuracy", (("accuracy", "Accuracy"),), rows)],
        skipped=held_out.skipped,
        tables={"stimuli": held_out.table()},
    )
