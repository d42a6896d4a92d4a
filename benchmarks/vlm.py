"""A vision-language model's answers to every wording, beside a loop over the library's `generate`."""

import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
from PIL import Image
lazy from transformers import AutoModelForImageTextToText, AutoProcessor

import probe
from benchmarks.bench import Bench, squiggles
from benchmarks.timing import Comparison, Reading, once
from probe.models.vlm.observer import MAX_TOKENS
from probe.observers.wordings import ways_of_asking
from probe.tasks import SAME_DIFFERENT

MODEL = "HuggingFaceTB/SmolVLM-256M-Instruct"
WAYS = ways_of_asking(SAME_DIFFERENT)


def vlm(bench: Bench) -> Iterator[Comparison]:
    count = bench.on(4, 64)
    yield Comparison(
        f"SmolVLM-256M, {len(WAYS)} ways of asking, one tile, fp32, {count} images",
        {"`generate` loop": partial(_generating, bench.device, count), "probe": partial(_asking, bench.device, count)},
        _agreement,
    )


def _generating(device: str, count: int) -> Reading:
    processor = AutoProcessor.from_pretrained(MODEL, do_image_splitting=False)
    network = AutoModelForImageTextToText.from_pretrained(MODEL, dtype=torch.float32).to(device)

    def reply(picture, question: str) -> str:
        content = [{"type": "image", "image": Image.fromarray(picture)}, {"type": "text", "text": question}]
        options = {"add_generation_prompt": True, "tokenize": True, "return_dict": True, "return_tensors": "pt"}
        inputs = processor.apply_chat_template([{"role": "user", "content": content}], **options).to(device)
        tokens = network.generate(**inputs, do_sample=False, max_new_tokens=MAX_TOKENS)
        return processor.decode(tokens[0, inputs["input_ids"].shape[1] :], skip_special_tokens=True).strip()

    pictures = squiggles(count).images()
    reply(pictures[0], WAYS[0].text)
    return _timed(lambda: [reply(picture, way.text) for way in WAYS for picture in pictures], count)


def _asking(device: str, count: int) -> Reading:
    observer, stimuli = probe.load(f"vlm:{MODEL}", device=device, precision="fp32", cache=False), squiggles(count)
    observer.answer(stimuli.sample(1))
    return _timed(lambda: [text for way in observer.answer(stimuli).readings.values() for text in way.texts], count)


def _timed(work: Callable[[], list[str]], count: int) -> Reading:
    """With the processor's time too, which other work on the machine changes less."""
    started = time.process_time()
    reading = once(work, count)
    spent = time.process_time() - started
    return reading._replace(answer=(reading.answer, spent), remark=f"{spent:.1f} CPU seconds")


def _agreement(theirs: tuple[list[str], float], ours: tuple[list[str], float]) -> str:
    equal = sum(first == second for first, second in zip(theirs[0], ours[0], strict=True))
    return f"{ours[1]:.1f} CPU seconds; {equal} of {len(ours[0])} replies are the same"
