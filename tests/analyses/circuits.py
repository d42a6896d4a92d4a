"""ViTs whose weights are set by hand, so that their mechanism is known."""

import numpy as np
import torch
from PIL import Image
from timm.layers import PatchEmbed
from timm.models import VisionTransformer
from torch import nn

import probe

SIDE, PATCH, ACROSS, HEADS, WIDTH = 64, 16, 4, 4, 96
COMPARING, READING = (1, 2), (2, 1)  # layer, head
# The parts of the residual stream.
COLOUR, INK, PLACE, OTHER, MISMATCH, ANSWER, ONE = slice(0, 3), 3, slice(4, 20), slice(20, 23), 23, 24, 25


def squares(folder):
    """Plain squares in 27 colours, none with any blue. Each fills one patch."""
    folder.mkdir()
    for number in range(27):
        Image.new("RGB", (PATCH, PATCH), (50 * (number % 5), 40 * (number // 5), 0)).save(folder / f"{number}.png")
    return probe.stimuli.load(f"{folder}-aligned", canvas=SIDE, object_size=PATCH)


def comparing_vit():
    """One head fetches the other square's colour, an MLP takes the difference, and one head brings it to the class
    token. The other heads are random, and write where nothing reads."""
    torch.manual_seed(0)
    vit = VisionTransformer(SIDE, PATCH, num_classes=1, embed_dim=WIDTH, depth=3, num_heads=HEADS, act_layer=nn.ReLU,
                            norm_layer=nn.Identity).requires_grad_(False)  # fmt: skip
    for name, weight in vit.named_parameters():
        if "qkv.weight" not in name:
            weight.zero_()
    for block in vit.blocks:
        block.attn.proj.weight[32:].normal_()
        block.attn.qkv.weight[:, 32:] = 0

    embed = vit.patch_embed.proj
    embed.weight[COLOUR] = torch.eye(3)[..., None, None] / PATCH**2
    embed.weight[INK, 2], embed.bias[INK] = -1 / PATCH**2, 1
    vit.pos_embed[0, 1:, PLACE], vit.pos_embed[0, :, ONE] = torch.eye(ACROSS**2), 1

    def parts(layer, head):
        attention, own = vit.blocks[layer].attn, slice(head * WIDTH // HEADS, (head + 1) * WIDTH // HEADS)
        query, key, value = attention.qkv.weight.view(3, WIDTH, WIDTH)[:, own].zero_()
        return query, key, value, attention.proj.weight[:, own]

    query, key, value, output = parts(*COMPARING)
    query[0, ONE], key[0, INK] = 10, 10
    query[1:17, PLACE], key[1:17, PLACE] = 15 * torch.eye(16), -15 * torch.eye(16)
    value[:3, COLOUR] = output[OTHER, :3] = torch.eye(3)

    mlp, both_ways = vit.blocks[COMPARING[0]].mlp, torch.cat([torch.eye(3), -torch.eye(3)])
    mlp.fc1.weight[:6, COLOUR], mlp.fc1.weight[:6, OTHER], mlp.fc2.weight[MISMATCH, :6] = both_ways, -both_ways, 1

    query, key, value, output = parts(*READING)
    query[0, ONE], key[0, INK], value[0, MISMATCH], output[ANSWER, 0] = 10, 10, 1, 1
    vit.head.weight[0, ANSWER], vit.head.bias[0] = -20, 1.5
    return probe.load(vit, preprocessing=probe.Preprocessing((0, 0, 0), (1, 1, 1), SIDE), precision="fp32")


class FeatureEmbed(PatchEmbed):
    """Gives each patch of a LEPORI object a code for its shape and one for its colour, in axes that it keeps secret."""

    def know(self, stimuli):
        tiles = torch.tensor(np.array([each.tile for each in stimuli.objects.values()])).permute(0, 3, 1, 2) / 255
        features = torch.tensor([list(each.features.values()) for each in stimuli.objects.values()])
        self.axes = torch.linalg.qr(torch.randn(64, 64)).Q
        self.tiles = torch.cat([tiles, torch.ones_like(tiles[:1])]).flatten(1)
        self.codes = nn.functional.pad(nn.functional.one_hot(features).flatten(1).float(), (0, 32, 0, 1)) @ self.axes.T

    def forward(self, images):
        patches = nn.functional.unfold(images, 32, stride=32).mT
        return self.codes[torch.cdist(patches, self.tiles[None]).argmin(-1)]


class Compare(nn.Module):
    """Leaves in every token how far the two objects are from matching, and nothing else."""

    def forward(self, tokens, attn_mask=None):
        first, second = tokens.take_along_dim(tokens.norm(dim=-1).topk(2).indices[..., None], 1).unbind(1)
        return (first - second).square().sum(-1)[:, None, None].expand_as(tokens)


class Keep(nn.Module):
    def forward(self, tokens, attn_mask=None):
        return tokens


def feature_vit():
    """Returns the model and the true axes of shape and of colour. They exist at the input of layer 0 only."""
    torch.manual_seed(0)
    vit = VisionTransformer(224, 32, num_classes=1, embed_dim=64, depth=2, num_heads=1, embed_layer=FeatureEmbed,
                            norm_layer=nn.Identity).requires_grad_(False)  # fmt: skip
    vit.patch_embed.know(probe.stimuli.load("LEPORI", trials=2))
    vit.blocks = nn.Sequential(Compare(), Keep())
    vit.pos_embed.zero_(), vit.cls_token.zero_(), vit.head.weight.fill_(-4 / 64), vit.head.bias.fill_(4)
    model = probe.load(vit, preprocessing=probe.Preprocessing((0, 0, 0), (1, 1, 1)), precision="fp32", device="cpu")
    return model, {"shape": vit.patch_embed.axes[:, :16], "colour": vit.patch_embed.axes[:, 16:32]}
