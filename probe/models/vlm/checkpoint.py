"""An image-text model's processor and network. Each is opened only when it is needed."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol

import numpy as np
import torch
from PIL import Image
lazy import transformers

from probe.errors import ProbeError, brief
from probe.models.running.runtime import is_out_of_memory
from probe.stimuli.options import CANVAS
from probe.stimuli.pictures.pixels import Pixels

# What processors call the cutting of a picture into tiles.
TILING = ("do_image_splitting", "crop_to_patches", "do_pan_and_scan", "do_split_image", "split_image", "slice_mode")
SERVE_IT = "Serve it with vLLM, and ask it with api:."


class Files(Protocol):
    source: str

    @property
    def folder(self) -> Path: ...

    @property
    def revision(self) -> str | None: ...

    @property
    def fingerprint(self) -> str: ...


class Checkpoint:
    def __init__(self, files: Files, device: torch.device, tiling: bool) -> None:
        if not isinstance(tiling, bool):
            raise ProbeError(f"tiling is {tiling!r}. Give true or false.")
        self.files, self.source, self.device, self.tiling = files, files.source, device, tiling

    @cached_property
    def processor(self) -> Any:
        with self._opening("processor"):
            processor = transformers.AutoProcessor.from_pretrained(self.files.folder, trust_remote_code=False)
        if not (hasattr(processor, "image_processor") and hasattr(processor, "tokenizer")):
            raise ProbeError(f"{self.source} lacks its processor. Save that beside the model, with save_pretrained.")
        return processor

    @cached_property
    def network(self) -> Any:
        """In fp32, which the close calls need. Half precision is applied around it."""
        with self._opening("weights"):
            loaded: Any = transformers.AutoModelForImageTextToText.from_pretrained(
                self.files.folder, dtype=torch.float32, trust_remote_code=False, output_loading_info=True
            )
            network, report = loaded
            network = network.to(self.device).eval()
        if missing := sorted(report["missing_keys"]):
            raise ProbeError(f"{self.source} lacks {len(missing)} of its tensors, such as {missing[0]}. Save it again.")
        return network

    @cached_property
    def tiling_switches(self) -> dict[str, bool]:
        """Empty if the processor has none."""
        switches = {name: self.tiling for name in TILING if hasattr(self.processor.image_processor, name)}
        if self.tiling and not switches:
            raise ProbeError(f"The processor of {self.source} has no switch for tiling. Leave --tiling out.")
        return switches

    @cached_property
    def resolution(self) -> str:
        inputs = self.inputs([np.zeros((CANVAS, CANVAS, 3), np.uint8)], "What is this?")
        pixels = max((each for each in inputs.values() if torch.is_tensor(each)), key=torch.numel)
        return f"A picture of {CANVAS} px becomes {' × '.join(map(str, pixels.squeeze(0).shape))} values."

    def prompt(self, question: str) -> str:
        """The picture comes first, so that all wordings start alike."""
        if not getattr(self.processor, "chat_template", None):
            return f"{getattr(self.processor, 'image_token', '')}{question}"
        turn = {"role": "user", "content": [{"type": "image"}, {"type": "text", "text": question}]}
        return self.processor.apply_chat_template([turn], add_generation_prompt=True, tokenize=False)

    def inputs(self, pictures: Sequence[Pixels] | Pixels, question: str) -> dict[str, Any]:
        """For pictures of one size, which need no padding."""
        prompt, start = self.prompt(question), self.processor.tokenizer.bos_token
        own_start = {"add_special_tokens": False} if start and prompt.startswith(start) else {}
        images = [[Image.fromarray(picture)] for picture in pictures]
        options = self.tiling_switches | own_start
        inputs = self.processor(text=[prompt] * len(images), images=images, return_tensors="pt", **options)
        return dict(inputs.to(self.device))

    @contextmanager
    def _opening(self, part: str) -> Iterator[None]:
        _ = self.files.folder
        had_bars = transformers.logging.is_progress_bar_enabled()
        transformers.logging.disable_progress_bar()
        try:
            yield
        except Exception as error:  # transformers has no error class of its own
            if is_out_of_memory(error):
                raise ProbeError(f"{self.source} does not fit in memory, at 4 bytes a weight. {SERVE_IT}") from error
            raise ProbeError(f"transformers cannot open the {part} of {self.source}: {brief(error)}.") from error
        finally:
            if had_bars:
                transformers.logging.enable_progress_bar()
