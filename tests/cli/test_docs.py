"""The manual's `python`, `sh` and `toml` blocks, run with a tiny model in place of CLIP."""

import re
import runpy
import shlex
import shutil
import sys
from pathlib import Path

import pytest

from probe.studies.plan import Plan
from tests.support import TINY_VIT

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
QUICKER = {"train": ["--steps", "2", "--trials", "8", "--overwrite"], "analyze": ["--trials", "4"]}


@pytest.mark.data
@pytest.mark.usefixtures("any_model_names_categories")
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_examples_run_and_links_lead_somewhere(page, run, checkpoint, data, monkeypatch):
    monkeypatch.setenv("PROBE_DATA", str(data))
    Path("data").symlink_to(data)
    shutil.copy(checkpoint, "ckpt.pt")
    shutil.copytree(ROOT / "analyses", "analyses")
    text, names = page.read_text().replace("clip-vit-b16", TINY_VIT).replace("steps=300", "steps=2"), {}
    for language, block in re.findall(r"(?ms)^```(\w+)\n(.*?)^```", text):
        if language == "python":
            exec(block, names)
        elif language == "toml":
            Path("s.toml").write_text(block)
            assert Plan.read(Path("s.toml")).searches
        elif language == "csv":
            Path("shown/answers.csv").write_text(block)
        elif language == "sh":
            for _, *arguments in (shlex.split(line, comments=True) for line in re.findall(r"(?m)^probe .*", block)):
                status, _, messages = run(*arguments, *QUICKER.get(arguments[0], []))
                assert status == 0, messages
    for target in re.findall(r"\]\((?!http)([^)#]+)", text):
        assert (page.parent / target).exists(), target


def test_the_worked_example_ends_on_the_whole_gap(checkpoint, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["", str(checkpoint)])
    names = runpy.run_path(ROOT / "analyses/worked_example.py")
    gap = names["model"].margins(names["mirrored"]).mean() - names["of_copies"]
    assert names["shift"] == pytest.approx(gap, abs=2e-3)  # the last block's class token is all that the head reads
    assert names["result"].finding in capsys.readouterr().out
    assert Path("reports/worked-example.html").exists()
