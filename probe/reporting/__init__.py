"""Results become figures, and those become one HTML file. A report never needs the model."""

from collections.abc import Iterable
from pathlib import Path
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from probe.analyses import Result
    from probe.files import StrPath


def report(results: "Result | Iterable[Result]", out: "StrPath", *, title: str | None = None) -> Path:
    """Write the page `X.html`, and the folder `X/` with its tables, vector figures and provenance."""
    from probe.reporting.writer import write  # matplotlib and pandas would slow `import probe`

    return write(list(results) if isinstance(results, Iterable) else [results], Path(out).expanduser(), title)
