"""Messages and progress bars. They go to standard error, which leaves standard output to results."""

import os
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import timedelta

from rich.console import Console
from rich.progress import BarColumn, MofNCompleteColumn, Progress, TextColumn, TimeRemainingColumn

SECONDS_BETWEEN_LOG_LINES = 15

# Under torchrun only the first process speaks.
_console = Console(stderr=True, markup=False, emoji=False, highlight=False, quiet=os.environ.get("RANK", "0") != "0")


_speaker = ""
_is_quiet = ContextVar("is_quiet", default=False)


def speak_as(name: str) -> None:
    """For a worker that shares its terminal with others: name each line, and draw no bars."""
    global _speaker
    _speaker = f"[{name}] "


def say(message: str) -> None:
    if not _is_quiet.get():
        _console.print(_speaker + message, soft_wrap=True)


@contextmanager
def quietly() -> Iterator[None]:
    """For work that will be done again. Its bars are still drawn."""
    token = _is_quiet.set(True)
    try:
        yield
    finally:
        _is_quiet.reset(token)


@contextmanager
def progress(title: str, total: int, done: int = 0) -> Iterator[Callable[..., None]]:
    """Yield `advance(count, detail="")`. A terminal gets a live bar; a log gets an occasional line."""
    bar = Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        TextColumn("left  {task.fields[detail]}", markup=False),
        console=_console,
        transient=True,
        refresh_per_second=2,
        redirect_stdout=False,
        disable=bool(_speaker) or not _console.is_terminal,
    )
    task = bar.add_task(title, total=total, completed=done, detail="")
    started = logged = time.monotonic()
    position = done

    def advance(count: int, detail: str = "") -> None:
        nonlocal logged, position
        position += count
        bar.update(task, completed=position, detail=detail)
        if bar.disable and (now := time.monotonic()) - logged > SECONDS_BETWEEN_LOG_LINES:
            logged = now
            left = timedelta(seconds=round((now - started) / (position - done) * (total - position)))
            say(f"{title}: {position}/{total}, {left} left  {detail}".rstrip())

    if bar.disable:
        yield advance
    else:
        with bar:
            yield advance
