"""The layers that encoder and decoder are made of. Feature maps are [B, C, H, W], channels last."""

from itertools import pairwise
from typing import TypeVar

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_ncf.config.images import ImageModelConfig
from lightning_ncf.scm.images.architecture import Grid

ACTIVATIONS = {"relu": nn.ReLU, "silu": nn.SiLU, "gelu": nn.GELU}
_SINGLE_CELL = (1, 1)

Layer = TypeVar("Layer", bound=nn.Module)


class Pointwise(nn.Linear):
    """A 1 × 1 convolution as a matrix product, which has less overhead on small grids."""

    def forward(self, features: Tensor) -> Tensor:
        return super().forward(features.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)


def convolution(inputs: int, outputs: int, kernel: int) -> nn.Conv2d | Pointwise:
    """A convolution that keeps the grid."""
    if kernel == 1:
        return Pointwise(inputs, outputs)
    return nn.Conv2d(inputs, outputs, kernel, padding=kernel // 2)


def keep_variance(module: nn.Module) -> None:
    """Initialise a layer so that signals pass undamped: nothing here normalises them."""
    if isinstance(module, nn.Conv2d | nn.Linear):
        nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
    elif isinstance(module, nn.ConvTranspose2d):
        taps = (module.kernel_size[0] / module.stride[0]) ** 2
        nn.init.normal_(module.weight, std=(taps * module.in_channels) ** -0.5)
    else:
        return
    if module.bias is not None:
        nn.init.zeros_(module.bias)


def initialised(layer: Layer, gain: float = 1.0) -> Layer:
    """The layer with variance-keeping weights times `gain`."""
    layer.apply(keep_variance)
    with torch.no_grad():
        for parameter in layer.parameters():
            parameter.mul_(gain)
    return layer


class Harmonics(nn.Module):
    """Adds sines and cosines of each column, at frequencies 1, 2, 4, …, each fainter."""

    def __init__(self, count: int) -> None:
        super().__init__()
        self.count = count

    def forward(self, context: Tensor) -> Tensor:
        frequencies = 2 ** torch.arange(self.count, device=context.device)
        phases = context[:, :, None] * frequencies
        waves = torch.cat([phases.sin() / frequencies.sqrt(), phases.cos() / frequencies.sqrt()], 1)
        return torch.cat([context, waves.flatten(1)], dim=1)


def embedding(config: ImageModelConfig, context_size: int) -> nn.Sequential:
    """Features of the parents, which every block's modulation shares."""
    width = config.embedding
    if not config.harmonics:
        return initialised(nn.Sequential(nn.Linear(context_size, width), nn.SiLU()))
    first = nn.Linear(context_size * (1 + 2 * config.harmonics), width)
    layers = (Harmonics(config.harmonics), first, nn.SiLU(), nn.Linear(width, width), nn.SiLU())
    return initialised(nn.Sequential(*layers), 1.4)


class Modulation(nn.Module):
    """Conditions each channel on the parents: h·(1 + a(c)) + b(c) (Perez et al. 2018).

    Without the scale a, it equals joining c to the input of the preceding convolution.
    """

    def __init__(self, config: ImageModelConfig, condition_size: int, width: int) -> None:
        super().__init__()
        self.scales = config.conditioning == "scale_shift"
        self.linear = initialised(nn.Linear(condition_size, width * (1 + self.scales)), 0.5)

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        terms = self.linear(condition)[:, :, None, None]
        if not self.scales:
            return features + terms
        scale, shift = terms.chunk(2, dim=1)
        return features * (1 + scale) + shift


class Block(nn.Module):
    """Pre-activated convolutions; with a `condition_size`, the parents modulate the first."""

    def __init__(
        self,
        config: ImageModelConfig,
        grid: Grid,
        widths: tuple[int, int, int],
        condition_size: int = 0,
        gain: float = 0.3,
    ) -> None:
        super().__init__()
        inputs, level_width, outputs = widths
        inner = max(1, round(level_width * config.bottleneck))
        sizes = pairwise([inputs, *[inner] * (len(config.kernels) - 1), outputs])
        self.convolutions = nn.ModuleList(
            initialised(convolution(*size, 1 if grid == _SINGLE_CELL else kernel))
            for size, kernel in zip(sizes, config.kernels, strict=True)
        )
        initialised(self.convolutions[-1], gain)
        self.activation = ACTIVATIONS[config.activation]()
        self.modulation = Modulation(config, condition_size, inner) if condition_size else None

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        for index, layer in enumerate(self.convolutions):
            features = layer(self.activation(features))
            if index == 0 and self.modulation is not None:
                features = self.modulation(features, condition)
        return features


class Downsample(nn.Module):
    """From a grid to its half, or to a single cell."""

    def __init__(self, config: ImageModelConfig, fine: Grid, coarse: Grid, widths: Grid) -> None:
        super().__init__()
        inputs, outputs = widths
        activation = ACTIVATIONS[config.activation]()
        self.flattens = config.resampling == "stride" and coarse == _SINGLE_CELL
        layers: list[nn.Module]
        if config.resampling == "pool":
            whole = coarse == _SINGLE_CELL
            layers = [nn.AvgPool2d(fine if whole else 2, ceil_mode=True), Pointwise(*widths)]
        elif self.flattens:
            layers = [activation, Pointwise(inputs * fine[0] * fine[1], outputs)]
        else:
            layers = [activation, nn.Conv2d(inputs, outputs, 3, stride=2, padding=1)]
        self.layers = initialised(
            nn.Sequential(*layers), 1.0 if config.resampling == "pool" else 1.4
        )

    def forward(self, features: Tensor) -> Tensor:
        if self.flattens:
            features = rearrange(features, "b c h w -> b (h w c) 1 1")
        return self.layers(features)


class Upsample(nn.Module):
    """From a grid, or a single cell, to the next finer grid."""

    def __init__(self, config: ImageModelConfig, coarse: Grid, fine: Grid, widths: Grid) -> None:
        super().__init__()
        inputs, outputs = widths
        activation = ACTIVATIONS[config.activation]()
        self.fine = fine
        self.unflattens = config.resampling == "stride" and coarse == _SINGLE_CELL
        # Repeating a cell says nothing of position, so pooled networks learn a map of it.
        self.positions = None
        layers: list[nn.Module]
        if config.resampling == "pool":
            layers = [Pointwise(inputs, outputs)]
            self.positions = nn.Parameter(torch.zeros(1, outputs, *fine))
        elif self.unflattens:
            layers = [activation, Pointwise(inputs, outputs * fine[0] * fine[1])]
        else:
            layers = [activation, nn.ConvTranspose2d(inputs, outputs, 4, stride=2, padding=1)]
        self.layers = initialised(nn.Sequential(*layers))

    def forward(self, features: Tensor) -> Tensor:
        features = self.layers(features)
        if self.positions is not None:
            return F.interpolate(features, self.fine) + self.positions.to(features.dtype)
        if self.unflattens:
            return rearrange(features, "b (h w c) 1 1 -> b c h w", h=self.fine[0], w=self.fine[1])
        if features.shape[2:] == self.fine:
            return features
        cropped = features[:, :, : self.fine[0], : self.fine[1]]
        return cropped.contiguous(memory_format=torch.channels_last)


def to_patches(pixels: Tensor, patch: int, size: Grid) -> Tensor:
    """Pads images to `size` and stacks each patch's pixels as channels."""
    pixels = F.pad(pixels, (0, size[1] - pixels.shape[3], 0, size[0] - pixels.shape[2]))
    cells = rearrange(pixels, "b c (h p) (w q) -> b h w (c p q)", p=patch, q=patch)
    return cells.contiguous().permute(0, 3, 1, 2)
