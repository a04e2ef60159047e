"""Prior-based backtracking (von Kügelgen et al., 2022; Kladny et al., 2024).

Every mechanism stays intact and all upstream noise may move, whether or not do() is natural:

    minimise  Σ w·‖u′ - u‖² + λ·‖F_A(u′) - a*‖²

with a* in standard deviations.
"""

import math

import torch
from torch import Tensor

from lightning_ncf.config.queries import SolverSettings
from lightning_ncf.counterfactuals.query import Query, Solution, Status
from lightning_ncf.scm.conditionals import Nominal
from lightning_ncf.scm.variables import Values

_PENALTY = 1e3
_ROUNDS = 50
_LANGEVIN_STEPS, _LANGEVIN_RATE = 100, 0.15
_STEP_SHARES = (1.0, 0.5, 0.1, 0.01)
# A changed variable further than this many standard deviations from its target was not reached.
_REACHED = 0.05
_WINNING_LEAD = 0.1
_ROWS_AT_ONCE = 4096


def backtrack(query: Query, settings: SolverSettings) -> Solution:
    rows = torch.arange(len(query), device=query.device)
    return Solution.join([_solve(query[chunk], settings) for chunk in rows.split(_ROWS_AT_ONCE)])


def _solve(query: Query, settings: SolverSettings) -> Solution:
    energy = _Energy(query, settings.weights)
    noise = energy.mode(torch.ones_like(energy.factual))
    if settings.backtracking == "sparse":
        noise = energy.mode(energy.largest_moves(noise, settings.moves))
    values, miss = energy.realise(noise)
    reached = miss.abs().amax(dim=-1) < _REACHED
    if settings.backtracking == "samples":
        values, _ = energy.realise(energy.sample(noise))
    untouched = torch.stack([query.held[n] == query.factual[n] for n in query.held]).all(dim=0)
    values = values | query.held
    values = query.predict({n: query.factual[n].where(untouched, values[n]) for n in values})
    status = torch.where(reached, Status.backtracked, Status.infeasible)
    return Solution(values, status.masked_fill(untouched, Status.direct), query.distance_to(values))


