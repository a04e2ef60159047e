"""The SCM over a table's variables: abduction and prediction along the graph."""

from collections.abc import Iterable, Mapping

import torch
from torch import Tensor, nn

from lightning_ncf.config.variables import MechanismConfig
from lightning_ncf.errors import named
from lightning_ncf.graph import Graph
from lightning_ncf.scm.categorical import Categorical
from lightning_ncf.scm.flow import Flow
from lightning_ncf.scm.learned import LearnedMechanism
from lightning_ncf.scm.linear import Linear
from lightning_ncf.scm.mechanism import Mechanism
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Values, Variable

MECHANISMS: dict[str, type[LearnedMechanism]] = {
    "flow": Flow,
    "categorical": Categorical,
    "linear": Linear,
}


class AttributeSCM(nn.Module):
    """One mechanism per node. Values and noise are dicts of float64 tensors, by variable name."""

    def __init__(self, mechanisms: Iterable[Mechanism]) -> None:
        super().__init__()
        by_name = {mechanism.variable.name: mechanism for mechanism in mechanisms}
        edges = [(parent.name, name) for name in by_name for parent in by_name[name].parents]
        self.graph = Graph(edges, by_name)
        self._by_name = {name: by_name[name] for name in self.graph.nodes}
        self.variables = {name: by_name[name].variable for name in self.graph.nodes}
        # A list, because a ModuleDict refuses names such as "a.b" and "type".
        self.mechanisms = nn.ModuleList(self._by_name.values())

    @classmethod
    def untrained(
        cls, graph: Graph, variables: Mapping[str, Variable], config: MechanismConfig
    ) -> "AttributeSCM":
        return cls(
            _kind(variables[name], config)(
                variables[name], [variables[parent] for parent in graph.parents(name)], config
            )
            for name in graph.nodes
        )

    def __getitem__(self, name: str) -> Mechanism:
        return self._by_name[name]

    @property
    def device(self) -> torch.device:
        return next(self.parameters(), torch.zeros(0)).device

    def learned(self) -> list[LearnedMechanism]:
        return [each for each in self._by_name.values() if isinstance(each, LearnedMechanism)]

    def abduct(self, values: Values, random: RowRandom) -> Values:
        return {name: self[name](values).abduct(values[name], random) for name in self.graph.nodes}

    def predict(self, factual: Values, noise: Values, held: Values) -> Values:
        """Set the held variables and push the noise through the rest.

        A variable whose parents did not move keeps its factual value, bit for bit.
        """
        values = dict(factual)
        moved: dict[str, Tensor] = {}
        for name in self.graph.nodes:
            causes = [moved[parent] for parent in self.graph.parents(name) if parent in moved]
            if name in held:
                values[name] = held[name]
            elif causes:
                result = self[name](values).value(noise[name])
                values[name] = torch.where(torch.stack(causes).any(dim=0), result, factual[name])
            else:
                continue
            moved[name] = values[name] != factual[name]
        return values

    def sample(self, random: RowRandom) -> Values:
        values: Values = {}
        for name in self.graph.nodes:
            values[name] = self[name](values).quantile(random.normal(name).to(self.device))
        return values


def _kind(variable: Variable, config: MechanismConfig) -> type[LearnedMechanism]:
    name = config.kinds.get(variable.name, "categorical" if variable.is_nominal else "flow")
    suited = {n: kind for n, kind in MECHANISMS.items() if kind.is_nominal == variable.is_nominal}
    return named(suited, name, f"The mechanism of the {variable.type} variable {variable.name!r}")


def take(values: Values, rows: Tensor | slice) -> Values:
    return {name: column[rows] for name, column in values.items()}


def concatenate(parts: list[Values]) -> Values:
    return {name: torch.cat([part[name] for part in parts]) for name in parts[0]}
