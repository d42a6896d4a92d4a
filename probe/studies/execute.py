"""`probe.study`: search, select on validation data, train every seed, analyse, report."""

from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from probe.analyses import Result
from probe.console import say
from probe.errors import ProbeError
from probe.files import StrPath, slug
from probe.models.loading.checkpoint import read_training
from probe.models.running.runtime import Runtime
from probe.publishing import report
from probe.reporting.destination import check_destination, default_report
from probe.studies import changes, local_workers
from probe.studies import slurm as cluster
from probe.studies.jobs import Job, Outcome
from probe.studies.plan import Plan
from probe.studies.run_spec import Run
from probe.studies.schema import Slurm
from probe.studies.summary import development_note, summarise

Execute = Callable[[Sequence[Job]], list[Outcome]]


class Study(NamedTuple):
    results: list[Result]  # the study's own, one for each of its `changes`, then each run's
    failures: dict[str, str]  # by run
    report: Path


def study(
    file: StrPath,
    *,
    scale: str | None = None,
    out: StrPath | None = None,
    checkpoints: StrPath | None = None,
    slurm: bool | None = None,
    data: StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
) -> Study:
    """Run a study file. Finished runs are not trained again, and a failed one does not stop the others.

    `scale` names one of the file's `[scale.NAME]` tables. A study starts processes, so a script
    must call it under `if __name__ == "__main__":`.
    """
    plan = Plan.read(Path(file), checkpoints, data, scale)
    name, sources = (f"{Path(file).stem}-{slug(scale)}", [file, scale]) if scale else (Path(file).stem, [file])
    out = Path(out).expanduser() if out else default_report(name, sources)
    check_destination(out)
    execute = _executor(plan, plan.file.slurm is not None if slurm is None else slurm, device, precision)

    def just_train(runs: Iterable[Run]) -> dict[Path, Outcome]:
        pending = {run.checkpoint: Job(run, False, precision, cache) for run in runs if not run.is_trained}
        return dict(zip(pending, execute(list(pending.values())), strict=True))

    candidates = [run for search in plan.searches if len(search.candidates) > 1 for run in search.candidates]
    searched = just_train(candidates)
    tried = [(run, searched.get(run.checkpoint) or _finished(run)) for run in candidates]
    winners = [(search, winner) for search in plan.searches if (winner := _best(search.candidates, tried))]

    runs = [run for search, winner in winners for run in search.with_every_seed(winner)]
    users = Counter(run.checkpoint for run in runs if run.training_set)  # only one job may write a checkpoint
    just_train(run for run in runs if run.training_set and users[run.checkpoint] > 1)
    chosen = list(zip(runs, execute([Job(run, True, precision, cache) for run in runs]), strict=True))
    passed_over = [(run, outcome) for run, outcome in tried if run not in runs]

    results = [
        summarise(plan, passed_over, chosen),
        *(changes.compare(change, chosen, plan.development_sets) for change in plan.file.changes),
        *(result for _, each in chosen for result in each.results),
    ]
    for result in results:
        if shown := [name for name in plan.development_sets if name in set(result.summary["stimuli"])]:
            result.notes.append(development_note(shown))
    for line in results[0].skipped[len(plan.skipped) :]:
        say(line)
    failures = {run.full_name: outcome.failure for run, outcome in passed_over + chosen if outcome.failure}
    title = (plan.file.title or Path(file).stem) + (f", at the scale “{scale}”" if scale else "")
    return Study(results, failures, report(results, out, title=title))


def _executor(plan: Plan, on_slurm: bool, device: str, precision: str) -> Execute:
    if on_slurm:
        cluster.check_available()
        return partial(
            cluster.run_on_slurm,
            device=device,
            settings=plan.file.slurm or Slurm(),
            logs=plan.folder / "slurm",
        )
    devices = local_workers.devices(device)
    Runtime.choose(devices[0], precision)  # refuses a precision here, rather than in every run
    return partial(local_workers.run_locally, free=devices)


def _finished(run: Run) -> Outcome:
    try:
        training = read_training(run.checkpoint)
    except ProbeError as error:
        return Outcome(failure=f"{error} To have the study do that, delete the file.")
    assert training
    return Outcome(training.validations[-1])


def _best(search: list[Run], tried: Sequence[tuple[Run, Outcome]]) -> Run | None:
    if len(search) == 1:
        return search[0]
    validated = [(run, outcome.validation) for run, outcome in tried if run in search and outcome.validation]
    if not validated:
        return None
    return max(validated, key=lambda pair: (pair[1].accuracy, -pair[1].loss))[0]  # the first, if several tie
