"""Where each library keeps the tensors of a timm network. A converter is a list of spellings."""

import re
from dataclasses import dataclass, replace
from typing import Literal

Family = Literal["ViT", "ResNet", "CLIP ResNet", "other"]

# Every network of the family has these, so a file's layout is the one that finds the most of them.
MARKS: dict[Family, tuple[str, ...]] = {
    "ViT": (
        *("cls_token", "patch_embed.proj.weight", "norm.weight") * 2,  # twice, since a text tower has all the rest
        "pos_embed",
        *(f"blocks.0.{part}.weight" for part in ("norm1", "norm2", "attn.qkv", "attn.proj", "mlp.fc1", "mlp.fc2")),
    ),
    "CLIP ResNet": (
        "head.pos_embed",
        *(f"{part}.weight" for part in ("head.q", "head.k", "head.v", "stem.conv2.bn")),
        *(f"stem.conv{number}.conv.weight" for number in (1, 2, 3)),
    ),
    # With fc, so that a CLIP ResNet, which has all the others, never fits as well.
    "ResNet": (
        *("conv1.weight", "bn1.weight", "bn1.running_var", "fc.weight"),
        *(f"layer1.0.{part}.weight" for part in ("conv1", "conv2", "bn1")),
    ),
}


@dataclass(frozen=True)
class Layout:
    library: str
    family: Family
    # Applied in turn to timm's key. <a,b> stands for tensors that timm joins, and ../ leaves the backbone.
    spellings: tuple[tuple[str, str], ...] = ()
    top: str = "head"  # timm's key of the last linear layer, which is a classifier or CLIP's projection
    epsilon: float | None = None  # of LayerNorm, where the library has one of its own
    normalization: str | None = None  # where the published weights agree on one

    def spell(self, key: str) -> list[str]:
        for pattern, replacement in self.spellings:
            key = re.sub(pattern, replacement, key)
        if joined := re.fullmatch(r"(.*)<(.*)>(.*)", key):
            return [joined[1] + part + joined[3] for part in joined[2].split(",")]
        return [key]

    def but(self, *spellings: tuple[str, str]) -> Layout:
        return replace(self, spellings=(*spellings, *self.spellings))


_TORCHVISION_VIT = Layout(
    "torchvision",
    "ViT",
    (
        ("^cls_token", "class_token"),
        ("^pos_embed", "encoder.pos_embedding"),
        ("^patch_embed.proj", "conv_proj"),
        ("^norm[.]", "encoder.ln."),
        ("^head", "heads.head"),
        ("^blocks[.]", "encoder.layers.encoder_layer_"),
        (r"norm(\d)", r"ln_\1"),
        ("attn.qkv.", "self_attention.in_proj_"),
        ("attn.proj", "self_attention.out_proj"),
        ("fc1", "0"),
        ("fc2", "3"),
    ),
    normalization="imagenet",
)
_OPENAI_VIT = Layout(
    "OpenAI or open_clip",
    "ViT",
    (
        ("^cls_token", "class_embedding"),
        ("^pos_embed", "positional_embedding"),
        ("^patch_embed.proj", "conv1"),
        ("^norm_pre", "ln_pre"),
        ("^norm[.]", "ln_post."),
        ("^head.weight", "proj"),
        ("^blocks", "transformer.resblocks"),
        (r"norm(\d)", r"ln_\1"),
        (r"ls(\d)", r"ls_\1"),
        ("qkv.", "in_proj_"),
        ("attn.proj", "attn.out_proj"),
        ("fc1", "c_fc"),
        ("fc2", "c_proj"),
    ),
)
_OPENAI_RESNET = Layout(
    "OpenAI or open_clip",
    "CLIP ResNet",
    (
        *((f"^stages.{stage}", f"layer{stage + 1}") for stage in range(4)),
        (r"(?:stem.)?conv(\d)(?:_1x1|_kxk)?[.](conv|bn)", r"\2\1"),
        ("shortcut.conv.conv", "downsample.0"),
        ("shortcut.conv.bn", "downsample.1"),
        ("^head.pos_embed", "attnpool.positional_embedding"),
        ("^head.proj", "attnpool.c_proj"),
        ("^head.([qkv])", r"attnpool.\1_proj"),
    ),
    top="head.proj",
    normalization="clip",
)

