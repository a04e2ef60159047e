"""The mechanism of a binary or categorical variable."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from lightning_ncf.config.base import Section
from lightning_ncf.config.variables import MechanismConfig
from lightning_ncf.scm.conditionals import Nominal
from lightning_ncf.scm.learned import PrunedNetwork, zero_linear
from lightning_ncf.scm.regression import minimise
from lightning_ncf.scm.variables import Values, Variable


class CategoricalStructure(Section):
    curved: bool


class Categorical(PrunedNetwork):
    """logits = bias + linear(parents) + network(parents), drawn by the Gumbel-max trick."""

    is_nominal = True

    def __init__(
        self, variable: Variable, parents: Sequence[Variable], config: MechanismConfig
    ) -> None:
        super().__init__(variable, parents, config)
        self.structure = CategoricalStructure(curved=bool(parents))
        self.needs_descent = bool(parents)
        self.bias = nn.Parameter(torch.zeros(variable.width))
        if parents:
            self.linear = zero_linear(self.feature_count, variable.width, bias=False)
            self.head = zero_linear(config.hidden, variable.width)
        self.double()

    def forward(self, values: Values) -> Nominal:
        logits: Tensor = self.bias
        if self.parents:
            features = self.features(values)
            logits = logits + self.linear(features)
            if self.structure.curved:
                logits = logits + self.head(self.trunk(features))
        return Nominal(self.variable, logits.log_softmax(dim=-1))

    @torch.no_grad()
    def initialise(self, train: Values) -> None:
        counts = torch.bincount(train[self.variable.name].long(), minlength=self.variable.width)
        self.bias.copy_((counts.double() + 0.1).log())
        if self.parents:
            self._fit_linear(train)

    @torch.no_grad()
    def settle(self, train: Values, held_out: Values) -> None:
        if self.parents:
            trained = {name: value.clone() for name, value in self.named_parameters()}
            curved = self.evidence(train, held_out)
            self.restructure(curved=False)
            self.initialise(train)
            if curved.beats(self.evidence(train, held_out), parameters=self.variable.width):
                self.load_state_dict(trained, strict=False)
                self.restructure(curved=True)
                return
        self.initialise({name: torch.cat([train[name], held_out[name]]) for name in train})

    def _fit_linear(self, rows: Values) -> None:
        """Multinomial logistic regression. A weak prior keeps separable classes finite."""
        features, classes = self.features(rows), rows[self.variable.name].long()
        self.linear.weight.zero_()

        def objective() -> Tensor:
            error = nn.functional.cross_entropy(self.bias + self.linear(features), classes)
            return error + 0.01 * self.linear.weight.square().sum() / len(classes)

        minimise(objective, [self.bias, self.linear.weight], steps=60)

    def describe(self) -> str:
        if not self.parents:
            return "class frequencies"
        return f"{'nonlinear' if self.structure.curved else 'linear'} logits"
