"""Small pictures that the decoder draws in their own frame, and then places over the image."""

import math

import torch
from einops import rearrange
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_ncf.scm.images.architecture import Architecture
from lightning_ncf.scm.images.layers import initialised

_HIDDEN = 192
# A sprite is a sketch plus detail. The sketch is smooth, so its frame can feel a far-off object.
_SKETCH_SIDE, _MOST_DETAIL_SIDE = 6, 32
_SHARPNESS = 4.0
# A sprite that could grow would paint the ground, and never find an object.
_MOST_LOG_ZOOM = 0.35


class Sprites(nn.Module):
    """Convolutions must learn an object anew at each place; a sprite learns it once.

    Each has a centre, a size, colours and an opacity, all from the parents and the top latents,
    and is written as in DRAW (Gregor et al. 2015). A sprite of no use turns transparent.

    Its frame is a term in the parents plus one in the latents' standard scores. So a change moves
    it only as far as it moves all sprites, and the latents cannot mean another place afterwards.
    """

    rim: Tensor

    def __init__(self, architecture: Architecture, condition_size: int) -> None:
        super().__init__()
        self.count = architecture.config.sprites
        channels, *self.size = architecture.shape
        # In pixels: a sprite starts half as wide as the image.
        self.reach = max(self.size) / 4
        self.sides = (_SKETCH_SIDE, min(_MOST_DETAIL_SIDE, math.ceil(3 * self.reach)))
        top = architecture.levels[-1]
        inputs, scores = top.width + condition_size, top.latent_blocks * top.latent_channels
        self.frames = initialised(nn.Linear(scores + condition_size, 3 * self.count), 0.02)
        hidden = (nn.Linear(inputs, _HIDDEN), nn.SiLU(), nn.Linear(_HIDDEN, _HIDDEN), nn.SiLU())
        self.trunk = initialised(nn.Sequential(*hidden), 1.4)
        # At first a sprite is a round blob, which settles on an object sooner than a square.
        axis = torch.linspace(-1, 1, self.sides[1]).square()
        self.register_buffer("rim", 1 - 8 * (axis[:, None] + axis), persistent=False)
        self.contents = nn.ModuleList(
            initialised(nn.Linear(_HIDDEN, self.count * (channels + 1) * side**2), gain)
            for side, gain in zip(self.sides, (0.05, 0.0), strict=True)
        )

    def forward(self, ground: Tensor, top: Tensor, scores: Tensor, condition: Tensor) -> Tensor:
        """`ground`, grey levels [B, C, H, W], with the sprites laid over it."""
        hidden = self.trunk(torch.cat([top.flatten(1), condition], dim=1))
        sketch, detail = (
            rearrange(content(hidden).float(), "b (k c i j) -> b (k c) i j", k=self.count, i=s, j=s)
            for content, s in zip(self.contents, self.sides, strict=True)
        )
        # bfloat16 cannot place a sprite to a fraction of a pixel.
        with torch.autocast(ground.device.type, enabled=False):
            grow = _tent(torch.linspace(-1, 1, self.sides[1], device=ground.device), _SKETCH_SIDE)
            content = (grow @ sketch @ grow.T + detail).unflatten(1, (self.count, -1))
            opacity = torch.sigmoid(_SHARPNESS * content[:, :, :1] + self.rim)
            layers = torch.cat([opacity, opacity * 128 * (content[:, :, 1:] + 0.5)], dim=2)
            frames = self.frames(torch.cat([scores.flatten(1), condition.float()], dim=1))
            y, x, log_size = frames[:, :, None].chunk(3, dim=1)
            rows, columns = (
                self._weights(centre, log_size, pixels)
                for centre, pixels in zip((y, x), self.size, strict=True)
            )
            wide = rearrange(layers, "b k c i j -> b k (c i) j") @ columns.mT
            placed = rows[:, :, None] @ wide.unflatten(2, (-1, self.sides[1]))
            for sprite in placed.unbind(dim=1):
                cover, colour = sprite.split([1, ground.shape[1]], dim=1)
                ground = torch.addcmul(colour, ground, 1 - cover)
        return ground

    def _weights(self, centre: Tensor, log_size: Tensor, pixels: int) -> Tensor:
        """[B, sprites, pixels, side]: how much of each of a sprite's cells each pixel shows."""
        places = (torch.arange(pixels, device=centre.device) - (pixels - 1) / 2) / self.reach
        return _tent((places - centre) * (-_MOST_LOG_ZOOM * log_size.tanh()).exp(), self.sides[1])


def _tent(places: Tensor, knots: int) -> Tensor:
    """The weights of linear interpolation between knots from -1 to 1; zero far outside."""
    cells = (places[..., None] + 1) * ((knots - 1) / 2) - torch.arange(knots, device=places.device)
    return F.relu(1 - cells.abs())
