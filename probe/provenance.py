"""What it takes to reproduce a number: the command and the versions."""

import platform
import re
import shlex
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
lazy from importlib.metadata import version

from probe.version import __version__

LIBRARIES = ("torch", "timm", "captum", "numpy", "scipy", "scikit-learn", "pandas", "pillow")

_arguments: ContextVar[Sequence[str]] = ContextVar("arguments", default=())


@contextmanager
def running(arguments: Sequence[str]) -> Iterator[None]:
    """Whatever is made inside this block records the command `probe ARGUMENTS`."""
    token = _arguments.set([without_credentials(each) for each in arguments])
    try:
        yield
    finally:
        _arguments.reset(token)


def without_credentials(text: str) -> str:
    """Any URL in it loses its user, its password and its query."""
    return re.sub(r"(?is)(https?://)(?:.*@)?([^?#]*).*", r"\1\2", text)


def arguments() -> Sequence[str]:
    return _arguments.get()


def command() -> str:
    """Empty when probe is used from Python."""
    return shlex.join(["probe", *arguments()]) if arguments() else ""


def versions() -> dict[str, str]:
    return {"probe": __version__, "python": platform.python_version(), **_libraries(), "system": sys.platform}


@cache
def _libraries() -> dict[str, str]:
    return {name: version(name) for name in LIBRARIES}