class _Energy:
    """The objective over the flat noise [..., rows, size] of the held variables and ancestors."""

    def __init__(self, query: Query, weights: dict[str, float]) -> None:
        self.query, self.nodes = query, query.nodes
        self.widths = [query.scm.variables[name].width for name in self.nodes]
        noise = [
            query.noise[n].reshape(len(query), w)
            for n, w in zip(self.nodes, self.widths, strict=True)
        ]
        self.factual = torch.cat(noise, dim=1)
        self.owner = torch.repeat_interleave(torch.tensor(self.widths, device=query.device))
        self.weight = self.factual.new_tensor([weights.get(n, 1.0) for n in self.nodes])[self.owner]

    def realise(self, noise: Tensor) -> tuple[Values, Tensor]:
        """The values that the noise gives, and each held variable's miss [..., rows, held]."""
        values: Values = {}
        query, misses = self.query, []
        for name, own in zip(self.nodes, noise.split(self.widths, dim=-1), strict=True):
            conditional, variable = query.scm[name](values), query.scm.variables[name]
            target = query.held.get(name)
            if isinstance(conditional, Nominal):
                values[name] = conditional.value(own)
                if target is not None:
                    scores, wanted = conditional.scores(own), variable.standardised(target)
                    rival = scores.masked_fill(wanted.bool(), -math.inf).amax(dim=-1)
                    misses.append((rival + _WINNING_LEAD - (scores * wanted).sum(dim=-1)).relu())
            else:
                latent = conditional.latent(own[..., 0])
                # Rounding has no slope, so the latent lends its own.
                values[name] = variable.snap(latent).detach() + (latent - latent.detach())
                if target is not None:
                    room = 0.4 * variable.is_stepped
                    low, high = target - room, target + room
                    if variable.has_cells:
                        _, _, open_below, open_above = variable.cell(target)
                        low = low.masked_fill(open_below, -math.inf)
                        high = high.masked_fill(open_above, math.inf)
                    unit = min(variable.std, 1.0) if variable.is_stepped else variable.std
                    misses.append((latent - latent.detach().clamp(low, high)) / unit)
            if target is not None and (variable.is_nominal or variable.is_stepped):
                values[name] = target.expand_as(values[name])
        return values, torch.stack(misses, dim=-1)

    def __call__(self, noise: Tensor) -> Tensor:
        moved = (self.weight * (noise - self.factual).square()).sum(dim=-1)
        return (moved + _PENALTY * self.realise(noise)[1].square().sum(dim=-1)).nan_to_num(math.inf)

    def linearise(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The misses [rows, held] and their Jacobian [rows, held, size]."""
        with torch.inference_mode(False), torch.enable_grad():
            noise = noise.clone().requires_grad_()
            copied = self.query[torch.arange(len(noise), device=noise.device)]
            miss = _Energy(copied, {}).realise(noise)[1]
            slopes = [torch.autograd.grad(m.sum(), noise, retain_graph=True)[0] for m in miss.T]
        jacobian = torch.stack(slopes, dim=1).nan_to_num(0, 0, 0)
        return miss.detach(), jacobian * (miss.detach() != 0)[..., None]

    def mode(self, movable: Tensor) -> Tensor:
        """Repeated linearisation, with a line search so a curved mechanism cannot derail it."""
        noise, least = self.factual, self(self.factual)
        shares = noise.new_tensor(_STEP_SHARES)[:, None, None]
        active = torch.ones_like(least, dtype=torch.bool)
        for _ in range(_ROUNDS):
            miss, jacobian = self.linearise(noise)
            spread = jacobian * (movable / self.weight)[:, None]
            gram = spread @ jacobian.mT + torch.eye(miss.shape[1], device=miss.device) / _PENALTY
            wanted = jacobian @ (noise - self.factual)[..., None] - miss[..., None]
            goal = self.factual + (spread.mT @ torch.linalg.solve_ex(gram, wanted).result)[..., 0]
            trials = torch.lerp(noise, goal, shares)
            energy, best = self(trials).min(dim=0)
            active = active & (energy < least * (1 - 1e-9))
            if not active.any():
                break
            noise = trials.take_along_dim(best[None, :, None], dim=0)[0].where(
                active[:, None], noise
            )
            least = energy.where(active, least)
        return noise

    def largest_moves(self, noise: Tensor, count: int) -> Tensor:
        """A mask over the noise of the `count` variables that moved most."""
        moved = noise.new_zeros(len(noise), len(self.nodes))
        moved.index_add_(1, self.owner, (noise - self.factual).square())
        rank = moved.argsort(dim=1, descending=True, stable=True).argsort(dim=1)
        return (rank < count)[:, self.owner].to(noise.dtype)

    def sample(self, noise: Tensor) -> Tensor:
        """Langevin steps on exp(-energy) from the mode, preconditioned by the local curvature.

        The penalty makes the posterior a thin sheet, which plain steps would cross, not explore.
        """
        random, rate = self.query.random, _LANGEVIN_RATE
        for step in range(_LANGEVIN_STEPS + 3):
            miss, jacobian = self.linearise(noise)
            factor = torch.linalg.cholesky(
                2 * (self.weight.diag() + _PENALTY * jacobian.mT @ jacobian)
            )
            pull = 2 * _PENALTY * jacobian.mT @ miss[..., None]
            # The stiff pull back to the sheet is taken in full, so that curvature cannot build up.
            move = -torch.cholesky_solve(pull, factor)
            if step < _LANGEVIN_STEPS:
                prior = 2 * (self.weight * (noise - self.factual))[..., None]
                kick = random.normal(f"langevin {step}", noise.shape[1], 1).to(noise.device)
                kick = torch.linalg.solve_triangular(factor.mT, kick, upper=True)
                move += math.sqrt(rate * (2 - rate)) * kick - rate * torch.cholesky_solve(
                    prior, factor
                )
            noise = noise + move[..., 0].clamp(-2, 2)
        return noise
