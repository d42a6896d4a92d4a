"""What it takes to reproduce a number: the command and the versions."""

import platform
import shlex
import sys
from importlib.metadata import version

from probe.version import __version__

LIBRARIES = ("torch", "timm", "numpy", "scipy", "pandas", "pillow")

_command = ""


def set_command(arguments: list[str]) -> None:
    """Called by the CLI. Results made from Python record their call instead."""
    global _command
    _command = shlex.join(["probe", *arguments])


def command() -> str:
    return _command


def versions() -> dict[str, str]:
    libraries = {name: version(name) for name in LIBRARIES}
    return {"probe": __version__, "python": platform.python_version(), **libraries, "system": sys.platform}
