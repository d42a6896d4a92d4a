import re
from dataclasses import replace

import numpy as np
import pytest

import probe
from probe import analyses
from probe.reporting import viewer
from tests.analyses.circuits import PATCH, SIDE, comparing_vit, squares


@pytest.fixture(scope="module")
def result(tmp_path_factory):
    model = comparing_vit()
    model.name = "</script><b>x"
    return analyses.attention(model, squares(tmp_path_factory.mktemp("planted") / "squares"), trials=8)


def patches_with_ink(picture):
    return np.argwhere(picture[PATCH // 2 :: PATCH, PATCH // 2 :: PATCH, 2] < 255).tolist()


@pytest.mark.browser
def test_pointing_at_one_object_shows_the_planted_head_on_the_other(result, browser):
    page, complaints = browser.new_page(), []
    page.on("console", lambda message: complaints.append(message.text))
    page.on("pageerror", lambda error: complaints.append(error))
    page.goto(probe.report(result, "r.html").absolute().as_uri())
    page.get_by_label("Stimulus").first.select_option(index=1)
    assert [page.locator("select").nth(n).input_value() for n in (1, 2)] == ["1", "2"]

    canvas, (here, there) = page.locator("canvas"), patches_with_ink(result.arrays["viewer_0_pictures"][1])
    y, x = (np.array(here) + 0.5) * canvas.bounding_box()["width"] * PATCH / SIDE
    canvas.hover(position={"x": x, "y": y})
    page.get_by_text(f"From row {here[0]}, column {here[1]}. The darkest patch gets 100.0%.").wait_for()
    red_at = "(canvas, [y, x]) => canvas.getContext('2d').getImageData((x + .5) * 168, (y + .5) * 168, 1, 1).data[0]"
    own = result.arrays["viewer_0_pictures"][1][PATCH // 2 :: PATCH, PATCH // 2 :: PATCH, 0]
    assert canvas.evaluate(red_at, here) == own[*here]
    assert canvas.evaluate(red_at, there) == pytest.approx(0.8 * 230 + 0.2 * own[*there], abs=2)

    page.get_by_label("Head").first.select_option("0")
    page.get_by_text(re.compile(r"darkest patch gets \d\.\d%")).wait_for()
    assert [text for text in complaints if "willReadFrequently" not in str(text)] == []
    assert page.locator("b").count() == 0


@pytest.mark.browser
def test_without_scripts_the_page_shows_still_pictures(result, browser):
    page = browser.new_page(java_script_enabled=False)
    page.goto(probe.report(result, "r.html").absolute().as_uri())
    assert not page.locator(".viewer").is_visible()
    assert page.locator(".gallery img:visible").count() == 8


def test_viewers_share_a_fixed_room_in_the_page(result, monkeypatch):
    results = [result, replace(result, model="other")]
    assert [len(each) for each in viewer.views(results, 3.5 * viewer.PICTURE_BYTES).values()] == [2, 1]
    monkeypatch.setattr(viewer, "PAGE_BYTES", probe.report(results, "r.html").stat().st_size / 2)
    assert "does not fit in the page" in probe.report(results, "r.html").read_text()


def test_an_overlay_tints_by_sign_and_leaves_zero_alone():
    picture = viewer.overlaid(np.full((4, 4, 3), 255, np.uint8), np.array([[2.0, 0], [0, -1]]))
    assert (picture[:2, 2:] == 255).all()
    assert picture[0, 0, 0] > picture[0, 0, 2]
    assert picture[3, 3, 0] < picture[3, 3, 2]
