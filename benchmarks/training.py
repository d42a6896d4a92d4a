"""Fine-tuning CLIP ViT-B/16 on SQU. Weights are random, which costs the same and needs no download."""

import timm
import torch
import torch.nn.functional as F

import probe
from benchmarks.timing import rate
from probe.models.inputs import prepare
from probe.models.names import MODELS
from probe.training.feed import Feed
from probe.training.learner import Learner, fitting_micro_batch
from probe.training.recipe import make_recipe
from probe.training.team import Team

MODEL = "clip-vit-b16"


def ours(device: str, batch: int, compiled: bool = False) -> float:
    """The fast recipe's steps, with the making of their stimuli."""
    model = probe.load(f"random-{MODEL}", device=device)
    model.head = torch.nn.Linear(512, 2, device=device)
    recipe = make_recipe("fast", batch_size=batch, learning_rate=1e-5)
    batches = Feed(probe.stimuli.load("SQU").split("train"), model, recipe, seed=0).batches(0)
    learner = Learner(model, recipe, Team(model.runtime), fitting_micro_batch(model, recipe, next(batches)), compiled)
    steps = (1, 5) if device == "cpu" else (400, 200)
    return rate(lambda: learner.step(next(batches), 1), batch, *steps)


def tuned_loop(device: str, batch: int, compiled: bool = False) -> float:
    """bf16 autocast and fused AdamW on whole images, which are already on the device."""
    network = timm.create_model(MODELS[MODEL].timm_name, num_classes=2).to(device)
    optimizer = torch.optim.AdamW(network.parameters(), 1e-5, fused=True)
    forward = torch.compile(network) if compiled else network
    stimuli = probe.stimuli.load("SQU", objects=64).sample(batch)
    preprocessing = probe.Preprocessing((0.5,) * 3, (0.5,) * 3)
    images = prepare(torch.from_numpy(stimuli.images()), preprocessing).to(device)
    labels = torch.tensor(stimuli.trials["label"].to_numpy(), device=device)

    def step() -> None:
        with torch.autocast(device, torch.bfloat16):
            loss = F.cross_entropy(forward(images), labels)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    return rate(step, batch, *((1, 1) if device == "cpu" else (10, 20)))
