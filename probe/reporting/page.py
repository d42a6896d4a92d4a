"""Assembles the HTML page. All text passes through the templates' escaping."""

import base64
import html
import io
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from itertools import count
from typing import NamedTuple

import jinja2
import pandas as pd
from PIL import Image

from probe.analyses.charts import Chart, Dots
from probe.analyses.result import Result
from probe.files import slug
from probe.metrics import Metric
from probe.reporting import figures, panels, viewer
from probe.reporting.observers import Observed
from probe.reporting.plain_table import leading_tables, listed_tables
from probe.reporting.style import WIDTH
from probe.reporting.summary_table import SummaryTable, difference_tables, summary_tables
from probe.stimuli.pictures.pixels import Pixels
from probe.tasks import SAME_DIFFERENT, Task

# Beyond this many models, or models × sets, a section shows only their findings and their common table.
MOST_MODELS_IN_FULL, MOST_CELLS_IN_FULL = 8, 64
MOST_NAMED_IN_TITLE = 3
PICTURE_SIDE = 224


class Panel(NamedTuple):
    title: str
    file: str
    svg: bytes
    is_wide: bool = False


class Plate(NamedTuple):
    """Panels of one kind, under one caption."""

    caption: str
    panels: list[Panel]


@dataclass
class Section:
    """All the results of one analysis, or one that stands alone."""

    results: list[Result]
    tables: list[SummaryTable]
    differences: list[SummaryTable]
    unpaired: list[str] = field(default_factory=list)  # why some models have no differences
    plates: list[Plate] = field(default_factory=list)  # those that compare the models
    own_plates: list[list[Plate]] = field(default_factory=list)  # by result

    @property
    def in_full(self) -> bool:
        cells = sum(result.summary["stimuli"].nunique() for result in self.results)
        return len(self.results) == 1 or (len(self.results) <= MOST_MODELS_IN_FULL and cells <= MOST_CELLS_IN_FULL)

    @property
    def has_numbers(self) -> bool:
        """A study has them only in its tables and charts."""
        return any(len(result.summary) or result.tables or result.charts for result in self.results)

    def merged(self, attribute: str) -> list[str]:
        return list(dict.fromkeys(line for result in self.results for line in getattr(result, attribute)))

    @property
    def tasks(self) -> list[Task]:
        """None if all have the usual one, which goes without saying."""
        tasks = list(dict.fromkeys(result.task for result in self.results if len(result.summary)))
        return [] if tasks == [SAME_DIFFERENT] else tasks

    @property
    def definitions(self) -> list[tuple[str, Metric]]:
        """With each metric's name in the summary."""
        described = (pair for result in self.results for pair in result.metrics.items())
        return list(dict.fromkeys((name, metric) for name, metric in described if metric.definition))

    @property
    def citations(self) -> list[str]:
        """Where the published values come from."""
        by_caption: dict[str, set[str]] = {}
        for result in self.results:
            for name, table in result.tables_with_role("published").items():
                caption = result.style(name).caption or "Paper: {sources}."
                by_caption.setdefault(caption, set()).update(map(str, table.get("source", [name])))
        return [caption.replace("{sources}", ", ".join(sorted(sources))) for caption, sources in by_caption.items()]


