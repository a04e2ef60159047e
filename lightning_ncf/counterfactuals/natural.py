"""do(), and natural counterfactuals: intervene, then backtrack where that is unnatural."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor

from lightning_ncf.config.queries import SolverSettings
from lightning_ncf.counterfactuals.lagrangian import BATCH, lagrangian
from lightning_ncf.counterfactuals.problem import Problem
from lightning_ncf.counterfactuals.query import Query, Solution, Status
from lightning_ncf.counterfactuals.search import search


@dataclass(frozen=True)
class Solver:
    """`find` maps a problem to one point per row."""

    find: Callable[[Problem], Tensor]
    # The paper's recipe optimises every row, even one for which do() is already natural.
    only_when_needed: bool = True


def choose_solver(settings: SolverSettings) -> Solver:
    if settings.solver == "lagrangian":
        return Solver(partial(lagrangian, steps=settings.lagrangian_steps), only_when_needed=False)
    return Solver(search)


def intervene(query: Query) -> Solution:
    values = query.predict(query.held)
    status = torch.where(query.is_allowed(values), Status.direct, Status.unnatural)
    return Solution(values, status, query.distance_to(values))


def natural(query: Query, solver: Solver) -> Solution:
    """Parts that share no free ancestor are solved apart, each only for the rows that need it."""
    direct = query.do_within_nodes()
    values = {name: value.clone() for name, value in direct.items()}
    feasible = torch.ones(len(query), dtype=torch.bool, device=query.device)
    for part in query.scm.graph.independent_parts(query.held):
        touched = ~query.is_untouched(direct, part)
        needed = touched & ~query.is_natural(direct, part)
        if all(name in query.held for name in part):
            feasible &= ~needed
            continue
        hopeless = touched & _is_out_of_range(query, part)
        feasible &= ~hopeless
        pending = ((needed if solver.only_when_needed else touched) & ~hopeless).nonzero()[:, 0]
        size = _rows_at_once(query, part) if solver.only_when_needed else BATCH
        for first in range(0, len(pending), size):
            rows = pending[first : first + size]
            problem = Problem(query[rows], part)
            moved = problem.values_at(solver.find(problem))
            for name, value in moved.items():
                values[name][rows] = value
            # The verdict comes from the values alone, whatever the solver believed.
            feasible[rows] &= query.is_natural(problem.query.held | moved, part)
    backtracked = torch.stack([values[name] != direct[name] for name in values]).any(dim=0)
    status = torch.where(backtracked, Status.backtracked, Status.direct)
    values = query.predict(values)
    return Solution(values, status.where(feasible, Status.infeasible), query.distance_to(values))


def _is_out_of_range(query: Query, part: tuple[str, ...]) -> Tensor:
    """Rows whose target no ancestors could make natural, so that a search would be wasted."""
    held = [(query.held[n], query.scm.variables[n].natural_range) for n in part if n in query.held]
    return torch.stack([value != value.clamp(*ends) for value, ends in held]).any(dim=0)


def _rows_at_once(query: Query, part: tuple[str, ...]) -> int:
    """Enough to hide Python's overhead, and few enough that memory stays flat."""
    variables = [query.scm.variables[name] for name in part]
    columns = sum(variable.width for variable in variables)
    return max(16, 32_768 // columns)
