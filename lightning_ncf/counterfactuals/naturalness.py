"""When a value is natural given its parents (Hao et al., 2024, Definitions 1 to 3)."""

import math
from dataclasses import dataclass
from functools import cached_property, reduce
from statistics import NormalDist

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtri

from lightning_ncf.scm.conditionals import Conditional, Nominal, Ordered, normal_log_density
from lightning_ncf.scm.variables import UNBOUNDED

# Near the bound, one unit of noise changes a log-probability by about this much.
_LOG_PER_NOISE = 3.0
_QUADRATURE = ndtri((torch.arange(48, dtype=torch.float64) + 0.5) / 48)


@dataclass(frozen=True)
class Naturalness:
    """A value is natural when its score is above ε. The score depends on `measure`:

    entropy: p(v|pa)·exp(H)       density: p(v|pa)/E[p]
    noise: 2·min(Φ(u), 1 - Φ(u))  cdf: the same for the conditional CDF, which equals Φ(u)

    A class scores the total probability of itself and all rarer ones. Outside the data's support
    the score is 0.
    """

    eps: float = 1e-3
    measure: str = "noise"

    @cached_property
    def limits_noise(self) -> bool:
        return self.measure in ("noise", "cdf")

    @cached_property
    def bound(self) -> float:
        """The largest |noise| to consider. The density measures only need it wide enough."""
        tail = -NormalDist().inv_cdf(self.eps / 2)
        return tail if self.limits_noise else max(6.0, tail + 1)

    def log_score(self, conditional: Conditional, value: Tensor) -> Tensor:
        if isinstance(conditional, Nominal):
            return conditional.log_rarity(value)
        noise = conditional.noise_near(value)
        if self.limits_noise:
            score = log_ndtr(-noise.abs()) + math.log(2)
        else:
            score = self._log_relative_density(conditional, noise)
        return score.where(_is_supported(conditional, value), -math.inf)

    def holds(self, conditional: Conditional, value: Tensor) -> Tensor:
        if isinstance(conditional, Nominal) or not self.limits_noise:
            return self.log_score(conditional, value) > math.log(self.eps)
        inside = conditional.noise_near(value).abs() < self.bound
        return inside & _is_supported(conditional, value)

    def excess(self, conditional: Conditional, value: Tensor) -> Tensor | None:
        """How far a value is from natural, for every reason other than the bound on its noise.

        At most 0 where natural, and roughly in units of noise. None if no such reason applies.
        """
        if isinstance(conditional, Nominal):
            return (math.log(self.eps) - conditional.log_rarity(value)) / _LOG_PER_NOISE
        outside = _support_excess(conditional, value)
        if self.limits_noise:
            return outside
        score = self._log_relative_density(conditional, conditional.noise_near(value))
        thin = (math.log(self.eps) - score) / _LOG_PER_NOISE
        return thin if outside is None else torch.maximum(thin, outside)

    def _log_relative_density(self, conditional: Ordered, noise: Tensor) -> Tensor:
        def log_slope(at: Tensor) -> Tensor:
            return conditional.noise_with_log_slope(conditional.latent(at))[1]

        # The normal factor of each expectation is integrated exactly, the slope by quadrature.
        nodes = _QUADRATURE.to(noise.device).reshape(-1, *[1] * noise.dim())
        if self.measure == "entropy":
            typical = log_slope(nodes).mean(dim=0) - math.log(2 * math.pi * math.e) / 2
        else:
            total = log_slope(nodes / math.sqrt(2)).logsumexp(dim=0)
            typical = total - math.log(len(nodes) * 2 * math.sqrt(math.pi))
        inside = noise.clamp(-self.bound, self.bound)  # further out a warp has no digits left
        return normal_log_density(noise) + log_slope(inside) - typical


def _is_supported(conditional: Ordered, value: Tensor) -> Tensor:
    outside, possible = _support_excess(conditional, value), conditional.variable.can_be(value)
    return possible if outside is None else possible & (outside <= 0)


def _support_excess(conditional: Ordered, value: Tensor) -> Tensor | None:
    """Positive beyond a hard edge of the data, or inside a gap between its peaks."""
    variable = conditional.variable
    excesses = []
    if variable.support != UNBOUNDED:
        low, high = variable.support
        beyond = torch.maximum(low - value, value - high) / variable.std
        # A value that a mechanism puts exactly on a limit is well inside the support.
        excesses.append(beyond.masked_fill(beyond == 0, -1e-2))
    if conditional.gaps:
        residual = conditional.residual(value)
        excesses += [torch.minimum(residual - a, b - residual) for a, b in conditional.gaps]
    return reduce(torch.maximum, excesses) if excesses else None
