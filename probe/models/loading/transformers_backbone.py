"""Any vision model of the transformers library as a backbone. It runs the library's own network."""

import inspect
import json
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import torch
from torch import Tensor, nn
lazy import transformers

from probe.errors import ProbeError, brief
from probe.models.loading.traced_layers import layer_sites, site_of, watching_layers
from probe.models.metadata import Architecture, TransformersShape
from probe.models.running.runtime import evaluating
from probe.models.sites import Site, pooled

# These make no difference to the function. An attention implementation can also name code on the hub.
IDLE_SETTINGS = ("_", "attn_implementation", "experts_implementation", "dtype", "torch_dtype", "transformers_")
IDLE_SETTINGS_OF_OUTPUT = ("output_attentions", "output_hidden_states", "return_dict", "id2label", "label2id")
# What a model is if its settings have such a key.
NO_ENCODERS = {
    "auto_map": "it runs code of its own (auto_map)",
    "quantization_config": "it is quantised",
    "backbone": "it is built around another model",
    "backbone_config": "it is built around another model",
    "pretrained_cfg": "it is built around another model",
    "num_frames": "it takes videos",
}


class Encoder(nn.Module):
    """Normalised pictures to embeddings. What does not lead to the embedding is taken out of `network`."""

    def __init__(self, network: Any, shape: TransformersShape, size: int) -> None:
        super().__init__()
        self.network, self.takes_bgr, self.classifies = network, shape.takes_bgr, shape.classifies
        _strip(network, shape)
        self.options = _options_for(network, size)
        self.last_state: Site | None = None  # how that is pooled, if the library gives no embedding
        self.traced_sites: dict[str, Site] = {}
        self._trace(size)

    def forward(self, pictures: Tensor) -> Tensor:
        output = self._output(pictures)
        if self.last_state:
            return pooled(output.last_hidden_state, self.last_state)
        return (output.logits if self.classifies else output.pooler_output).flatten(1)

    def extra_repr(self) -> str:
        """The cache's key reads this. Layers look at their config as they run, and the library's code is not hashed."""
        config = self.network.config
        return f"transformers {transformers.__version__}, {config._attn_implementation}, {config.to_json_string()}"

    def describe_embedding(self) -> str:
        if self.classifies:
            return "what its classifier reads"
        if self.last_state:
            part = "class token" if self.last_state.pooling == "first" else "mean over positions"
            return f"the {part} of its last hidden state"
        return "the library's image features" if has_two_towers(type(self.network)) else "the library's pooled output"

    def _output(self, pictures: Tensor) -> Any:
        run = self.network.get_image_features if has_two_towers(type(self.network)) else self.network
        pictures = pictures.flip(1) if self.takes_bgr else pictures
        return run(pixel_values=pictures.contiguous(), **self.options)

    def _trace(self, size: int) -> None:
        name, random_state = type(self.network).__name__, torch.get_rng_state()
        try:
            with torch.no_grad(), evaluating(self), watching_layers(self) as watched:
                output = self._output(torch.zeros(1, 3, size, size))
        except Exception as error:  # each family checks its input in its own way
            raise ProbeError(f"{name} does not run on a {size} px picture: {brief(error)}. Check --size.") from error
        if not torch.equal(random_state, torch.get_rng_state()):
            raise ProbeError(f"{name} draws random numbers even in evaluation mode. Choose another model.")
        self.traced_sites = layer_sites(self, watched, size)

        embedding = getattr(output, "logits" if self.classifies else "pooler_output", None)
        if embedding is not None and embedding.numel() == embedding.shape[1]:
            return
        if (last := getattr(output, "last_hidden_state", None)) is not None:
            others = [shape for shapes in watched.values() for shape in shapes]
            self.last_state = site_of(self, "network", tuple(last.shape[1:]), others)
        if not self.last_state:
            raise ProbeError(f"{name} gives no vector for a picture. Add its pooling, and pass it as a module.")


def build(architecture: Architecture) -> Encoder:
    """With random weights, drawn as the library draws them."""
    shape = architecture.shape
    assert isinstance(shape, TransformersShape)
    assert architecture.image_size
    config = config_of(json.loads(shape.config), architecture.name)
    with quietly():
        return Encoder(network_class(config, shape.classifies)(config), shape, architecture.image_size)


