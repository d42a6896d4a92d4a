"""Observers with a known threshold, slope and interaction, as arrays. Run this file for the table in the manual.

Each object makes its trials easier or harder through a Gaussian copula, which leaves the true shares as they are.
"""

import sys
from collections import Counter
from itertools import product

import numpy as np
import pandas as pd
from scipy import special

from probe.stats import psychometric
from probe.stats.intervals import Units, contrast

THRESHOLD, SLOPE, LAPSE = 40, -0.1, 0.03
ANGLES = np.arange(0, 91, 15)
OF_OBJECTS = 0.3  # the share of the latent variance
CELLS = np.array([0.55, 0.8, 0.85, 0.9])  # accuracy, from the far corner back to the first cell
INTERACTION = CELLS @ [1, -1, -1, 1]


def falling(x):
    return LAPSE + (1 - 2 * LAPSE) * special.expit(SLOPE * (x - THRESHOLD))


def answers(rng, p, first, second=None):
    effects = rng.normal(size=first.max() + 1)
    shared = effects[first]
    if second is not None:
        shared = np.where(first == second, shared, (shared + effects[second]) / np.sqrt(2))
    return special.ndtr(np.sqrt(OF_OBJECTS) * shared + np.sqrt(1 - OF_OBJECTS) * rng.normal(size=len(p))) < p


def crossed(objects, repeats=1):
    """Every object at every angle."""
    return np.tile(np.arange(objects), len(ANGLES) * repeats), np.repeat(ANGLES, objects * repeats)


def nested(objects, repeats):
    """Each object at one angle."""
    shown = np.repeat(np.arange(objects), repeats)
    return shown, ANGLES[shown % len(ANGLES)]


def continuous(objects, trials):
    return np.arange(trials) % objects, np.random.default_rng(0).uniform(0, 90, trials)


def curves(design, runs, truth=falling):
    """How often there is a threshold and a slope, and how often each one's interval holds the truth."""
    (shown, x), rng, counts = design, np.random.default_rng(1), Counter()
    units = Units(pd.DataFrame({"object_a": shown, "object_b": shown}))
    for _ in range(runs):
        fit = psychometric.fit(units, x, answers(rng, truth(x), shown), np.ones(len(x), bool))
        for name, estimate, true in (("threshold", fit.threshold, THRESHOLD), ("slope", fit.slope, SLOPE)):
            if estimate:
                counts.update({name: 1, f"{name} covered": int(estimate.low <= true <= estimate.high)})
    return counts


def interactions(objects, repeats, runs):
    """The share of the intervals that hold the truth, with both labels in each of four cells."""
    first, cell, label, _ = np.array(list(product(range(objects), range(4), range(2), range(repeats)))).T
    rng, covered = np.random.default_rng(1), 0
    second = np.where(label, first, (first + rng.integers(1, objects, len(first))) % objects)
    units, cells = Units(pd.DataFrame({"object_a": first, "object_b": second})), [cell == each for each in range(4)]
    for _ in range(runs):
        correct = answers(rng, CELLS[cell] + np.where(label, 0.05, -0.05), first, second)
        estimate = contrast(units, correct, cells, [1, -1, -1, 1], label)
        covered += estimate.low <= INTERACTION <= estimate.high
    return covered / runs


if __name__ == "__main__":
    runs = int(sys.argv[1]) if sys.argv[1:] else 1000
    designs = {
        "24 objects at 7 angles": crossed(24),
        "100 objects at 7 angles": crossed(100),
        "40 objects at 7 angles, 4 times": crossed(40, 4),
        "140 objects at one angle each, 8 times": nested(140, 8),
        "50 objects, 600 different angles": continuous(50, 600),
    }
    for name, design in designs.items():
        found, null = curves(design, runs), curves(design, runs, lambda x: np.full(len(x), 0.5))
        for what in ("threshold", "slope"):
            print(f"{name}: {what} given {found[what] / runs:.1%}, covers {found[f'{what} covered'] / found[what]:.1%}")
        print(f"{name}: a guessing observer gets {null['threshold']} thresholds", flush=True)
    for objects, repeats in ((12, 1), (24, 1), (100, 1), (40, 4)):
        print(
            f"{objects} objects, {8 * objects * repeats} trials: interaction {interactions(objects, repeats, runs):.1%}"
        )
