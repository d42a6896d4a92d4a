"""Errors that the user can put right. The CLI prints them as one line, with no traceback."""

import difflib
from collections.abc import Iterable


class ProbeError(Exception):
    """A mistake in the input. The message names the cause and the remedy."""


class Unavailable(ProbeError):
    """Data or weights that can be neither found nor downloaded."""


class Unsuitable(ProbeError):
    """A model or stimulus set that lacks something an analysis needs."""


def unknown(kind: str, name: str, choices: Iterable[str], remedy: str = "") -> ProbeError:
    """The error for a name that is not among the choices, with the nearest one if it looks like a typo."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    near = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.75)
    hint = f" Did you mean '{by_lower_case[near[0]]}'?" if near else ""
    remedy = remedy or f"Choose from: {', '.join(by_lower_case.values())}."
    return ProbeError(f"Unknown {kind} '{name}'.{hint} {remedy}")


def brief(error: BaseException) -> str:
    """A library's error, short enough to quote inside one of ours."""
    lines = str(error).strip().splitlines()
    return lines[0][:200].rstrip(".") if lines else type(error).__name__
