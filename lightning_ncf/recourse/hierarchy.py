"""The posterior of the population and its groups (Equations 2, 3, 6, 7 and 13).

Tensors lead with [chains, levels], where level 0 is the population and level k is group k.
"""

from typing import NamedTuple

import torch
from torch import Tensor

from lightning_ncf.recourse.classifiers import ModuleClassifier
from lightning_ncf.recourse.kernels import LogDensity
from lightning_ncf.recourse.posterior import (
    RowPrior,
    level_probabilities,
    log_prior,
    log_proximity,
    prior_scales,
    within,
)
from lightning_ncf.recourse.problem import Problem

# Added to each Dirichlet concentration. Nearer to 0, the log of a share has so long a tail that
# chains do not mix.
_LEAST_CONCENTRATION = 1.0


class Parameters(NamedTuple):
    # μ: [chains, levels, numbers], as a share of the range.
    change: Tensor
    # log β: [chains, levels, categories, most levels], and 0 where a level is not allowed.
    log_shares: Tensor
    # log α: [chains, levels, categories].
    log_concentration: Tensor
    log_slope: Tensor


class Hierarchy:
    """Each of the problem's rows is a rejected training row, and informs the level in `level`.

    `goal` is each level's mean accepted row, in the encoding.
    """

    def __init__(
        self, problem: Problem, classifier: ModuleClassifier, level: Tensor, goal: Tensor
    ) -> None:
        self.settings, self._classifier = problem.settings, classifier
        self.device, self.level_count = classifier.device, len(goal)
        self.level_probabilities = torch.ones(1, 0, 1, device=self.device)
        space, numbers = problem.space, problem.constraints.numbers
        categories, put = problem.constraints.categories, self._put
        self._level = level.to(self.device)
        self._scales = put(prior_scales(problem.constraints, self.settings))
        ends = (put(((end - problem.factual) / space.span)[:, numbers]) for end in problem.reach())
        self._row_low, self._row_high = ends
        self._low, self._high = self._row_low.amin(dim=0), self._row_high.amax(dim=0)

        self.allowed = (problem.constraints.level_weights[categories] > 0).to(self.device)
        owner, position = self.allowed.cpu().nonzero().unbind(-1)
        self._siblings = put(owner[:, None] == owner)
        may_take = level_probabilities(problem, RowPrior.flat(1).shares)[:, owner, position] > 0
        self._may_take = put(may_take)
        starts = torch.tensor([space.blocks[space.names[j]].start for j in categories]).long()
        columns = [*map(space.numeric.index, numbers), *(starts[owner] + position).tolist()]
        encoded = space.encode(problem.factual)
        self._own = put(encoded[:, columns[len(numbers) :]])
        self._is_open = put(problem.factual[:, categories][:, owner].isfinite())
        offset = encoded - goal[level]
        self._offset = put(offset[:, columns])
        self._far = put(offset.index_fill(1, torch.tensor(columns).long(), 0).square().sum(dim=-1))
        self._inputs, self._lift = classifier.inputs(problem.factual), classifier.lift[columns]

        # The logit of each feature's commonest level among the accepted is held at 0.
        usual = torch.full(self.allowed.shape, -1.0)
        usual[owner, position] = goal[0, columns[len(numbers) :]]
        is_reference = torch.arange(usual.shape[-1]) == usual.argmax(dim=-1, keepdim=True)
        self._is_free = self.allowed & ~is_reference.to(self.device)
        self._sizes = [len(numbers), int(self._is_free.sum()), len(categories)]
        self.size = self.level_count * sum(self._sizes)

    def _put(self, tensor: Tensor) -> Tensor:
        return tensor.to(self.device, torch.float32).nan_to_num()

    def unpack(self, position: Tensor) -> Parameters:
        """From [chains, size] on the real line. β is a softmax, and α an exponential."""
        by_level = position.reshape(len(position), self.level_count, sum(self._sizes))
        numbers, free, log_concentration = by_level.split(self._sizes, dim=-1)
        change, log_slope = within(numbers, self._low, self._high - self._low)
        logits = position.new_zeros(*free.shape[:2], *self.allowed.shape)
        logits = logits.masked_scatter(self._is_free, free).masked_fill(~self.allowed, -1e9)
        log_shares = logits.log_softmax(dim=-1) * self.allowed
        log_slope = log_slope + log_shares.sum(dim=(-1, -2)) + log_concentration.sum(dim=-1)
        return Parameters(change, log_shares, log_concentration, log_slope.sum(dim=-1))

    def shares(self, parameters: Parameters) -> Tensor:
        return parameters.log_shares.exp() * self.allowed

    def log_prior(self, parameters: Parameters) -> Tensor:
        """The population is centred on no change and equal shares, and each group on it."""

        def parent(levels: Tensor, top: float) -> Tensor:
            population = levels[:, :1]
            groups = population.expand_as(levels)[:, 1:]
            return torch.cat([torch.full_like(population, top), groups], dim=1)

        residual = (parameters.change - parent(parameters.change, 0.0)) / self._scales
        alpha = parameters.log_concentration.exp()
        counts = alpha[..., None] * parent(self.shares(parameters), 1.0) + _LEAST_CONCENTRATION
        terms = ((counts - 1) * parameters.log_shares - counts.lgamma()) * self.allowed
        dirichlet = terms.sum(dim=-1) + (counts * self.allowed).sum(dim=-1).lgamma()
        gamma = -alpha
        numbers = log_prior(residual, self.settings.variance_shape)
        return (numbers + (dirichlet + gamma).sum(dim=-1)).sum(dim=-1)

    def log_likelihood(self, parameters: Parameters) -> Tensor:
        """Equation 13. Each row moves by μ as far as its bounds allow, and takes the mixture β."""
        change = parameters.change.index_select(1, self._level).clamp(self._row_low, self._row_high)
        shares = self.shares(parameters)[..., self.allowed].index_select(1, self._level)
        shares = shares * self._may_take
        shares = shares / (shares @ self._siblings + 1e-20)
        moves = torch.cat([change, (shares - self._own) * self._is_open], dim=-1)
        inputs = self._inputs + moves.to(self._lift) @ self._lift
        log_f = self._classifier.log_forward(inputs.flatten(0, 1)).view(inputs.shape[:2])
        squares = (self._offset + moves).square().sum(dim=-1) + self._far
        return (log_f.float() + log_proximity(squares, self.settings)).sum(dim=-1)

    def given(self, codes: Tensor) -> LogDensity:
        """For the batched sampler, to which all levels together are one row with no codes."""

        def log_density(position: Tensor) -> Tensor:
            parameters = self.unpack(position[0])
            total = self.log_prior(parameters) + self.log_likelihood(parameters)
            return (total + parameters.log_slope)[None]

        return log_density
