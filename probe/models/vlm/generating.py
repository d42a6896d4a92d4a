"""The way to ask that suits any image-text model: the library's own `generate`, led along each answer."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from functools import wraps
from typing import Any

import torch
from torch import Tensor

from probe.models.vlm.spellings import Spellings, Tokens

GREEDY = {"do_sample": False, "num_beams": 1, "repetition_penalty": 1.0, "no_repeat_ngram_size": 0}


def said(network: Any, inputs: Mapping[str, Any], max_tokens: int) -> list[list[int]]:
    output = _generate(network, inputs, max_tokens)
    return output.sequences[:, -len(output.logits) :].tolist()


def of_steps(network: Any, inputs: Mapping[str, Any], spellings: Spellings, stems: Sequence[Tokens]) -> Tensor:
    """[pictures, steps]: the log-probability of each step from these stems or their starts, and NaN for the others."""
    found = torch.full((len(inputs["input_ids"]), len(spellings.steps)), torch.nan, device=inputs["input_ids"].device)
    for stem in stems:
        logits = _generate(network, inputs, len(stem) + 1, logits_processor=[_leading_along(stem)]).logits
        logs = {stem[:end]: each.float().log_softmax(dim=-1) for end, each in enumerate(logits)}
        for place, step in enumerate(spellings.steps):
            if step[:-1] in logs:
                found[:, place] = logs[step[:-1]][:, step[-1]]
    return found


def _generate(network: Any, inputs: Mapping[str, Any], count: int, **options: Any) -> Any:
    options |= {"max_new_tokens": count, "output_logits": True, "return_dict_in_generate": True}
    return network.generate(**inputs, **GREEDY, **options)


def _leading_along(stem: Tokens) -> Callable[[Tensor, Tensor], Tensor]:
    coming = iter(stem)

    def only_the_next(_: Tensor, scores: Tensor) -> Tensor:
        forced = torch.full_like(scores, -torch.inf)
        forced[:, next(coming, 0)] = 0
        return forced

    return only_the_next


@contextmanager
def encoding_once(network: Any) -> Iterator[None]:
    """Inside this block, the vision encoder gives its earlier output for pictures that it has had."""
    owner, name = network.base_model, "get_image_features"
    if not hasattr(owner, name):
        owner, name = network.get_encoder(modality="image"), "forward"
    with ExitStack() as stack:
        if owner not in (network, network.base_model) or name != "forward":  # or it has no encoder of its own
            stack.callback(delattr, owner, name)
            setattr(owner, name, _remembering(getattr(owner, name)))
        yield


def _remembering(encode: Callable[..., Any]) -> Callable[..., Any]:
    known: list[tuple[list[Tensor], Any]] = []

    @wraps(encode)  # `generate` reads its signature
    def remembered(*args: Any, **options: Any) -> Any:
        given = [each for each in (*args, *options.values()) if isinstance(each, Tensor)]
        for earlier, output in known:
            if given and len(given) == len(earlier) and all(map(torch.equal, given, earlier, strict=True)):
                return copy.copy(output)  # models assign to its fields
        known.append((given, encode(*args, **options)))
        return copy.copy(known[-1][1])

    return remembered
