"""Settings of the image mechanism, of the predictors and of counterfactual fine-tuning."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from lightning_ncf.config.base import Section

Width = Annotated[int, Field(ge=1, le=4096)]
Count = Annotated[int, Field(ge=0, le=64)]


class LevelConfig(Section):
    """The work done at one resolution."""

    width: Width
    encoder_blocks: Count = 0
    latent_blocks: Count = 0
    latent_channels: Width = 16
    decoder_blocks: Count = Field(
        default=0, description="Deterministic blocks, after the latent ones."
    )


class ImageModelConfig(Section):
    """A conditional VAE with one level of latents ("vae") or several ("hvae")."""

    kind: Literal["hvae", "vae"] = "hvae"

    levels: tuple[LevelConfig, ...] | None = Field(
        default=None,
        min_length=2,
        max_length=10,
        description="Fine to coarse: each halves the grid, and the last is a single cell. "
        "By default they follow from the kind and the size of the images.",
    )
    patch: int | None = Field(
        default=None,
        ge=1,
        le=16,
        description="Pixels along a cell of the finest grid; by default, by size.",
    )
    pad_multiple: int = Field(default=1, ge=1, le=256)
    kernels: tuple[Literal[1, 3, 5], ...] = Field(
        default=(3, 1), min_length=2, max_length=8, description="The convolutions of one block."
    )
    bottleneck: float = Field(
        default=0.5, gt=0, le=4, description="A block's inner width over its level's."
    )
    activation: Literal["relu", "silu", "gelu"] = "silu"
    resampling: Literal["stride", "pool"] = "stride"
    conditioning: Literal["scale_shift", "concatenate"] = "scale_shift"
    harmonics: int = Field(
        default=0, ge=0, le=8, description="Sine waves of each parent, for sharp responses to it."
    )
    embedding: Width = 48
    sprites: int = Field(
        default=0, ge=0, le=8, description="Small pictures that the decoder can place freely."
    )

    likelihood: Literal["discretised", "density"] = Field(
        default="discretised",
        description="Of a pixel's Gaussian. The density is faster, but blind to clipping.",
    )
    kl_weight: float = Field(default=2.0, gt=0, le=1e4)
    min_scale: float = Field(default=3.0, gt=0, le=255, description="Of a pixel, in grey levels.")

    latents: Literal["standardised", "exogenous", "mediator"] = Field(
        default="standardised",
        description="What a counterfactual keeps: each latent's standard score under a prior that "
        "sees the parents; the latents themselves, under a prior that does not; or a blend of "
        "the posterior with the new prior.",
    )
    mediator_weight: float = Field(default=0.5, ge=0, le=1, description="α, the posterior's share.")

    latent_temperature: float = Field(
        default=0.0, ge=0, le=1, description="0 abducts the posterior mean."
    )
    pixel_temperature: float = Field(
        default=1.0, ge=0, le=1, description="τ, the pixel noise kept."
    )
    pixel_noise: Literal["everywhere", "in_place"] = Field(
        default="everywhere", description="in_place drops it where edges moved, as it would ghost."
    )
    correction_steps: int = Field(
        default=2, ge=0, le=20, description="Rounds of correction by a guide."
    )

    @model_validator(mode="after")
    def _check_latents(self) -> Self:
        if self.levels is None:
            return self
        if self.levels[-1].latent_blocks == 0:
            raise ValueError("the last of the levels needs latent_blocks of 1 or more")
        if self.kind == "vae" and sum(level.latent_blocks for level in self.levels) > 1:
            raise ValueError("kind 'vae' has one latent block; use kind 'hvae' for more")
        return self


class PredictorConfig(Section):
    """A network that reads an image's parents. Judge and guide differ in architecture."""

    architecture: Literal["residual", "plain"] = "residual"
    width: Width = Field(default=24, description="Channels of the finest grid.")
    hidden: Width = 128
    pooling: Literal["flatten", "attention"] = "flatten"
    patch: int = Field(default=2, ge=1, le=16, description="The fewest pixels along a cell.")
    blur: float = Field(
        default=0.5, ge=0, le=1, description="The strongest blur of a training image."
    )
    grain: float = Field(
        default=0.0, ge=0, le=1, description="The strongest noise, as a share of a pixel's level."
    )


class FineTuningConfig(Section):
    """The constraint that keeps the ELBO from getting worse in counterfactual fine-tuning."""

    initial_multiplier: float = Field(default=10.0, gt=0, le=1e6)
    multiplier_speed: float = Field(
        default=30.0,
        gt=0,
        le=1e6,
        description="The learning rate of the log multiplier over the network's.",
    )
