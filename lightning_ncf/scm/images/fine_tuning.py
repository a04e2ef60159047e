"""Counterfactual fine-tuning: teach a trained mechanism to obey its parents."""

import math
from collections.abc import Iterable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lightning_ncf.config.images import FineTuningConfig
from lightning_ncf.scm.images.mechanism import ImageMechanism
from lightning_ncf.scm.images.predictor import Predictor

_LOG_MULTIPLIER_BOUND = 7.0


class FineTuningLoss(NamedTuple):
    """`loss` is to be minimised; `excess` is the image loss above its bound, per pixel."""

    loss: Tensor
    counterfactual: Tensor
    excess: Tensor
    multiplier: Tensor


class FineTuning(nn.Module):
    """The Lagrangian of: minimise the guide's loss on counterfactuals, with the ELBO no worse.

        min over θ, max over λ > 0:   guide loss(x*, pa*) + λ·(image loss(x, pa) − bound)

    Ribeiro et al. 2023, section 3.3. The module holds only λ and the bound. The gradient of λ is
    reversed, so one optimiser over the mechanism and this module does both descent and ascent.
    Freeze the guide, and call `calibrate` before the first step.
    """

    bound: Tensor

    def __init__(self, config: FineTuningConfig) -> None:
        super().__init__()
        self.config = config
        self.ascent = nn.Parameter(torch.zeros(()))
        self.register_buffer("bound", torch.tensor(math.nan))

    @property
    def multiplier(self) -> Tensor:
        """λ."""
        growth = self.config.multiplier_speed * self.ascent.detach()
        growth = growth.clamp(-_LOG_MULTIPLIER_BOUND, _LOG_MULTIPLIER_BOUND)
        return self.config.initial_multiplier * growth.exp()

    @torch.no_grad()
    def calibrate(
        self, mechanism: ImageMechanism, batches: Iterable[tuple[Tensor, Tensor]]
    ) -> None:
        """Sets the bound to the mechanism's present loss on batches of (images, context)."""
        losses, sizes = zip(
            *((mechanism.loss(*batch).loss, len(batch[0])) for batch in batches), strict=True
        )
        weights = self.bound.new_tensor(sizes)
        self.bound.copy_((torch.stack(losses) * weights).sum() / weights.sum())

    def forward(
        self,
        mechanism: ImageMechanism,
        guide: Predictor,
        images: Tensor,
        context: Tensor,
        changed_context: Tensor,
    ) -> FineTuningLoss:
        if self.bound.isnan():
            raise RuntimeError("fine-tuning has no bound: call calibrate() first")
        changed = mechanism.differentiable_counterfactual(images, context, changed_context)
        counterfactual = guide.miss(changed, changed_context)
        excess = mechanism.loss(images, context).loss - self.bound
        # Zero in value; descending on it raises λ while the constraint is broken.
        ascent = (self.ascent.detach() - self.ascent) * excess.detach()
        loss = counterfactual + self.multiplier * excess + ascent
        return FineTuningLoss(loss, counterfactual.detach(), excess.detach(), self.multiplier)
