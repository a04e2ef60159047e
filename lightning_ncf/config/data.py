"""Where a run's rows come from, and how they are split."""

from typing import Annotated, Literal

from pydantic import Field

from lightning_ncf.config.base import Section, Seed

Share = Annotated[float, Field(gt=0, le=0.5)]
PATH_KEYS = ("table", "test_table", "root", "mnist", "cache")
Side = Annotated[int, Field(ge=4, le=256)]


class DataConfig(Section):
    source: Literal["table", "morphomnist", "3dident", "toy1", "toy2", "toy3", "toy4"] = "table"
    table: str | None = None
    test_table: str | None = None
    root: str | None = None
    mnist: str | None = None
    image_column: str | None = None
    # The side of a square, or (height, width). None keeps the size that the images have.
    image_size: Side | tuple[Side, Side] | None = None
    # The value in 16-bit images that becomes white. None finds it on the training rows.
    white_level: Annotated[int, Field(ge=1, le=65535)] | None = None
    cache: str | None = None
    subset: Literal["all", "strong"] = "all"
    validation_share: Share = 0.15
    test_share: Share = 0.15
    seed: Seed = 0

    @property
    def size(self) -> tuple[int, int] | None:
        side = self.image_size
        return (side, side) if isinstance(side, int) else side
