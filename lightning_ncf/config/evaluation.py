"""Which queries an evaluation asks."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from lightning_ncf.config.base import Section, Seed
from lightning_ncf.config.queries import Eps, Method, SolverSettings, as_list

Targets = Literal["uniform", "data", "distant"]
Many = BeforeValidator(as_list)
MOST_QUERIES = 1000


class EvaluationConfig(SolverSettings):
    # Each entry is one query: a variable, or several that change together.
    change: Annotated[tuple[Annotated[tuple[str, ...], Many], ...], Many] = ()
    eps: Annotated[tuple[Eps, ...], Many, Field(min_length=1)] = (1e-3,)
    targets: Annotated[tuple[Targets, ...], Many, Field(min_length=1)] = ("uniform",)
    methods: Annotated[tuple[Method, ...], Many] = ("do", "natural")
    max_rows: int = Field(default=10_000, ge=1)
    costly_rows: int = Field(default=2000, ge=0)
    batch_size: int = Field(default=10_000, ge=1)
    every: int = Field(default=2000, ge=0)

    @model_validator(mode="after")
    def _check(self) -> Self:
        if not {"do", "natural"} <= set(self.methods):
            raise ValueError("`methods` must include do and natural")
        if not all(self.change):
            raise ValueError("each entry of `change` must name a variable")
        if max(1, len(self.change)) * len(self.eps) * len(self.targets) > MOST_QUERIES:
            raise ValueError(f"`change`, `eps` and `targets` make over {MOST_QUERIES:,} queries")
        return self


class Seeds(Section):
    """`ncf evaluate` takes one seed or several."""

    seed: Annotated[tuple[Seed, ...], Many, Field(min_length=1, max_length=100)]

    @model_validator(mode="after")
    def _check(self) -> Self:
        if len(set(self.seed)) < len(self.seed):
            raise ValueError("`seed` has the same seed twice")
        return self
