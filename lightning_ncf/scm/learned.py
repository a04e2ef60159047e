"""How a mechanism is learned, and the small network and pruning rule that most of them share."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from lightning_ncf.config.base import Section
from lightning_ncf.config.variables import MechanismConfig
from lightning_ncf.scm.mechanism import Mechanism
from lightning_ncf.scm.variables import Values, Variable

_FEWEST_HELD_OUT = 10


class Evidence(NamedTuple):
    """A mechanism's log-likelihood of each training row, and of each held-out row."""

    train: Tensor
    held_out: Tensor

    def beats(self, simpler: "Evidence", certainty: float = 0.0, parameters: int = 0) -> bool:
        """Whether it gains more in all than chance and its extra parameters would give, and gains
        on held-out rows by `certainty` standard errors."""
        gains = self.held_out - simpler.held_out
        total = (self.train - simpler.train).sum() + gains.sum()
        chance = 2 * math.log(len(self.train)) + parameters / 2
        if len(gains) < _FEWEST_HELD_OUT or not total > chance:
            return False
        return bool(gains.sum() > certainty * gains.std() * math.sqrt(len(gains)))


class LearnedMechanism(Mechanism):
    """Fitted in three steps: `initialise`, gradient descent on `loss`, then `settle`."""

    # Whether it draws classes, and not ordered values.
    is_nominal = False
    # Off if `initialise` leaves gradient descent nothing to find.
    needs_descent = True

    def __init__(
        self, variable: Variable, parents: Sequence[Variable], config: MechanismConfig
    ) -> None:
        super().__init__(variable, parents)
        self.feature_count = sum(parent.feature_count for parent in parents)

    def initialise(self, train: Values) -> None:
        raise NotImplementedError

    def loss(self, values: Values) -> Tensor:
        """Per row."""
        return -self.log_prob(values)

    def settle(self, train: Values, held_out: Values) -> None:
        """Last changes, with the held-out rows in view."""

    def describe(self) -> str:
        raise NotImplementedError


class PrunedNetwork(LearnedMechanism):
    """Training uses every part. `settle` keeps those that the rows support and records them in
    `structure`, because a part that fits only noise adds error to every counterfactual."""

    structure: Any

    def __init__(
        self, variable: Variable, parents: Sequence[Variable], config: MechanismConfig
    ) -> None:
        super().__init__(variable, parents, config)
        if parents:
            first = nn.Linear(self.feature_count, config.hidden)
            second = nn.Linear(config.hidden, config.hidden)
            self.trunk = nn.Sequential(first, nn.SiLU(), second, nn.SiLU())
            for layer in (first, second):
                # Larger than torch's default, so the untrained network already spans many curves.
                layer.weight.detach().mul_(2)

    def features(self, values: Values) -> Tensor:
        """[..., feature_count]"""
        columns = [parent.features(values[parent.name]) for parent in self.parents]
        if len(columns) == 1:
            return columns[0]
        batch = torch.broadcast_shapes(*(column.shape[:-1] for column in columns))
        return torch.cat([column.expand(*batch, -1) for column in columns], dim=-1)

    def restructure(self, **parts: Any) -> None:
        self.structure = self.structure.model_copy(update=parts)

    def get_extra_state(self) -> dict[str, Any]:
        return self.structure.model_dump()

    def set_extra_state(self, state: dict[str, Any]) -> None:
        kind: type[Section] = type(self.structure)
        self.structure = kind.model_validate(state)

    def evidence(self, train: Values, held_out: Values) -> Evidence:
        return Evidence(self.log_prob(train), self.log_prob(held_out))


def zero_linear(inputs: int, outputs: int, bias: bool = True) -> nn.Linear:
    layer = nn.Linear(inputs, outputs, bias=bias)
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer
