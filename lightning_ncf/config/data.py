"""Where a run's rows come from, and how they are split."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, Self

from pydantic import Field, ValidationError, field_validator, model_validator

from lightning_ncf.config.base import Section, Seed
from lightning_ncf.config.queries import Name

Share = Annotated[float, Field(gt=0, le=0.5)]
PATH_KEYS = ("table", "test_table", "root", "mnist", "cache")
Side = Annotated[int, Field(ge=4, le=256)]


class DataConfig(Section):
    source: str = "table"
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
    split_column: Name | None = None
    group_column: Name | None = None
    validation_share: Share = 0.15
    test_share: Share = 0.15
    seed: Seed = 0

    @field_validator("image_size", mode="wrap")
    @classmethod
    def _one_message(cls, raw: Any, validate: Callable[[Any], Any]) -> Any:
        try:
            return validate(raw)
        except ValidationError:
            raise ValueError("give a side, or [height, width], from 4 to 256 px") from None

    @model_validator(mode="after")
    def _check(self) -> Self:
        given = self.model_dump(exclude_defaults=True)
        for key in ("image_size", "white_level"):
            if key in given and self.image_column is None:
                raise ValueError(f"{key} needs image_column, the name of the image in the graph")
        return self

    @property
    def splitting_columns(self) -> list[str]:
        return [name for name in (self.split_column, self.group_column) if name is not None]

    @property
    def size(self) -> tuple[int, int] | None:
        side = self.image_size
        return (side, side) if isinstance(side, int) else side
