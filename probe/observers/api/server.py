"""Requests to an OpenAI-compatible server: several at once, within its rate limit, and each reply kept at once."""

import base64
import email.utils
import io
import json
import math
import threading
import time
from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from contextlib import suppress
from typing import Any, NamedTuple

import msgspec
from PIL import Image
lazy import openai

from probe.console import say
from probe.errors import ProbeError, Unavailable, brief
from probe.observers.api.address import KEY, SHORTEST_SECRET, Address
from probe.observers.api.replies import Reply, Token
from probe.stimuli.pictures.pixels import Pixels

TRIES, TRIES_WHEN_LIMITED = 5, 9
FIRST_WAIT, LONGEST_WAIT, TIMEOUT = 0.5, 900, 600  # seconds
TOKENS_LISTED, TOKENS_KEPT = 20, 8
FILTERED = ("content_filter", "content_policy_violation")
RESUME = "Run it again to resume: unless --no-cache was given, the replies so far are kept."


class Request(NamedTuple):
    key: bytes
    picture: Pixels
    text: str


class _Later(Exception):
    """A failure that may pass."""

    def __init__(self, what: str, seconds: float | None = None, is_rate_limit: bool = False) -> None:
        self.what, self.seconds, self.is_rate_limit = what, seconds, is_rate_limit


class Server:
    def __init__(self, address: Address, model: str, max_tokens: int, concurrency: int) -> None:
        self.address, self.model, self.max_tokens, self.concurrency = address, model, max_tokens, concurrency
        self._without: frozenset[str] = frozenset()  # the settings that it has refused
        self._not_before, self._replies = 0.0, 0
        self._stop, self._lock = threading.Event(), threading.Lock()

    def send(self, requests: Iterable[Request], keep: Callable[[bytes, Reply], None]) -> None:
        """After a failure or an interruption nothing more is sent, and the replies that are on their way are kept."""

        def work(request: Request) -> None:
            try:
                if reply := self._patiently(client, request):
                    keep(request.key, reply)
            except BaseException:
                self._stop.set()
                raise

        self._stop.clear()
        running: set[Future[None]] = set()
        with self._client() as client, ThreadPoolExecutor(self.concurrency) as pool:
            try:
                for request in requests:
                    running.add(pool.submit(work, request))
                    # The first goes alone: it shows whether the key is good, and which settings the server takes.
                    running = _until_fewer(running, self.concurrency if self._replies else 1)
                _until_fewer(running, 1)
            finally:
                self._stop.set()

    def _client(self) -> openai.OpenAI:
        address = self.address
        return openai.OpenAI(
            base_url=address.shown,
            api_key=address.key or "none",  # the client insists on one
            default_headers=address.headers,
            default_query=address.query,
            timeout=openai.Timeout(TIMEOUT, connect=10),
            max_retries=0,  # its own would make only one of the threads wait, and cannot be interrupted
        )

    def _patiently(self, client: openai.OpenAI, request: Request) -> Reply | None:
        """None if the run has been stopped."""
        failures, replies = 0, self._replies
        while not self._stop.wait(max(0, self._not_before - time.monotonic())):
            if time.monotonic() < self._not_before:  # another thread was told to wait longer
                continue
            try:
                if reply := self._once(client, request):
                    with self._lock:
                        self._replies += 1
                    return reply
            except _Later as later:
                is_just_its_turn = later.is_rate_limit and self._replies > replies
                failures, replies = 1 if is_just_its_turn else failures + 1, self._replies
                self._hold_back(later, failures)
        return None

    def _hold_back(self, later: _Later, failures: int) -> None:
        """All the threads wait."""
        seconds = max(later.seconds or 0, FIRST_WAIT * 2 ** (failures - 1))
        failed = f"The server at {self.address.shown} {later.what}"
        if seconds > LONGEST_WAIT:
            raise Unavailable(f"{failed}, and asks for a wait of {seconds:,.0f} s. {RESUME}") from None
        if failures >= (TRIES_WHEN_LIMITED if later.is_rate_limit else TRIES):
            raise Unavailable(f"{failed}, in {failures} tries. Check it and --base-url. {RESUME}") from None
        with self._lock:
            if seconds >= 10 and self._not_before < time.monotonic():
                say(f"{failed}. Waiting {seconds:.0f} s.")
            self._not_before = max(self._not_before, time.monotonic() + seconds)

    def _once(self, client: openai.OpenAI, request: Request) -> Reply | None:
        """None if it is to be sent again with other settings."""
        without = self._without
        content = [_as_png(request.picture), {"type": "text", "text": request.text}]
        messages: Any = [{"role": "user", "content": content}]
        try:
            create = client.chat.completions.with_raw_response.create
            body = create(model=self.model, messages=messages, **self._settings(without)).http_response.content
        except openai.APIStatusError as error:
            refusal = error
        except openai.APIError as error:
            raise _Later("timed out" if isinstance(error, openai.APITimeoutError) else "could not be reached") from None
        else:
            return self._reply_in(body, without)
        return self._after(refusal, without)  # out here, so that no error of ours carries the server's words along

    def _settings(self, without: frozenset[str]) -> dict[str, Any]:
        settings: dict[str, Any] = {
            "max_completion_tokens" if "max_tokens" in without else "max_tokens": self.max_tokens
        }
        if "temperature" not in without:
            settings["temperature"] = 0
        if "logprobs" not in without:
            settings |= {"logprobs": True, "top_logprobs": 5 if "top_logprobs" in without else TOKENS_LISTED}
        return settings

    def _after(self, error: openai.APIStatusError, without: frozenset[str]) -> Reply | None:
        status, words = error.status_code, json.dumps(error.body, ensure_ascii=False)
        message = error.body.get("message", words) if isinstance(error.body, dict) else error.body
        quoted = brief(Exception(self.address.redacted(str(message or "no reason"))))
        if status in (408, 409, 429) or status >= 500:
            if error.code == "insufficient_quota":
                raise Unavailable(f"The quota at {self.address.shown} is used up. {RESUME}")
            what = "limits the rate of requests" if status == 429 else f"failed with status {status} ({quoted})"
            raise _Later(what, _retry_after(error.response.headers), is_rate_limit=status == 429)
        if status == 400 and error.code in FILTERED:
            return Reply("", is_refusal=True, without=sorted(without))
        if status in (400, 403, 422) and (setting := _setting_named(words, without)):
            with self._lock:
                self._without |= {setting}
            return None
        if status in (401, 403):  # its words are left out, since they often quote a part of the key
            raise ProbeError(f"The server at {self.address.shown} refuses access (status {status}). Check {KEY}.")
        raise ProbeError(
            f"The server at {self.address.shown} refused a request for {self.model} (status {status}): "
            f"{quoted}. Check the model's name, that it takes pictures, "
            "and --base-url, which usually ends in /v1."
        )

    def _reply_in(self, body: bytes, without: frozenset[str]) -> Reply:
        try:
            completion = msgspec.json.decode(body, type=_Completion)
            [choice] = completion.choices
        except ValueError, msgspec.DecodeError:
            raise _Later("sent something other than a chat completion") from None
        if choice.finish_reason in ("error", "abort"):
            raise _Later("broke off its reply")
        message = choice.message
        said = message.refusal or message.text
        text = self.address.redacted(said, SHORTEST_SECRET)
        # After thinking that is not shown, the first token's probabilities are those of a mind made up.
        has_thought = message.reasoning or message.reasoning_content or completion.reasoning_tokens
        tokens = [] if has_thought or text != said else _tokens(choice.logprobs)
        is_refusal = bool(message.refusal) or choice.finish_reason in FILTERED
        return Reply(text, is_refusal, choice.finish_reason == "length", tokens, sorted(without))


