"""The posterior of each row's change, given the levels above it (Equations 4, 5, 8, 9, 11, 12).

p(δ, η) ∝ f(x*) · exp(-w‖x* - x‖ / 2λ) · p(δ) · p(η), with δ as a share of each number's range.
The variances integrate out to a Student's t, and η′ with α³ to a categorical prior on η.
"""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.recourse.classifiers import ModuleClassifier
from lightning_ncf.recourse.constraints import Constraints
from lightning_ncf.recourse.problem import Problem

# The log-density lost for each broken rule. Being finite, it lets a chain walk back inside.
_WALL = 50.0


@dataclass(frozen=True)
class RowPrior:
    """What the level above gives each row. The tensors broadcast over features."""

    # [rows, numbers]: the mean of δ, and the uncertainty of that mean.
    centre: Tensor
    variance: Tensor
    # [rows, categories, most levels]
    shares: Tensor

    @classmethod
    def flat(cls, rows: int) -> "RowPrior":
        return cls(torch.zeros(rows, 1), torch.zeros(rows, 1), torch.ones(rows, 1, 1))

    def __getitem__(self, rows: Tensor) -> "RowPrior":
        return RowPrior(self.centre[rows], self.variance[rows], self.shares[rows])


def prior_scales(constraints: Constraints, settings: RecourseSettings) -> Tensor:
    names = [constraints.space.names[j] for j in constraints.numbers]
    if not isinstance(settings.prior_scale, Mapping):
        return torch.full([len(names)], settings.prior_scale)
    constraints.space.positions(settings.prior_scale, "`prior_scale`")
    return torch.tensor([settings.prior_scale.get(name, 1.0) for name in names])


def log_prior(residual: Tensor, shape: float | None) -> Tensor:
    """Of standardised residuals [..., numbers] whose variance is InverseGamma(shape, shape)."""
    if shape is None:
        return -0.5 * (residual * residual).sum(dim=-1)
    return -(shape + 0.5) * (residual * residual / (2 * shape)).log1p().sum(dim=-1)


def log_proximity(squared_distance: Tensor, settings: RecourseSettings) -> Tensor:
    return (squared_distance + 1e-12).sqrt() * (-settings.proximity_weight / 2 / settings.bandwidth)


def within(position: Tensor, low: Tensor, width: Tensor) -> tuple[Tensor, Tensor]:
    """Map the real line onto an interval by Φ. Also gives the log-slope, up to a constant."""
    inside = (position * math.sqrt(0.5)).erf() * (width / 2) + (low + width / 2)
    return inside, -0.5 * (position * position).sum(dim=-1)


