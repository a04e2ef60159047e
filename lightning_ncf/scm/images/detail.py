"""Where an image's fine detail still belongs after a change."""

import torch
from torch import Tensor
from torch.nn import functional as F

# A slope of this many grey levels a pixel is the faintest that counts as an edge.
_FAINT_SLOPE = 2.0
_WINDOW = 5


def still_in_place(before: Tensor, after: Tensor) -> Tensor:
    """From 1 where two images have the same edges, to 0 where an edge came, went or turned.

    Detail that a model cannot draw is copied from the factual image. Where an object has moved
    away, the copy would be its ghost. A change of brightness or colour leaves edges in place.
    Grey levels [B, C, H, W] give weights [B, 1, H, W].
    """
    old, new = _slopes(before), _slopes(after)
    change, strength = (old - new).square(), old.square() + new.square()
    change, strength = (_pooled(each.mean(dim=1, keepdim=True)) for each in (change, strength))
    return (1 - change / (strength + _FAINT_SLOPE**2)).clamp(min=0).square()


def _slopes(images: Tensor) -> Tensor:
    padded = F.pad(images, (0, 1, 0, 1), mode="replicate")
    return torch.cat([padded[..., 1:, :-1] - images, padded[..., :-1, 1:] - images], dim=1)


def _pooled(maps: Tensor) -> Tensor:
    return F.avg_pool2d(maps, _WINDOW, stride=1, padding=_WINDOW // 2, count_include_pad=False)


def enlarged(original: Tensor, small: Tensor, changed: Tensor) -> Tensor:
    """`changed` at the size of `original`, with the detail that shrinking it to `small` lost."""
    small, changed = small.float(), changed.float()
    layers = torch.cat([small, changed, still_in_place(small, changed)], dim=1)
    large = F.interpolate(layers, original.shape[2:], mode="bilinear", antialias=True)
    before, after, weight = large.split(small.shape[1], dim=1)
    return after + weight * (original - before)
