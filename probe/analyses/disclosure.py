"""What every result says of its model: how a checkpoint from elsewhere was read, and if it answers backwards."""

from collections.abc import Collection
from typing import TYPE_CHECKING

import msgspec

from probe.analyses.result import Result
from probe.analyses.scoring import listing

if TYPE_CHECKING:
    from probe.models.model import Model

WELL_BELOW_CHANCE = 0.35  # of the AUC, which neither a misplaced threshold nor unbalanced labels can lower


def disclose(model: "Model", result: Result, needs: Collection[str]) -> None:
    if model.origin:
        result.provenance["origin"] = msgspec.to_builtins(model.origin)
    if "head" not in needs:
        return
    # A set's first condition is its plain one; the others are meant to fool the model.
    auc = result.summary[result.summary["metric"] == "auc"].drop_duplicates("stimuli")
    backwards = auc[(auc["value"] < WELL_BELOW_CHANCE) & (auc["high"] < 0.5)]
    if len(backwards):
        where = listing([f"{row.stimuli} (AUC {row.value:.2f})" for row in backwards.itertuples()])
        result.finding += f" Caution: {model.name} is well below chance on {where}. {_remedy(model)}".rstrip()


def _remedy(model: "Model") -> str:
    if model.origin:
        return "Its labels may be in the other order: see --labels."
    return "" if model.architecture else "Check that its outputs are in the order (different, same)."
