"""Fixed monotone maps that open a bounded, skewed or graded variable onto the real line."""

import math
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import softplus

from lightning_ncf.config.base import Section
from lightning_ncf.scm.variables import UNBOUNDED, Range


class Warp(Section):
    """With two walls, the logit. With one, the inverse softplus of (distance / `reach`), which is
    a logarithm near the wall and a line far from it. With none, the identity.

    Outside `bends` it goes on along its tangent, so a row beyond a wall keeps its own noise.
    """

    low: float | None = None
    high: float | None = None
    reach: float = 1.0
    bends: Range = UNBOUNDED

    def __call__(self, value: Tensor) -> Tensor:
        if self.bends == UNBOUNDED:
            return self._bend(value)
        inside = value.clamp(*self.bends)
        warped = self._bend(inside)
        return warped + (value - inside) * self._log_slope(warped).exp()

    def inverse(self, warped: Tensor) -> Tensor:
        if self.bends == UNBOUNDED:
            return self._unbend(warped)
        inside = warped.clamp(*self._warped_bends)
        return self._unbend(inside) + (warped - inside) * (-self._log_slope(inside)).exp()

    def log_slope(self, warped: Tensor) -> Tensor:
        """log d(warped)/d(value), given the warped value."""
        return self._log_slope(warped.clamp(*self._warped_bends))

    @cached_property
    def _warped_bends(self) -> Range:
        low, high = (
            float(self._bend(torch.tensor(end, dtype=torch.float64))) if math.isfinite(end) else end
            for end in self.bends
        )
        return low, high

    def _bend(self, value: Tensor) -> Tensor:
        if self.low is None:
            return value if self.high is None else -_softplus_inverse(self._gap(self.high - value))
        if self.high is None:
            return _softplus_inverse(self._gap(value - self.low))
        return (self._gap(value - self.low) / self._gap(self.high - value)).log()

    def _unbend(self, warped: Tensor) -> Tensor:
        if self.low is None:
            return warped if self.high is None else self.high - self.reach * _softplus(-warped)
        if self.high is None:
            return self.low + self.reach * _softplus(warped)
        return self.low + (self.high - self.low) * warped.sigmoid()

    def _log_slope(self, warped: Tensor) -> Tensor:
        if self.low is None and self.high is None:
            return torch.zeros_like(warped)
        if self.low is None or self.high is None:
            return _softplus(warped if self.low is None else -warped) - math.log(self.reach)
        return _softplus(warped) + _softplus(-warped) - math.log(self.high - self.low)

    def _gap(self, distance: Tensor) -> Tensor:
        return (distance / self.reach).clamp(min=1e-100)


class Thresholds(Section):
    """The broken line that sends the border between level `first + k` and the next to `cuts[k]`,
    as in an ordered probit."""

    first: float
    cuts: tuple[float, ...]

    def __call__(self, value: Tensor) -> Tensor:
        cuts, place = value.new_tensor(self.cuts), value - self.first - 0.5
        piece = place.detach().nan_to_num().clamp(0, len(cuts) - 2).long()
        return cuts[piece] + (place - piece) * cuts.diff()[piece]

    def inverse(self, warped: Tensor) -> Tensor:
        piece, start, width = self._locate(warped)
        return (warped - start) / width + piece + (self.first + 0.5)

    def log_slope(self, warped: Tensor) -> Tensor:
        return self._locate(warped)[2].log()

    def _locate(self, warped: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        cuts = warped.new_tensor(self.cuts)
        piece = torch.bucketize(warped.detach().contiguous(), cuts[1:-1])
        return piece, cuts[piece], cuts.diff()[piece]


def _softplus(x: Tensor) -> Tensor:
    return softplus(x, threshold=40)  # the default of 20 costs float64 half its digits


def _softplus_inverse(x: Tensor) -> Tensor:
    return x + (-torch.expm1(-x)).log()
