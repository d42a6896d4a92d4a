"""Draws the pictures of docs/stimuli.md and docs/photorealistic.md. ALPH needs its download, or PROBE_DATA."""

from pathlib import Path

from PIL import Image

import probe
from probe.stimuli.sources.puebla import FIGURES
from probe.stimuli.sources.shapes import DISSOCIATIONS

PLATES = {
    "sets": (3, ["SQU", "ALPH", "SHA", "NOISE", "LEPORI", "RMTS"]),
    "endings": (4, ["SHA-G", "SHA-M", "SQU-flipped", "SQU-aligned"]),
    "dissociation": (4, [f"dissociation-{shared}" for shared in DISSOCIATIONS]),
    "puebla": (4, list(FIGURES)),
}

for plate, (columns, names) in PLATES.items():
    sheets = [probe.stimuli.contact_sheet(probe.stimuli.load(name, trials=8), 2, 1, 420 // columns) for name in names]
    width, height = sheets[0].width + 8, sheets[0].height + 8
    picture = Image.new("RGB", (columns * width, -(-len(sheets) // columns) * height), "white")
    for number, sheet in enumerate(sheets):
        picture.paste(sheet, (number % columns * width, number // columns * height))
    picture.save(Path(__file__).parent / "images" / f"{plate}.png", optimize=True)

scenes = probe.stimuli.contact_sheet(probe.stimuli.load("photorealistic", trials=32), 8, 2, 224)
scenes.save(Path(__file__).parent / "images" / "photorealistic.webp", quality=92)
