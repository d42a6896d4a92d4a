"""An observer from the user's Python file, so that commands and studies can name it."""

import runpy

from probe.errors import ProbeError
from probe.files import StrPath, script_at
from probe.observers.observer import Observer


def observer_in(script: StrPath, name: str) -> Observer:
    """The file is run as any script is, and must leave its observer in a variable called `observer`."""
    found = runpy.run_path(str(script_at(script))).get("observer")
    if not isinstance(found, Observer):
        raise ProbeError(f"{script} defines no observer. End it with a line such as: observer = probe.Rule(choose)")
    found.name = name
    return found
