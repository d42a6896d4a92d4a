"""A report on many classes stays legible."""

from pathlib import Path

import probe
from probe import analyses
from tests.classes import draw_classes


def test_a_matrix_of_16_classes_can_be_read_and_suites_that_do_not_apply_come_last():
    stimuli = probe.stimuli.load(draw_classes("set", list("abcdefghijklmnop"), count=3), task="classify")
    results = analyses.run(probe.Rule(lambda picture: "a", task=stimuli.task), "all", stimuli)
    probe.report(results, "r.html")
    page = Path("r.html").read_text()
    assert page.index("<h2>Generalization") < page.index("<h2>Alignment")
    assert page.count('class="wide"') == 1
    [scored] = [result for result in results if result.analysis == "generalization"]
    assert min(text.get_size() for axes in scored.plot().axes for text in axes.texts) > 7
