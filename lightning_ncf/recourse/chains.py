"""Run the chains of many rows together, each row with its own step sizes and scales."""

from dataclasses import dataclass, fields, replace

import torch
from torch import Tensor

from lightning_ncf.recourse.kernels import (
    State,
    Target,
    Tuning,
    hamiltonian_step,
    metropolis_step,
)
from lightning_ncf.scm.randomness import RowRandom

_HAMILTONIAN_ACCEPTANCE, _METROPOLIS_ACCEPTANCE = 0.8, 0.3
# The shares of the warm-up at which a window of draws ends and sets the scales.
_WINDOWS = (0.1, 0.25, 0.5, 0.85)
# In standard deviations. Longer paths return to their own distance from the mean.
_LONGEST_PATH = 2.0


@dataclass(frozen=True)
class Chains:
    """Draws [rows, chains, draws, …], and per row how the sampler fared after its warm-up."""

    position: Tensor
    codes: Tensor
    step_size: Tensor
    acceptance: Tensor
    divergences: Tensor

    def __getitem__(self, rows: Tensor | slice) -> "Chains":
        return Chains(*(getattr(self, each.name)[rows] for each in fields(self)))

    def __setitem__(self, rows: Tensor, part: "Chains") -> None:
        for each in fields(self):
            getattr(self, each.name)[rows] = getattr(part, each.name).cpu()

    @classmethod
    def blank(cls, *shape: int, device: torch.device | None = None) -> "Chains":
        """`shape` is rows, chains, draws, numbers and categories."""
        return cls(
            torch.zeros(shape[:4], device=device),
            torch.zeros(*shape[:3], shape[4], dtype=torch.int16, device=device),
            *torch.zeros(3, shape[0], device=device),
        )


@torch.no_grad()
def run_chains(
    target: Target,
    position: Tensor,
    codes: Tensor,
    random: RowRandom,
    *,
    warmup: int,
    draws: int,
    steps: int,
    sweeps: int,
    longest_path: float = _LONGEST_PATH,
) -> Chains:
    """Each turn is `sweeps` Metropolis steps on the levels, then a Hamiltonian step on the numbers
    with `steps` leapfrog steps. If `steps` is 0, the Metropolis steps move the numbers too.
    """
    rows, chains, numbers = position.shape
    ones = position.new_ones(rows, 1, 1)
    unit = torch.ones_like(position[:, :1])
    tuning = Tuning(0 * unit, unit, ones * min(0.5, longest_path / max(steps, 1)), ones / 2)
    log_density = target.given(codes)
    state = State(position, codes, log_density(position))
    kept = Chains.blank(rows, chains, draws, numbers, codes.shape[-1], device=position.device)
    window: list[Tensor] = []
    for turn in range(warmup + draws):
        now = random.at(torch.full([rows], turn))
        # Large at first, so that a step size can change a hundredfold; small at the end.
        gain = max(0.0, 1.5 * (1 - turn / warmup) + 0.1) if turn < warmup else 0.0
        chance, diverged = torch.ones_like(state.log_density), torch.zeros_like(state.log_density)
        for sweep in range(sweeps):
            state, chance = metropolis_step(
                target, state, tuning, now.fork(str(sweep)), not steps and numbers > 0
            )
            leap = _adapted(tuning.leap, chance, _METROPOLIS_ACCEPTANCE, gain / 2)
            tuning = replace(tuning, leap=leap.clamp(1e-4, 1.0))
        if steps:
            log_density = target.given(state.codes) if sweeps else log_density
            state, chance, diverged = hamiltonian_step(log_density, state, tuning, now, steps)
            step = _adapted(tuning.step, chance, _HAMILTONIAN_ACCEPTANCE, gain)
            tuning = replace(tuning, step=step.clamp(max=longest_path / steps))
        if turn < warmup:
            window.append(state.position)
            if turn in [int(share * warmup) for share in _WINDOWS]:
                tuning, window = _rescaled(tuning, window), []
        else:
            kept.position[:, :, turn - warmup] = state.position
            kept.codes[:, :, turn - warmup] = state.codes
            kept.acceptance.add_(chance.mean(dim=1) / draws)
            kept.divergences.add_(diverged.sum(dim=1))
    return replace(kept, step_size=(tuning.step if steps else tuning.leap).flatten())


def _adapted(size: Tensor, chance: Tensor, wanted: float, gain: float) -> Tensor:
    return size * (gain * (chance.mean(dim=1) - wanted)).exp()[:, None, None]


def _rescaled(tuning: Tuning, window: list[Tensor]) -> Tuning:
    """Move the normal approximation towards the window's, as far as its chains agree."""
    if not window[0].shape[-1]:
        return tuning
    # Sums over the last dimension come out the same whatever the number of rows.
    draws = torch.stack(window, dim=-1).transpose(1, 2).contiguous()
    means = draws.mean(dim=-1)
    centre = means.mean(dim=-1)[:, None]
    variance = (draws.flatten(2) - centre.mT).square().mean(dim=-1)[:, None] + 1e-12
    # The squared error of a mean, in variances: about 1 / the effective number of draws.
    error = (means.var(dim=-1)[:, None] / draws.shape[2] / variance).mean(dim=-1, keepdim=True)

    def towards(old: Tensor, new: Tensor, noise: Tensor) -> Tensor:
        gap = (new - old).square()
        return old + (new - old) * gap / (gap + 3 * noise + 1e-12)

    log_scale = towards(tuning.scale.log(), variance.log() / 2, error / 2)
    return replace(
        tuning, centre=towards(tuning.centre, centre, error * variance), scale=log_scale.exp()
    )
