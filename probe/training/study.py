"""`probe.study`: search, select on validation data, train every seed, analyse, report."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import NamedTuple

from probe.analyses import Result
from probe.console import say
from probe.errors import ProbeError
from probe.files import StrPath
from probe.models.checkpoint import read_training
from probe.models.runtime import Runtime
from probe.report import report
from probe.report.writer import check_destination
from probe.training import local_workers
from probe.training import slurm as cluster
from probe.training.jobs import Job, Outcome
from probe.training.study_file import Slurm
from probe.training.study_plan import Plan, Run
from probe.training.study_summary import summarise

Execute = Callable[[Sequence[Job]], list[Outcome]]


class Study(NamedTuple):
    results: list[Result]  # the study's own, then each run's
    failures: dict[str, str]  # by run
    report: Path


def study(
    file: StrPath,
    *,
    out: StrPath | None = None,
    checkpoints: StrPath | None = None,
    slurm: bool | None = None,
    data: StrPath | None = None,
    device: str = "auto",
    precision: str = "auto",
    cache: bool = True,
) -> Study:
    """Run a study file. Finished runs are not trained again, and a failed one does not stop the others.

    It starts processes, so a script must call it under `if __name__ == "__main__":`.
    """
    plan = Plan.read(Path(file), checkpoints, data)
    out = Path(out or Path("reports", f"{Path(file).stem}.html"))
    check_destination(out)
    execute = _executor(plan, plan.file.slurm is not None if slurm is None else slurm, device, precision)

    candidates = [run for search in plan.searches if len(search) > 1 for run in search]
    pending = [run for run in candidates if not run.checkpoint.exists()]
    searched = dict(
        zip(
            (run.checkpoint for run in pending),
            execute([Job(run, None, precision, cache) for run in pending]),
            strict=True,
        )
    )
    tried = [(run, searched.get(run.checkpoint) or _finished(run)) for run in candidates]
    winners = [winner for search in plan.searches if (winner := _best(search, tried))]

    runs = [run for winner in winners for run in plan.with_every_seed(winner)]
    analysis = {"suites": plan.suites, "stimuli": plan.test_sets, **plan.test_options}
    chosen = list(zip(runs, execute([Job(run, analysis, precision, cache) for run in runs]), strict=True))
    passed_over = [(run, outcome) for run, outcome in tried if run not in winners]

    results = [
        summarise(passed_over, chosen),
        *(result for _, outcome in chosen for result in outcome.results),
    ]
    for line in results[0].skipped:
        say(line)
    failures = {run.full_name: outcome.failure for run, outcome in passed_over + chosen if outcome.failure}
    return Study(results, failures, report(results, out, title=plan.file.title or Path(file).stem))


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
