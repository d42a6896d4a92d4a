"""The answers as a tree of tokens: each in the spellings that a model may give it, with shared starts held once."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from scipy.special import logsumexp

from probe.arrays import Float64
from probe.errors import ProbeError

type Tokens = tuple[int, ...]

LEAST_SHARE = 1e-7  # what fp32 can tell from none


class Spellings:
    """A stem is what has been said before some token, starting with nothing. A step is a stem with its next token."""

    def __init__(self, tokenizer: Any, prompt: str, words: Sequence[str]) -> None:
        self._by_label = _tokens_by_label(tokenizer, prompt, words)
        whole = [tokens for spelt in self._by_label for tokens in spelt]
        self.steps = sorted({tokens[:end] for tokens in whole for end in range(1, len(tokens) + 1)})
        self.stems = sorted({step[:-1] for step in self.steps})
        places = {stem: place for place, stem in enumerate(self.stems)}
        self.stem_of_step = [places[step[:-1]] for step in self.steps]
        self.token_of_step = [step[-1] for step in self.steps]

    @property
    def longest_stems(self) -> list[Tokens]:
        """Those that no other continues. To say these is to pass every stem."""
        continued = {stem[:-1] for stem in self.stems if stem}
        return [stem for stem in self.stems if stem not in continued]

    def log_probabilities(self, of_steps: Float64) -> Float64:
        """[pictures, choices], from [pictures, steps]: that the reply starts with the answer, in any spelling."""
        reached: dict[Tokens, Float64] = {(): np.zeros(len(of_steps))}
        for step, values in zip(self.steps, of_steps.T, strict=True):
            reached[step] = reached[step[:-1]] + values
        # A reply that goes on to a longer answer, as "1" does to "12", does not count for the shorter.
        share = {tokens: np.ones(len(of_steps)) for spelt in self._by_label for tokens in spelt}
        for tokens in share:
            if shorter := next((tokens[:end] for end in range(len(tokens) - 1, 0, -1) if tokens[:end] in share), None):
                share[shorter] -= np.exp(reached[tokens] - reached[shorter])
        own = {tokens: reached[tokens] + np.log(left.clip(LEAST_SHARE)) for tokens, left in share.items()}
        return np.column_stack([logsumexp([own[tokens] for tokens in spelt], axis=0) for spelt in self._by_label])


def _tokens_by_label(tokenizer: Any, prompt: str, words: Sequence[str]) -> list[list[Tokens]]:
    def encoded(text: str) -> Tokens:
        return tuple(tokenizer.encode(text, add_special_tokens=False))

    def after_prompt(text: str) -> Tokens:
        """Some tokenizers spell the first word of a text in another way."""
        both = encoded(ending + text)
        return both[len(before) :] if both[: len(before)] == before else encoded(text)

    ending = prompt[-32:]
    before = encoded(ending)
    owners: dict[Tokens, set[int]] = {}
    for label, word in enumerate(words):
        for tokens in map(after_prompt, _spellings(word)):
            if tokens and tokenizer.unk_token_id not in tokens:
                owners.setdefault(tokens, set()).add(label)
    by_label: list[list[Tokens]] = [[] for _ in words]
    for tokens, labels in sorted(owners.items()):
        if len(labels) == 1:
            by_label[labels.pop()].append(tokens)
    for word, spelt in zip(words, by_label, strict=True):
        if not spelt:
            raise ProbeError(f"The model has no tokens of its own for “{word}”. Give it another word with --wording.")
    return by_label


def _spellings(word: str) -> set[str]:
    """Of top-left: "top-left", " Top left", "Top-Left", "TOP-LEFT" and so on."""
    joined = {word, re.sub(r"(?<=\w)[-_](?=\w)", " ", word)}
    cased = {form for each in joined for form in (each, each.lower(), each.capitalize(), each.title(), each.upper())}
    return {space + form for form in cased for space in ("", " ")}