@dataclass
class Page:
    title: str
    sections: list[Section]
    observers: list[Observed]
    commands: list[str]
    versions: list[dict[str, str]]
    differences: pd.DataFrame
    curves: Plate
    results: list[Result]  # those that are shown

    @classmethod
    def of(
        cls,
        given: Sequence[Result],
        shown: list[Result],
        differences: pd.DataFrame,
        title: str | None,
        unpaired: Mapping[str, list[str]],
    ) -> Page:
        """`shown` are the `given` results, with what came of comparing them. The provenance is that of the given.

        `unpaired` says, by analysis, why some models have no differences.
        """
        by_analysis: dict[str, list[Result]] = {}
        for result in shown:
            by_analysis.setdefault(result.analysis, []).append(result)
        sections = []
        for name, group in by_analysis.items():
            if group[0].stands_alone:
                sections += [_section(f"{name}-{number}", [each]) for number, each in enumerate(group, start=1)]
            else:
                own = differences[differences["analysis"] == name]
                sections.append(_section(name, group, difference_tables(own, group), unpaired.get(name, [])))
        sections.sort(key=lambda section: not section.has_numbers)  # suites that did not apply go last
        by_observer = {result.model: result for result in given if result.has_observer}
        observers = [Observed.of(result) for result in by_observer.values()]
        topics = [by_analysis[name][0].title for name in dict.fromkeys(result.analysis for result in given)]
        runs = [result.run_facts for result in given]
        return cls(
            title=title or _title(topics, list(by_observer) or [given[0].model]),
            sections=sections,
            observers=observers,
            commands=list(dict.fromkeys(run["command"] for run in runs if run.get("command"))),
            versions=[run["versions"] for run in runs if "versions" in run],
            differences=differences,
            curves=_training_curves(observers),
            results=shown,
        )

    def panels(self) -> list[Panel]:
        plates = [self.curves]
        for section in self.sections:
            plates += section.plates + [plate for own in section.own_plates for plate in own]
        return [panel for plate in plates for panel in plate.panels]

    @cached_property
    def pictures(self) -> dict[tuple[Result, str], dict[str, Pixels]]:
        """Those that galleries name: by result and the gallery's array, and then by the file that each is saved in."""
        numbers, pictures = count(1), {}
        for result in (result for section in self.sections if section.in_full for result in section.results):
            for gallery in result.galleries:
                files = [f"pictures/{next(numbers)}-{slug(name)}.png" for name in gallery.names]
                pictures[result, gallery.array] = dict(zip(files, result.arrays[gallery.array], strict=False))
        return pictures

    def html(self, folder: str | None = None) -> str:
        """`folder` is the name of the one beside the page, if there is any."""
        render = partial(_template().render, page=self, viewer=viewer, folder=folder)
        browsable = [result for each in self.sections if each.own_plates for result in each.results if result.viewers]
        bare = render(views_of={})
        return render(views_of=viewer.views(browsable, viewer.PAGE_BYTES - len(bare.encode()))) if browsable else bare

    def framed_html(self) -> str:
        """For a notebook, so that its styles and the page's leave each other alone."""
        page = html.escape(self.html())
        return f'<iframe srcdoc="{page}" sandbox="allow-scripts" style="width:100%;height:720px;border:0"></iframe>'


@cache
def _template() -> jinja2.Template:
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
        "leading_tables": leading_tables,
        "listed_tables": listed_tables,
        "overlaid": viewer.overlaid,
    }
    return environment.get_template("page.html")


def _title(topics: Sequence[str], names: Sequence[str]) -> str:
    topic = ", ".join(topics) if len(topics) <= MOST_NAMED_IN_TITLE else "Analyses"
    subject = ", ".join(names) if len(names) <= MOST_NAMED_IN_TITLE else f"{len(names)} models"
    return f"{topic}: {subject}"


def _training_curves(observers: Sequence[Observed]) -> Plate:
    trainings = {each.name: each.training for each in observers if each.training and not each.ablation}
    svgs = figures.curves_svg(trainings) if trainings else {}
    curves = [Panel(name, f"{slug(name)}.svg", svg) for name, svg in svgs.items()]
    return Plate("Validation is on whole images.", curves)


def _section(
    name: str, results: list[Result], differences: Sequence[SummaryTable] = (), unpaired: Sequence[str] = ()
) -> Section:
    section = Section(results, summary_tables(results), [])
    if section.in_full:
        section.differences, section.unpaired = list(differences), list(unpaired)
        section.plates = _plates(name, _shared_charts(results))
        for number, result in enumerate(results, start=1):
            own = [(chart, [result]) for chart in result.charts if not isinstance(chart, Dots)]
            section.own_plates.append(_plates(f"{name}-{number}", own))
    return section


def _shared_charts(results: Sequence[Result]) -> list[tuple[Chart, list[Result]]]:
    """Results of one task are drawn together in the `Dots` that they have in common."""
    shared: dict[tuple[Chart, Task], list[Result]] = {}
    for result in results:
        for chart in dict.fromkeys(chart for chart in result.charts if isinstance(chart, Dots)):
            shared.setdefault((chart, result.task), []).append(result)
    return [(chart, group) for (chart, _), group in shared.items()]


def _plates(prefix: str, charts: Sequence[tuple[Chart, list[Result]]]) -> list[Plate]:
    plates: dict[str, Plate] = {}
    for number, (chart, results) in enumerate(charts, start=1):
        kind = type(chart).__name__
        panel = Panel(
            chart.title,
            f"{slug(f'{prefix}-{kind}-{number}-{chart.title}')}.svg",
            figures.chart_svg(chart, results),
            is_wide=panels.width(chart) > 1.25 * WIDTH,
        )
        plates.setdefault(chart.caption, Plate(chart.caption, [])).panels.append(panel)
    return list(plates.values())


def _svg_uri(svg: bytes) -> str:
    return "data:image/svg+xml;base64," + base64.b64encode(svg).decode()


def _picture_uri(pixels: Pixels) -> str:
    image = Image.fromarray(pixels)
    image.thumbnail((PICTURE_SIDE, PICTURE_SIDE))
    return "data:image/png;base64," + base64.b64encode(as_png(image)).decode()


def as_png(image: Image.Image) -> bytes:
    buffer = io.BytesIO()
    image.save(buffer, "PNG")
    return buffer.getvalue()
