"""What the groups of benchmarks share: the device, a scratch folder, stimuli and tuned models."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

import probe
from benchmarks.timing import Comparison, Reading, command

VIT, RESNET = "ViT-B/16", "ResNet-50"
MODELS = {VIT: "clip-vit-b16", RESNET: "imagenet-rn50"}


@dataclass(frozen=True)
class Bench:
    device: str
    folder: Path
    given: dict[str, Path]  # tuned checkpoints, by architecture

    def on(self, cpu, gpu):
        return cpu if self.device == "cpu" else gpu

    def demo(self) -> Reading:
        reading = command(self.folder, "demo", "--device", self.device, cache=self.folder / "demo-cache")
        return reading._replace(remark=next(line.strip() for line in reading.answer.splitlines() if "SQU:" in line))

    def train(self, architecture: str, steps: int, stimuli: str = "SQU") -> Reading:
        settings = "--model", MODELS[architecture], "--stimuli", stimuli, "--steps", steps, "--device", self.device
        out = "--out", f"{MODELS[architecture]}.pt", "--overwrite"
        return command(self.folder, "train", *settings, *out, items=32 * steps)

    def checkpoint(self, architecture: str) -> Path:
        """A model with real decisions, since the share of close calls costs time. It is trained if need be."""
        made = self.folder / ("checkpoints/demo.pt" if architecture == VIT else f"{MODELS[architecture]}.pt")
        if not (path := self.given.get(architecture, made)).exists():
            self.demo() if architecture == VIT else self.train(architecture, steps=100, stimuli="SHA")
        return path


def laid_out(group: Callable[[Bench], Iterator[Comparison]], bench: Bench) -> list[Comparison]:
    return list(group(bench))


def squiggles(count: int) -> probe.stimuli.StimulusSet:
    """Of objects that no model here was trained on."""
    return probe.stimuli.load("SQU", objects=min(max(count, 8), 512), seed=1).sample(count)
