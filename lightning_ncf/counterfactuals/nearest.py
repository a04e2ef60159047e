"""For a change that has no natural answer: how far it could go."""

import math
from dataclasses import replace

import torch
from torch import Tensor

from lightning_ncf.counterfactuals.natural import Solver, natural
from lightning_ncf.counterfactuals.query import Query
from lightning_ncf.counterfactuals.search import search
from lightning_ncf.scm.conditionals import Conditional, Nominal
from lightning_ncf.scm.variables import Values

# After the first guess, ask for a little more and see whether other ancestors can give it.
_PROBES = (0.3, 0.03)
_GRID, _HALVINGS = 65, 24


def nearest_feasible(query: Query, attempt: Values, changed: list[str]) -> Values:
    """The changed variables' nearest values with a natural answer, or NaN if none is found.

    `attempt` is the closest attempt of each row.
    """
    ranges = {name: query.scm.variables[name].natural_range for name in changed}
    aims = {name: query.held[name].clamp(*ranges[name]) for name in changed}
    was_out_of_range = any(not torch.equal(aims[name], query.held[name]) for name in changed)
    query = replace(query, held=query.held | aims)
    if was_out_of_range:
        attempt = natural(query, Solver(search)).values
    best = {name: torch.full_like(aims[name], math.nan) for name in changed}
    least = torch.full_like(best[changed[0]], math.inf)
    for share in (*_PROBES, None):
        guess = _project(query, attempt, changed)
        gap = torch.stack([_gap(query, name, guess[name]) for name in changed]).sum(dim=0)
        better = query.is_allowed(attempt | guess) & (gap < least)
        least = gap.where(better, least)
        best = {name: guess[name].where(better, best[name]) for name in changed}
        if share is None or not least.any():
            break
        probe = {name: _toward(query, name, guess[name], share) for name in changed}
        attempt = natural(replace(query, held=query.held | probe), Solver(search)).values
    return best


def _gap(query: Query, name: str, value: Tensor) -> Tensor:
    variable, target = query.scm.variables[name], query.held[name]
    return (
        (value != target).double() if variable.is_nominal else (value - target).abs() / variable.std
    )


def _toward(query: Query, name: str, value: Tensor, share: float) -> Tensor:
    variable, target = query.scm.variables[name], query.held[name]
    if variable.is_nominal:
        return target
    step = (target - value).clamp(-variable.std, variable.std) * share
    return value + (step.sign() * step.abs().ceil() if variable.is_stepped else step)


def _project(query: Query, attempt: Values, changed: list[str]) -> Values:
    """With the ancestors as attempted, each changed variable's natural value nearest its target."""
    values = dict(attempt)
    for name in query.nodes:
        if name in changed:
            values[name] = _nearest_natural(query, query.scm[name](values), query.held[name])
    return {name: values[name] for name in changed}


def _nearest_natural(query: Query, conditional: Conditional, target: Tensor) -> Tensor:
    holds = query.naturalness.holds
    if isinstance(conditional, Nominal):
        likeliest = conditional.log_probs.argmax(dim=-1).to(target.dtype)
        return target.where(holds(conditional, target), likeliest)
    grid = torch.linspace(-1, 1, _GRID, dtype=target.dtype, device=target.device)[:, None]
    options = conditional.value(grid.expand(-1, len(target)) * query.naturalness.bound)
    gaps = (options - target).abs().where(holds(conditional, options), math.inf)
    inside, outside = options.take_along_dim(gaps.argmin(dim=0)[None], dim=0)[0], target
    variable = conditional.variable
    # Beyond the grid's next step nothing is natural, however far off the target lies.
    span = options.amax(dim=0) - options.amin(dim=0) + variable.is_stepped
    outside = outside.clamp(inside - span, inside + span)
    for _ in range(_HALVINGS):
        middle = variable.snap((inside + outside) / 2)
        natural_there = holds(conditional, middle)
        inside, outside = middle.where(natural_there, inside), outside.where(natural_there, middle)
    if not variable.is_stepped:
        # Step back a little, so that the solver has room around the answer.
        retreat = inside - 1e-3 * span * (target - inside).sign()
        inside = retreat.where(holds(conditional, retreat), inside)
    return target.where(holds(conditional, target), inside)
