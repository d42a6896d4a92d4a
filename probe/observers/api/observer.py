"""An observer that puts each trial to a server, and reads the replies."""

import copy
import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from importlib import metadata
from importlib.util import find_spec
from typing import Any, Self

import msgspec
import numpy as np

from probe.arrays import AnyFloat, Ints
from probe.console import progress, say
from probe.errors import ProbeError
from probe.observers.api import logprobs, reading
from probe.observers.api.address import Address
from probe.observers.api.replies import Replies, Reply
from probe.observers.api.server import Request, Server
from probe.observers.observer import Answers
from probe.observers.prompted import NEITHER, Pictures, Prompted, at_least_one
from probe.observers.wordings import Way
from probe.stimuli.pictures.pixels import Pixels
from probe.tasks import NO_ANSWER

CONCURRENCY, MAX_TOKENS = 8, 1024
BOUNDED = "bounded_margins"  # how many of a trial's margins are only bounds
LEFT_OUT = "missing_margins"  # how many of its answers have none, though the server gave log-probabilities
METHOD = (
    "Each picture is sent as a PNG, once for each way of asking. A reply counts if it commits itself to one choice; a "
    "refusal, or one that cannot be read, is no answer. A trial’s answer is the choice that most of its replies give. "
    "A tie goes to the mean margin, or else to the first of them. A trial has no answer if none of its replies has.",
    "A margin needs two choices, a server that lists its likeliest tokens, and a reply that starts with its answer. It "
    "is the log of the ratio of the two answers’ probabilities there, averaged over such replies, and 0 for a trial "
    "without an answer. How the server resizes or tiles a picture, its precision and its weights are not known.",
)
AT_ITS_OWN_TEMPERATURE = "The server would not take a temperature of 0, so its replies may be random samples."


