"""The command line. It parses arguments and calls the Python API, and imports that only when it must."""

import atexit
import gc
import os
import sys
from collections.abc import Sequence
from typing import Annotated, Any, NoReturn

import typer

from probe import provenance
from probe.cli import analysis, catalog, consistency, explain, training
from probe.errors import ProbeError
from probe.version import __version__

# Typer exports only this child of the class for all mistakes in the arguments.
UsageError: Any = typer.BadParameter.__base__

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
app.command()(training.demo)
app.command("list")(catalog.list_all)
app.command()(catalog.stimuli)
app.command()(training.train)
app.command()(analysis.analyze)
app.command()(analysis.predict)
app.command()(explain.explain)
app.command()(consistency.consistency)
app.command()(training.study)


@app.callback(invoke_without_command=True)
def about(
    context: typer.Context,
    version: Annotated[bool, typer.Option("--version", help="Show the version.")] = False,
) -> None:
    """Find out how a vision model decides that two objects are the same."""
    if version or not context.invoked_subcommand:
        print(f"probe {__version__}" if version else context.get_help())
        raise typer.Exit


def main(arguments: Sequence[str] | None = None) -> NoReturn:
    if arguments is None:  # the process is ours
        _collect_less_garbage()
    arguments = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with provenance.running(arguments):
            sys.exit(app(arguments, prog_name="probe", standalone_mode=False) or 0)
    except UsageError as error:
        _fail(
            f"{error.format_message().rstrip('.')}. See `{error.ctx.command_path if error.ctx else 'probe'} --help`.",
            2,
        )
    except ProbeError as error:
        _fail(str(error), 1)
    except OSError as error:
        _fail(f"{error.filename}: {error.strerror}. Check the path." if error.filename else str(error), 1)
    except typer.Abort:
        _fail("Interrupted.", 130)


def _collect_less_garbage() -> None:
    """Importing torch makes a million objects that never die, and the collector would walk them again and again."""
    gc.set_threshold(100_000)
    atexit.register(_skip_the_last_collections)


def _skip_the_last_collections() -> None:
    """They take over a second. Triton then lists what was left as leaked, which is of no use to anyone."""
    gc.freeze()
    sys.stderr.flush()
    os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stderr.fileno())


def _fail(message: str, status: int) -> NoReturn:
    print("probe:", " ".join(message.splitlines()), file=sys.stderr)
    sys.exit(status)
