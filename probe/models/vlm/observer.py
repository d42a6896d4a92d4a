"""An observer that asks an image-text model: its batches, cache and precision, and the pool of its wordings."""

from collections.abc import Generator, Sequence
from contextlib import closing
from functools import cache
from importlib import metadata
from typing import Any

import msgspec
import numpy as np
from scipy.special import log_softmax

from probe.arrays import Float32, Indices
from probe.code_digest import code_digest
from probe.console import progress
from probe.errors import ProbeError, brief
from probe.models.running import cache as disk
from probe.models.running import fp32_recheck
from probe.models.running.runtime import Runtime, is_out_of_memory, smaller_batch
from probe.models.vlm.asking import Asking, Heard
from probe.models.vlm.checkpoint import Checkpoint, Files
from probe.observers.observer import Answers
from probe.observers.prompted import NEITHER, Pictures, Prompted

MAX_TOKENS = 16
CPU_BATCH, GPU_BATCH = 4, 32
STEMS_AT_ONCE = 2048  # over a batch, since each has a logit for the whole vocabulary
METHOD = (
    "The model is shown the picture and asked in words. An answer’s probability is that of the reply starting with all "
    "its tokens, summed over its spellings: in any of the usual letter cases, with or without a space before it. Each "
    "way of asking chooses its likeliest answer, whatever the model would go on to say. The score of a choice is the "
    "mean, over the ways of asking, of the log of its share of the answers’ probability, and the highest score is the "
    "trial’s answer. The text is the model’s greedy reply."
)
RECHECKED = "Trials on which the pool or any way of asking was close were asked again in fp32."


