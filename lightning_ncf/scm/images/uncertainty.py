"""How much the counterfactuals of several abductions of one image disagree."""

import torch
from torch import Tensor

from lightning_ncf.scm.images.correction import Reader
from lightning_ncf.scm.images.mechanism import ImageMechanism
from lightning_ncf.scm.randomness import RowRandom


def uncertainty_map(
    mechanism: ImageMechanism,
    images: Tensor,
    context: Tensor,
    changed_context: Tensor,
    random: RowRandom,
    samples: int = 8,
    guide: Reader | None = None,
) -> Tensor:
    """Each pixel's standard deviation over draws of z ~ q(z | x, pa), float [B, C, H, W]."""
    if samples < 2:
        raise ValueError(f"an uncertainty map needs at least 2 samples, not {samples}")
    counterfactuals = []
    for sample in range(samples):
        stream = random.fork(f"abduction {sample}")
        noise = mechanism.abduct(images, context, stream, latent_temperature=1.0)
        counterfactuals.append(mechanism.generate(noise, changed_context, guide))
    return torch.stack(counterfactuals).float().std(dim=0)
