"""python -m benchmarks.consistency: ten models and ten people, on 1,280 trials with 2,000 resamples."""

import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from itertools import combinations, product
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import jensenshannon

from probe import analyses
from probe.analyses.people.resampling import RESAMPLES
from probe.stimuli.cue_conflict import CATEGORIES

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


def seconds(work: Callable[[], object]) -> float:
    """The median of three."""
    times = []
    for _ in range(3):
        started = time.perf_counter()
        work()
        times.append(time.perf_counter() - started)
    return sorted(times)[1]


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        answers, models = write_trials(folder := Path(name)), sorted(Path(name).glob("model-*"))
        command = [
            sys.executable,
            "-m",
            "probe",
            "consistency",
            *models,
            "--humans",
            folder,
            "--out",
            folder / "r.html",
        ]
        cases = {
            f"a plain loop, scaled from {LOOPED} resamples": seconds(lambda: plain_loop(answers)) * RESAMPLES / LOOPED,
            "analyses.consistency, from the files": seconds(lambda: analyses.consistency(*models, humans=folder)),
            "probe consistency, with start-up and report": seconds(
                lambda: subprocess.run(command, check=True, capture_output=True)
            ),
        }
    print(*(f"{case:<46}{taken:>7.2f} s" for case, taken in cases.items()), sep="\n")


if __name__ == "__main__":
    main()
