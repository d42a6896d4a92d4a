"""`probe.stimuli.cross`: from a name, a folder or a set to a factorial set."""

from typing import Any

from probe.errors import ProbeError, Unsuitable
from probe.files import StrPath
from probe.stimuli.catalog import load
from probe.stimuli.factorial import crossed
from probe.stimuli.factorial_set import FactorialSet
from probe.stimuli.factors import checked
from probe.stimuli.stimulus_set import StimulusSet
from probe.tasks import ODD_ONE_OUT

LOADING = ("objects", "object_size", "canvas", "stroke", "data", "task")


def cross(
    pool: StimulusSet | StrPath, *, trials: int | None = None, seed: int = 0, **factors_and_options: Any
) -> FactorialSet:
    """A factorial set over `angle`, `scale`, `distance`, `mirrored` and `edit`, each given as a list of levels.

    `pool` is a set, or a name or folder, which is loaded with the other options of `load`.
    """
    options = {name: each for name, each in factors_and_options.items() if name in LOADING}
    factors = checked({name: each for name, each in factors_and_options.items() if name not in LOADING})
    if not isinstance(pool, StimulusSet):
        pool = load(pool, seed=seed, **options)
    elif options:
        raise ProbeError(f"{pool.name} is loaded already, so {min(options)} comes too late. Pass its name instead.")
    if pool.task == ODD_ONE_OUT:
        raise Unsuitable(f"--cross makes pairs, and {pool.name} is shown as odd-one-out. Leave --cross or --task out.")
    return crossed(pool, factors, trials, seed)
