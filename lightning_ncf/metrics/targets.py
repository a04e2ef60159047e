"""The values that an evaluation asks each test row to take."""

import torch
from torch import Tensor

from lightning_ncf.config.evaluation import Targets
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Variable

_BINS, _TRIES = 10, 64


def draw_targets(
    kind: Targets, variable: Variable, factual: Tensor, column: Tensor, random: RowRandom
) -> Tensor:
    """One target per row, given the variable's whole test `column`.

    uniform: between the column's ends, or any other class.
    data: its value in a random row.
    distant: the same, but from another class or another tenth of its range (Melistas et al., 2024).
    """
    shares = random.uniform(variable.name, _TRIES if kind == "distant" else 1).to(factual.device)
    low, high = column.min(), column.max()
    if kind == "uniform":
        if variable.is_nominal:
            return (factual + 1 + (shares[:, 0] * (variable.width - 1)).floor()) % variable.width
        if variable.is_stepped:
            return low + (shares[:, 0] * (high - low + 1)).floor()
        return torch.lerp(low, high, shares[:, 0])
    drawn = column[(shares * len(column)).long()]

    def group(value: Tensor) -> Tensor:
        if variable.is_nominal:
            return value
        return ((value - low) / (high - low) * _BINS).floor().clamp(max=_BINS - 1)

    first_elsewhere = (group(drawn) != group(factual)[:, None]).byte().argmax(dim=1, keepdim=True)
    return drawn.gather(1, first_elsewhere)[:, 0]
