"""Assembles the HTML page. All text passes through the templates' escaping."""

import base64
import html
import io
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, NamedTuple

import jinja2
import pandas as pd
from PIL import Image

from probe.analyses.charts import Chart, Dots
from probe.analyses.comparison import compare
from probe.analyses.naming import told_apart
from probe.analyses.people.between_models import together
from probe.analyses.result import Result, stack
from probe.files import slug
from probe.reporting import figures, viewer
from probe.reporting.summary_table import SummaryTable, difference_tables, summary_tables
from probe.stimuli.pictures.pixels import Pixels

# Beyond this many models, or models × sets, a section shows only their findings and their common table.
MOST_MODELS_IN_FULL, MOST_CELLS_IN_FULL = 8, 64
MOST_ROWS_UNFOLDED = 40
PICTURE_SIDE = 224
TABLE_TITLES = {"stimuli": "Stimuli", "left_out": "Objects left out", "matrix": "Each seed", "runs": "Runs"}
DRAWN_ELSEWHERE = {"paper", "confusion", "differences", "pairs", "missing", "claims", "development_claims"}
SHARE_COLUMNS = {"accuracy", "median", "paper", "validation_accuracy", "before", "after", "change"}


class Panel(NamedTuple):
    title: str
    file: str
    svg: bytes


class Plate(NamedTuple):
    """Panels of one kind, under one caption."""

    caption: str
    panels: list[Panel]


@dataclass
class Section:
    """All the results of one analysis."""

    results: list[Result]
    tables: list[SummaryTable]
    differences: list[SummaryTable]
    plates: list[Plate] = field(default_factory=list)  # those that compare the models
    own_plates: list[list[Plate]] = field(default_factory=list)  # by result

    @property
    def in_full(self) -> bool:
        cells = sum(result.summary["stimuli"].nunique() for result in self.results)
        return len(self.results) == 1 or (len(self.results) <= MOST_MODELS_IN_FULL and cells <= MOST_CELLS_IN_FULL)

    def merged(self, attribute: str) -> list[str]:
        return list(dict.fromkeys(line for result in self.results for line in getattr(result, attribute)))

    @property
    def side_tables(self) -> dict[str, pd.DataFrame]:
        names = dict.fromkeys(name for result in self.results for name in result.tables if name not in DRAWN_ELSEWHERE)
        tables = {
            name: stack(r.tables[name] for r in self.results if name in r.tables).drop_duplicates() for name in names
        }
        labels = self.results[0].labels
        return {
            TABLE_TITLES.get(name, name[:1].upper() + name[1:]): table.replace({"condition": labels}).dropna(
                axis=1, how="all"
            )
            for name, table in tables.items()
            if len(table)
        }

    @property
    def paper_sources(self) -> list[str]:
        return sorted(
            {source for r in self.results for source in r.tables.get("paper", pd.DataFrame()).get("source", [])}
        )


@dataclass
class Page:
    title: str
    sections: list[Section]
    models: dict[str, dict[str, Any]]  # provenance by name
    commands: list[str]
    differences: pd.DataFrame
    curves: Plate
    results: list[Result]  # those given, with what comes of comparing them

    @classmethod
    def of(cls, results: Sequence[Result], title: str | None = None) -> "Page":
        results = told_apart(results)
        by_analysis: dict[str, list[Result]] = {}
        for result in (shown := together(results)):
            by_analysis.setdefault(result.analysis, []).append(result)
        differences = compare(shown)
        sections = [
            _section(group, differences[differences["analysis"] == name]) for name, group in by_analysis.items()
        ]
        models = {result.model: result.provenance for result in results if "weights" in result.provenance}
        trainings = {name: record["training"] for name, record in models.items() if record["training"]}
        svgs = figures.curves_svg(trainings) if trainings else []
        curves = [
            Panel(name, f"{slug(name)}.svg", svg)
            for name, svg in zip(("Training loss", "Validation accuracy"), svgs, strict=False)
        ]
        commands = dict.fromkeys(result.provenance["command"] for result in results if result.provenance.get("command"))
        titles = [by_analysis[name][0].title for name in dict.fromkeys(result.analysis for result in results)]
        topics = ", ".join(titles) if len(titles) <= 3 else "Analyses"
        subject = (", ".join(models) or results[0].model) if len(models) <= 3 else f"{len(models)} models"
        caption = "Validation is on whole images."
        return cls(
            title or f"{topics}: {subject}",
            sections,
            models,
            list(commands),
            differences,
            Plate(caption, curves),
            shown,
        )

    def panels(self) -> list[Panel]:
        plates = [self.curves]
        for section in self.sections:
            plates += section.plates + [plate for own in section.own_plates for plate in own]
        return [panel for plate in plates for panel in plate.panels]

    def html(self) -> str:
        environment = jinja2.Environment(
            loader=jinja2.PackageLoader("probe.reporting"),
            autoescape=True,
            undefined=jinja2.StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.filters |= {
            "svg_uri": _svg_uri,
            "picture_uri": _picture_uri,
            "cell": _cell,
            "overlaid": viewer.overlaid,
        }
        render = partial(
            environment.get_template("page.html").render, page=self, most_rows=MOST_ROWS_UNFOLDED, viewer=viewer
        )
        browsable = [result for each in self.sections if each.own_plates for result in each.results if result.viewers]
        bare = render(views_of={})
        return render(views_of=viewer.views(browsable, viewer.PAGE_BYTES - len(bare.encode()))) if browsable else bare


def notebook_view(result: Result) -> str:
    """In a frame, so that the page's styles and the notebook's leave each other alone."""
    page = html.escape(Page.of([result]).html())
    return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="width:100%;height:720px;border:0"></iframe>'


def _section(results: list[Result], differences: pd.DataFrame) -> Section:
    section, name = Section(results, summary_tables(results), []), results[0].analysis
    if section.in_full:
        section.differences = difference_tables(differences, results[0].labels)
        shared = dict.fromkeys(chart for result in results for chart in result.charts if isinstance(chart, Dots))
        section.plates = _plates(name, [(chart, [r for r in results if chart in r.charts]) for chart in shared])
        for number, result in enumerate(results, start=1):
            own = [(chart, [result]) for chart in result.charts if not isinstance(chart, Dots)]
            section.own_plates.append(_plates(f"{name}-{number}", own))
    return section


def _plates(prefix: str, charts: Sequence[tuple[Chart, list[Result]]]) -> list[Plate]:
    plates: dict[str, Plate] = {}
    for number, (chart, results) in enumerate(charts, start=1):
        kind = type(chart).__name__
        panel = Panel(
            chart.title,
            f"{slug(f'{prefix}-{kind}-{number}-{chart.title}')}.svg",
            figures.chart_svg(chart, results),
        )
        plates.setdefault(chart.caption, Plate(chart.caption, [])).panels.append(panel)
    return list(plates.values())


def _svg_uri(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _picture_uri(pixels: Pixels) -> str:
    image, buffer = Image.fromarray(pixels), io.BytesIO()
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    image.save(buffer, "PNG")
    return "data:image/png;base64," + base64.b64encode(buffer.getvalue()).decode()


def _cell(value: Any, column: str) -> str:
    if isinstance(value, float) and pd.notna(value):
        return f"{value:.1%}" if column in SHARE_COLUMNS else f"{value:.4g}"
    return "" if pd.isna(value) else str(value)
