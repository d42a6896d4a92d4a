"""What the similarity of pairs and that of classes share: embeddings before and after tuning, and their maps."""

from collections.abc import Mapping

import numpy as np

from probe.analyses.held_out import HeldOut
from probe.arrays import Arrays, Float32
from probe.console import say
from probe.errors import Unsuitable
from probe.models.running.cache import remembered
from probe.randomness import random_stream
from probe.stats import cosines, projections
from probe.stimuli import StimulusSet
lazy from probe.models.loading.opening import before_tuning
lazy from probe.models.model import Model
lazy from probe.models.running.resizing import Images

MAPPED_IMAGES, THUMBNAIL_SIDE = 768, 72
STAGES = {"before_tuning": "Before fine-tuning", "all": "The model itself"}
MAPS = {"pca": "PCA", "umap": "UMAP"}


def stages(model: Model, held_out: HeldOut) -> dict[str, Model]:
    earlier = {}
    if model.training:
        with held_out.skipping("The model before fine-tuning"):
            earlier["before_tuning"] = before_tuning(model)
    return earlier | {"all": model}


def embed(model: Model, stimuli: Images, name: str, layer: str) -> Float32:
    if len(stimuli) < 2:
        raise Unsuitable(f"{name} has only one image, and cosines need two. Add some.")
    say(f"Embedding {len(stimuli):,} images of {name} with {model.name}.")
    return model.embeddings(stimuli, layer)


def maps(sets: Mapping[str, StimulusSet], embedded: Mapping[str, Float32], cache: bool) -> Arrays:
    """The arrays of the `Map` charts. Each set is a group."""
    rng = random_stream(0, "map")
    rows = {name: rng.permutation(len(each))[: MAPPED_IMAGES // len(sets)] for name, each in sets.items()}
    vectors = cosines.unit(np.concatenate([embedded[name][rows[name]] for name in sets])).astype(np.float32)
    arrays: Arrays = {
        "map_groups": np.repeat(np.arange(len(sets)), [len(chosen) for chosen in rows.values()]),
        "map_labels": np.concatenate([sets[name].trials["label"].to_numpy()[rows[name]] for name in sets]),
        "map_thumbnails": np.concatenate([sets[name].thumbnails(THUMBNAIL_SIDE, rows[name]) for name in sets]),
        "pca": projections.pca(vectors),
    }
    if len(vectors) >= projections.LEAST_FOR_UMAP:
        arrays["umap"] = remembered(projections.umap, vectors, enabled=cache).reshape(-1, 2)
    return arrays


def skipped_maps(arrays: Arrays) -> list[str]:
    reason = f"UMAP is skipped. It needs {projections.LEAST_FOR_UMAP} images: raise --trials."
    return [] if "umap" in arrays else [reason]


def layer_in_words(layer: str) -> str:
    return f"Embeddings are read at the layer “{layer}”; for CLIP, “embedding” follows the projection."
