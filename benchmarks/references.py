"""Slow, plain solvers that the default one is checked against. They share none of its search."""

import statistics
import time
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from scipy.optimize import minimize
from torch.special import ndtr

from lightning_ncf.counterfactuals.query import Query
from lightning_ncf.scm.variables import Values

Result = TypeVar("Result")


def timed(work: Callable[[], Result], repeats: int = 1) -> tuple[Result, float]:
    """The result, and the median of the processor seconds."""
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        result = work()
        seconds.append(time.process_time() - start)
    return result, statistics.median(seconds)


def _evaluate(
    query: Query, free: list[str], point: torch.Tensor
) -> tuple[torch.Tensor, torch.Tensor, Values]:
    """The held variables' noise, the mechanism distance and the values at [free, ..., rows]."""
    weights = query.distance.weights(query.scm.graph, query.nodes)
    values, held_noise, distance = dict(query.held), [], point.new_zeros(())
    for name in query.nodes:
        conditional = query.scm[name](values)
        if name in free:
            noise = point[free.index(name)]
            values[name] = conditional.value(noise)
        else:
            noise = conditional.noise_at(values[name]).expand(*point.shape[1:-1], len(query))
            held_noise.append(noise)
        distance = distance + weights[name] * (ndtr(noise) - ndtr(query.noise[name])).abs()
    return torch.stack(held_noise), distance, values


@torch.no_grad()
def dense_grid(query: Query, points: int) -> torch.Tensor:
    """The least distance on a grid with `points` per free ancestor, or inf if none is natural."""
    free = [name for name in query.nodes if name not in query.held]
    bound = query.naturalness.bound - 1e-6
    axis = torch.linspace(-bound, bound, points, dtype=torch.float64)
    grid = torch.stack(torch.meshgrid(*[axis] * len(free), indexing="ij")).flatten(1)[..., None]
    least = []
    for rows in torch.arange(len(query)).split(max(1, 400_000 // grid.shape[1])):
        noise, distance, values = _evaluate(query[rows], free, grid)
        natural = (noise.abs() <= bound).all(dim=0)
        for name in query.nodes:
            excess = query.naturalness.excess(query.scm[name](values), values[name])
            if excess is not None:
                natural &= excess <= 0
        least.append(distance.where(natural, torch.inf).amin(dim=0))
    return torch.cat(least)


def slsqp(query: Query) -> float:
    """One row's distance by SciPy's SLSQP from the factual noise, with exact gradients.

    Each |·| is split into two smooth inequalities, since SLSQP stalls on a kink. Returns inf if
    it ends on an unnatural point.
    """
    free = [name for name in query.nodes if name not in query.held]
    held = [name for name in query.nodes if name in query.held]
    by_name = query.distance.weights(query.scm.graph, query.nodes)
    weights = np.array([by_name[name] for name in free + held], dtype=float)
    factual = torch.cat([query.noise[name] for name in free + held])
    bound, size, terms = query.naturalness.bound - 1e-6, len(free), len(weights)

    def margins(noise: torch.Tensor) -> torch.Tensor:
        held_noise = _evaluate(query, free, noise[:, None])[0][:, 0]
        shift = ndtr(torch.cat([noise, held_noise])) - ndtr(factual)
        return torch.cat([shift, -shift, bound - held_noise, bound + held_noise])

    slack = np.vstack([np.eye(terms), np.eye(terms), np.zeros((2 * len(held), terms))])

    def constraints(x: np.ndarray) -> np.ndarray:
        with torch.no_grad():
            return margins(torch.tensor(x[:size])).numpy() + slack @ x[size:]

    def jacobian(x: np.ndarray) -> np.ndarray:
        return np.hstack([torch.func.jacrev(margins)(torch.tensor(x[:size])).numpy(), slack])

    start = np.r_[factual[:size].clamp(-bound, bound).numpy(), np.zeros(terms)]
    start[size:] = np.abs(constraints(start)[:terms])
    result = minimize(
        lambda x: weights @ x[size:],
        start,
        jac=lambda x: np.r_[np.zeros(size), weights],
        bounds=[(-bound, bound)] * size + [(0, 1)] * terms,
        constraints={"type": "ineq", "fun": constraints, "jac": jacobian},
        method="SLSQP",
        options={"maxiter": 100},
    )
    with torch.no_grad():
        noise, distance, _ = _evaluate(query, free, torch.tensor(result.x[:size, None]))
    return float(distance) if noise.abs().max() <= bound + 1e-4 else np.inf


@torch.no_grad()
def enumerated(query: Query, choices: Values) -> torch.Tensor:
    """The least distance over all combinations of the free ancestors' values, or inf."""
    grids = torch.meshgrid(*(each.double() for each in choices.values()), indexing="ij")
    count = grids[0].numel()
    repeated = query[torch.arange(len(query)).repeat_interleave(count)]
    free = {
        name: grid.flatten().repeat(len(query)) for name, grid in zip(choices, grids, strict=True)
    }
    values = repeated.factual | repeated.held | free
    distance = repeated.distance_to(values).where(repeated.is_allowed(values), torch.inf)
    return distance.reshape(len(query), count).amin(dim=1)
