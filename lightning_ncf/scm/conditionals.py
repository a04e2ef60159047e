"""A variable's distribution given its parents, as a map from standard normal noise."""

import math
from dataclasses import dataclass, field

import torch
from torch import Tensor
from torch.special import log_ndtr, ndtr, ndtri

from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.splines import Shape
from lightning_ncf.scm.variables import Range, Variable
from lightning_ncf.scm.warps import Thresholds, Warp

# Stands in for infinite noise, whose gradients would be NaN.
_FAR = 1e4


def normal_log_density(noise: Tensor) -> Tensor:
    return -0.5 * (noise.square() + math.log(2 * math.pi))


def _lower_half(low: Tensor, high: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Mirror intervals into the half-line where Φ keeps its precision."""
    flip = low + high > 0
    return torch.where(flip, -high, low), torch.where(flip, -low, high), flip


@dataclass(frozen=True)
class Ordered:
    """v = snap(warp⁻¹(loc + scale · shape⁻¹(u))), with u ~ N(0, 1).

    The argument of snap is the ordered latent; for a continuous variable it is the value.
    `loc` and `scale` broadcast against the values.
    """

    variable: Variable
    loc: Tensor
    scale: Tensor
    warp: Warp | Thresholds = field(default_factory=Warp)
    shape: Shape | None = None
    # Stretches of the residual where the data has no rows.
    gaps: tuple[Range, ...] = ()

    def residual(self, latent: Tensor) -> Tensor:
        return (self.warp(latent) - self.loc) / self.scale

    def noise_at(self, latent: Tensor) -> Tensor:
        residual = self.residual(latent)
        return residual if self.shape is None else self.shape(residual)

    def latent(self, noise: Tensor) -> Tensor:
        residual = noise if self.shape is None else self.shape.inverse(noise)
        return self.warp.inverse(torch.addcmul(self.loc, self.scale, residual))

    def value(self, noise: Tensor) -> Tensor:
        return self.variable.snap(self.latent(noise))

    def noise_with_log_slope(self, latent: Tensor) -> tuple[Tensor, Tensor]:
        """The noise, and log d(noise)/d(latent)."""
        warped = self.warp(latent)
        noise = (warped - self.loc) / self.scale
        log_slope = self.warp.log_slope(warped) - self.scale.log()
        if self.shape is None:
            return noise, log_slope
        noise, shape_slope = self.shape.with_log_slope(noise)
        return noise, log_slope + shape_slope

    def noise_range(self, value: Tensor) -> tuple[Tensor, Tensor]:
        """The least and the greatest noise that give this value."""
        low, high, open_below, open_above = self.variable.cell(value)
        return (
            self.noise_at(low).masked_fill(open_below, -_FAR),
            self.noise_at(high).masked_fill(open_above, _FAR),
        )

    def noise_near(self, value: Tensor, wanted: Tensor | float = 0.0) -> Tensor:
        """Of the noises that give this value, the one nearest to `wanted`."""
        if not self.variable.has_cells:
            return self.noise_at(value)
        low, high = self.noise_range(value)
        return torch.minimum(low.clamp(min=wanted), high)

    def abduct(self, value: Tensor, random: RowRandom) -> Tensor:
        """The noise of each row: exact, or a draw from the normal truncated to the value's cell."""
        if not self.variable.has_cells:
            return self.noise_at(value)
        low, high, flip = _lower_half(*self.noise_range(value))
        share = random.uniform(self.variable.name).to(value.device)
        noise = ndtri(torch.lerp(ndtr(low), ndtr(high), share))
        # Where Φ underflows, all the mass is at the inner end.
        inner = high - 1e-6 * (high - low).clamp(max=1)
        noise = torch.where(noise.isfinite() & (low <= noise) & (noise <= high), noise, inner)
        return torch.where(flip, -noise, noise)

    def log_prob(self, value: Tensor) -> Tensor:
        """A log-density, or a log-probability where the value stands for a cell."""
        if self.variable.is_stepped:
            return log_normal_mass(*self.noise_range(value))
        noise, log_slope = self.noise_with_log_slope(value)
        log_density = normal_log_density(noise) + log_slope
        if not self.variable.censored:
            return log_density
        low, high = self.noise_range(value)
        return torch.where(low < high, log_normal_mass(low, high), log_density)

    def quantile(self, noise: Tensor) -> Tensor:
        """The value whose cumulative probability is Φ(noise)."""
        return self.value(noise)


def log_normal_mass(low: Tensor, high: Tensor) -> Tensor:
    """log(Φ(high) - Φ(low)), precise in both tails."""
    low, high, _ = _lower_half(low, high)
    log_high = log_ndtr(high)
    return log_high + (-torch.expm1((log_ndtr(low) - log_high).clamp(max=-1e-12))).log()


@dataclass(frozen=True)
class Nominal:
    """v = argmax(log p + g), with Gumbel noise g = -log(-log Φ(u)) and u ~ N(0, I).

    Abduction is the exact posterior of Oberst and Sontag (2019). `log_probs` and the noise have
    shape [..., classes].
    """

    variable: Variable
    log_probs: Tensor

    def scores(self, noise: Tensor) -> Tensor:
        return self.log_probs - (-log_ndtr(noise)).clamp(min=1e-300).log()

    def value(self, noise: Tensor) -> Tensor:
        return self.scores(noise).argmax(dim=-1).to(noise.dtype)

    def abduct(self, value: Tensor, random: RowRandom) -> Tensor:
        # As a race of exponential clocks: the winner rings at Exp(1), and each loser later by its
        # own wait, since the clocks have no memory.
        waits = -random.uniform(self.variable.name, self.variable.width).to(value.device).log()
        won = self.variable.standardised(value).bool()
        first = (waits * won).sum(dim=-1, keepdim=True)
        clocks = (self.log_probs.exp() * first + waits * ~won).clamp(min=1e-300)
        return -ndtri(-torch.expm1(-clocks)).clamp(max=8.0)

    def log_prob(self, value: Tensor) -> Tensor:
        log_probs, index = torch.broadcast_tensors(self.log_probs, value.long()[..., None])
        return log_probs.gather(-1, index[..., :1])[..., 0]

    def log_rarity(self, value: Tensor) -> Tensor:
        """The log of the total probability of this class and all rarer ones."""
        likelier = self.log_probs > self.log_prob(value)[..., None]
        return torch.where(likelier, -math.inf, self.log_probs).logsumexp(dim=-1)

    def quantile(self, noise: Tensor) -> Tensor:
        """The class whose cumulative probability is Φ(noise), for one number per row."""
        passed = self.log_probs.exp().cumsum(dim=-1)[..., :-1] < ndtr(noise)[..., None]
        return passed.sum(dim=-1).to(noise.dtype)


Conditional = Ordered | Nominal
