"""Requests may cost money, so a run says how many it will make before the first.

Only a suite knows which pictures it shows. So it is first run with a stand-in, which sends nothing and keeps count.
"""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from typing import Any

from probe.console import quietly
from probe.observers import Observer
from probe.observers.api.observer import Api

_is_counted = ContextVar("is_counted", default=False)


@contextmanager
def requests_announced(observers: Iterable[Observer], calls: Sequence[Callable[[Any], object]]) -> Iterator[None]:
    """Around a block that makes these calls with each observer. The outermost block counts for those inside it."""
    served = [] if _is_counted.get() else [each for each in observers if isinstance(each, Api)]
    token = _is_counted.set(_is_counted.get() or bool(served))
    try:
        for observer in served:
            requests: set[bytes] = set()
            for call in calls:
                # A real fault recurs in the real run. If made-up answers stop a suite, the rest is announced later.
                with suppress(Exception), quietly():
                    call(observer.stand_in(requests))
            if requests:
                observer.announce(requests)
        yield
    finally:
        _is_counted.reset(token)
