"""Rules across features: linear comparisons, joined by `and`, `or`, `not` and `if … then`."""

import operator
from dataclasses import dataclass
from functools import reduce

import torch
from torch import Tensor

COMPARISONS = {
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
}
OPPOSITES = {"<": ">=", "<=": ">", ">": "<=", ">=": "<", "==": "!=", "!=": "=="}
# Sums that differ by less than this share of their terms are equal: 0.1 + 0.2 is 0.3.
ROUNDING = 1e-14

# A feature's position, and whether its value is the one before the change.
Term = tuple[int, bool]


@dataclass(frozen=True)
class Comparison:
    """Σ weight · term + constant, compared with 0. An empty cell breaks no rule."""

    weights: dict[Term, float]
    constant: float
    sign: str

    def negated(self) -> "Comparison":
        return Comparison(self.weights, self.constant, OPPOSITES[self.sign])

    def breach(self, new: Tensor, old: Tensor, span: Tensor) -> Tensor:
        """0 where the rule holds. Elsewhere 1, plus how far off it is as a share of the range."""
        total = torch.full(new.shape[:-1], self.constant, dtype=torch.float64)
        size, reach = total.abs(), span.new_tensor(1e-300, dtype=torch.float64)
        for (j, is_old), weight in self.weights.items():
            term = weight * (old if is_old else new)[..., j]
            total, size, reach = total + term, size + term.abs(), reach + abs(weight) * span[j]
        total = total.masked_fill(total.abs() < ROUNDING * size, 0)
        holds = COMPARISONS[self.sign](total, 0) | total.isnan()
        return (1 + (total.abs() / reach).nan_to_num().clamp(max=10)).masked_fill(holds, 0)


@dataclass(frozen=True)
class Junction:
    parts: tuple["Rule", ...]
    needs_all: bool

    def negated(self) -> "Junction":
        return Junction(tuple(part.negated() for part in self.parts), not self.needs_all)

    def breach(self, new: Tensor, old: Tensor, span: Tensor) -> Tensor:
        breaches = (part.breach(new, old, span) for part in self.parts)
        return reduce(torch.add if self.needs_all else torch.minimum, breaches)


Rule = Comparison | Junction


def required(rule: Rule) -> list[Comparison]:
    """The comparisons that must hold in every case."""
    if isinstance(rule, Comparison):
        return [rule]
    return [each for part in rule.parts for each in required(part)] if rule.needs_all else []
