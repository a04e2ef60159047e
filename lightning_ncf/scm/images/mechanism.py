"""The mechanism of an image variable: a conditional VAE with one or many levels of latents."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor, nn

from lightning_ncf.config.images import ImageModelConfig
from lightning_ncf.scm.images.architecture import Architecture, Shape
from lightning_ncf.scm.images.correction import Reader, corrected
from lightning_ncf.scm.images.decoder import Decoder, Site
from lightning_ncf.scm.images.detail import still_in_place
from lightning_ncf.scm.images.encoder import Encoder
from lightning_ncf.scm.images.layers import embedding
from lightning_ncf.scm.images.noise import ImageNoise
from lightning_ncf.scm.randomness import RowRandom


class ImageLoss(NamedTuple):
    """Means over the batch, in nats per pixel and channel: loss = reconstruction + β·kl."""

    loss: Tensor
    reconstruction: Tensor
    kl: Tensor


def quantise(images: Tensor) -> Tensor:
    """Float grey levels as uint8."""
    return images.round().clamp(0, 255).to(torch.uint8)


class ImageMechanism(nn.Module):
    """An image as a function of its parents, latents z and pixel noise e.

        z ~ q(z | x, pa),   e = (x − μ(z, pa)) / σ(z, pa),   x* = μ(z*, pa*) + τ·σ(z*, pa*)·e

    With q = N(μq, σq) and a prior N(μp, σp), block by block from coarse to fine, z* is

        standardised:   μp(pa*) + σp(pa*)·(z − μp(pa))/σp(pa)
        exogenous:      z
        mediator:       α·μq + (1 − α)·μp(pa*) + √(α²σq² + (1 − α)²σp²(pa*))·(z − μq)/σq

    The last two are those of Ribeiro et al. 2023, "High Fidelity Image Counterfactuals with
    Probabilistic Causal Models". The first makes the standard score the exogenous noise, so
    whatever the prior learns about the parents moves with them.

    Images are uint8 [B, C, H, W]. A context is float32 [B, F]: continuous parents standardised,
    categorical parents one-hot. Train under autocast if it pays, but abduct and generate in
    float32: bfloat16 cannot tell neighbouring bright grey levels apart.
    """

    def __init__(self, config: ImageModelConfig, shape: Shape, context_size: int) -> None:
        super().__init__()
        self.config = config
        self.shape = shape
        self.context_size = context_size
        self.architecture = Architecture.of(config, shape)
        self.embedding = None
        condition_size = context_size
        if config.conditioning == "scale_shift":
            self.embedding = embedding(config, context_size)
            condition_size += config.embedding
        self.encoder = Encoder(self.architecture, condition_size)
        self.decoder = Decoder(self.architecture, condition_size)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor, context: Tensor) -> ImageLoss:
        divergences = []

        def sample(site: Site) -> Tensor:
            assert site.posterior is not None
            divergences.append(site.posterior.kl(site.prior).sum())
            return site.posterior.at(torch.randn_like(site.posterior.mean))

        levels, condition = images.float(), self._condition(context)
        pixels = self.decoder(condition, sample, self.encoder(levels, condition))
        is_exact = self.config.likelihood == "discretised"
        fit = pixels.grey_log_probability if is_exact else pixels.log_density
        reconstruction = -fit(levels).mean()
        kl = torch.stack(divergences).sum() / images.numel()
        return ImageLoss(reconstruction + self.config.kl_weight * kl, reconstruction, kl)

    def loss(self, images: Tensor, context: Tensor) -> ImageLoss:
        """The negative ELBO with its KL term weighted; compiled after `mechanism.compile()`."""
        return self(images, context)

    @torch.no_grad()
    def abduct(
        self,
        images: Tensor,
        context: Tensor,
        random: RowRandom,
        latent_temperature: float | None = None,
    ) -> ImageNoise:
        """The noise of each image. The temperature scales the posterior's spread."""
        if latent_temperature is None:
            latent_temperature = self.config.latent_temperature

        def draw(number: int, like: Tensor) -> Tensor:
            if latent_temperature == 0:
                return torch.zeros_like(like)
            return latent_temperature * random.normal(f"latent {number}", *like.shape[1:]).to(like)

        return self._abduct(images, context, draw)

    @torch.no_grad()
    def generate(
        self,
        noise: ImageNoise,
        context: Tensor,
        guide: Reader | None = None,
        pixel_temperature: float | None = None,
    ) -> Tensor:
        """The uint8 images that the noise gives under other parents, corrected if given a guide."""

        def draw_at(steered: Tensor) -> Tensor:
            return quantise(self.render(noise, steered, pixel_temperature))

        if guide is None:
            return draw_at(context)
        return corrected(draw_at, guide, noise.context, context, self.config.correction_steps)

    def differentiable_counterfactual(
        self, images: Tensor, context: Tensor, changed_context: Tensor
    ) -> Tensor:
        """Float grey levels of the counterfactual, with gradients through the abduction too."""
        temperature = self.config.latent_temperature
        noise = self._abduct(images, context, lambda _, like: temperature * torch.randn_like(like))
        return self.render(noise, changed_context)

    def render(
        self,
        noise: ImageNoise,
        context: Tensor,
        pixel_temperature: float | None = None,
        latents: tuple[Tensor, ...] | None = None,
    ) -> Tensor:
        """g(pa*, z*) as float grey levels in 0…255, or g(pa*, z) if given the latents z."""

        def choose(site: Site) -> Tensor:
            return self._respond(noise, site) if latents is None else latents[site.number]

        if pixel_temperature is None:
            pixel_temperature = self.config.pixel_temperature
        pixels = self.decoder(self._condition(context), choose)
        kept = pixel_temperature * noise.pixels
        if self.config.pixel_noise == "in_place" and pixel_temperature:
            kept = kept * still_in_place(noise.means, pixels.mean.clamp(0, 255))
        return pixels.at(kept).clamp(0, 255)

    def latents_under(self, noise: ImageNoise, context: Tensor) -> tuple[Tensor, ...]:
        """z*, the latents that the noise gives under other parents."""
        latents = []

        def record(site: Site) -> Tensor:
            latents.append(self._respond(noise, site))
            return latents[-1]

        self.decoder(self._condition(context), record)
        return tuple(latents)

    def _respond(self, noise: ImageNoise, site: Site) -> Tensor:
        posterior, draw = noise.posteriors[site.number], noise.draws[site.number]
        if self.config.latents == "exogenous":
            return posterior.at(draw)
        if self.config.latents == "mediator":
            return posterior.blend(site.prior, self.config.mediator_weight).at(draw)
        return site.prior.at(noise.scores[site.number])

    def _abduct(
        self, images: Tensor, context: Tensor, draw: Callable[[int, Tensor], Tensor]
    ) -> ImageNoise:
        posteriors, draws, scores = [], [], []

        def infer(site: Site) -> Tensor:
            assert site.posterior is not None
            posteriors.append(site.posterior)
            draws.append(draw(site.number, site.posterior.mean))
            latents = site.posterior.at(draws[-1])
            scores.append(site.prior.score(latents))
            return latents

        levels, condition = images.float(), self._condition(context)
        pixels = self.decoder(condition, infer, self.encoder(levels, condition))
        residuals = pixels.grey_score(levels)
        means = pixels.mean.clamp(0, 255)
        return ImageNoise(tuple(posteriors), tuple(draws), tuple(scores), residuals, means, context)

    def _condition(self, context: Tensor) -> Tensor:
        if self.embedding is None:
            return context
        return torch.cat([context, self.embedding(context)], dim=1)
