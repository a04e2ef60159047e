"""Fixed monotone maps that open a bounded or skewed variable onto the real line."""

import math

import torch
from torch import Tensor
from torch.nn.functional import softplus

from lightning_ncf.config.base import Section
from lightning_ncf.scm.variables import Variable


class Warp(Section):
    """With two walls, the logit. With one, the inverse softplus of (distance / `reach`), which is
    a logarithm near the wall and a line far from it. With none, the identity."""

    low: float | None = None
    high: float | None = None
    reach: float = 1.0

    def __call__(self, value: Tensor) -> Tensor:
        if self.low is None:
            return value if self.high is None else -_softplus_inverse(self._gap(self.high - value))
        if self.high is None:
            return _softplus_inverse(self._gap(value - self.low))
        return (self._gap(value - self.low) / self._gap(self.high - value)).log()

    def inverse(self, warped: Tensor) -> Tensor:
        if self.low is None:
            return warped if self.high is None else self.high - self.reach * _softplus(-warped)
        if self.high is None:
            return self.low + self.reach * _softplus(warped)
        return self.low + (self.high - self.low) * warped.sigmoid()

    def log_slope(self, warped: Tensor) -> Tensor:
        """log d(warped)/d(value), given the warped value."""
        if self.low is None and self.high is None:
            return torch.zeros_like(warped)
        if self.low is None or self.high is None:
            return _softplus(warped if self.low is None else -warped) - math.log(self.reach)
        return _softplus(warped) + _softplus(-warped) - math.log(self.high - self.low)

    def _gap(self, distance: Tensor) -> Tensor:
        return (distance / self.reach).clamp(min=1e-30)


def _softplus(x: Tensor) -> Tensor:
    return softplus(x, threshold=40)  # the default of 20 costs float64 half its digits


def _softplus_inverse(x: Tensor) -> Tensor:
    return x + (-torch.expm1(-x)).log()


def candidate_warps(variable: Variable, rows: int) -> list[Warp]:
    """The identity, then the warps that the variable's limits or hard edges suggest."""
    span = variable.observed[1] - variable.observed[0]
    low, high = (_wall(variable, side, span, rows) for side in (0, 1))
    reaches = [span * share for share in (0.03, 0.2, 10)]
    warps = [Warp()]
    if low is not None:
        warps += [Warp(low=low, reach=reach) for reach in reaches]
    if high is not None:
        warps += [Warp(high=high, reach=reach) for reach in reaches]
    if low is not None and high is not None:
        warps.append(Warp(low=low, high=high, reach=span))
    return warps


def _wall(variable: Variable, side: int, span: float, rows: int) -> float | None:
    """A point just outside the values, so that one on a limit keeps a finite density."""
    limit, edge, outward = variable.limits[side], variable.support[side], (-1, 1)[side]
    if variable.is_stepped:
        return limit + outward if math.isfinite(limit) else None
    if math.isfinite(limit):
        touched = limit == variable.observed[side]
        room = min(span, abs(variable.observed[side] - limit))
        return limit + outward * (span * 1e-3 if touched else room * 1e-6)
    return edge + outward * span * max(1e-3, 3 / rows) if math.isfinite(edge) else None
