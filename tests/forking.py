"""Processes that start at once, since they are forked from a server that has imported torch."""

import multiprocessing

FORKED = multiprocessing.get_context("forkserver")
FORKED.set_forkserver_preload(["probe.studies.local_workers", "tests.training.workers"])
