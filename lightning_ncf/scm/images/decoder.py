"""The top-down half of the image mechanism: prior, posterior and likelihood."""

from collections.abc import Callable, Iterable
from typing import NamedTuple, cast

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_ncf.scm.images.architecture import Architecture
from lightning_ncf.scm.images.gaussian import Gaussian
from lightning_ncf.scm.images.layers import (
    ACTIVATIONS,
    Block,
    Modulation,
    Pointwise,
    Upsample,
    convolution,
    initialised,
)
from lightning_ncf.scm.images.sprites import Sprites


class Site(NamedTuple):
    """One latent block in a top-down pass. Without an image there is no posterior."""

    number: int
    prior: Gaussian
    posterior: Gaussian | None


class LatentBlock(nn.Module):
    """The networks around one group of latents.

    For exogenous latents the prior has a state of its own, which holds earlier latents but not
    the parents (Ribeiro et al. 2023, section 3.1). Otherwise it reads the decoder's state.
    """

    def __init__(
        self, architecture: Architecture, depth: int, condition_size: int, is_last: bool
    ) -> None:
        super().__init__()
        config, grid = architecture.config, architecture.grids[depth]
        width, latents = (
            architecture.levels[depth].width,
            architecture.levels[depth].latent_channels,
        )
        # Each block feeds on the latents before it, so a deep stack has to start small.
        gain = min(1.0, 5 / sum(level.latent_blocks for level in architecture.levels))
        exogenous = config.latents == "exogenous"
        prior_condition = 0 if exogenous else condition_size
        self.prior = Block(config, grid, (width, width, 2 * latents), prior_condition, gain=0.1)
        self.posterior = Block(config, grid, (2 * width, width, 2 * latents), condition_size, gain)
        self.to_state = initialised(Pointwise(latents, width), gain)
        self.to_prior_state = None
        if exogenous and not is_last:
            self.to_prior_state = initialised(Pointwise(latents, width), gain)
        self.refine = Block(config, grid, (width, width, width), condition_size, 0.3 * gain)


class DecoderLevel(nn.Module):
    """The layers of one grid, and those that lead to it from the coarser one."""

    def __init__(self, architecture: Architecture, depth: int, condition_size: int) -> None:
        super().__init__()
        config, levels, grids = architecture.config, architecture.levels, architecture.grids
        level = levels[depth]
        latents_left = sum(finer.latent_blocks for finer in levels[: depth + 1])
        self.upsample = self.upsample_prior = None
        if depth + 1 < len(levels):
            step = (config, grids[depth + 1], grids[depth], (levels[depth + 1].width, level.width))
            self.upsample = Upsample(*step)
            if config.latents == "exogenous" and latents_left:
                self.upsample_prior = Upsample(*step)
        self.latent_blocks = nn.ModuleList(
            LatentBlock(architecture, depth, condition_size, is_last=index + 1 == latents_left)
            for index in range(level.latent_blocks)
        )
        self.blocks = nn.ModuleList(
            Block(config, grids[depth], (level.width,) * 3, condition_size)
            for _ in range(level.decoder_blocks)
        )


class PixelHead(nn.Module):
    """Turns the finest feature map into each pixel's mean and scale, in grey levels."""

    def __init__(self, architecture: Architecture, condition_size: int) -> None:
        super().__init__()
        self.architecture = architecture
        config, width, patch = architecture.config, architecture.levels[0].width, architecture.patch
        self.activation = ACTIVATIONS[config.activation]()
        self.modulation = Modulation(config, condition_size, width)
        # Over a black start, sprites would learn to paint the ground.
        self.offset = 96 if config.sprites else 0
        outputs = 2 * architecture.shape[0] * patch**2
        self.output = initialised(convolution(width, outputs, 3 if patch > 1 else 1), 0.1)

    def forward(self, state: Tensor, condition: Tensor) -> Gaussian:
        _, height, width = self.architecture.shape
        patch = self.architecture.patch
        cells = self.output(self.modulation(self.activation(state), condition)).float()
        pixels = rearrange(cells, "b (c p q) h w -> b c (h p) (w q)", p=patch, q=patch)
        mean, scale = pixels[:, :, :height, :width].chunk(2, dim=1)
        softplus = -F.logsigmoid(-2 * scale)  # F.softplus is slower on a CPU.
        return Gaussian(
            128 * mean + self.offset, self.architecture.config.min_scale + 32 * softplus
        )


class Decoder(nn.Module):
    """Walks from the coarsest grid to the pixels, asking the caller for each group of latents."""

    def __init__(self, architecture: Architecture, condition_size: int) -> None:
        super().__init__()
        top_width = architecture.levels[-1].width
        self.start = initialised(Pointwise(condition_size, top_width))
        self.prior_start = None
        if architecture.config.latents == "exogenous":
            self.prior_start = nn.Parameter(torch.zeros(1, top_width, 1, 1))
        self.levels = nn.ModuleList(
            DecoderLevel(architecture, depth, condition_size)
            for depth in range(len(architecture.levels))
        )
        self.head = PixelHead(architecture, condition_size)
        self.sprites = (
            Sprites(architecture, condition_size) if architecture.config.sprites else None
        )

    def forward(
        self,
        condition: Tensor,
        choose: Callable[[Site], Tensor],
        evidence: list[Tensor] | None = None,
    ) -> Gaussian:
        """The law of the pixels. Posteriors need `evidence`, the encoder's feature maps."""
        state = self.start(condition[:, :, None, None])
        prior_state = None
        if self.prior_start is not None:
            prior_state = self.prior_start.to(state.dtype).expand_as(state)
        number, scores = 0, []
        for depth in reversed(range(len(self.levels))):
            level = cast(DecoderLevel, self.levels[depth])
            if depth == len(self.levels) - 2:
                top = state
            if level.upsample is not None:
                state = level.upsample(state)
            if level.upsample_prior is not None:
                prior_state = level.upsample_prior(prior_state)
            for block in cast(Iterable[LatentBlock], level.latent_blocks):
                known = state if prior_state is None else prior_state
                prior = Gaussian.of(block.prior(known, condition))
                posterior = None
                if evidence is not None:
                    seen = torch.cat([state, evidence[depth]], dim=1)
                    posterior = Gaussian.of(block.posterior(seen, condition))
                latents = choose(Site(number, prior, posterior))
                number += 1
                if self.sprites is not None and depth == len(self.levels) - 1:
                    scores.append(prior.score(latents))
                if block.to_prior_state is not None:
                    prior_state = prior_state + block.to_prior_state(latents)
                state = state + block.to_state(latents)
                state = state + block.refine(state, condition)
            for plain in level.blocks:
                state = state + plain(state, condition)
        pixels = self.head(state, condition)
        if self.sprites is None:
            return pixels
        mean = self.sprites(pixels.mean, top, torch.cat(scores, dim=1), condition)
        return Gaussian(mean, pixels.scale)