class Posterior:
    """`change` is [rows, chains, numbers] and `codes` is [rows, chains, categories]."""

    def __init__(self, problem: Problem, prior: RowPrior) -> None:
        self.problem, self.settings = problem, problem.settings
        constraints, space, classifier = problem.constraints, problem.space, problem.classifier
        numbers, categories = constraints.numbers, constraints.categories
        self.is_smooth = isinstance(classifier, ModuleClassifier) and not problem.consequences
        self.device = classifier.device if self.is_smooth else torch.device("cpu")
        low, high = problem.reach()
        self.low = self._put(((low - problem.factual) / space.span)[:, None, numbers])
        self.width = self._put(((high - low) / space.span)[:, None, numbers])
        self.own = problem.factual[:, None, categories].nan_to_num().long().to(self.device)
        self.level_probabilities = self._put(level_probabilities(problem, prior.shares))
        self._set_prior(prior)
        self._has_walls = bool(self.settings.rules)
        self._chains = problem.repeated(0)
        if isinstance(classifier, ModuleClassifier):
            starts = [space.blocks[space.names[j]].start for j in categories]
            self._starts = torch.tensor(starts, dtype=torch.long, device=self.device)
            self._number_lift = classifier.lift[[space.numeric.index(j) for j in numbers]]
            self._inputs = classifier.inputs(problem.factual)[:, None]

    def _put(self, tensor: Tensor) -> Tensor:
        return tensor.nan_to_num().to(self.device, torch.float32)

    def _set_prior(self, prior: RowPrior) -> None:
        """Equation 5 replaces the prior of its effect."""
        space, numbers = self.problem.space, self.problem.constraints.numbers
        scales = prior_scales(self.problem.constraints, self.settings)
        scale = (scales.square() + prior.variance).sqrt()
        centre, self._links = prior.centre.expand(-1, len(numbers)).clone(), []
        self._is_linked = torch.zeros(len(numbers), dtype=torch.bool, device=self.device)
        for link in self.settings.dependence:
            i, j = space.positions([link.cause, link.effect], "`dependence`")
            if j in numbers:
                effect, unit = numbers.index(j), float(space.span[j])
                centre[:, effect], scale[:, effect] = link.intercept / unit, link.scale / unit
                self._is_linked[effect] = True
                if i in numbers:
                    slope = link.slope * float(space.span[i]) / unit
                    self._links.append((numbers.index(i), effect, slope))
        self.centre, self._scale = self._put(centre[:, None]), self._put(scale[:, None])

    def log_prior(self, change: Tensor, centre: Tensor | None = None) -> Tensor:
        """`centre` stands in for the fitted level, when that is sampled jointly."""
        centre = self.centre if centre is None else self.centre.where(self._is_linked, centre)
        residual = change - centre
        if not self.settings.dependence:
            return log_prior(residual / self._scale, self.settings.variance_shape)
        for cause, effect, slope in self._links:
            residual[..., effect] -= slope * change[..., cause]
        residual = residual / self._scale * (self.width > 0)
        free = log_prior(residual[..., ~self._is_linked], self.settings.variance_shape)
        return free + log_prior(residual[..., self._is_linked], None)

    def log_likelihood(self, codes: Tensor) -> Callable[[Tensor], Tensor]:
        """As a function of the numbers' change, so that the work on the levels is done once."""
        classifier = self.problem.classifier
        level_squares = 2.0 * (codes != self.own).sum(dim=-1)
        if self.is_smooth:
            assert isinstance(classifier, ModuleClassifier)
            hot = classifier.lift.new_zeros(*codes.shape[:2], len(classifier.lift))
            hot.scatter_(-1, self._starts + codes, 1.0)
            hot.scatter_add_(-1, (self._starts + self.own).expand_as(codes), -torch.ones_like(hot))
            inputs = (self._inputs + hot @ classifier.lift).flatten(0, 1)

        def log_likelihood(change: Tensor) -> Tensor:
            total = log_proximity((change * change).sum(dim=-1) + level_squares, self.settings)
            if self._has_walls or not self.is_smooth:
                outcome, breach = self._outcome(change, codes)
                total = total - _WALL * self._put(breach).view_as(total)
            if not self.is_smooth:
                return total + self._put(classifier.log_probability(outcome)).view_as(total)
            assert isinstance(classifier, ModuleClassifier)
            moved = inputs.addmm(change.flatten(0, 1).to(inputs), self._number_lift)
            log_f = classifier.log_forward(moved)
            if log_f.isnan().any():
                # Raises if the classifier is at fault, and not a trajectory that flew off.
                classifier.probability(self._outcome(change.nan_to_num(), codes)[0])
            return total + log_f.view_as(total).float()

        return log_likelihood

    def given(self, codes: Tensor) -> Callable[[Tensor], Tensor]:
        """The log-density on the real line, less the prior of the levels."""
        log_likelihood = self.log_likelihood(codes)

        def log_density(position: Tensor) -> Tensor:
            change, log_slope = within(position, self.low, self.width)
            return log_likelihood(change) + self.log_prior(change) + log_slope

        return log_density

    def _outcome(self, change: Tensor, codes: Tensor) -> tuple[Tensor, Tensor]:
        if len(self._chains) != len(change) * change.shape[1]:
            self._chains = self.problem.repeated(change.shape[1])
        flat = (change.detach().flatten(0, 1).cpu(), codes.flatten(0, 1).cpu())
        return self._chains.follow(as_actions(self._chains, *flat))


def as_actions(problem: Problem, change: Tensor, codes: Tensor) -> Tensor:
    """One draw for each of the problem's rows, rounded and in the user's units."""
    actions, numbers = problem.factual.clone(), problem.constraints.numbers
    actions[:, numbers] += change * problem.space.span[numbers]
    actions[:, problem.constraints.categories] = codes.double()
    return problem.settle(actions)


def level_probabilities(problem: Problem, shares: Tensor) -> Tensor:
    """[rows, categories, most levels]: the shares, cut down to what each row may take."""
    categories = problem.constraints.categories
    weights = problem.constraints.level_weights[categories] * shares
    positions = torch.arange(weights.shape[-1])
    low, high = (end[:, categories, None] for end in problem.reach())
    weights = weights * ((low <= positions) & (positions <= high))
    own = positions == problem.factual[:, categories, None].nan_to_num()
    weights = weights.where(weights.any(dim=-1, keepdim=True), own)
    return weights / weights.sum(dim=-1, keepdim=True)
