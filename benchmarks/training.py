"""Fine-tuning on SQU: its rate, with random weights, and the time that pretrained CLIP takes to learn."""

from collections.abc import Callable, Iterator
from functools import partial

import torch
import torch.nn.functional as F

import probe
from benchmarks.bench import MODELS, VIT, Bench, squiggles
from benchmarks.timing import Comparison, Reading, at_its_best, once, steady
from probe.models.running.inputs import prepare
from probe.training.batches import Feed
from probe.training.distributed import Team
from probe.training.recipe import make_recipe
from probe.training.step import Learner, fitting_micro_batch

GOAL, STEPS_BETWEEN_CHECKS, MOST_STEPS, VALIDATION_TRIALS = 0.98, 50, 800, 400
RATE, HEAD_RATE, WARM_UP = 1e-5, 1e-3, 15


def training(bench: Bench) -> Iterator[Comparison]:
    for architecture in MODELS:
        cases = {
            "fp32 loop": partial(_loop, bench, architecture, (bench.on(16, 128),), tuned=False),
            "tuned loop": partial(_loop, bench, architecture, bench.on((8, 32), (32, 128, 256)), tuned=True),
        }
        for size in bench.on((32,), (32, 256)):
            cases[f"probe, batch {size}"] = partial(_ours, bench, architecture, size)
        if bench.device == "cuda" and architecture == VIT:
            cases["tuned loop, compiled"] = partial(_loop, bench, architecture, (256,), tuned=True, compiled=True)
            cases["probe, compiled"] = partial(_ours, bench, architecture, 256, compiled=True)
        yield Comparison(f"Training, {architecture}", cases)


def train(bench: Bench) -> Iterator[Comparison]:
    """Whole commands, with their loading, validation and checkpoint."""
    for architecture in MODELS:
        cases = {f"{steps} steps": partial(bench.train, architecture, steps) for steps in bench.on((4, 40), (40, 4000))}
        yield Comparison(f"`probe train`, {architecture}", cases)


def learning(bench: Bench) -> Iterator[Comparison]:
    cases = {"probe": partial(_to_the_goal, bench, _our_step), "tuned loop": partial(_to_the_goal, bench, _loop_step)}
    yield Comparison(f"Time to {GOAL:.0%} on whole images, {VIT}", cases)


def _ours(bench: Bench, architecture: str, batch_size: int, compiled: bool = False) -> Reading:
    """The fast recipe's steps, with the making of their stimuli."""
    step = _our_step(_with_head(f"random-{MODELS[architecture]}", bench), batch_size, compiled)
    steps, warm_up = bench.on((3, 1), (200, 400))
    return steady(partial(_repeat, step, steps), steps * batch_size, partial(_repeat, step, warm_up))


def _loop(bench: Bench, architecture: str, sizes: tuple[int, ...], tuned: bool, compiled: bool = False) -> Reading:
    """On whole images that are already on the device. Tuned, it has bf16 autocast, channels last and fused AdamW."""
    model = _with_head(f"random-{MODELS[architecture]}", bench)
    layout = torch.channels_last if tuned else torch.contiguous_format
    network = torch.nn.Sequential(model.backbone, model.head).to(memory_format=layout).train()
    optimizer = torch.optim.AdamW(network.parameters(), RATE, fused=tuned or None)
    forward = torch.compile(network) if compiled else network

    def step(images: torch.Tensor) -> None:
        with torch.autocast(bench.device, torch.bfloat16, enabled=tuned):
            loss = F.cross_entropy(forward(images), torch.arange(len(images), device=bench.device) % 2)
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()

    def case(size: int) -> Reading:
        images = prepare(torch.from_numpy(squiggles(size).images()), model.preprocessing)
        images, steps = images.to(bench.device).contiguous(memory_format=layout), bench.on(1, 20)
        return steady(partial(_repeat, lambda _: step(images), steps), steps * size)

    return at_its_best(case, sizes)


def _to_the_goal(bench: Bench, make_step: Callable) -> Reading:
    """Both ways get the same batches and settings, at a constant rate after the warm-up. Checks are not timed."""
    model = _with_head(MODELS[VIT], bench)
    for weights in model.head.parameters():
        torch.nn.init.zeros_(weights)
    step, seconds = make_step(model), 0.0
    validation = probe.stimuli.load("SQU").split("val").sample(VALIDATION_TRIALS)
    for done in range(STEPS_BETWEEN_CHECKS, MOST_STEPS + 1, STEPS_BETWEEN_CHECKS):
        numbers = range(done - STEPS_BETWEEN_CHECKS, done)
        seconds += once(lambda numbers=numbers: [step(min(1, (n + 1) / WARM_UP)) for n in numbers]).seconds
        accuracy = ((model.margins(validation) > 0) == validation.trials["label"]).mean()
        if accuracy >= GOAL:
            break
    return Reading(seconds, remark=f"{accuracy:.1%} after {done} steps")


def _our_step(model: probe.Model, batch_size: int = 32, compiled: bool = False) -> Callable[[float], object]:
    recipe = make_recipe(batch_size=batch_size, learning_rate=RATE, drop_blank_patches=bool(model.patch_size))
    feed = Feed(probe.stimuli.load("SQU").split("train"), model, recipe, seed=0)
    micro_batch, batches = fitting_micro_batch(model, recipe, next(feed.batches(0))), feed.batches(0)
    learner = Learner(model, recipe, Team(model.runtime), micro_batch, compiled)
    return lambda factor: learner.step(next(batches), factor)


def _loop_step(model: probe.Model) -> Callable[[float], None]:
    recipe, rates = make_recipe(drop_blank_patches=False), (RATE, HEAD_RATE)
    batches = Feed(probe.stimuli.load("SQU").split("train"), model, recipe, seed=0).batches(0)
    network = torch.nn.Sequential(model.backbone, model.head).train()
    optimizer = torch.optim.AdamW([{"params": part.parameters()} for part in network], fused=True)

    def step(factor: float) -> None:
        labels, (pictures,) = next(batches)
        for group, rate in zip(optimizer.param_groups, rates, strict=True):
            group["lr"] = rate * factor
        with torch.autocast(labels.device.type, torch.bfloat16):
            loss = F.cross_entropy(network(prepare(pictures, model.preprocessing)), labels)
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1)
        optimizer.step()
        optimizer.zero_grad()

    return step


def _with_head(name: str, bench: Bench) -> probe.Model:
    model = probe.load(name, device=bench.device, cache=False)
    width = model.architecture.outputs or model.backbone.num_features
    model.head = torch.nn.Linear(width, 2, device=bench.device)
    return model


def _repeat(step: Callable[[float], object], times: int) -> None:
    for _ in range(times):
        step(1)
