"""The files of an image-text model. Only its settings are fetched before it is asked anything."""

import hashlib
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path

import xxhash
lazy import huggingface_hub
lazy from transformers.models.auto.modeling_auto import MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES

from probe.errors import ProbeError, Unavailable
from probe.models.loading.importers import sources
from probe.models.vlm.checkpoint import SERVE_IT

SMALL_FILES = (".json", ".txt", ".model", ".jinja", ".tiktoken")  # settings, the tokenizer and the chat template


class VlmFiles:
    def __init__(self, source: str) -> None:
        if find_spec("transformers") is None:
            raise ProbeError('vlm: needs transformers. In a clone of probe, run: pip install ".[vlm]"')
        self.source = source
        self.is_local = Path(source).expanduser().is_dir()
        if not self.is_local and not sources.is_repository(source):
            raise ProbeError(f"vlm:{source} is neither a folder nor a repository, OWNER/NAME. Check the name.")
        self._settings = Path(source).expanduser().absolute() if self.is_local else sources.download(source, False)
        sources.refuse_adapter(self._settings, source)
        config = sources.read_settings(self._settings / "config.json")
        if not config:
            raise ProbeError(f"{source} has no config.json. Name a folder that save_pretrained wrote.")
        if config.get("model_type") not in MODEL_FOR_IMAGE_TEXT_TO_TEXT_MAPPING_NAMES:
            if "auto_map" in config:
                raise ProbeError(f"{source} needs code from its repository, which probe does not run. {SERVE_IT}")
            raise ProbeError(
                f"{source} is not a model that answers questions about pictures. For an encoder, use cosine:."
            )

    @cached_property
    def folder(self) -> Path:
        if self.is_local:
            return self._settings
        folder = sources.download(self.source)
        try:
            patterns = [f"*{suffix}" for suffix in SMALL_FILES]
            huggingface_hub.snapshot_download(
                self.source, revision=folder.name, allow_patterns=patterns, ignore_patterns="*/*"
            )
        except Exception as error:  # the hub's client and its HTTP library each have errors of their own
            raise Unavailable(
                f"The tokenizer of {self.source} could not be fetched ({type(error).__name__}). Check the connection."
            ) from error
        return folder

    @property
    def revision(self) -> str | None:
        return None if self.is_local else self.folder.name

    @cached_property
    def fingerprint(self) -> str:
        """Of the weights, the settings, the tokenizer and the chat template."""
        digest = xxhash.xxh3_128()
        for path in sorted(self.folder.iterdir()):
            if path.is_file() and path.suffix in (*SMALL_FILES, *sources.SUFFIXES):
                with path.open("rb") as file:
                    digest.update(path.name.encode() + hashlib.file_digest(file, xxhash.xxh3_128).digest())  # type: ignore[arg-type]
        return digest.hexdigest()
