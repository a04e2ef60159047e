"""SCMs with known equations, which the benchmarks and the tests share."""

from collections.abc import Callable, Sequence

import numpy as np
import torch
from torch import nn

from lightning_ncf.config.queries import SolverSettings
from lightning_ncf.counterfactuals.distances import DISTANCES
from lightning_ncf.counterfactuals.natural import choose_solver, natural
from lightning_ncf.counterfactuals.naturalness import Naturalness
from lightning_ncf.counterfactuals.query import Query, Solution
from lightning_ncf.scm.attributes import AttributeSCM
from lightning_ncf.scm.conditionals import Nominal
from lightning_ncf.scm.mechanism import Equation, Mechanism
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Values, Variable


def row_random(rows: int, seed: int) -> RowRandom:
    return RowRandom.of(np.arange(rows), seed)


def basins(frequency: float = 3) -> AttributeSCM:
    """y crosses most levels about 2 · frequency times as x runs over its natural range."""
    x = Variable(name="x")
    wave = Equation(Variable(name="y"), [x], lambda x: torch.sin(frequency * x) + 0.2 * x, 0.1)
    return AttributeSCM([Equation(x), wave])


def random_scm(nodes: int, seed: int) -> AttributeSCM:
    """Each node has up to three parents, and a random network for its mean and its noise scale."""
    rng = np.random.default_rng(seed)
    torch.manual_seed(seed)
    variables = [Variable(name=f"v{i:02}") for i in range(nodes)]
    equations = [Equation(variables[0])]
    values = {"v00": row_random(2000, seed).normal("v00")}
    for i, variable in enumerate(variables[1:], start=1):
        if rng.random() < 0.15:
            equations.append(Equation(variable))
        else:
            recent = np.arange(max(0, i - 8), i)
            chosen = rng.choice(recent, min(len(recent), int(rng.integers(1, 4))), replace=False)
            equations.append(_random_equation(variable, [variables[j] for j in chosen], values))
        noise = row_random(2000, seed).normal(variable.name)
        values[variable.name] = equations[-1](values).value(noise)
    return AttributeSCM(equations)


def _random_equation(variable: Variable, parents: list[Variable], values: Values) -> Equation:
    first = nn.Linear(len(parents), 16)
    network = nn.Sequential(first, nn.Tanh(), nn.Linear(16, 2))
    network.double().requires_grad_(False)
    first.weight.mul_(1.5)

    def outputs(*causes: torch.Tensor) -> torch.Tensor:
        return network(torch.stack(torch.broadcast_tensors(*causes), dim=-1))

    seen = outputs(*(values[parent.name] for parent in parents))
    mean, std = seen.mean(dim=0), seen.std(dim=0)
    return Equation(
        variable,
        parents,
        loc=lambda *causes: (outputs(*causes)[..., 0] - mean[0]) / std[0],
        scale=lambda *causes: 0.25 * (0.3 * (outputs(*causes)[..., 1] - mean[1]) / std[1]).exp(),
    )


def query_for(
    scm: AttributeSCM,
    factual: Values,
    held: Values,
    eps: float,
    measure: str = "noise",
    distance: str = "mechanism",
) -> Query:
    random = row_random(len(next(iter(held.values()))), seed=0)
    noise, naturalness = scm.abduct(factual, random), Naturalness(eps, measure)
    return Query(scm, factual, noise, held, random, naturalness, DISTANCES[distance])


@torch.no_grad()
def solve(query: Query, **settings: object) -> Solution:
    return natural(query, choose_solver(SolverSettings.model_validate(settings)))


def uniform_targets(column: torch.Tensor, seed: int = 1) -> torch.Tensor:
    return torch.lerp(column.min(), column.max(), row_random(len(column), seed).uniform("target"))


def planted_query(scm: AttributeSCM, changed: list[str], rows: int, eps: float, seed: int) -> Query:
    """Targets come from a second, wide but natural draw of all noise, so a solution exists."""
    factual = scm.sample(row_random(rows, seed))
    bound = Naturalness(eps).bound
    planted: Values = {}
    for name in scm.graph.nodes:
        noise = 0.95 * bound * (2 * row_random(rows, seed + 1).uniform(name) - 1)
        planted[name] = scm[name](planted).value(noise)
    return query_for(scm, factual, {name: planted[name] for name in changed}, eps)


class Logits(Mechanism):
    """A nominal variable whose logits [..., classes] are a known function of its parents."""

    def __init__(
        self, variable: Variable, parents: Sequence[Variable], logits: Callable[..., torch.Tensor]
    ) -> None:
        super().__init__(variable, parents)
        self._logits = logits

    def forward(self, values: Values) -> Nominal:
        logits = self._logits(*(values[parent.name] for parent in self.parents))
        return Nominal(self.variable, logits.double().log_softmax(dim=-1))


def categorical(name: str, classes: int) -> Variable:
    return Variable(name=name, type="categorical", levels=tuple(range(classes)))


def categorical_root(name: str, weights: Sequence[float]) -> Logits:
    return Logits(categorical(name, len(weights)), [], lambda: torch.tensor(weights).log())


def columns(rows: int = 1, **numbers: float | Sequence[float]) -> Values:
    """Values from numbers. A lone number fills its column, and the whole is repeated."""
    tensors = [torch.tensor(each, dtype=torch.float64).reshape(-1) for each in numbers.values()]
    filled = torch.broadcast_tensors(*tensors)
    return {name: column.repeat(rows) for name, column in zip(numbers, filled, strict=True)}
