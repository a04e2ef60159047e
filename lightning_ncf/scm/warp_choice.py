"""Choose the warp under which a variable's dependence on its parents is simplest."""

import math
from collections.abc import Callable
from itertools import product
from typing import NamedTuple

import torch
from torch import Tensor
from torch.special import digamma, ndtri

from lightning_ncf.scm.conditionals import log_normal_mass
from lightning_ncf.scm.regression import minimise, unexplained
from lightning_ncf.scm.variables import Variable
from lightning_ncf.scm.warps import Thresholds, Warp

_MOST_GRADES = 20
# Both as shares of the variable's span. The last reach makes the warp a logarithm.
_REACHES = (0.03, 0.2, 1e4)
_CLEARANCES = (0.0005, 0.002, 0.006, 0.015, 0.04, 0.1)


class Wall(NamedTuple):
    """Where a warp would reach infinity, and where it turns straight before that."""

    position: float | None
    bend: float


def choose_warp(
    variable: Variable, latent: Tensor, line: Tensor, curve: Tensor
) -> Warp | Thresholds:
    """`line` and `curve` are orthonormal bases of linear and smooth functions of the parents."""
    low, high = variable.limits
    if variable.is_stepped and 2 <= high - low < _MOST_GRADES:
        return _fit_thresholds(variable, latent.round(), curve)
    if variable.censored and not variable.is_stepped:
        return Warp()
    rows, is_root = len(latent), line.shape[1] == 1

    def score(warp: Warp) -> float:
        warped = warp(latent)
        residual = unexplained(warped, curve)
        residual_fit = _gaussian_fit(residual) if is_root else _flexible_fit(residual, line)
        return float(warp.log_slope(warped).sum()) + residual_fit

    return _best_warp(variable, rows, score, search_walls=not (is_root or variable.has_cells))


def _best_warp(
    variable: Variable, rows: int, score: Callable[[Warp], float], search_walls: bool
) -> Warp:
    """Try the walls that the variable's range suggests, then move each in turn."""
    span = variable.observed[1] - variable.observed[0]
    known = [[Wall(None, -math.inf)], [Wall(None, math.inf)]]
    for side in (0, 1):
        known[side] += _known_walls(variable, side, rows)
    # A heap at the wall makes the latent very wide, and a logarithm would blow its tail up.
    reaches = _REACHES[:-1] if variable.censored else _REACHES
    scores: dict[tuple[Wall, Wall], tuple[float, Warp]] = {}

    def rate(walls: tuple[Wall, ...]) -> float:
        low, high = walls
        if (low, high) not in scores:
            count = (low.position is not None) + (high.position is not None)
            bends = (low.bend, high.bend)
            warps = [
                Warp(low=low.position, high=high.position, reach=span * reach, bends=bends)
                for reach in (reaches if count == 1 else (1,))
            ]
            # A wall with no reason but the fit must gain much more.
            guessed = (low not in known[0]) + (high not in known[1])
            cost = (min(1, count) + 3 * guessed) * math.log(rows)
            rated = [(score(warp) - cost, warp) for warp in (warps if count else [Warp()])]
            scores[low, high] = max(rated, key=lambda pair: pair[0])
        return scores[low, high][0]

    low, high = max(product(*known), key=rate)
    if search_walls:
        lows, highs = (known[side] + _guessed_walls(variable, side) for side in (0, 1))
        starts = [(low, high), *zip(lows[len(known[0]) :], highs[len(known[1]) :], strict=False)]
        low, high = max(starts, key=rate)
        for _ in range(2):
            low, high = max(product(lows, [high]), key=rate)
            low, high = max(product([low], highs), key=rate)
    return scores[low, high][1]


