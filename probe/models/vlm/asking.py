"""Puts every wording to a batch of pictures, the fast way if this model allows it."""

from collections.abc import Sequence
from functools import cached_property
from itertools import takewhile
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from probe.arrays import Float32
from probe.errors import ProbeError
from probe.models.running.runtime import is_out_of_memory
from probe.models.vlm import generating
from probe.models.vlm.checkpoint import Checkpoint
from probe.models.vlm.shared_prefix import SharedPrefix, end_tokens
from probe.models.vlm.spellings import Spellings
from probe.observers.wordings import Way
from probe.stimuli.pictures.pixels import Pixels

TOLERANCE = 1e-3  # of a log-probability in fp32

type Raw = list[tuple[Tensor, list[list[int]]]]  # by way: its steps' log-probabilities, and the tokens that were said


class Heard(NamedTuple):
    """Of one picture."""

    logs: Float32  # [ways, choices]: the log-probability of each answer
    texts: list[str]  # by way


class Asking:
    """For pictures of one size. Its first batch must be in fp32, and settles whether the prefix can be shared."""

    def __init__(self, checkpoint: Checkpoint, ways: Sequence[Way], max_tokens: int, shape: tuple[int, ...]) -> None:
        self.checkpoint, self.ways, self.max_tokens = checkpoint, ways, max_tokens
        self.blank = np.zeros((1, *shape), np.uint8)
        self.shares_prefix: bool | None = None

    @cached_property
    def spellings(self) -> list[Spellings]:
        tokenizer = self.checkpoint.processor.tokenizer
        return [Spellings(tokenizer, self.checkpoint.prompt(way.text), way.words) for way in self.ways]

    @cached_property
    def prompts(self) -> list[list[int]]:
        return [self.checkpoint.inputs(self.blank, way.text)["input_ids"][0].tolist() for way in self.ways]

    def __call__(self, pictures: Pixels) -> list[Heard]:
        with generating.encoding_once(self.checkpoint.network):
            raw = self._by_sharing(pictures) or self._by_generating(pictures)
        steps = [each.cpu().double().numpy() for each, _ in raw]
        logs = np.stack([tree.log_probabilities(each) for tree, each in zip(self.spellings, steps, strict=True)], 1)
        texts = [[self._text(said[row]) for _, said in raw] for row in range(len(pictures))]
        return list(map(Heard, logs.astype(np.float32), texts, strict=True))

    def _by_sharing(self, pictures: Pixels) -> Raw | None:
        if self.shares_prefix is False:
            return None
        network, inputs = self.checkpoint.network, self.checkpoint.inputs(pictures, self.ways[-1].text)
        try:
            prefix = SharedPrefix(network, inputs, self.prompts)
            raw = [prefix.ask(*each, self.max_tokens) for each in zip(self.prompts, self.spellings, strict=True)]
        except Exception as error:  # a model that takes no such mask, positions or cache fails in a way of its own
            if is_out_of_memory(error) or isinstance(error, ProbeError):
                raise
            self.shares_prefix = False
            return None
        if self.shares_prefix is None:  # one that ignores them would give wrong numbers, and no error
            tree = self.spellings[-1]
            plain = generating.of_steps(network, inputs, tree, tree.longest_stems[-1:])
            self.shares_prefix = bool(((plain - raw[-1][0]).abs() < TOLERANCE)[~torch.isnan(plain)].all())
        return raw if self.shares_prefix else None

    def _by_generating(self, pictures: Pixels) -> Raw:
        network, raw = self.checkpoint.network, []
        for way, tree in zip(self.ways, self.spellings, strict=True):
            inputs = self.checkpoint.inputs(pictures, way.text)
            of_steps = generating.of_steps(network, inputs, tree, tree.longest_stems)
            raw.append((of_steps, generating.said(network, inputs, self.max_tokens)))
        return raw

    def _text(self, tokens: list[int]) -> str:
        ends = end_tokens(self.checkpoint.network)
        said = list(takewhile(lambda token: token not in ends, tokens))
        return self.checkpoint.processor.tokenizer.decode(said, skip_special_tokens=True).strip()
