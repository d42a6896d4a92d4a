"""Tiny networks of each library, and the library's own answers."""

import json
from pathlib import Path

import numpy as np
import timm
import torch
import torchvision
from torch import nn

IMAGENET = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
CLIP = (0.48145466, 0.4578275, 0.40821073), (0.26862954, 0.26130258, 0.27577711)
HALF = (0.5,) * 3, (0.5,) * 3
SIZE = 32
HF = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "image_size": SIZE, "patch_size": 8}


class Noise:
    def __init__(self, size=SIZE):
        self.pixels = np.random.default_rng(0).integers(0, 256, (3, size, size, 3), np.uint8)

    def __len__(self):
        return len(self.pixels)

    def images(self, rows):
        return self.pixels[rows]

    def tensor(self, normalization):
        mean, std = map(torch.tensor, normalization)
        return ((torch.from_numpy(self.pixels) / 255 - mean) / std).permute(0, 3, 1, 2)


@torch.no_grad()
def scrambled(network):
    """Libraries start many tensors at 0 or 1, where a mix-up would not show. Small tokens expose the epsilon."""
    generator = torch.Generator().manual_seed(0)
    for key, tensor in network.state_dict().items():
        if tensor.is_floating_point() and tensor.dim():
            noise = torch.randn(tensor.shape, generator=generator)
            if tensor.dim() == 1:
                tensor.copy_(0.2 * noise if key.endswith(("bias", "mean")) else 1 + 0.2 * noise.clamp(-3, 3))
            else:
                tensor.copy_(noise / tensor[0].numel() ** 0.5)
            if any(word in key for word in ("embed", "token", "conv_proj")) and "embedder" not in key:
                tensor.mul_(0.01)
    return network.eval()


def assert_equal(model, function, normalization, size=SIZE):
    """All the outputs of the head, or the embedding if there is none."""
    noise = Noise(size)
    with torch.no_grad():
        expected = function(noise.tensor(normalization))
        ours = torch.from_numpy(model.embeddings(noise))
        ours = model.head(ours) if model.head else ours
    assert model.preprocessing.size == size
    expected = getattr(expected, "logits", expected)
    assert expected.std(0).mean() > 1e-3
    np.testing.assert_allclose(ours, expected, atol=1e-4, rtol=0)


def timm_vit(**options):
    sizes = {"img_size": SIZE, "patch_size": 8, "embed_dim": 32, "depth": 2, "num_heads": 4, "num_classes": 2}
    return scrambled(timm.models.VisionTransformer(**sizes | options))


def torchvision_resnet(block="BasicBlock", **options):
    network = torchvision.models.ResNet(getattr(torchvision.models.resnet, block), [2, 1, 1, 1], 2, **options)
    return scrambled(network)


def open_clip_model(quick_gelu=True, outputs=24, **tower):
    import open_clip

    tower = {"layers": 2, "width": 32, "head_width": 8, "patch_size": 8, "image_size": SIZE} | tower
    text = {"layers": 1, "width": 8, "heads": 1, "vocab_size": 9}
    return scrambled(open_clip.CLIP(outputs, tower, text, quick_gelu)), tower


def hugging_face(name, **options):
    import transformers

    kind = getattr(transformers, name)
    if name in ("CLIPModel", "CLIPForImageClassification"):
        text = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
        options |= {"vision_config": HF | {"intermediate_size": 48}, "text_config": text, "projection_dim": 24}
    elif name.startswith("ResNet"):
        options = {"embedding_size": 8, "hidden_sizes": [16, 32, 48], "depths": [1, 2, 1]} | options
    else:
        options = HF | ({} if name.startswith("Dinov2") else {"intermediate_size": 48}) | options
    return scrambled(kind(kind.config_class(**options)))


def saved_folder(network, normalization=HALF, size=SIZE, **options):
    network.save_pretrained("saved", **options)
    images = {"image_mean": normalization[0], "image_std": normalization[1], "size": {"height": size, "width": size}}
    Path("saved/preprocessor_config.json").write_text(json.dumps(images))
    return "saved"


def saved(content, name="theirs.pt", **options):
    torch.save(content.state_dict() if isinstance(content, nn.Module) else content, name, **options)
    return name


def with_head(backbone, width):
    return nn.Sequential(backbone, scrambled(nn.Linear(width, 2)))
