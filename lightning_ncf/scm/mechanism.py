"""What every attribute mechanism offers, and the one whose equation is known."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor, nn

from lightning_ncf.scm.conditionals import Conditional, Ordered
from lightning_ncf.scm.variables import Values, Variable, has_empty_cell
from lightning_ncf.scm.warps import Warp


class Mechanism(nn.Module):
    """Holds parameters and, given the parents' values, returns the variable's distribution."""

    def __init__(self, variable: Variable, parents: Sequence[Variable]) -> None:
        super().__init__()
        self.variable = variable
        self.parents = tuple(parents)

    def forward(self, values: Values) -> Conditional:
        raise NotImplementedError

    def log_prob(self, values: Values) -> Tensor:
        return self(values).log_prob(values[self.variable.name])

    def complete_rows(self, values: Values) -> Values:
        """The rows in which this variable and its parents all have a value."""
        names = [variable.name for variable in (self.variable, *self.parents)]
        empty = has_empty_cell(values[name] for name in names)
        return {name: values[name][~empty] for name in names}


class Equation(Mechanism):
    """warp(v) = loc(parents) + scale(parents) · u, for simulations where the truth is known.

    Both functions take the parents' values in the order of `parents`.
    """

    def __init__(
        self,
        variable: Variable,
        parents: Sequence[Variable] = (),
        loc: Callable[..., Tensor] | float = 0.0,
        scale: Callable[..., Tensor] | float = 1.0,
        warp: Warp | None = None,
    ) -> None:
        super().__init__(variable, parents)
        self._terms = (loc, scale)
        self._warp = warp or Warp()

    def forward(self, values: Values) -> Ordered:
        causes = [values[parent.name] for parent in self.parents]
        # On CUDA, addcmul refuses the CPU scalars that other operations take.
        device = next((column.device for column in values.values()), None)
        loc, scale = (
            term(*causes)
            if callable(term)
            else torch.tensor(term, dtype=torch.float64, device=device)
            for term in self._terms
        )
        return Ordered(self.variable, loc, scale, self._warp)
