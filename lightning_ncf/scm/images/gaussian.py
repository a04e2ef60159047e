"""The diagonal Gaussian of latents and of pixels."""

import math
from typing import NamedTuple

import torch
from torch import Tensor

_LOG_SCALE_BOUND = 8.0


class Gaussian(NamedTuple):
    """Independent normal variables, in float32 whatever the network's precision."""

    mean: Tensor
    scale: Tensor

    @classmethod
    def of(cls, parameters: Tensor) -> "Gaussian":
        """From a feature map whose channels are the means, then the log scales."""
        mean, log_scale = parameters.float().chunk(2, dim=1)
        return cls(mean, log_scale.clamp(-_LOG_SCALE_BOUND, _LOG_SCALE_BOUND).exp())

    def at(self, noise: Tensor) -> Tensor:
        """μ + σ·u."""
        return self.mean + self.scale * noise

    def score(self, value: Tensor) -> Tensor:
        """(value − μ)/σ, the inverse of `at`."""
        return (value - self.mean) / self.scale

    def log_density(self, value: Tensor) -> Tensor:
        return -(self.score(value).square() + math.log(math.tau)) / 2 - self.scale.log()

    def kl(self, other: "Gaussian") -> Tensor:
        """KL(self ‖ other) of each element."""
        ratio = self.scale / other.scale
        shift = other.score(self.mean)
        return (ratio.square() + shift.square() - 1) / 2 - ratio.log()

    def blend(self, other: "Gaussian", weight: float) -> "Gaussian":
        """The law of α·a + (1 − α)·b for independent a from self and b from other."""
        mean = weight * self.mean + (1 - weight) * other.mean
        return Gaussian(mean, torch.hypot(weight * self.scale, (1 - weight) * other.scale))

    def grey_score(self, levels: Tensor) -> Tensor:
        """The smallest noise whose draw, clipped to 0…255, equals `levels`.

        Black ground with a mean far below 0 needs none; its plain score would be large, and would
        print the ground's outline on a counterfactual.
        """
        score = self.score(levels)
        clipped = ((levels == 0) & (score > 0)) | ((levels == 255) & (score < 0))
        return torch.where(clipped, 0.0, score)

    def grey_log_probability(self, levels: Tensor) -> Tensor:
        """The log probability that a draw, rounded and clipped to 0…255, equals `levels`."""
        centre = self.score(levels)
        half_bin = 0.5 / self.scale
        # Mirror each bin into the lower tail, where log Φ keeps its precision.
        black, white = levels == 0, levels == 255
        centre = torch.where(~black & (white | (centre > 0)), -centre, centre)
        upper = torch.special.log_ndtr(centre + half_bin)
        lower = torch.special.log_ndtr(centre - half_bin)
        share = -torch.expm1((lower - upper).clamp(max=-1e-7))
        return upper + torch.where(black | white, 0.0, share.log())
