"""Holds recorded activations: in memory, or in temporary files when they are many."""

import math
import shutil
import tempfile
from collections.abc import Sized
from contextlib import ExitStack
from typing import IO

import numpy as np
from torch import Tensor

from probe.arrays import Float32
from probe.errors import ProbeError
from probe.files import cache_folder
from probe.models.hooks import running

MOST_BYTES_IN_MEMORY = 2**29


class Recorder:
    """Gathers the batches of the latest stimulus set in `recorded`. Each of its sites gets an equal share of memory."""

    def __init__(self, sites: int) -> None:
        self.recorded: dict[str, Float32] = {}
        self._sites, self._open = sites, ExitStack()
        self._sources: dict[str, Sized] = {}
        self._files: dict[str, IO[bytes]] = {}

    def keep(self, site: str, activation: Tensor) -> None:
        stimuli, rows = running(activation)
        if self._sources.get(site) is not stimuli:
            self._sources[site] = stimuli
            self._make_room(site, (len(stimuli), *activation.shape[1:]))
        values = activation.detach().cpu().float().contiguous().numpy()
        if file := self._files.get(site):
            for row, each in zip(rows.tolist(), values, strict=True):  # through the map, they would count as our memory
                file.seek(row * each.nbytes)
                file.write(each.data)
            file.flush()
        else:
            self.recorded[site][rows] = values

    def close(self) -> None:
        """The arrays stay valid. A file goes when its array does."""
        self._open.close()

    def _make_room(self, site: str, shape: tuple[int, ...]) -> None:
        if earlier := self._files.pop(site, None):
            earlier.close()
        size = 4 * math.prod(shape)
        if size * self._sites <= MOST_BYTES_IN_MEMORY:
            self.recorded[site] = np.empty(shape, np.float32)
            return
        (folder := cache_folder()).mkdir(parents=True, exist_ok=True)
        needed = size + sum(self.recorded[other].nbytes for other in self._files)
        if needed > shutil.disk_usage(folder).free:
            raise ProbeError(
                f"The recording needs at least {needed / 1e9:,.1f} GB in {folder}, which has less free. "
                "Record fewer trials or sites, or point PROBE_CACHE at a larger disk."
            )
        self._files[site] = self._open.enter_context(tempfile.TemporaryFile(dir=folder))  # noqa: SIM115
        self.recorded[site] = np.memmap(self._files[site], np.float32, "w+", shape=shape)
