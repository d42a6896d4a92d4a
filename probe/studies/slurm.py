"""Runs jobs as a Slurm job array, through submitit."""

import shutil
import subprocess
import time
from collections.abc import Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy import submitit

from probe.console import say
from probe.errors import ProbeError, brief
from probe.studies.jobs import Job, Outcome
from probe.studies.schema import Slurm
from probe.training.resume import Interrupted, stop_requests

SECONDS_BETWEEN_LOOKS = 5
SECONDS_FOR_LATE_FILES = 30  # a shared file system may show a result after its job has left the queue
MOST_REQUEUES = 100


class _Requeued:
    """submitit calls `checkpoint` before a time limit, and queues what it returns. Training resumes by itself."""

    def __call__(self, job: Job, device: str) -> Outcome:
        return job(device)

    def checkpoint(self, job: Job, device: str) -> Any:
        return submitit.helpers.DelayedSubmission(self, job, device)


def check_available() -> None:
    if not find_spec("submitit"):
        raise ProbeError("Slurm needs submitit. Install probe with its extra, pip install '.[slurm]', or pass --local.")
    if not shutil.which("sbatch"):
        raise ProbeError("This machine has no sbatch. Run the study on a login node, or pass --local.")


def run_on_slurm(jobs: Sequence[Job], device: str, settings: Slurm, logs: Path) -> list[Outcome]:
    if not jobs:
        return []
    executor = submitit.SlurmExecutor(logs, max_num_timeout=MOST_REQUEUES)
    executor.update_parameters(job_name="probe", stderr_to_stdout=True, **settings.given())
    with stop_requests() as stop:
        try:
            submitted = executor.map_array(_Requeued(), jobs, [device] * len(jobs))
        except submitit.core.utils.FailedJobError as error:
            raise ProbeError(f"Slurm refused the jobs: {brief(error)}. Correct the [slurm] table.") from error
        array = submitted[0].job_id.partition("_")[0]
        say(f"Slurm job {array} has {len(jobs)} runs. Their logs are in {logs}.")
        while _is_queued(array):
            if stop.wait(SECONDS_BETWEEN_LOOKS):
                subprocess.run(["scancel", array], check=False)
                raise Interrupted(f"Slurm job {array} is cancelled. Run the same command to resume.")
    deadline = time.monotonic() + SECONDS_FOR_LATE_FILES
    while time.monotonic() < deadline and not all(each.paths.result_pickle.exists() for each in submitted):
        time.sleep(1)
    return [_outcome(each) for each in submitted]


def _is_queued(array: str) -> bool:
    """Asks squeue, since submitit's own view needs job accounting, which not every cluster has."""
    queue = subprocess.run(
        ["squeue", "--me", "--all", "--noheader", "--format=%F"], capture_output=True, text=True, check=False
    )
    return queue.returncode != 0 or array in queue.stdout.split()  # a controller that does not answer says nothing


def _outcome(submitted: Any) -> Outcome:
    if submitted.paths.result_pickle.exists() and not submitted.exception():
        return submitted.result()
    return Outcome(failure=f"Slurm job {submitted.job_id} ended without a result. See {submitted.paths.stdout}.")
