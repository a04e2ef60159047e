"""The grids of an image network, and the work done on each."""

import math
from dataclasses import dataclass

from lightning_ncf.config.images import ImageModelConfig, LevelConfig

Shape = tuple[int, int, int]
Grid = tuple[int, int]

_MAX_FINEST_SIDE = 32
_MAX_FLATTENED_SIDE = 4
_TINY_SIDE = 16


def shrink(grid: Grid, factor: int) -> Grid:
    """The grid whose cells cover `factor` cells a side, the last ones overhanging."""
    return math.ceil(grid[0] / factor), math.ceil(grid[1] / factor)


def patch_for(size: Grid, least: int) -> int:
    """Pixels along a cell of the finest grid: thin convolutions on large grids run slowly."""
    return max(least, math.ceil(max(size) / _MAX_FINEST_SIDE))


def pyramid(finest: Grid) -> list[Grid]:
    """Halvings of a grid, itself included, until one is small enough to flatten."""
    grids = [finest]
    while len(grids) < 2 or max(grids[-1]) > _MAX_FLATTENED_SIDE:
        grids.append(shrink(grids[-1], 2))
    return grids


def _default_levels(kind: str, finest: Grid) -> tuple[LevelConfig, ...]:
    if kind == "vae":
        level = LevelConfig(width=32)
        top = LevelConfig(width=192, encoder_blocks=1, latent_blocks=1, latent_channels=32)
    else:
        level = LevelConfig(width=64, latent_blocks=1, latent_channels=4)
        top = LevelConfig(width=128, encoder_blocks=1, latent_blocks=2, latent_channels=16)
    between = [level] * (len(pyramid(finest)) - 1)
    return (level.model_copy(update={"decoder_blocks": 1}), *between, top)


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
        patch = config.patch or patch_for(shape[1:], 4 if max(shape[1:]) > _TINY_SIDE else 2)
        rows, columns = shrink(shape[1:], config.pad_multiple)
        finest = shrink((rows * config.pad_multiple, columns * config.pad_multiple), patch)
        levels = config.levels or _default_levels(config.kind, finest)
        grids = [shrink(finest, 2**depth) for depth in range(len(levels) - 1)]
        return cls(config, shape, patch, levels, (*grids, (1, 1)))

    @property
    def padded_size(self) -> Grid:
        return self.grids[0][0] * self.patch, self.grids[0][1] * self.patch
