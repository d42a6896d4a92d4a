"""Two folders are compared by what they hold, not by what their files are called."""

from pathlib import Path

from PIL import Image

import probe
from probe import analyses


def test_folders_with_the_same_names_are_paired_only_if_they_hold_the_same_pictures():
    task = probe.Task("shade", "Which shade is it?", ["dark", "light"])

    def result(parent, shades):
        for choice, shade in zip(task.choices, shades, strict=True):
            Path(parent, "set", choice).mkdir(parents=True)
            Image.new("L", (8, 8), shade).save(Path(parent, "set", choice, "0.png"))
        return analyses.generalization(probe.Rule(lambda _: "dark", task, parent), f"{parent}/set")

    first = result("first", (0, 200))
    assert len(analyses.compare([first, result("copy", (0, 200))]))
    other = analyses.compare([first, result("other", (10, 210))])
    assert other.empty
    assert "other pictures" in other.attrs["unpaired"][0]
