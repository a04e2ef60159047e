"""The grids of an image network, and the work done on each."""

import math
from dataclasses import dataclass

from lightning_ncf.config.images import ImageModelConfig, LevelConfig

Shape = tuple[int, int, int]
Grid = tuple[int, int]

_MAX_FINEST_SIDE = 32
_MAX_FLATTENED_SIDE = 4


def shrink(grid: Grid, factor: int) -> Grid:
    """The grid whose cells cover `factor` cells a side, the last ones overhanging."""
    return math.ceil(grid[0] / factor), math.ceil(grid[1] / factor)


def default_patch(size: Grid) -> int:
    """Pixels along a cell of the finest grid: thin convolutions on large grids run slowly."""
    return max(2, math.ceil(max(size) / _MAX_FINEST_SIDE))


def pyramid(finest: Grid) -> list[Grid]:
    """Halvings of a grid, itself included, until one is small enough to flatten."""
    grids = [finest]
    while len(grids) < 2 or max(grids[-1]) > _MAX_FLATTENED_SIDE:
        grids.append(shrink(grids[-1], 2))
    return grids


def _default_levels(kind: str, finest: Grid) -> tuple[LevelConfig, ...]:
    hierarchical = kind == "hvae"
    spatial = [
        LevelConfig(
            width=min(32 + 16 * depth, 64),
            latent_blocks=int(hierarchical),
            latent_channels=min(2**depth, 4),
            decoder_blocks=int(not hierarchical),
        )
        for depth in range(len(pyramid(finest)))
    ]
    blocks, channels = (2, 16) if hierarchical else (1, 32)
    top = LevelConfig(width=192, encoder_blocks=1, latent_blocks=blocks, latent_channels=channels)
    return (*spatial, top)


@dataclass(frozen=True)
class Architecture:
    """A config resolved for images of one shape. Levels and grids run from fine to coarse."""

    config: ImageModelConfig
    shape: Shape
    patch: int
    levels: tuple[LevelConfig, ...]
    grids: tuple[Grid, ...]

    @classmethod
    def of(cls, config: ImageModelConfig, shape: Shape) -> "Architecture":
        patch = config.patch or default_patch(shape[1:])
        rows, columns = shrink(shape[1:], config.pad_multiple)
        finest = shrink((rows * config.pad_multiple, columns * config.pad_multiple), patch)
        levels = config.levels or _default_levels(config.kind, finest)
        grids = [shrink(finest, 2**depth) for depth in range(len(levels) - 1)]
        return cls(config, shape, patch, levels, (*grids, (1, 1)))

    @property
    def padded_size(self) -> Grid:
        return self.grids[0][0] * self.patch, self.grids[0][1] * self.patch