def essential(settings: Mapping[str, Any]) -> dict[str, Any]:
    """The part of a config.json that shapes the network."""
    return {
        key: essential(value) if isinstance(value, dict) else value
        for key, value in settings.items()
        if not key.startswith(IDLE_SETTINGS) and key not in IDLE_SETTINGS_OF_OUTPUT
    }


def config_of(settings: Mapping[str, Any], name: str) -> Any:
    """The library's config. It refuses what is no encoder of pictures, and needs no weights to tell."""

    def refusal(cause: str, remedy: str = "Name an image encoder, or pass a module to probe.load.") -> ProbeError:
        return ProbeError(f"Cannot load {name}: {cause}. {remedy}")

    kind = str(settings.get("model_type"))
    if cause := _excluded(settings):
        raise refusal(cause)
    if not find_spec("transformers"):
        raise refusal(f"a '{kind}' model needs transformers", 'In a clone of probe, run: pip install ".[transformers]"')
    if kind not in transformers.CONFIG_MAPPING:
        raise refusal(f"transformers {transformers.__version__} has no model_type '{kind}'", "Upgrade transformers.")
    if "timm" in kind or transformers.CONFIG_MAPPING[kind].sub_configs.keys() & NO_ENCODERS.keys():
        raise refusal(NO_ENCODERS["backbone"])
    try:
        with quietly():
            config = transformers.CONFIG_MAPPING[kind].from_dict(essential(settings))
    except Exception as error:  # the library's validators have errors of their own
        raise refusal(f"transformers rejects its settings ({brief(error)})", "Save the model again.") from error
    if type(config) not in transformers.MODEL_MAPPING or not _encodes_pictures(network_class(config, False)):
        raise refusal(f"its model_type is '{kind}', which is no encoder of pictures alone")
    return config


def network_class(config: Any, classifies: bool) -> Any:
    classes = transformers.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING if classifies else transformers.MODEL_MAPPING
    found = classes[type(config)]
    return found[0] if isinstance(found, tuple) else found


def has_two_towers(kind: type) -> bool:
    return hasattr(kind, "get_image_features") and hasattr(kind, "get_text_features")


def classifier_path(network: nn.Module) -> str | None:
    """Of the linear layer that gives a classifier's logits."""
    layer, path = getattr(network, "classifier", None), "classifier"
    if isinstance(layer, nn.Sequential):
        *earlier, layer = layer.children()
        path = f"classifier.{len(earlier)}"
    return path if isinstance(layer, nn.Linear) else None


@contextmanager
def quietly() -> Iterator[None]:
    """The library reports on every key and draws a bar. probe's notes say what was read."""
    logging = transformers.logging
    level, had_bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(level)
        if had_bars:
            logging.enable_progress_bar()


def _excluded(settings: Mapping[str, Any]) -> str | None:
    causes = [cause for key, cause in NO_ENCODERS.items() if settings.get(key)]
    causes += [cause for part in settings.values() if isinstance(part, dict) and (cause := _excluded(part))]
    return causes[0] if causes else None


def _encodes_pictures(kind: Any) -> bool:
    if not (has_two_towers(kind) or kind.main_input_name == "pixel_values"):
        return False
    parameters = inspect.signature(kind.get_image_features if has_two_towers(kind) else kind.forward).parameters
    named = [each for each in parameters.values() if each.kind is each.POSITIONAL_OR_KEYWORD]
    required = {each.name for each in named if each.default is each.empty}
    return "pixel_values" in parameters and "input_ids" not in parameters and required <= {"self", "pixel_values"}


def _strip(network: Any, shape: TransformersShape) -> None:
    if shape.classifies and (path := classifier_path(network)):
        network.set_submodule(path, nn.Identity())
    if not shape.has_pooler:
        network.pooler = None
    if has_two_towers(type(network)):
        for name, _ in [*network.named_children(), *network.named_parameters(recurse=False)]:
            if name.startswith(("text", "logit_")):
                delattr(network, name)
    for module in network.modules():
        if isinstance(getattr(module, "mask_token", None), nn.Parameter):  # nothing is ever masked
            module.mask_token = None


def _options_for(network: Any, size: int) -> dict[str, bool]:
    """At another size than its own, the library resamples a network's positions only if it is asked to."""
    config = getattr(network.config, "vision_config", network.config)
    may_resample = "interpolate_pos_encoding" in inspect.signature(network.forward).parameters
    is_resized = getattr(config, "image_size", size) not in (size, [size, size], (size, size))
    return {"interpolate_pos_encoding": True} if may_resample and is_resized else {}