def _known_walls(variable: Variable, side: int, rows: int) -> list[Wall]:
    """Just outside a limit or a hard edge, so that a value on it keeps a finite density."""
    limit, edge, outward = variable.limits[side], variable.support[side], (-1, 1)[side]
    span = variable.observed[1] - variable.observed[0]
    walls = []
    if math.isfinite(limit):
        room = min(span, abs(variable.observed[side] - limit))
        clearance = 1.0 if variable.is_stepped else room * 1e-6 or span * 1e-3
        position = limit + outward * max(clearance, 16 * math.ulp(limit))
        walls.append(Wall(position, limit + outward * 0.5 * variable.is_stepped))
    if math.isfinite(edge) and edge != limit:
        edge += outward * 0.5 * variable.is_stepped
        walls.append(Wall(edge + outward * span * max(1e-3, 3 / rows), edge))
    return walls


def _guessed_walls(variable: Variable, side: int) -> list[Wall]:
    if math.isfinite(variable.domain[side]):
        return []
    end, span = variable.observed[side], variable.observed[1] - variable.observed[0]
    steps = [(-1, 1)[side] * span * clearance for clearance in _CLEARANCES]
    return [Wall(end + step, end + 0.9 * step) for step in steps]


def _gaussian_fit(residual: Tensor) -> float:
    spread = residual.square().mean().clamp(min=1e-300)
    return -len(residual) / 2 * math.log(2 * math.pi * math.e * spread)


def _flexible_fit(residual: Tensor, line: Tensor) -> float:
    """The log-likelihood if the noise may have any shape and a varying scale, less their costs.

    A Gaussian score alone would bend the variable to hide skewed or heteroscedastic noise.
    """
    rows = len(residual)
    size = (residual.abs() + 0.1 * residual.std()).clamp(min=1e-150).log()
    # The offset above flattens the slope, which the factor makes up for.
    log_scale = 1.1 * (line @ (line.T @ (size - size.mean())))
    scale_cost = (1 + line.shape[1]) * math.log(rows) / 2
    return max(
        max(_gaussian_fit(each), _shapeless_fit(each) - 2 * math.log(rows)) - cost
        for each, cost in ((residual, 0.0), (residual / log_scale.exp(), scale_cost))
    )


def _shapeless_fit(residual: Tensor) -> float:
    """Minus the rows times their entropy, estimated from spacings (Vasicek, 1976)."""
    rows, ordered = len(residual), residual.sort().values
    places, reach = torch.arange(rows, device=residual.device), math.isqrt(rows) // 2
    before, after = (places - reach).clamp(min=0), (places + reach).clamp(max=rows - 1)
    spacings = (ordered[after] - ordered[before]).clamp(min=1e-3 * float(ordered.std()) + 1e-300)
    return -float((spacings.log() - digamma((after - before).double()) + math.log(rows)).sum())


def _fit_thresholds(variable: Variable, value: Tensor, curve: Tensor) -> Thresholds:
    """An ordered probit. Each level gets a tenth of a row, so that an unseen one keeps a width."""
    first, last = variable.limits
    grade, rows = (value - first).long(), len(value)
    counts = torch.bincount(grade, minlength=int(last - first) + 1).double() + 0.1
    start = ndtri(counts.cumsum(dim=0)[:-1] / counts.sum())
    stretch = torch.zeros_like(start[1:], requires_grad=True)
    weights = torch.zeros_like(curve[0], requires_grad=True)

    def cuts() -> Tensor:
        return torch.cat([start[:1], start.diff() * stretch.exp()]).cumsum(dim=0)

    def objective() -> Tensor:
        borders = torch.cat([start[:1] - 1e3, cuts(), start[-1:] + 1e3])
        loc = curve @ weights * math.sqrt(rows)
        mass = log_normal_mass(borders[grade] - loc, borders[grade + 1] - loc)
        return (stretch.square().sum() / 2 + 0.1 * weights.square().sum() - mass.sum()) / rows

    minimise(objective, [stretch, weights])
    return Thresholds(first=first, cuts=tuple(cuts().tolist()))
