"""The convolutions of a predictor, and the pooling that follows them."""

from itertools import pairwise

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_ncf.scm.images.architecture import Grid
from lightning_ncf.scm.images.layers import convolution, initialised

_HEADS, _HEAD_WIDTH = 6, 24


class Residual(nn.Module):
    """h + conv(act(conv(act(h))))."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.SiLU(),
            initialised(convolution(width, width, 3), 1.4),
            nn.SiLU(),
            initialised(convolution(width, width, 1), 0.5),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)


def trunk(architecture: str, channels: int, widths: list[int]) -> nn.Sequential:
    residual = architecture == "residual"
    activation = nn.SiLU if residual else nn.ReLU
    layers: list[nn.Module] = [initialised(convolution(channels, widths[0], 3), 2.0)]
    for inputs, outputs in pairwise(widths):
        if residual:
            layers.append(Residual(inputs))
        halve = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1)
        layers += [activation(), initialised(halve, 1.4)]
    return nn.Sequential(*layers, activation())


class AttentionPooling(nn.Module):
    """Each head finds a place in a feature map, and returns where it is and what is there.

    What an object looks like is then learned once, not once for each place that it can be in.
    """

    places: Tensor

    def __init__(self, width: int, grid: Grid) -> None:
        super().__init__()
        self.refine = Residual(width)
        self.scores = initialised(nn.Linear(width, _HEADS))
        self.values = initialised(nn.Linear(width, _HEADS * _HEAD_WIDTH))
        axes = [torch.linspace(-2, 2, side) for side in grid]
        self.register_buffer("places", torch.cartesian_prod(*axes), persistent=False)
        self.size = _HEADS * (_HEAD_WIDTH + 2)

    def forward(self, maps: Tensor) -> Tensor:
        cells = rearrange(F.silu(self.refine(maps)), "b c h w -> b (h w) c")
        weights = self.scores(cells).float().softmax(dim=1)
        values = self.values(cells).unflatten(2, (_HEADS, _HEAD_WIDTH))
        what = (weights[..., None] * values).sum(dim=1)
        where = (weights[..., None] * self.places[:, None]).sum(dim=1)
        return torch.cat([what, where], dim=2).flatten(1)
