"""Nothing is lost: one writer for each checkpoint, a resume file beside it, and a clean stop on a signal."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import filelock

from probe.console import say
from probe.errors import ProbeError
from probe.files import check_writable, remove_partial_writes
from probe.models.loading import checkpoint

RESUME_FORMAT = "probe-resume"


class Interrupted(ProbeError):
    """Training stopped on a signal, with its state saved."""


def resume_path(out: Path) -> Path:
    return out.with_name(out.name + ".resume")


def save_progress(out: Path, state: dict[str, Any]) -> None:
    header = {"format": RESUME_FORMAT, "format_version": checkpoint.FORMAT_VERSION}
    checkpoint.write_checked(header | state, resume_path(out))


def load_progress(out: Path, settings: dict[str, Any], overwrite: bool) -> dict[str, Any] | None:
    """The state of an interrupted run with these settings, if there is one."""
    if not (path := resume_path(out)).exists():
        return None
    try:
        state = checkpoint.read_checked(path, RESUME_FORMAT)
        saved = state["settings"]
        if changed := [name for name in settings | saved if saved.get(name) != settings.get(name)]:
            raise ProbeError(f"{path} holds an unfinished run that differs in {', '.join(changed)}.")
    except ProbeError as error:
        if overwrite:
            return None
        raise ProbeError(f"{error} To start afresh, pass --overwrite.") from error
    return state


@contextmanager
def sole_writer(out: Path) -> Iterator[None]:
    """The operating system holds the lock, so a killed run releases it."""
    check_writable(out)
    lock = filelock.FileLock(out.with_name(f".{out.name}.lock"))
    try:
        lock.acquire(blocking=False)
    except filelock.Timeout as error:
        raise ProbeError(f"Another run is writing {out}. Wait for it, or choose another --out.") from error
    try:
        remove_partial_writes(out)
        remove_partial_writes(resume_path(out))
        yield
    finally:
        lock.release()


@contextmanager
def stop_requests() -> Iterator[threading.Event]:
    """Turn Ctrl-C and SIGTERM into a request to stop after this step. A second Ctrl-C acts at once.

    submitit requeues a job on a signal of its own, which is held back likewise, and passed on when the block ends.
    A preempted job gets SIGTERM before that one. If it ended then, it would count as failed, and not be requeued.
    """
    requested, received = threading.Event(), set[int]()
    if threading.current_thread() is not threading.main_thread():
        yield requested
        return

    def request(number: int, _: object) -> None:
        requested.set()
        received.add(number)
        signal.signal(signal.SIGINT, signal.default_int_handler)

    held = {number for number in signal.Signals if _requeues(signal.getsignal(number))}
    previous = {number: signal.signal(number, request) for number in {signal.SIGINT, signal.SIGTERM, *held}}
    try:
        yield requested
    except Interrupted:
        if held and received == {signal.SIGTERM}:
            say("Stopped on SIGTERM, with nothing lost. Waiting for Slurm to requeue or end this job.")
            while not received & held:
                time.sleep(0.1)
        raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
        for passed_on in received & held:
            signal.raise_signal(passed_on)


def _requeues(handler: object) -> bool:
    """Whether this is submitit's. Its signal is SIGUSR2, unless SUBMITIT_PREEMPT_SIGNAL names another."""
    return getattr(handler, "__name__", "") == "checkpoint_and_try_requeue"
