"""Where a run's rows come from, and how they are split."""

from typing import Annotated, Literal

from pydantic import Field

from lightning_ncf.config.base import Section, Seed

Share = Annotated[float, Field(gt=0, le=0.5)]
PATH_KEYS = ("table", "test_table", "root", "mnist")


class DataConfig(Section):
    source: Literal["table", "morphomnist", "toy1", "toy2", "toy3", "toy4"] = "table"
    table: str | None = None
    test_table: str | None = None
    root: str | None = None
    mnist: str | None = None
    image_column: str | None = None
    validation_share: Share = 0.15
    test_share: Share = 0.15
    seed: Seed = 0
