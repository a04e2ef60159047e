"""Order statistics of an image's grey levels, which convolutions only approximate."""

import math

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

_QUANTILES = (0.5, 0.1, 0.25, 0.75, 0.9, 1.0)
_MAX_SIDE = 64

TONE_FEATURES = len(_QUANTILES) + 1


def _sorted(pixels: Tensor) -> Tensor:
    # NumPy's vectorised sort is several times faster than torch's on a CPU.
    if pixels.is_cpu and not pixels.requires_grad:
        return torch.from_numpy(np.sort(pixels.numpy(), axis=-1))
    return pixels.sort(dim=-1).values


def tone(images: Tensor) -> Tensor:
    """Per channel, the median of the pixels in the upper half of its range, then the offsets from
    it of five other quantiles of those pixels, and the darkest level.

    Maps grey levels [B, C, H, W] to [B, C · TONE_FEATURES], of order one.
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
    return torch.cat([median - 128, quantiles[..., 1:] - median, darkest], dim=2).flatten(1) / 64
