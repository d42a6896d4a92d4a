"""Short names for the models of the paper."""

from typing import NamedTuple

RANDOM = "random-"


class Entry(NamedTuple):
    timm_name: str
    description: str


MODELS = {
    "clip-vit-b16": Entry("vit_base_patch16_clip_quickgelu_224.openai", "OpenAI's CLIP ViT-B/16"),
    "clip-vit-b32": Entry("vit_base_patch32_clip_quickgelu_224.openai", "OpenAI's CLIP ViT-B/32"),
    "clip-rn50": Entry("resnet50_clip.openai", "OpenAI's CLIP ResNet-50"),
    "imagenet-vit-b16": Entry("vit_base_patch16_224.augreg_in21k", "ViT-B/16, ImageNet-21k"),
    "imagenet-vit-b32": Entry("vit_base_patch32_224.augreg_in21k", "ViT-B/32, ImageNet-21k"),
    "imagenet-rn50": Entry("resnet50.tv_in1k", "ResNet-50, ImageNet-1k"),
    "imagenet-rn152": Entry("resnet152.tv_in1k", "ResNet-152, ImageNet-1k"),
    "convnext-b": Entry("convnext_base.fb_in22k", "ConvNeXt-B, ImageNet-22k"),
    "deit-s": Entry("deit_small_patch16_224.fb_in1k", "DeiT-S, ImageNet-1k"),
    "dinov2-s": Entry("vit_small_patch14_dinov2.lvd142m", "DINOv2 ViT-S/14"),
    "random-vit-b16": Entry("vit_base_patch16_224.augreg_in21k", "ViT-B/16, untrained"),
    "random-rn50": Entry("resnet50.tv_in1k", "ResNet-50, untrained"),
}
