"""A model as a TransformerLens `HookedRootModule`."""

import numpy as np
from torch import Tensor, nn
from transformer_lens.hook_points import HookPoint
from transformer_lens.HookedRootModule import HookedRootModule

from probe.models.running.network import Network
from probe.models.running.resizing import Images, fitted_images
from probe.models.running.runner import inputs_for
from probe.models.running.runtime import evaluating
from probe.models.sites import hooked


class HookedModel(HookedRootModule):  # type: ignore[misc]
    """Has a hook point for each of the model's sites, and shares its weights."""

    def __init__(self, model: Network) -> None:
        super().__init__()
        self.source = model
        self.network = nn.Sequential(model.backbone, nn.Identity() if model.head is None else model.head)
        for site in model.sites:
            *path, name = site.split(".")
            parent: nn.Module = self
            for part in path:
                if part not in dict(parent.named_children()):
                    parent.add_module(part, nn.Module())
                parent = parent.get_submodule(part)
            parent.add_module(name, HookPoint())
        self.setup()

    def forward(self, images: Tensor | Images) -> Tensor:
        """A stimulus set, as one batch, or normalised images. Gives the logits, or without a head the embeddings."""
        model = self.source
        if not isinstance(images, Tensor):
            images = inputs_for(model, fitted_images(images, np.arange(len(images)), model.preprocessing.size))
        in_use = {site: point for site, point in self.hook_dict.items() if point.has_hooks()}
        with evaluating(self.network), model.runtime.exact.arithmetic(), hooked(model.backbone, model.sites, in_use):
            return self.network(images)
