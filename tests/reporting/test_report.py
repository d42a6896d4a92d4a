import csv
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import probe
from probe import analyses
from tests.support import observer

NASTY = "=1+1<b>x$_$"


@pytest.fixture(scope="module")
def results(checkpoint, objects_folder, tmp_path_factory):
    folder = Path(shutil.copytree(objects_folder, tmp_path_factory.mktemp("named") / NASTY))
    for file in list(folder.iterdir()):
        file.rename(folder / f"@{file.name}")
    models = [probe.load(checkpoint, name="<script>alert(1)</script>"), observer(np.fliplr)]
    return analyses.run(models, "generalization,reflection", folder, trials=24)


def test_the_folder_holds_the_tables_figures_and_provenance(results):
    probe.report(results, "deep/r.html")
    summary = pd.read_csv("deep/r/summary.csv")
    own = [value for result in results for value in result.summary["value"]]
    assert summary["value"][: len(own)].tolist() == pytest.approx(own)
    assert summary["metric"][len(own) :].str.match("kappa|js_").all()
    assert len(list(Path("deep/r/results").glob("*/trials.csv"))) == 6
    assert len(list(Path("deep/r/figures").glob("*.svg"))) == 13
    assert results[0].provenance["weights"] in Path("deep/r/provenance.json").read_text()


def test_users_text_stays_text_in_a_spreadsheet_and_reads_back(results):
    probe.report(results, "r.html")
    for path in Path("r").rglob("*.csv"):
        assert not [cell for row in csv.reader(path.read_text().splitlines()) for cell in row if cell[:1] in ("=", "@")]
    loaded = probe.Result.load(next(Path("r/results").glob("1-*")))
    assert set(loaded.trials["stimuli"]) == {NASTY}
    assert loaded.trials["object_a"].equals(results[0].trials["object_a"])


def test_a_new_report_replaces_only_the_old_ones_files(results):
    probe.report(results, "r.html")
    Path("r/figures/mine.svg").write_text("mine")
    probe.report(results[:1], "r.html")
    assert len(list(Path("r/results").iterdir())) == 1
    assert Path("r/figures/mine.svg").read_text() == "mine"


def test_a_folder_of_other_files_is_left_alone(results):
    Path("data").mkdir()
    Path("data/summary.csv").write_text("mine")
    with pytest.raises(probe.ProbeError, match="holds other files"):
        probe.report(results, "data.html")
    assert Path("data/summary.csv").read_text() == "mine"


@pytest.mark.browser
@pytest.mark.parametrize("width", [1280, 360])
def test_the_page_in_chromium(results, browser, width):
    address = probe.report(results, "r.html").absolute().as_uri()
    shutil.rmtree("r")
    page, requests, complaints = browser.new_page(viewport={"width": width, "height": 800}), [], []
    page.on("request", lambda request: requests.append(request.url))
    page.on("console", lambda message: complaints.append(message.text))
    page.goto(address)

    assert [url for url in requests if not url.startswith("data:")] == [address]
    assert complaints == []
    assert page.evaluate("document.documentElement.scrollWidth") <= width
    assert page.evaluate("document.images.length > 20 && [...document.images].every(i => i.naturalWidth > 0 && i.alt)")
    assert page.locator("script, b").count() == 0
    assert page.locator(".finding").all_inner_texts()[:4] == [result.finding for result in results]
    assert NASTY in results[0].finding
    assert "torch" in page.locator("#reproduce").inner_text()

    page.emulate_media(media="print")
    page.set_viewport_size({"width": 672, "height": 800})  # A4 less its margins
    assert page.evaluate("document.documentElement.scrollWidth") <= 672
    assert page.pdf().startswith(b"%PDF")
