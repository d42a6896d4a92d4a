"""What a model's image processor in transformers does to a picture. It is measured, since families differ in their
defaults, and some rescale twice or turn the channels round."""

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image
lazy import transformers

from probe.errors import ProbeError, brief
from probe.models.loading.backbones import STIMULUS_SIZE
from probe.models.loading.importers.saved_configs import PROCESSORS
from probe.models.loading.importers.settings import normalization
from probe.models.loading.transformers_backbone import quietly

COLOURS = np.array([(0, 0, 0), (255, 255, 255), (200, 100, 30)])
DIGITS = 6  # the processor computes in fp32


def measured_facts(folder: Path, name: str, own_size: int | None) -> dict[str, Any]:
    """Its `size`, `normalization` and `takes_bgr`. Empty if the folder has no processor."""
    if not any((folder / file).is_file() for file in PROCESSORS):
        return {}
    side = own_size or STIMULUS_SIZE
    pictures = [Image.new("RGB", (side, side), tuple(colour)) for colour in COLOURS.tolist()]
    remedy = "Pass the module itself to probe.load."
    try:
        with quietly():
            processor = transformers.AutoImageProcessor.from_pretrained(folder, trust_remote_code=False)
            values = processor(pictures, return_tensors="pt")["pixel_values"].double().numpy()
    except Exception as error:  # each processor checks its settings in its own way
        raise ProbeError(f"The image processor of {name} does not run: {brief(error)}. {remedy}") from error
    size = values.shape[-1]
    if values.shape != (len(COLOURS), 3, size, size):
        raise ProbeError(f"The image processor of {name} does not give one square RGB picture. {remedy}")

    black, white, coloured = values[:, :, size // 2, size // 2]
    for takes_bgr in (False, True):
        order = slice(None, None, -1 if takes_bgr else 1)
        expected = black + (white - black) * COLOURS[2][order] / 255
        if (white > black).all() and np.allclose(coloured, expected, atol=1e-4):
            std = 1 / (white - black)[order]
            mean = 0 - black[order] * std
            statistics = normalization(mean.round(DIGITS).tolist(), [float(f"{each:.{DIGITS}g}") for each in std])
            return {"size": size, "normalization": statistics, "takes_bgr": takes_bgr}
    raise ProbeError(f"The image processor of {name} does more to colours than scale and shift them. {remedy}")
