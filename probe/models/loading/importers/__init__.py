"""Checkpoints that probe did not write. They become ordinary timm backbones. See docs/own-model.md."""
