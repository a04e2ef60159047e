"""Order statistics of an image's grey levels, which convolutions only approximate."""

import math

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

_QUANTILES = (0.5, 0.1, 0.25, 0.75, 0.9, 1.0)
_MAX_SIDE = 64


def tone_size(channels: int) -> int:
    return channels * (len(_QUANTILES) + 1 + 3 * (channels > 1))


def _sorted(pixels: Tensor) -> Tensor:
    # NumPy's vectorised sort is several times faster than torch's on a CPU.
    if pixels.is_cpu and not pixels.requires_grad:
        return torch.from_numpy(np.sort(pixels.numpy(), axis=-1))
    return pixels.sort(dim=-1).values


def tone(images: Tensor) -> Tensor:
    """Per channel, the median of the pixels in the upper half of its range, then the offsets from
    it of five other quantiles of those pixels, and the darkest level. For colour images, also the
    prevailing hue: each channel's three middle fifths, relative to the other channels'.

    Maps grey levels [B, C, H, W] to [B, tone_size(C)], of order one.
    """
    stride = math.ceil(max(images.shape[2:]) / _MAX_SIDE)
    pixels = rearrange(images[:, :, ::stride, ::stride], "b c h w -> b c (h w)")
    ordered = _sorted(pixels.float())
    darkest, last = ordered[..., :1], ordered.shape[2] - 1
    first_bright = (ordered < (darkest + ordered[..., -1:]) / 2).sum(dim=2, keepdim=True)
    ranks = first_bright + ordered.new_tensor(_QUANTILES) * (last - first_bright)
    below, above = ordered.gather(2, ranks.floor().long()), ordered.gather(2, ranks.ceil().long())
    quantiles = torch.lerp(below, above, ranks.frac())
    median = quantiles[..., :1]
    features = [median - 128, quantiles[..., 1:] - median, darkest]
    if images.shape[1] > 1:
        fifths = [part.mean(dim=2, keepdim=True) for part in ordered.tensor_split(5, dim=2)[1:4]]
        features += [
            255 * ((part + 1) / (part + 1).mean(dim=1, keepdim=True) - 1) for part in fifths
        ]
    return torch.cat(features, dim=2).flatten(1) / 64
