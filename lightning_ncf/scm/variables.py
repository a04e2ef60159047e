"""A variable's type, domain and scale.

Inside the model every value is a float64: a number in the user's units, or the position of a
level. NaN is an empty cell.
"""

import math
from collections.abc import Iterable
from functools import cached_property

import torch
from torch import Tensor

from lightning_ncf.config.base import Section
from lightning_ncf.config.variables import Level, VariableType
from lightning_ncf.errors import listing

Range = tuple[float, float]
Values = dict[str, Tensor]

UNBOUNDED: Range = (-math.inf, math.inf)


def has_empty_cell(columns: Iterable[Tensor]) -> Tensor:
    """Per row."""
    return torch.stack([column.isnan() for column in columns]).any(dim=0)


class Variable(Section):
    name: str
    type: VariableType = "continuous"
    levels: tuple[Level, ...] = ()
    mean: float = 0.0
    std: float = 1.0
    observed: Range = UNBOUNDED
    # Declared by the user: a value outside it is refused.
    domain: Range = UNBOUNDED
    # Mechanisms never produce a value outside it.
    limits: Range = UNBOUNDED
    # Hard edges seen in the data: a value outside them is allowed, but unnatural.
    support: Range = UNBOUNDED
    # Many rows sit exactly on a limit, as with rainfall at zero.
    censored: bool = False
    # For a skewed variable, networks also see asinh(value / log_unit).
    log_unit: float | None = None
    # An image looks the same at both ends of the domain, as with an angle.
    periodic: bool = False

    @cached_property
    def is_nominal(self) -> bool:
        return self.type in ("binary", "categorical")

    @cached_property
    def is_stepped(self) -> bool:
        return self.type in ("whole", "ordinal")

    @cached_property
    def has_cells(self) -> bool:
        """Whether a value can stand for a whole stretch of its ordered latent."""
        return self.is_stepped or self.censored

    @property
    def width(self) -> int:
        """The number of columns in `standardised`."""
        return len(self.levels) if self.is_nominal else 1

    @property
    def feature_count(self) -> int:
        return self.width + (self.log_unit is not None)

    def standardised(self, value: Tensor) -> Tensor:
        """[...] to [..., width]: a z-score, or a one-hot class."""
        if self.is_nominal:
            classes = torch.arange(self.width, device=value.device)
            return (value[..., None] == classes).to(value.dtype)
        return ((value - self.mean) / self.std)[..., None]

    def features(self, value: Tensor) -> Tensor:
        """[...] to [..., feature_count]: what a child's mechanism sees."""
        if self.log_unit is None:
            return self.standardised(value)
        low, high = (math.asinh(end / self.log_unit) for end in self.observed)
        compressed = (torch.asinh(value / self.log_unit) - (low + high) / 2) * (6 / (high - low))
        return torch.cat([self.standardised(value), compressed[..., None]], dim=-1)

    def snap(self, latent: Tensor) -> Tensor:
        """The value that a point of the ordered latent stands for."""
        value = latent.round() + 0.0 if self.is_stepped else latent  # + 0.0 turns -0 into 0
        return value if self.limits == UNBOUNDED else value.clamp(*self.limits)

    def cell(self, value: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """The stretch of latent that snaps to a value: its ends, and whether each is open."""
        half = 0.5 if self.is_stepped else 0.0
        return value - half, value + half, value <= self.limits[0], value >= self.limits[1]

    def can_be(self, value: Tensor) -> Tensor:
        """Whether a mechanism can produce the value at all."""
        return (self.limits[0] <= value) & (value <= self.limits[1])

    @property
    def natural_range(self) -> Range:
        """Outside it a value is unnatural, whatever the parents."""
        return max(self.limits[0], self.support[0]), min(self.limits[1], self.support[1])

    def describe(self) -> str:
        if self.levels:
            return f"{self.type} ({listing(self.levels, most=10)})"
        declared = self.domain != UNBOUNDED
        low, high = self.domain if declared else self.support
        if (low, high) == UNBOUNDED or self.type == "positive":
            return self.type
        ends = [
            f"{word} {end:.6g}"
            for word, end in (("from", low), ("up to", high))
            if math.isfinite(end)
        ]
        return f"{self.type} ({'declared' if declared else 'seen'} {' '.join(ends)})"
