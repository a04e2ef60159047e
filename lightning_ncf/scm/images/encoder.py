"""The bottom-up half of the image mechanism."""

from torch import Tensor, nn

from lightning_ncf.scm.images.architecture import Architecture
from lightning_ncf.scm.images.layers import Block, Downsample, convolution, initialised, to_patches


class EncoderLevel(nn.Module):
    """Moves features to one level's grid and refines them there."""

    def __init__(self, architecture: Architecture, depth: int, condition_size: int) -> None:
        super().__init__()
        config, levels, grids = architecture.config, architecture.levels, architecture.grids
        width = levels[depth].width
        self.entry: nn.Module
        if depth == 0:
            channels = architecture.shape[0] * architecture.patch**2
            self.entry = initialised(convolution(channels, width, 3), 2.0)
        else:
            widths = (levels[depth - 1].width, width)
            self.entry = Downsample(config, grids[depth - 1], grids[depth], widths)
        self.blocks = nn.ModuleList(
            Block(config, grids[depth], (width, width, width), condition_size)
            for _ in range(levels[depth].encoder_blocks)
        )

    def forward(self, features: Tensor, condition: Tensor) -> Tensor:
        features = self.entry(features)
        for block in self.blocks:
            features = features + block(features, condition)
        return features


class Encoder(nn.Module):
    """Maps grey levels [B, C, H, W] to one feature map per level, from fine to coarse."""

    def __init__(self, architecture: Architecture, condition_size: int) -> None:
        super().__init__()
        self.architecture = architecture
        self.levels = nn.ModuleList(
            EncoderLevel(architecture, depth, condition_size)
            for depth in range(len(architecture.levels))
        )

    def forward(self, images: Tensor, condition: Tensor) -> list[Tensor]:
        features = to_patches(images / 255, self.architecture.patch, self.architecture.padded_size)
        maps = []
        for level in self.levels:
            features = level(features, condition)
            maps.append(features)
        return maps