class Api(Prompted):
    def __init__(
        self,
        model: str,
        *,
        base_url: str | None = None,
        wordings: str | Sequence[str] | None = None,
        max_tokens: int = MAX_TOKENS,
        concurrency: int = CONCURRENCY,
        cache: bool = True,
    ) -> None:
        super().__init__(f"api:{model}", wordings, max_tokens)
        if find_spec("openai") is None:
            raise ProbeError('api: needs the OpenAI client. In a clone of probe, run: pip install ".[api]"')
        self.server = Server(Address(base_url), model, max_tokens, at_least_one(concurrency, "--concurrency"))
        # Its copies for other tasks share these.
        self.replies, self._announced, self._without = Replies(on_disk=cache), set[bytes](), set[str]()
        self._rehearsed: set[bytes] | None = None

    def describe(self) -> dict[str, Any]:
        return {
            "observer": "api",
            "served_model": self.server.model,
            "base_url": self.server.address.shown,
            **super().describe(),
            "temperature": "the server’s" if "temperature" in self._without else 0,
            "resolution": "Pictures are sent at the size of their canvas.",
            **dict.fromkeys(["tiling", "precision", "revision"], "the server’s"),
            "openai": metadata.version("openai"),
        }

    def method(self) -> list[str]:
        return [*METHOD, AT_ITS_OWN_TEMPERATURE] if "temperature" in self._without else list(METHOD)

    def stand_in(self, requests: set[bytes]) -> Self:
        """A copy that only adds to `requests` what it would send, and makes its answers up."""
        other = copy.copy(self)
        other._rehearsed = requests
        return other

    def announce(self, requests: set[bytes]) -> None:
        missing = self.replies.missing(requests)
        count = f"{len(missing):,} request{'' if len(missing) == 1 else 's'}"
        known = len(requests) - len(missing)
        kept = f" The replies to {known:,} more are cached." if known else ""
        say(f"{self.name} will make {count} to {self.server.address.shown}.{kept}")
        self._announced |= missing

    def ask(self, sets: Sequence[Pictures]) -> list[Answers]:
        ways = self.ways
        keys = [[self._keys(_picture(each, row), ways) for row in range(len(each))] for each in sets]
        wanted = {key for of_set in keys for of_trial in of_set for key in of_trial}
        if self._rehearsed is not None:
            self._rehearsed |= wanted
            return [Answers(np.arange(len(each)) % len(self.task.choices), texts=[""] * len(each)) for each in sets]
        if missing := self.replies.missing(wanted):
            if not missing <= self._announced:
                self.announce(wanted)
            self._fetch(_requests(sets, keys, ways, missing), len(missing))
        self._without.update(setting for key in wanted for setting in self.replies[key].without)
        answers = [self._pool([[self.replies[key] for key in trial] for trial in of_set], ways) for of_set in keys]
        return _with_margins_for_all_or_none(answers)

    def _keys(self, picture: Pixels, ways: Sequence[Way]) -> list[bytes]:
        """Of what is asked, and of whom. No version is among it, or an upgrade would be paid for."""
        shown = picture.shape, hashlib.sha256(picture.tobytes()).hexdigest()
        asked = self.server.address.identity, self.server.model, self.max_tokens, shown
        return [hashlib.sha256(msgspec.json.encode([asked, way.text])).digest() for way in ways]

    def _fetch(self, requests: Iterator[Request], count: int) -> None:
        def keep(key: bytes, reply: Reply) -> None:
            self.replies.add(key, reply)
            self._announced.discard(key)
            advance(1)

        self.replies.check_writable()
        with progress(f"Asking {self.name}", count) as advance:
            self.server.send(requests, keep)

    def _pool(self, replies: Sequence[Sequence[Reply]], ways: Sequence[Way]) -> Answers:
        """`replies` is by trial and way."""
        read = [self._read([trial[number] for trial in replies], way) for number, way in enumerate(ways)]
        labels = np.array([each.labels for each, _, _ in read], np.int64)
        margins = np.array([margins for _, margins, _ in read])
        mean = np.ma.masked_invalid(margins).mean(axis=0).filled(np.nan)
        voted = np.array([_vote(*pair) for pair in zip(labels.T, mean, strict=True)], np.int64)
        measures: dict[str, AnyFloat] = {}
        if np.isfinite(margins).any():
            measures[BOUNDED] = np.sum([is_bound for _, _, is_bound in read], axis=0, dtype=float)
            measures[LEFT_OUT] = np.sum(np.isnan(margins) & (labels != NO_ANSWER), axis=0, dtype=float)
        return self.pooled(voted, _scores(voted, mean), [each for each, _, _ in read], **measures)

    def _read(self, replies: Sequence[Reply], way: Way) -> tuple[Answers, AnyFloat, list[bool]]:
        """Also each margin, which is NaN where there is none, and whether it is only a bound."""
        labels = np.full(len(replies), NO_ANSWER, np.int64)
        margins, neither = np.full((2, len(replies)), np.nan)
        is_bound = [False] * len(replies)
        for row, reply in enumerate(replies):
            if not reply.is_refusal:
                labels[row] = reading.label_in(reply.text, way, self.task, reply.is_cut_off)
            if len(way.words) == 2 and (found := logprobs.chances(reply.tokens, way.words, labels[row])):
                neither[row] = found.neither
                if found.logs:
                    margins[row], is_bound[row] = found.logs[1] - found.logs[0], found.is_bound
        measures = {NEITHER: neither} if np.isfinite(neither).any() else {}
        return Answers(labels, _scores(labels, margins), [each.text for each in replies], measures), margins, is_bound


def _picture(pictures: Pictures, row: int) -> Pixels:
    return pictures.images(np.array([row]))[0]


def _requests(
    sets: Sequence[Pictures], keys: Sequence[Sequence[list[bytes]]], ways: Sequence[Way], missing: set[bytes]
) -> Iterator[Request]:
    """Each once. A picture's follow each other, so that a server can reuse its work on it."""
    unsent = set(missing)
    for pictures, of_set in zip(sets, keys, strict=True):
        for row, of_trial in enumerate(of_set):
            if texts := {key: way.text for key, way in zip(of_trial, ways, strict=True) if key in unsent}:
                unsent -= texts.keys()
                picture = _picture(pictures, row)
                yield from (Request(key, picture, text) for key, text in texts.items())


def _vote(labels: Ints, margin: float) -> int:
    ranked = Counter(labels[labels != NO_ANSWER].tolist()).most_common(2)  # equals stay in the order of the ways
    if len(ranked) == 2 and ranked[0][1] == ranked[1][1] and abs(margin) > 1e-9:
        return int(margin > 0)
    return ranked[0][0] if ranked else NO_ANSWER


def _scores(labels: Ints, margins: AnyFloat) -> AnyFloat | None:
    """None unless every answer has a margin, since an AUC of some trials would pass for that of all."""
    is_answered = labels != NO_ANSWER
    if not is_answered.any() or np.isnan(margins[is_answered]).any():
        return None
    return Answers.from_scores(np.where(is_answered, margins, 0)).scores


def _with_margins_for_all_or_none(answers: list[Answers]) -> list[Answers]:
    """Sets that are asked together are compared with each other."""
    if all(each.scores is not None for each in answers):
        return answers
    return [replace(each, scores=None) for each in answers]
