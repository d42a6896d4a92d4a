"""The probabilities of two answers, from the few likeliest tokens that a server lists at each place of its reply."""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

from probe.observers.api.replies import Token
from probe.tasks import spelling

LEAST_LETTERS = 3  # of a token that only starts an answer, since "s" may as well start "sorry"
LEAST_PROBABILITY = 1e-30  # servers write -9999 for a token that is very unlikely


class Chances(NamedTuple):
    logs: tuple[float, ...] | None  # by label; None unless the reply starts with its answer
    neither: float
    is_bound: bool  # an answer was not listed, and has the most that it could have


def chances(tokens: Sequence[Token], words: Sequence[str], said: int) -> Chances | None:
    """Follows the reply for as long as it could still become either answer. None if there is nothing to follow."""
    words, found = [_plain(word) for word in words], [0.0] * len(words)
    start, reach, ceiling = "", 1.0, 0.0
    for place, token in enumerate(tokens):
        listed = [(text, math.exp(min(log, 0))) for text, log in token.likeliest]
        if len(listed) < 2 or token.text not in dict(listed):
            return None
        is_open = len(_started(start + token.text, words, 0)) > 1
        for text, probability in listed:
            labels = _started(start + text, words, 0 if text == token.text else LEAST_LETTERS)
            if len(labels) == 1:
                found[labels[0]] += reach * probability
        start, ceiling = start + token.text, reach * min(probability for _, probability in listed)
        if not is_open or place == len(tokens) - 1:
            break
        reach *= max(probability for text, probability in listed if text == token.text)
    else:
        return None
    logs = tuple(math.log(max(each or ceiling, LEAST_PROBABILITY)) for each in found)
    starts_with_answer = _started(start, words, 0) == [said]
    return Chances(logs if starts_with_answer else None, max(0.0, 1 - sum(found)), not all(found))


def _started(text: str, words: Sequence[str], least_letters: int) -> list[int]:
    """The labels of the answers that this text is, or may become."""
    text = _plain(text)
    return [
        label
        for label, word in enumerate(words)
        if re.match(rf"{re.escape(word)}(?!\w)", text) or (word.startswith(text) and len(text) >= least_letters)
    ]


def _plain(text: str) -> str:
    return re.sub(r"(?<=\w)[-_]", " ", spelling(text).lstrip("*\"'` \n"))
