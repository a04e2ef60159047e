"""Markov steps for all rows and chains at once. Each is a pure function of its random draws.

Positions are [rows, chains, numbers] and codes [rows, chains, categories].
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Protocol

import torch
from torch import Tensor

from lightning_ncf.scm.randomness import RowRandom

LogDensity = Callable[[Tensor], Tensor]
# An error in the energy this large means that the trajectory left the posterior, as in Stan.
_DIVERGENT = 1000.0


class Target(Protocol):
    # [rows, categories, most levels]: the prior of the codes, which `given` leaves out.
    level_probabilities: Tensor

    def given(self, codes: Tensor) -> LogDensity: ...


@dataclass(frozen=True)
class State:
    position: Tensor
    codes: Tensor
    log_density: Tensor
    # Only a Hamiltonian step needs it.
    gradient: Tensor | None = None


@dataclass(frozen=True)
class Tuning:
    """Per row: a normal approximation of the posterior, [rows, 1, numbers], and two step sizes."""

    centre: Tensor
    scale: Tensor
    # [rows, 1, 1]: of a leapfrog step, and of a Metropolis step, where 1 forgets the last state.
    step: Tensor
    leap: Tensor


def uniform(random: RowRandom, stream: str, like: Tensor) -> Tensor:
    return random.uniform(stream, *like.shape[1:]).to(like.device, torch.float32)


def normal(random: RowRandom, stream: str, like: Tensor) -> Tensor:
    """Through float32's erfinv, which is several times as fast as float64's."""
    signed = (2 * uniform(random, stream, like) - 1).clamp(-1 + 2**-24, 1 - 2**-24)
    return (math.sqrt(2) * signed.erfinv()).to(like)


def draw_codes(target: Target, random: RowRandom, chains: int) -> Tensor:
    ends = target.level_probabilities.cumsum(dim=-1)
    shares = uniform(random, "codes", ends.new_empty(*ends.shape[:2], chains)).clamp(min=1e-30)
    return torch.searchsorted(ends, shares * ends[..., -1:]).transpose(1, 2)


def _with_gradient(log_density: LogDensity, position: Tensor) -> tuple[Tensor, Tensor]:
    with torch.enable_grad():
        position = position.detach().requires_grad_()
        value = log_density(position)
        return value.detach(), torch.autograd.grad(value.sum(), position)[0]


def _choose(old: State, new: State, log_ratio: Tensor, random: RowRandom) -> tuple[State, Tensor]:
    chance = log_ratio.nan_to_num(-math.inf).clamp(max=0).exp()
    moves = uniform(random, "accept", chance) < chance
    each = moves[..., None]
    state = State(
        new.position.where(each, old.position),
        new.codes.where(each, old.codes),
        new.log_density.where(moves, old.log_density),
    )
    if old.gradient is not None and new.gradient is not None:
        state = replace(state, gradient=new.gradient.where(each, old.gradient))
    return state, chance


def hamiltonian_step(
    log_density: LogDensity, state: State, tuning: Tuning, random: RowRandom, steps: int
) -> tuple[State, Tensor, Tensor]:
    """Move the numbers. Also gives each chain's chance of acceptance, and whether it diverged."""
    position, value, gradient = state.position, state.log_density, state.gradient
    if gradient is None:
        gradient = _with_gradient(log_density, position)[1]
    state = replace(state, gradient=gradient)
    # A step of random length cannot fall in with the period of an orbit.
    step = tuning.step * (0.7 + 0.6 * uniform(random, "jitter", value)[..., None]) * tuning.scale
    momentum = normal(random, "momentum", position)
    energy = 0.5 * (momentum * momentum).sum(dim=-1) - value
    for count in range(steps):
        momentum = momentum.addcmul(step, gradient, value=1.0 if count else 0.5)
        position = position.addcmul(step, momentum)
        value, gradient = _with_gradient(log_density, position)
    momentum = momentum.addcmul(step, gradient, value=0.5)
    error = 0.5 * (momentum * momentum).sum(dim=-1) - value - energy
    state, chance = _choose(state, State(position, state.codes, value, gradient), -error, random)
    return state, chance, ~(error < _DIVERGENT)


def metropolis_step(
    target: Target, state: State, tuning: Tuning, random: RowRandom, moves_numbers: bool
) -> tuple[State, Tensor]:
    """Draw some levels afresh from their prior, and move the numbers without a gradient.

    The numbers take a Crank-Nicolson step, which leaves the normal approximation as it is. So only
    that approximation's error causes rejections, however many numbers there are.
    """
    position, codes, correction = state.position, state.codes, torch.zeros_like(state.log_density)
    if codes.shape[-1]:
        fresh = uniform(random, "fresh", codes) < tuning.leap.square()
        codes = draw_codes(target, random, codes.shape[1]).where(fresh, codes)
    if moves_numbers:
        old = (position - tuning.centre) / tuning.scale
        new = (1 - tuning.leap.square()).sqrt() * old + tuning.leap * normal(random, "move", old)
        position = tuning.centre + tuning.scale * new
        correction = 0.5 * (new * new - old * old).sum(dim=-1)
    proposal = State(position, codes, target.given(codes)(position))
    return _choose(state, proposal, proposal.log_density - state.log_density + correction, random)
