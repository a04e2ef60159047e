"""Mediation: how much of a change reaches an image directly, and how much through its latents."""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_ncf.scm.images.mechanism import ImageMechanism
from lightning_ncf.scm.images.noise import ImageNoise


class Effects(NamedTuple):
    """Differences in grey levels, float [B, C, H, W] (Ribeiro et al. 2023, section 3.2).

    Attributes:
        direct: g(pa*, z) − g(pa, z).
        indirect: g(pa, z*) − g(pa, z); zero when the latents are exogenous.
        total: g(pa*, z*) − g(pa, z).
    """

    direct: Tensor
    indirect: Tensor
    total: Tensor


@torch.no_grad()
def effects(mechanism: ImageMechanism, noise: ImageNoise, context: Tensor) -> Effects:
    """The effects of moving the parents from their factual values to `context`."""
    latents, changed_latents = noise.latents, mechanism.latents_under(noise, context)
    factual = mechanism.render(noise, noise.context, latents=latents)
    return Effects(
        direct=mechanism.render(noise, context, latents=latents) - factual,
        indirect=mechanism.render(noise, noise.context, latents=changed_latents) - factual,
        total=mechanism.render(noise, context, latents=changed_latents) - factual,
    )
