"""What the tests run in other processes."""

import contextlib
import signal
import threading

import probe
from probe.training.step import Learner
from tests.support import TINY_VIT, small_set


def train_until_killed(out, options, started, most_steps):
    """Slows to a crawl after a few steps, so that a fast machine does not finish before the kills do."""
    original, steps = Learner.step, []

    def step(learner, *args):
        started.set()
        steps.append(None)
        threading.Event().wait(0.3 * (len(steps) > most_steps))
        return original(learner, *args)

    Learner.step = step
    signal.signal(signal.SIGINT, signal.default_int_handler)
    with contextlib.suppress(probe.ProbeError, KeyboardInterrupt):
        probe.train(TINY_VIT, small_set(), out=out, **options)
