"""Prior-based backtracking (von Kügelgen et al., 2022; Kladny et al., 2024).

Every mechanism stays intact and all upstream noise may move, whether or not do() is natural.
"""

from dataclasses import replace

import torch
from torch import Tensor

from lightning_ncf.config.queries import SolverSettings
from lightning_ncf.counterfactuals.energy import Energy
from lightning_ncf.counterfactuals.query import Query, Solution, Status

# With few noises free to move, a miss above this many standard deviations is no answer.
_REACHED = 0.1
_MOST_SWITCHES = 64
_ROWS_AT_ONCE = 4096


def backtrack(query: Query, settings: SolverSettings) -> Solution:
    rows = torch.arange(len(query), device=query.device)
    return Solution.join([_solve(query[chunk], settings) for chunk in rows.split(_ROWS_AT_ONCE)])


def _solve(query: Query, settings: SolverSettings) -> Solution:
    energy = Energy(_with_classes_chosen(query, settings.weights), settings.weights)
    noise = _lower(energy, energy.mode(energy.factual), energy.mode(energy.by_own_noise()))
    # What the soft penalty leaves over, a changed variable's own noise takes up.
    variables = query.scm.variables
    reached = torch.stack([variables[n].can_be(v) for n, v in query.held.items()]).all(dim=0)
    if settings.backtracking == "sparse":
        movable = energy.largest_moves(noise, settings.moves)
        noise = energy.mode(torch.lerp(energy.factual, noise, movable), movable)
        reached &= energy.realise(noise)[1].abs().amax(dim=-1) <= _REACHED
    elif settings.backtracking == "samples":
        noise = energy.sample(noise)
    values = energy.realise(noise)[0] | query.held
    untouched = torch.stack([query.held[n] == query.factual[n] for n in query.held]).all(dim=0)
    values = query.predict({n: query.factual[n].where(untouched, values[n]) for n in values})
    status = torch.where(reached, Status.backtracked, Status.infeasible)
    return Solution(values, status.masked_fill(untouched, Status.direct), query.distance_to(values))


def _lower(energy: Energy, first: Tensor, second: Tensor) -> Tensor:
    return second.where((energy(second) < energy(first))[:, None], first)


def _with_classes_chosen(query: Query, weights: dict[str, float]) -> Query:
    """Hold each nominal ancestor at a class, since no gradient leads from one class to another.

    The classes that the gradient leaves compete with the most promising single switch.
    """
    variables = query.scm.variables
    nominal = [n for n in query.nodes if variables[n].is_nominal and n not in query.held]
    if not nominal:
        return query

    def holding(classes: Tensor) -> Energy:
        held = query.held | dict(zip(nominal, classes, strict=True))
        return Energy(replace(query, held=held), weights)

    free = Energy(query, weights)
    values = free.realise(free.mode(free.by_own_noise()))[0]
    kept = torch.stack([values[name] for name in nominal])
    switches = [(i, step) for i, n in enumerate(nominal) for step in range(1, variables[n].width)]
    promising, least = kept, torch.full_like(kept[0], torch.inf)
    for i, step in switches[:_MOST_SWITCHES]:
        classes = kept.clone()
        classes[i] = (classes[i] + step) % variables[nominal[i]].width
        energy = holding(classes)
        cost = energy(energy.by_own_noise())
        promising, least = classes.where(cost < least, promising), torch.minimum(cost, least)
    keeping, switching = (e(e.mode(e.by_own_noise())) for e in map(holding, (kept, promising)))
    return holding(promising.where(switching < keeping, kept)).query
