"""What abduction recovers from a batch of images."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from lightning_ncf.scm.images.gaussian import Gaussian


@dataclass(frozen=True)
class ImageNoise:
    """All that images hold beyond their parents. Every tensor's first axis is the row.

    Attributes:
        posteriors: q(z | x, pa) of each latent block, from coarse to fine.
        draws: u of each block, so that z = μq + σq·u.
        scores: (z − μp)/σp of each block, under the factual prior.
        pixels: e = (x − μ)/σ, or 0 where clipping explains the pixel, [B, C, H, W].
        means: μ, [B, C, H, W].
        context: the factual parents, [B, F].
    """

    posteriors: tuple[Gaussian, ...]
    draws: tuple[Tensor, ...]
    scores: tuple[Tensor, ...]
    pixels: Tensor
    means: Tensor
    context: Tensor

    @property
    def latents(self) -> tuple[Tensor, ...]:
        return tuple(law.at(draw) for law, draw in zip(self.posteriors, self.draws, strict=True))

    def __len__(self) -> int:
        return len(self.pixels)

    def __getitem__(self, rows: slice | np.ndarray | Tensor) -> "ImageNoise":
        return ImageNoise(
            tuple(Gaussian(law.mean[rows], law.scale[rows]) for law in self.posteriors),
            tuple(draw[rows] for draw in self.draws),
            tuple(score[rows] for score in self.scores),
            self.pixels[rows],
            self.means[rows],
            self.context[rows],
        )
