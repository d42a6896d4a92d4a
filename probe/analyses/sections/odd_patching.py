"""What the patching suite does otherwise on odd-one-out: its matched images, its regions, and their words."""

import numpy as np

from probe.analyses import selection
from probe.errors import Unsuitable
from probe.metrics import Metric
from probe.stimuli import StimulusSet

REGIONS = {
    "swapped": "Both traded places",
    "odd": "The odd one’s place",
    "copy": "The traded copy’s place",
    "other_copies": "The other two copies",
    "background": "Background",
    "prefix": "Prefix tokens",
}
METRICS = {
    "gap": Metric("Gap", "How far the margin moves when the odd one trades places with a copy.", decimals=2),
    "auc": Metric(
        "AUC", "The chance that the margins rank a first and a second image of any pairs rightly.", decimals=3
    ),
}
METHOD = [
    "Each pair is an image and its match, in which the odd one has traded places with one of the copies. The margin is "
    "the logit of the second image’s answer minus that of the first’s. Each image is run with some activations "
    "of the other. The shift is how far the margin moves towards the other image’s. What is recovered is the mean "
    "shift over the mean gap between the two images; it is given only where the AUC is reliably above chance, and "
    "that gap above a third of its own estimate.",
    "Regions are patched at a ViT block’s input, or a CNN stage’s output, and count from 0. The odd one’s place is "
    "that in the image which is run, and the traded copy’s place is where its match has the odd one; their effects "
    "need not add up to that of both. A position that also shows a traded object does not count as another copy’s, and "
    "the class token is a prefix token. A CNN’s cell sees beyond its own pixels, so there the background soon holds "
    "the objects. Heads and MLPs are patched at all positions.",
]
PASTED = "In {}, the match is made by exchanging the pixels of two boxes, with any noise and ground that they hold."


def matched(stimuli: StimulusSet, count: int, seed: int) -> tuple[StimulusSet, StimulusSet]:
    """Some trials, and the same with the odd one in another quarter. The three other quarters take turns."""
    can_trade = stimuli.with_odd_in(stimuli.trials["label"].to_numpy()).trials.index
    first = selection.some(stimuli.where(stimuli.trials.index.isin(can_trade)), count, seed)
    if len(first) < 2:
        raise Unsuitable(f"Patching needs two trials of {stimuli.name} with boxes of one size. Raise --trials.")
    quarters = len(stimuli.task.choices)
    steps = 1 + first.trials.groupby("label").cumcount() % (quarters - 1)
    return first, first.with_odd_in(np.asarray((first.trials["label"] + steps) % quarters))