HUGGING_FACE = "Hugging Face"
_EMBEDDINGS = (
    ("^cls_token", "embeddings.cls_token"),
    ("^reg_token", "embeddings.register_tokens"),
    ("^pos_embed", "embeddings.position_embeddings"),
    ("^patch_embed.proj", "embeddings.patch_embeddings.projection"),
    ("^norm[.]", "layernorm."),
    ("^attn_pool", "pooler.dense"),
    ("^head", "../classifier"),
)
# transformers 5 renamed its modules, and still writes the old names in save_pretrained.
_ATTENTION = (("attn.qkv", "attention.<q_proj,k_proj,v_proj>"), ("attn.proj", "attention.o_proj"))
_OLD_ATTENTION = (("attn.qkv", "attention.attention.<query,key,value>"), ("attn.proj", "attention.output.dense"))
_HF_VIT = Layout(
    HUGGING_FACE,
    "ViT",
    (*_EMBEDDINGS, *_ATTENTION, ("^blocks", "layers"), ("norm1", "layernorm_before"), ("norm2", "layernorm_after")),
    epsilon=1e-12,
)
_HF_DINOV2 = Layout(
    HUGGING_FACE,
    "ViT",
    (*_EMBEDDINGS, *_ATTENTION, ("^blocks", "encoder.layer"), (r"ls(\d).gamma", r"layer_scale\1.lambda1")),
    normalization="imagenet",
)
_HF_CLIP = Layout(
    HUGGING_FACE,
    "ViT",
    (
        ("^cls_token", "embeddings.class_embedding"),
        ("^pos_embed", "embeddings.position_embedding.weight"),
        ("^patch_embed.proj", "embeddings.patch_embedding"),
        ("^norm_pre", "pre_layrnorm"),
        ("^norm[.]", "post_layernorm."),
        ("^head", "../visual_projection"),
        ("^blocks", "encoder.layers"),
        (r"norm(\d)", r"layer_norm\1"),
        ("attn.proj", "self_attn.out_proj"),
        ("attn.qkv", "self_attn.<q_proj,k_proj,v_proj>"),
    ),
)
_HF_RESNET = Layout(
    HUGGING_FACE,
    "ResNet",
    (
        ("^conv1", "embedder.embedder.convolution"),
        ("^bn1", "embedder.embedder.normalization"),
        *((f"^layer{stage + 1}", f"encoder.stages.{stage}.layers") for stage in range(4)),
        *((f"conv{number + 1}", f"layer.{number}.convolution") for number in range(3)),
        *((f"bn{number + 1}", f"layer.{number}.normalization") for number in range(3)),
        ("downsample.0", "shortcut.convolution"),
        ("downsample.1", "shortcut.normalization"),
        ("^fc", "../classifier.1"),
    ),
    top="fc",
    normalization="imagenet",
)
_RESNET = Layout("torchvision or timm", "ResNet", top="fc", normalization="imagenet")

LAYOUTS = (
    Layout("timm", "ViT"),
    _TORCHVISION_VIT,
    _OPENAI_VIT,
    _HF_VIT,
    _HF_VIT.but(
        *_OLD_ATTENTION, ("^blocks", "encoder.layer"), ("mlp.fc1", "intermediate.dense"), ("mlp.fc2", "output.dense")
    ),
    _HF_DINOV2,
    _HF_DINOV2.but(("fc1", "<gate_proj,up_proj>"), ("fc2", "down_proj")),
    _HF_DINOV2.but(*_OLD_ATTENTION),
    _HF_DINOV2.but(*_OLD_ATTENTION, ("fc1", "weights_in"), ("fc2", "weights_out")),
    _HF_CLIP,
    replace(_OPENAI_RESNET, library="timm", spellings=()),
    _OPENAI_RESNET,
    _RESNET,
    # nn.Sequential(*resnet.children())
    _RESNET.but(("^conv1", "0"), ("^bn1", "1"), *((f"^layer{stage}", str(stage + 3)) for stage in range(1, 5))),
    _HF_RESNET,
)
