"""Ten models and ten people, on 1,280 trials with 2,000 resamples."""

from collections.abc import Iterator
from functools import partial
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import jensenshannon

from benchmarks.bench import Bench
from benchmarks.timing import Comparison, Reading, command, steady
from probe import analyses
from probe.stats.resampling import RESAMPLES
from probe.stimuli.sources.cue_conflict import CATEGORIES

OBSERVERS, LOOPED = 20, 20


def write_trials(folder: Path) -> np.ndarray:
    """Returns the truth, and then each observer's responses, as numbers."""
    rng, words = np.random.default_rng(0), np.array(CATEGORIES)
    shapes, textures, copies = np.array(list(product(range(16), range(16), range(5)))).T
    names = [
        f"{shape}{copy}-{texture}1.png"
        for shape, texture, copy in zip(words[shapes], words[textures], copies, strict=True)
    ]
    responses = [shapes]
    for number in range(OBSERVERS):
        name, shares = (
            (f"model-{number}", [0.25, 0.45, 0.3]) if number % 2 else (f"subject-{number}", [0.75, 0.05, 0.2])
        )
        responses.append(np.choose(rng.choice(3, 1280, p=shares), [shapes, textures, rng.integers(16, size=1280)]))
        table = {"subj": name, "object_response": words[responses[-1]], "category": words[shapes], "imagename": names}
        pd.DataFrame(table).to_csv(folder / f"{name}.csv", index=False)
    return np.array(responses)


def plain_loop(answers: np.ndarray) -> None:
    """The usual way: NumPy and SciPy, on one resample and one pair at a time."""
    rng = np.random.default_rng(0)
    for _ in range(LOOPED):
        truth, *responses = answers[:, rng.integers(1280, size=1280)]
        right = [each == truth for each in responses]
        errors = [np.bincount((16 * truth + each)[each != truth], minlength=256).reshape(16, 16) for each in responses]
        for a, b in combinations(range(OBSERVERS), 2):
            chance = right[a].mean() * right[b].mean() + (1 - right[a].mean()) * (1 - right[b].mean())
            _ = ((right[a] == right[b]).mean() - chance) / (1 - chance)
            jensenshannon(errors[a].sum(axis=1), errors[b].sum(axis=1))
            jensenshannon(errors[a].ravel(), errors[b].ravel())


def consistency(bench: Bench) -> Iterator[Comparison]:
    (folder := bench.folder / "trials").mkdir(exist_ok=True)
    answers, models = write_trials(folder), sorted(folder.glob("model-*"))
    yield Comparison(
        f"Consistency of {OBSERVERS} observers",
        {
            "a SciPy loop": partial(_scaled_loop, answers),
            "Python": partial(steady, partial(analyses.consistency, *models, humans=folder), 1),
            "command, with its report": partial(command, bench.folder, "consistency", *models, "--humans", folder),
        },
    )


def _scaled_loop(answers: np.ndarray) -> Reading:
    seconds = steady(partial(plain_loop, answers), 1).seconds
    return Reading(seconds * RESAMPLES / LOOPED, remark=f"scaled from {LOOPED} resamples")