class Vlm(Prompted):
    def __init__(
        self,
        files: Files,
        runtime: Runtime,
        *,
        wordings: str | Sequence[str] | None = None,
        tiling: bool = False,
        max_tokens: int = MAX_TOKENS,
        cache: bool = True,
    ) -> None:
        super().__init__(f"vlm:{files.source}", wordings, max_tokens)
        self.runtime, self.cache = runtime, cache
        self.checkpoint = Checkpoint(files, runtime.device, tiling)
        self._askings: dict[object, Asking] = {}  # its copies for other tasks share this and the checkpoint

    def describe(self) -> dict[str, Any]:
        checkpoint, files = self.checkpoint, self.checkpoint.files
        return {
            "observer": "vlm",
            "source": files.source,
            **({"revision": files.revision} if files.revision else {}),
            "weights": files.fingerprint,
            "device": self.runtime.hardware,
            "precision": self.runtime.precision,
            "tiling": checkpoint.tiling if checkpoint.tiling_switches else "the processor’s own, which has no switch",
            "resolution": checkpoint.resolution,
            **super().describe(),
            "transformers": metadata.version("transformers"),
        }

    def method(self) -> list[str]:
        return [METHOD if self.runtime.precision == "fp32" else f"{METHOD} {RECHECKED}"]

    def ask(self, sets: Sequence[Pictures]) -> list[Answers]:
        known: dict[bytes, Heard] = {}  # so that the sets share their passes even without the cache
        return [self._pool(self._settled(pictures, known)) for pictures in sets]

    def _pool(self, heard: list[Heard]) -> Answers:
        logs = self._logs(heard).astype(float)
        if not np.isfinite(logs).all():
            raise ProbeError(f"{self.name} gave a probability of NaN. Check its weights, or try --precision fp32.")
        neither = (1 - np.exp(logs).sum(axis=2)).clip(0, 1)
        *by_way, pool = _scores(logs)
        ways = [
            Answers(scores.argmax(axis=1), scores, [each.texts[way] for each in heard], {NEITHER: neither[:, way]})
            for way, scores in enumerate(by_way)
        ]
        return self.pooled(pool.argmax(axis=1), pool, ways)

    def _logs(self, heard: Sequence[Heard]) -> Float32:
        return np.array([each.logs for each in heard], np.float32).reshape(-1, len(self.ways), len(self.task.choices))

    def _settled(self, pictures: Pictures, known: dict[bytes, Heard]) -> list[Heard]:
        """The close calls of each way of asking, and of the pool, are those of fp32."""
        runtime = self.runtime if len(pictures) > fp32_recheck.CHECKED else self.runtime.exact
        heard = self._heard(pictures, np.arange(len(pictures)), runtime, known)
        if runtime.precision == "fp32":
            return heard
        for reading, scores in enumerate(_scores(self._logs(heard))):

            def exactly(rows: Indices, reading: int = reading) -> Float32:
                again = self._heard(pictures, rows, runtime.exact, known)
                for row, each in zip(rows, again, strict=True):
                    heard[row] = each
                return _scores(self._logs(again))[reading]

            fp32_recheck.settle(scores, exactly, fp32_recheck.BAND)
        return heard

    def _heard(self, pictures: Pictures, rows: Indices, runtime: Runtime, known: dict[bytes, Heard]) -> list[Heard]:
        if not len(rows):
            return []
        asking, context = self._asking(pictures.images(rows[:1])[0].shape), self._context(runtime)
        keys = [disk.key(context, pictures.images(np.array([row]))[0]) for row in rows]
        missing = {key: row for key, row in zip(keys, rows, strict=True) if key not in known}
        for key in missing if self.cache else ():
            if stored := disk.get([key]):
                known[key] = _unpacked(stored[key], len(asking.ways), len(self.task.choices))
        if missing := {key: row for key, row in missing.items() if key not in known}:
            with closing(self._passes(asking, pictures, np.array(list(missing.values())), runtime)) as passes:
                for key, each in zip(missing, passes, strict=True):
                    known[key] = each
                    if self.cache:
                        disk.put({key: _packed(each)})
        return [known[key] for key in keys]

    def _passes(self, asking: Asking, pictures: Pictures, rows: Indices, runtime: Runtime) -> Generator[Heard]:
        if asking.shares_prefix is None and runtime.precision != "fp32":
            list(self._passes(asking, pictures, rows[:2], runtime.exact))
        usual = CPU_BATCH if runtime.device.type == "cpu" else GPU_BATCH
        usual = max(1, usual // 4) if self.checkpoint.tiling else usual
        size = max(1, min(usual, STEMS_AT_ONCE // max(len(tree.stems) for tree in asking.spellings)))
        title = f"Asking {self.name} in {runtime.precision}"
        with runtime.inference(self.checkpoint.network), progress(title, len(rows)) as advance:
            while len(rows):
                batch = pictures.images(rows[:size])
                try:
                    heard = asking(batch)
                except Exception as error:
                    if not is_out_of_memory(error):
                        raise ProbeError(f"transformers failed to run {self.name}: {brief(error)}.") from error
                    size = smaller_batch(len(batch), self.name)
                    continue
                yield from heard
                rows = rows[len(batch) :]
                advance(len(batch))

    def _asking(self, shape: tuple[int, ...]) -> Asking:
        ways = self.ways
        return self._askings.setdefault((*ways, shape), Asking(self.checkpoint, ways, self.max_tokens, shape))

    def _context(self, runtime: Runtime) -> bytes:
        """All but the picture that its answers depend on."""
        model = self.checkpoint.files.fingerprint, self.checkpoint.tiling, metadata.version("transformers")
        asked = self.ways, self.max_tokens, runtime.device.type, runtime.precision
        return disk.key(_code(), repr([model, asked]))


@cache
def _code() -> str:
    return code_digest(Vlm)


def _scores(logs: Any) -> list[Any]:
    """From [pictures, ways, choices], the [pictures, choices] of each way, and last those of the pool."""
    shares = log_softmax(logs, axis=2)
    return [*shares.swapaxes(0, 1), shares.mean(axis=1)]


def _packed(heard: Heard) -> Float32:
    """The cache holds floats, so each byte of the texts becomes one."""
    return np.array([*heard.logs.ravel(), *msgspec.json.encode(heard.texts)], np.float32)


def _unpacked(values: Float32, ways: int, choices: int) -> Heard:
    logs, text = np.split(values, [ways * choices])
    return Heard(logs.reshape(ways, choices), msgspec.json.decode(text.astype(np.uint8).tobytes()))
