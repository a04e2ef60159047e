"""What users may declare about a variable, and about the mechanisms that are fitted."""

from typing import Any, Literal, Self

from pydantic import Field, FiniteFloat, model_validator

from lightning_ncf.config.base import Section
from lightning_ncf.config.queries import Name

VariableType = Literal[
    "continuous", "positive", "bounded", "whole", "binary", "ordinal", "categorical"
]
Level = bool | int | float | str

LEVELLED_TYPES = ("binary", "ordinal", "categorical")
MAX_LEVELS = 1000


class Declaration(Section):
    """A variable's type and domain. Written as just the type, or with bounds or levels."""

    type: VariableType
    lower: FiniteFloat | None = None
    upper: FiniteFloat | None = None
    levels: tuple[Level, ...] | None = Field(default=None, min_length=2, max_length=MAX_LEVELS)
    periodic: bool = Field(default=False, description="An image looks the same at both bounds.")

    @model_validator(mode="before")
    @classmethod
    def _expand_type(cls, value: Any) -> Any:
        return {"type": value} if isinstance(value, str) else value

    @model_validator(mode="after")
    def _check(self) -> Self:
        has_bounds = self.lower is not None or self.upper is not None
        if has_bounds and self.type not in ("bounded", "whole"):
            raise ValueError("only the types bounded and whole take `lower` and `upper`")
        if self.type == "bounded" and not has_bounds:
            raise ValueError("a bounded variable needs `lower`, `upper` or both")
        if self.lower is not None and self.upper is not None and self.lower >= self.upper:
            raise ValueError("`lower` must be below `upper`")
        if self.type == "whole" and any((bound or 0) % 1 for bound in (self.lower, self.upper)):
            raise ValueError("the bounds of a whole-number variable must be whole")
        if self.periodic and (self.lower is None or self.upper is None):
            raise ValueError("a periodic variable needs `lower` and `upper`, one turn apart")
        if self.levels is not None and self.type not in LEVELLED_TYPES:
            raise ValueError("only the types binary, ordinal and categorical take `levels`")
        return self


class MechanismConfig(Section):
    """The size of each attribute's network and spline, and mechanisms chosen by name."""

    hidden: int = Field(default=32, ge=2, le=1024)
    bins: int = Field(default=16, ge=4, le=128)
    kinds: dict[Name, str] = Field(default_factory=dict)
