"""Turns charts into figures, from finished numbers and without pyplot's global state."""

import io
import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import pandas as pd
from matplotlib import rc_context
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from probe.analyses.charts import Chart
from probe.analyses.result import Result
from probe.reporting import panels
from probe.reporting.style import STYLE, WIDTH, colour_keys, colours, legend, legend_height


def chart_svg(chart: Chart, results: Sequence[Result]) -> bytes:
    with rc_context(STYLE):
        figure = Figure((panels.width(chart), panels.height(chart, results)), layout="constrained")
        legend(figure, panels.draw(figure.subplots(), chart, results))
        return _svg(figure)


def curves_svg(trainings: Mapping[str, Mapping[str, Any]]) -> dict[str, bytes]:
    """The training loss and the validation accuracy of each model, by title."""
    with rc_context(STYLE):
        loss, accuracy = (Figure((WIDTH, 2.5 + legend_height(list(trainings))), layout="constrained") for _ in range(2))
        losses, accuracies = loss.subplots(), accuracy.subplots()
        for colour, training in zip(colours(len(trainings)), trainings.values(), strict=True):
            curve = pd.Series(training["losses"], index=range(1, len(training["losses"]) + 1))
            smooth = curve.rolling(max(1, len(curve) // 25), center=True, min_periods=1).mean()
            stride = max(1, len(curve) // 500)
            losses.plot(smooth.iloc[::stride], color=colour, marker="o" if len(curve) == 1 else "")
            checks = pd.DataFrame(training["validations"])
            accuracies.plot(checks["step"], checks["accuracy"], "o-", color=colour, markersize=4, clip_on=False)
        losses.set(title="Training loss (running mean)", xlabel="Step", ylim=(0, None))
        accuracies.set(title="Validation accuracy", xlabel="Step", xlim=(0, None))
        accuracies.set_ylim(min(0.45, accuracies.get_ylim()[0]), 1)
        accuracies.yaxis.set_major_formatter(PercentFormatter(1, decimals=0))
        for figure, axes in ((loss, losses), (accuracy, accuracies)):
            axes.grid()
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True))
            legend(figure, colour_keys(list(trainings)))
        return {"Training loss": _svg(loss), "Validation accuracy": _svg(accuracy)}


def overview(result: Result) -> Figure:
    """All of a result's charts in one figure."""
    count = max(1, len(result.charts))
    columns = 3 if count % 3 == 0 else min(2, count)
    rows = math.ceil(count / columns)
    height = max((panels.height(chart, [result]) for chart in result.charts), default=1)
    width = max(map(panels.width, result.charts), default=WIDTH)
    with rc_context(STYLE):
        figure = Figure((width * columns, height * rows), layout="constrained")
        for part, chart in zip(figure.subfigures(rows, columns, squeeze=False).flat, result.charts, strict=False):
            legend(part, panels.draw(part.subplots(), chart, [result]))
    # Notebooks display a figure by themselves only once pyplot has been imported.
    figure._repr_svg_ = lambda: _svg(figure).decode()  # type: ignore[attr-defined]
    return figure


def _svg(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")  # the page's own text still shows such a name
        figure.savefig(
            buffer, format="svg", dpi=200, metadata={"Date": None, "Creator": None, "Type": None, "Format": None}
        )
    return buffer.getvalue()
