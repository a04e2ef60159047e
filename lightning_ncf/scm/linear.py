"""The linear Gaussian mechanism, for an equation that is known to be a line."""

from collections.abc import Sequence

import torch
from torch import nn

from lightning_ncf.config.variables import MechanismConfig
from lightning_ncf.scm.conditionals import Ordered
from lightning_ncf.scm.learned import LearnedMechanism
from lightning_ncf.scm.regression import penalised_gram
from lightning_ncf.scm.variables import Values, Variable


class Linear(LearnedMechanism):
    """v = a + b·parents + s·u, in the variables' own units, by least squares."""

    def __init__(
        self, variable: Variable, parents: Sequence[Variable], config: MechanismConfig
    ) -> None:
        super().__init__(variable, parents, config)
        # In standard deviations, so that one learning rate suits any units.
        self.weights = nn.Parameter(torch.zeros(1 + sum(parent.width for parent in parents)))
        self.log_scale = nn.Parameter(torch.zeros(()))
        # Least squares would take a rounded or censored value for an exact one.
        self.needs_descent = variable.has_cells
        self.double()

    def forward(self, values: Values) -> Ordered:
        loc, *slopes = self.weights.split([1, *(parent.width for parent in self.parents)])
        loc = loc[0]
        for parent, slope in zip(self.parents, slopes, strict=True):
            loc = loc + parent.standardised(values[parent.name]) @ slope
        variable = self.variable
        scale = variable.std * self.log_scale.exp()
        return Ordered(variable, variable.mean + variable.std * loc, scale)

    @torch.no_grad()
    def initialise(self, train: Values) -> None:
        value = self.variable.standardised(train[self.variable.name])
        causes = [parent.standardised(train[parent.name]) for parent in self.parents]
        design = torch.cat([torch.ones_like(value), *causes], dim=1)
        self.weights.copy_(torch.linalg.solve(penalised_gram(design, 1e-6), design.T @ value[:, 0]))
        residual = value[:, 0] - design @ self.weights
        self.log_scale.copy_(residual.square().mean().clamp(min=1e-12).log() / 2)

    def settle(self, train: Values, held_out: Values) -> None:
        if not self.needs_descent:
            self.initialise({name: torch.cat([train[name], held_out[name]]) for name in train})

    def describe(self) -> str:
        return "linear as declared, Gaussian noise"
