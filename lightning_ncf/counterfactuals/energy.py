"""The objective of prior-based backtracking, with its mode and its samples."""

import math

import torch
from torch import Tensor
from torch.special import ndtri

from lightning_ncf.counterfactuals.query import Query
from lightning_ncf.scm.conditionals import Nominal
from lightning_ncf.scm.variables import Values, Variable

_PENALTY = 1e3
_ROUNDS = 50
_STEP_SHARES = (1.0, 0.5, 0.1, 0.01)
_LANGEVIN_STEPS, _LANGEVIN_RATE = 100, 0.15
# A class must lead its strongest rivals by this much, in log-odds.
_LEAD, _RIVALS = 0.1, 4


class Energy:
    """Σ w·‖u′ - u‖² + λ·‖F_A(u′) - a*‖², with a* in standard deviations.

    The noise of the held variables and their ancestors is flat: [..., rows, size].
    """

    def __init__(self, query: Query, weights: dict[str, float]) -> None:
        self.query, self.nodes, self.weights = query, query.nodes, weights
        self.widths = [query.scm.variables[name].width for name in self.nodes]
        self.factual = torch.column_stack([query.noise[name] for name in self.nodes])
        self.owner = torch.repeat_interleave(torch.tensor(self.widths, device=query.device))
        self.weight = self.factual.new_tensor([weights.get(n, 1.0) for n in self.nodes])[self.owner]

    def __call__(self, noise: Tensor) -> Tensor:
        moved = (self.weight * (noise - self.factual).square()).sum(dim=-1)
        return (moved + _PENALTY * self.realise(noise)[1].square().sum(dim=-1)).nan_to_num(math.inf)

    def realise(self, noise: Tensor) -> tuple[Values, Tensor]:
        """The values that the noise gives, and how far they miss [..., rows, misses]."""
        values: Values = {}
        misses = []
        for name, own in zip(self.nodes, noise.split(self.widths, dim=-1), strict=True):
            conditional, target = self.query.scm[name](values), self.query.held.get(name)
            variable = conditional.variable
            if isinstance(conditional, Nominal):
                values[name] = conditional.value(own)
                if target is not None:
                    misses.append(_shortfalls(conditional, own, target).relu())
            else:
                latent = conditional.latent(own[..., 0])
                # Rounding has no slope, so the latent lends its own.
                values[name] = variable.snap(latent).detach() + (latent - latent.detach())
                if target is not None:
                    unit = min(variable.std, 1.0) if variable.is_stepped else variable.std
                    misses.append(((latent - _aim(variable, latent, target)) / unit)[..., None])
            if target is not None and (variable.is_nominal or variable.is_stepped):
                values[name] = target.expand_as(values[name])
        return values, torch.cat(misses, dim=-1)

    def by_own_noise(self) -> Tensor:
        """The noise at which each held variable meets its target alone, as under do()."""
        values, columns = self.query.do_within_nodes(), []
        for name, own in zip(self.nodes, self.factual.split(self.widths, dim=-1), strict=True):
            conditional, target = self.query.scm[name](values), self.query.held.get(name)
            if target is not None and isinstance(conditional, Nominal):
                lift = _shortfalls(conditional, own, target)[:, :1].relu()
                gumbel = conditional.scores(own) - conditional.log_probs + lift
                lifted = -ndtri(-torch.expm1(-(-gumbel).exp()))
                own = lifted.where(conditional.variable.standardised(target).bool(), own)
            elif target is not None and not isinstance(conditional, Nominal):
                aim = _aim(conditional.variable, conditional.latent(own[:, 0]), target)
                own = conditional.noise_at(aim)[:, None]
            columns.append(own)
        return torch.cat(columns, dim=-1)

    def linearise(self, noise: Tensor) -> tuple[Tensor, Tensor]:
        """The misses [rows, misses] and their Jacobian [rows, misses, size]."""
        # Lightning tests in inference mode, whose tensors autograd refuses until they are copied.
        with torch.inference_mode(False), torch.enable_grad():
            noise = noise.clone().requires_grad_()
            copied = self.query[torch.arange(len(noise), device=noise.device)]
            miss = Energy(copied, {}).realise(noise)[1]
            slopes = [torch.autograd.grad(m.sum(), noise, retain_graph=True)[0] for m in miss.T]
        return miss.detach(), torch.stack(slopes, dim=1).nan_to_num(0, 0, 0)

    def mode(self, noise: Tensor, movable: Tensor | float = 1.0) -> Tensor:
        """Repeated linearisation, with a line search so a curved mechanism cannot derail it."""
        noise, least = noise.clone(), self(noise)
        reach = (movable / self.weight).expand_as(noise)
        rows = torch.arange(len(noise), device=noise.device)
        for _ in range(_ROUNDS):
            # Most rows settle in a few rounds, and need not wait for the last.
            trial, energy = Energy(self.query[rows], self.weights)._step(noise[rows], reach[rows])
            better = energy < least[rows] * (1 - 1e-9)
            rows = rows[better]
            if not len(rows):
                break
            noise[rows], least[rows] = trial[better], energy[better]
        return noise

    def _step(self, noise: Tensor, reach: Tensor) -> tuple[Tensor, Tensor]:
        """The best point on the way to the linearised mode, and its energy."""
        miss, jacobian = self.linearise(noise)
        spread = jacobian * reach[:, None]
        gram = spread @ jacobian.mT + torch.eye(miss.shape[1], device=miss.device) / _PENALTY
        wanted = jacobian @ (noise - self.factual)[..., None] - miss[..., None]
        goal = self.factual + (spread.mT @ torch.linalg.solve_ex(gram, wanted).result)[..., 0]
        trials = torch.lerp(noise, goal, noise.new_tensor(_STEP_SHARES)[:, None, None])
        energy, best = self(trials).min(dim=0)
        return trials.take_along_dim(best[None, :, None], dim=0)[0], energy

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
            curvature = 2 * (self.weight.diag() + _PENALTY * jacobian.mT @ jacobian)
            factor = torch.linalg.cholesky(curvature)
            # The stiff pull back to the sheet is taken in full, so that errors cannot build up.
            move = -torch.cholesky_solve(2 * _PENALTY * jacobian.mT @ miss[..., None], factor)
            if step < _LANGEVIN_STEPS:
                prior = 2 * (self.weight * (noise - self.factual))[..., None]
                kick = random.normal(f"langevin {step}", noise.shape[1], 1).to(noise.device)
                kick = torch.linalg.solve_triangular(factor.mT, kick, upper=True)
                move += math.sqrt(rate * (2 - rate)) * kick
                move -= rate * torch.cholesky_solve(prior, factor)
            noise = noise + move[..., 0].clamp(-2, 2)
        return noise


def _shortfalls(conditional: Nominal, noise: Tensor, target: Tensor) -> Tensor:
    """How far the target class is from leading each of its strongest rivals, strongest first."""
    scores, wanted = conditional.scores(noise), conditional.variable.standardised(target)
    count = min(_RIVALS, conditional.variable.width - 1)
    rivals = scores.masked_fill(wanted.bool(), -math.inf).topk(count, dim=-1).values
    return rivals + _LEAD - (scores * wanted).sum(dim=-1, keepdim=True)


def _aim(variable: Variable, latent: Tensor, target: Tensor) -> Tensor:
    """The point nearest to `latent` that safely gives the target."""
    if not variable.has_cells:
        return target
    room = 0.4 * variable.is_stepped
    _, _, open_below, open_above = variable.cell(target)
    low = (target - room).masked_fill(open_below, -math.inf)
    high = (target + room).masked_fill(open_above, math.inf)
    return torch.where(latent <= low, low, torch.where(latent >= high, high, latent))
