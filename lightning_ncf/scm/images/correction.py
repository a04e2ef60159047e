"""Correction at query time: steer the decoder's context until a guide reads the target."""

from collections.abc import Callable
from typing import Protocol

import torch
from torch import Tensor


class Reader(Protocol):
    """What correction needs of a guide."""

    def shortfall(self, images: Tensor, factual: Tensor, target: Tensor) -> Tensor:
        """How far the images fall short of the target context, [B, F]."""
        ...

    def on_circles(self, context: Tensor) -> Tensor:
        """The nearest context whose angles are angles."""
        ...


def corrected(
    generate: Callable[[Tensor], Tensor], guide: Reader, factual: Tensor, target: Tensor, steps: int
) -> Tensor:
    """Iterates c ← c + target − guide(generate(c)), and returns each row's closest image.

    Only the few numbers of the context move, so no pixel pattern can be fitted to the guide. The
    steering is never longer than the change that was asked for, so a null change stays put.
    """
    best = images = generate(target)
    if steps == 0:
        return best
    reach = (target - factual).norm(dim=1, keepdim=True)
    steering = torch.zeros_like(target)
    shortfall = guide.shortfall(images, factual, target)
    least_miss = shortfall.abs().sum(dim=1)
    for _ in range(steps):
        steering = steering + shortfall
        length = steering.norm(dim=1, keepdim=True)
        steering = torch.where(length > reach, steering * reach / length, steering)
        images = generate(guide.on_circles(target + steering))
        shortfall = guide.shortfall(images, factual, target)
        miss = shortfall.abs().sum(dim=1)
        best = torch.where((miss < least_miss)[:, None, None, None], images, best)
        least_miss = torch.minimum(miss, least_miss)
    return best
