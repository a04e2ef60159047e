"""Sample each row's posterior with the sampler that the settings name."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_ncf.errors import InputError
from lightning_ncf.recourse.chains import Chains, run_chains
from lightning_ncf.recourse.kernels import draw_codes, normal, uniform
from lightning_ncf.recourse.posterior import Posterior, RowPrior, as_actions, within
from lightning_ncf.recourse.problem import Problem

# Batches are filled up to a multiple of this. torch rounds some functions differently in the
# last, partly filled vector of a tensor, and a chain would magnify that.
_ROW_MULTIPLE = 16
# A chain starts at the best of these shares of a random change: rules may leave little room.
_START_SHARES = (1.0, 0.3, 0.05)
_CELLS_AT_ONCE = 30_000_000


@dataclass(frozen=True)
class Draws:
    """The chains of a problem's rows. Their positions are changes, as shares of the range."""

    problem: Problem
    chains: Chains

    def __getitem__(self, rows: Tensor) -> "Draws":
        return Draws(self.problem[rows], self.chains[rows])

    def actions(self, every: int = 1) -> tuple[Problem, Tensor]:
        """Every so many draws in the order row, chain, draw, and the problem's row for each."""
        change, codes = self.chains.position[:, :, ::every], self.chains.codes[:, :, ::every]
        problem = self.problem.repeated(change.shape[1] * change.shape[2])
        return problem, as_actions(problem, change.flatten(0, 2), codes.flatten(0, 2))


def batches(problem: Problem) -> tuple[Tensor, ...]:
    """The rows to work on at once: fewer than `batch_size` if their draws or levels are many."""
    settings, most_levels = problem.settings, problem.constraints.level_weights.shape[-1]
    cells = len(problem.space.names) * max(settings.chains * settings.draws, 20 * most_levels)
    size = min(settings.batch_size, max(1, _CELLS_AT_ONCE // cells))
    return torch.arange(len(problem)).split(size) if len(problem) else ()


def sample(problem: Problem, prior: RowPrior) -> Draws:
    settings, constraints = problem.settings, problem.constraints
    shape = (len(problem), settings.chains, settings.draws)
    chains = Chains.blank(*shape, len(constraints.numbers), len(constraints.categories))
    # With no number to move, NUTS has nothing to do.
    by_row = settings.sampler == "nuts" and bool(constraints.numbers)
    with problem.classifier.evaluating():
        for batch in batches(problem):
            for rows in batch.split(1 if by_row else len(batch)):
                chains[rows] = _sample_rows(problem[rows], prior[rows], by_row)
    return Draws(problem, chains)


def _sample_rows(problem: Problem, prior: RowPrior, with_nuts: bool) -> Chains:
    settings, count = problem.settings, len(problem)
    rows = torch.arange(1 if with_nuts else count + -count % _ROW_MULTIPLE).clamp(max=count - 1)
    posterior = Posterior(problem[rows], prior[rows])
    if settings.sampler in ("hmc", "nuts") and not posterior.is_smooth:
        raise InputError(
            f"The sampler {settings.sampler!r} needs a torch module and no SCM. Use 'auto'."
        )
    if with_nuts:
        from lightning_ncf.recourse.reference import nuts_on_row

        chains = nuts_on_row(posterior)
    else:
        steps, sweeps = _effort(posterior)
        chains = run_chains(
            posterior,
            *_start(posterior),
            posterior.problem.random,
            warmup=settings.warmup,
            draws=settings.draws,
            steps=steps,
            sweeps=sweeps,
        )
    for chain in chains.position.unbind(1):
        chain.copy_(within(chain, posterior.low, posterior.width)[0])
    return chains[:count]


def _effort(posterior: Posterior) -> tuple[int, int]:
    """The leapfrog steps and Metropolis sweeps of a turn. They follow from the settings alone."""
    settings, constraints = posterior.settings, posterior.problem.constraints
    numbers, categories = len(constraints.numbers), len(constraints.categories)
    if not posterior.is_smooth:
        return 0, 1
    if settings.sampler == "metropolis" or not numbers:
        return 0, 1 + categories // 4
    # Steps must shrink as the fourth root of the dimension, and more in a narrow posterior.
    steps = math.ceil(1.2 * numbers**0.25) * (3 if settings.rules or settings.dependence else 1)
    return settings.leapfrog_steps or steps, math.ceil(categories / 4)


@torch.no_grad()
def _start(posterior: Posterior) -> tuple[Tensor, Tensor]:
    """Each chain at its own draw from the whole range, or nearer the row if that is likelier."""
    random, chains = posterior.problem.random.fork("start"), posterior.settings.chains
    far = normal(random, "position", posterior.low.expand(-1, chains, -1))
    near = torch.special.ndtri((-posterior.low / posterior.width).nan_to_num(0.5).clamp(0.02, 0.98))
    far_codes = draw_codes(posterior, random, chains)
    may_stay = posterior.level_probabilities.gather(-1, posterior.own.mT).mT > 0
    position, codes, best = far, far_codes, torch.full(far.shape[:2], -torch.inf, device=far.device)
    for share in _START_SHARES:
        tried = near + share * (far - near)
        stays = may_stay & (uniform(random, "stays", far_codes) > share)
        tried_codes = posterior.own.where(stays, far_codes)
        value = posterior.given(tried_codes)(tried)
        # Only a clear gain counts, so that chains stay spread out for R-hat.
        better = (value > best + 10)[..., None]
        position, codes = tried.where(better, position), tried_codes.where(better, codes)
        best = value.where(better[..., 0], best)
    return position, codes