class _Message(msgspec.Struct):
    content: str | list[dict[str, Any]] | None = None
    refusal: str | None = None
    reasoning: Any = None
    reasoning_content: Any = None

    @property
    def text(self) -> str:
        if isinstance(self.content, list):
            return "".join(str(part.get("text", "")) for part in self.content if part.get("type") == "text")
        return self.content or ""


class _Choice(msgspec.Struct):
    message: _Message
    finish_reason: str | None = None
    logprobs: Any = None


class _Completion(msgspec.Struct):
    """The client does not check what it is sent, and a proxy's error page may come with status 200."""

    choices: list[_Choice]
    usage: dict[str, Any] | None = None

    @property
    def reasoning_tokens(self) -> int:
        return ((self.usage or {}).get("completion_tokens_details") or {}).get("reasoning_tokens") or 0


def _tokens(logprobs: Any) -> list[Token]:
    try:
        return [
            Token(str(each["token"]), [(str(x["token"]), float(x["logprob"])) for x in each["top_logprobs"]])
            for each in logprobs["content"][:TOKENS_KEPT]
        ]
    except KeyError, TypeError, ValueError:  # a reply is of use without them
        return []


def _setting_named(complaint: str, without: frozenset[str]) -> str | None:
    """The setting to do without. Log-probabilities are first asked for in fewer numbers."""
    signs = {
        "top_logprobs": "logprob",
        "logprobs": "logprob",
        "max_tokens": "max_completion_tokens",
        "temperature": "temperature",
    }
    return next((name for name, sign in signs.items() if name not in without and sign in complaint.lower()), None)


def _retry_after(headers: Mapping[str, str]) -> float | None:
    """In seconds. The header may hold a date."""
    for name, unit in (("retry-after-ms", 1e-3), ("retry-after", 1)):
        with suppress(KeyError, ValueError):
            if math.isfinite(number := float(headers[name])):
                return number * unit
    date = email.utils.parsedate_tz(headers.get("retry-after"))
    return email.utils.mktime_tz(date) - time.time() if date else None


def _until_fewer(running: set[Future[None]], count: int) -> set[Future[None]]:
    while len(running) >= count:
        done, running = wait(running, return_when=FIRST_COMPLETED)
        for each in done:
            each.result()
    return running


def _as_png(picture: Pixels) -> dict[str, Any]:
    """Without loss, since two objects may differ by a few pixels."""
    buffer = io.BytesIO()
    Image.fromarray(picture).save(buffer, "PNG")
    url = f"data:image/png;base64,{base64.b64encode(buffer.getvalue()).decode()}"
    return {"type": "image_url", "image_url": {"url": url}}
