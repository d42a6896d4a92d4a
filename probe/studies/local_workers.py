"""Runs jobs on this machine, one at a time on each device. Each has a process, so a crash costs only itself."""

import contextlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Sequence
from multiprocessing.connection import wait
from typing import Any

import torch

from probe.models.running.runtime import Runtime, usable_gpus
from probe.studies.jobs import Job, Outcome
from probe.training.resume import Interrupted, stop_requests


def devices(names: str) -> list[str]:
    if names == "auto" and (gpus := usable_gpus()):
        return gpus
    return [str(Runtime.choose(name.strip()).device) for name in names.split(",")]


def run_locally(jobs: Sequence[Job], free: Sequence[str]) -> list[Outcome]:
    context = multiprocessing.get_context("spawn")  # CUDA does not survive a fork
    threads = max(1, torch.get_num_threads() // len(free))
    waiting, free = list(enumerate(jobs)), list(free)
    running: dict[Any, tuple[int, str, Any]] = {}
    outcomes: dict[int, Outcome] = {}
    with stop_requests() as stop:
        while (waiting or running) and not stop.is_set():
            while waiting and free:
                (number, job), device = waiting.pop(0), free.pop(0)
                reader, writer = context.Pipe(duplex=False)
                process = context.Process(target=_work, args=(job, device, threads, writer))
                process.start()
                writer.close()
                running[reader] = number, device, process
            ready: list[Any] = wait(list(running), timeout=0.5)
            for reader in ready:
                number, device, process = running.pop(reader)
                with contextlib.suppress(EOFError), reader:
                    outcomes[number] = reader.recv()
                process.join()
                outcomes.setdefault(number, Outcome(failure=f"Its process ended with status {process.exitcode}."))
                free.append(device)
        if stop.is_set():
            for reader, (_, _, process) in running.items():
                process.terminate()  # a run that is training saves its state first
                reader.close()
            for _, _, process in running.values():
                process.join()
            raise Interrupted("The study is stopped. Run the same command to resume.")
    return [outcomes[number] for number in range(len(jobs))]


def _work(job: Job, device: str, threads: int, writer: Any) -> None:
    def follow_parent() -> None:
        wait([parent.sentinel])
        os.kill(os.getpid(), signal.SIGTERM)

    parent: Any = multiprocessing.parent_process()
    threading.Thread(target=follow_parent, daemon=True).start()
    torch.set_num_threads(threads)
    with contextlib.suppress(KeyboardInterrupt, BrokenPipeError):  # the study is being stopped
        writer.send(job(device))
