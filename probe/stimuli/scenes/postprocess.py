"""From a noisy exposure to a finished picture."""

from itertools import product

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from probe.arrays import AnyFloat
from probe.stimuli.pictures.pixels import Pixels
from probe.stimuli.scenes.tracer import Exposure

SHEEN = 0.04  # what even a black surface reflects
STRIDES = (1, 2, 4)
NORMAL_TOLERANCE, ALBEDO_TOLERANCE, NOISE_TOLERANCE = 0.22, 0.25, 3.5
GAIN, SATURATION, VIGNETTE = 0.6, 0.9, 0.35
SHARPEST = 0.5  # the blur of what is in focus, in pixels
SOFTEST = 1 / 250  # and of what is far out of it, as a share of the picture's side
IN_FOCUS, OUT_OF_FOCUS = 0.7, 2.2  # distances from the plane of focus


def develop(exposure: Exposure) -> Pixels:
    light = denoise(exposure)
    across = np.linspace(-0.5, 0.5, len(light)) ** 2
    light *= GAIN * (1 - VIGNETTE * (across + across[:, None]))[..., None]
    light = SATURATION * light + (1 - SATURATION) * light.mean(axis=-1, keepdims=True)
    # A film-like curve (Narkowicz's fit to ACES), so that highlights roll off.
    shown = np.clip(light * (2.51 * light + 0.03) / (light * (2.43 * light + 0.59) + 0.14), 0, 1)
    srgb = np.where(shown <= 0.0031308, 12.92 * shown, 1.055 * shown ** (1 / 2.4) - 0.055)
    return np.rint(255 * _through_lens(srgb, exposure)).astype(np.uint8)


def _through_lens(picture: AnyFloat, exposure: Exposure) -> AnyFloat:
    """Depth of field, which keeps both objects sharp. Tracing it would make every distant edge noisy."""

    def blurred(layer: AnyFloat, sigma: float) -> AnyFloat:
        return ndimage.gaussian_filter(layer, (sigma, sigma, 0))

    defocus = np.interp(np.abs(exposure.depth), (IN_FOCUS, OUT_OF_FOCUS), (1e-3, 1))
    defocus = np.where(exposure.on_object, 1e-3, defocus)[..., None]
    softest = SOFTEST * len(picture)
    soft = blurred(picture * defocus, softest) / blurred(defocus, softest)  # weighted, or objects would get a halo
    return blurred(picture + (soft - picture) * defocus, SHARPEST)


def denoise(exposure: Exposure) -> AnyFloat:
    """An edge-avoiding à-trous filter (Dammertz et al. 2010).

    It smooths the light that falls on surfaces, and not their colours, so textures stay sharp.
    """
    albedo, normal = (np.moveaxis(each, -1, 0) for each in (exposure.albedo + SHEEN, exposure.normal))
    falling = np.nan_to_num(np.moveaxis(exposure.light, -1, 0)).clip(0) / albedo
    falling = _without_fireflies(falling, exposure.on_object)
    guides = np.concatenate([normal / NORMAL_TOLERANCE, np.sqrt(albedo) / ALBEDO_TOLERANCE])
    variance = _noise_variance(np.sqrt(falling.mean(axis=0)))
    for stride in STRIDES:
        falling, variance = _smooth(falling, variance, guides, stride)
    return np.moveaxis(falling * albedo, 0, -1)


def _without_fireflies(light: AnyFloat, on_object: NDArray[np.bool_]) -> AnyFloat:
    """Dims lone bright pixels to the level of their neighbours; less so on objects, where they may be glints."""
    brightness = light.mean(axis=0) + np.float32(1e-6)
    ceiling = ndimage.rank_filter(brightness, -3, size=3) * np.where(on_object, 1.6, 1.05).astype(np.float32)
    return light * np.minimum(ceiling / brightness, 1)


def _noise_variance(brightness: AnyFloat) -> AnyFloat:
    """From the part of the picture that no edge along either axis, and no gradient, explains."""
    residual = ndimage.convolve(brightness, np.outer([1, -2, 1], [1, -2, 1]) / 6)
    return ndimage.gaussian_filter(1.25 * np.abs(residual), 2) ** 2 + np.float32(1e-6)


def _smooth(light: AnyFloat, variance: AnyFloat, guides: AnyFloat, stride: int) -> tuple[AnyFloat, AnyFloat]:
    """Averages each pixel with those of 25 around it that show a like surface, in light that differs only by noise."""
    side, reach = light.shape[1], 2 * stride
    brightness = np.sqrt(light.mean(axis=0))
    layers = np.concatenate([light, guides, [brightness, variance]])
    padded = np.pad(layers, ((0, 0), (reach, reach), (reach, reach)), "reflect")
    total, weights, spread = np.zeros_like(light), np.zeros_like(variance), np.zeros_like(variance)
    for (down, tall), (across, wide) in product(enumerate((1, 4, 6, 4, 1)), repeat=2):
        other = padded[:, down * stride :, across * stride :][:, :side, :side]
        distance = np.square(other[3:-2] - guides).sum(axis=0)
        distance += np.square(other[-2] - brightness) / (NOISE_TOLERANCE**2 * (variance + other[-1]))
        weight = tall * wide * np.exp(-distance)
        total += weight * other[:3]
        weights += weight
        spread += weight**2 * other[-1]
    return total / weights, spread / weights**2
