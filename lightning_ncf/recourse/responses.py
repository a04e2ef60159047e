"""How the classifier responds to each feature alone, and the changes that this suggests.

Draws seldom hit the best few features at the best values. Where effects roughly add up in the log
odds, these curves find them, with or without a gradient.
"""

from dataclasses import dataclass

import torch
from torch import Tensor

from lightning_ncf.recourse.problem import Problem
from lightning_ncf.recourse.pruning import log_odds

# The values tried for a number, as shares of the way to each of its bounds.
_SHARES = (1.0, 0.6, 0.35, 0.2, 0.1, 0.04)
# More are tried around a change that is already made, as multiples of it.
_MULTIPLES = (0.4, 0.6, 0.8, 1.0, 1.2, 1.5, 2.0)
_BISECTIONS = 12
_CELLS_AT_ONCE = 1_000_000


@dataclass(frozen=True)
class Responses:
    """[rows, tries, features]: a cell set to `values`, with all other cells as in an anchor."""

    problem: Problem
    values: Tensor
    odds: Tensor
    is_legal: Tensor

    @classmethod
    def around(cls, problem: Problem, anchor: Tensor) -> "Responses":
        values = _values_to_try(problem, anchor)
        # Sorted, so a value that repeats is only tried once.
        is_new = torch.ones_like(values, dtype=torch.bool)
        is_new[:, 1:] = problem.space.changed(values[:, 1:], values[:, :-1])
        is_anchor = is_new & ~problem.space.changed(values, anchor[:, None])
        there = problem.judge_option(anchor)
        odds = log_odds(there.probability)[:, None, None].where(is_anchor, -torch.inf)
        is_legal = there.is_legal[:, None, None] & is_anchor
        for part in (is_new & ~is_anchor).nonzero().split(_CELLS_AT_ONCE // anchor.shape[-1]):
            rows, tries, columns = part.unbind(-1)
            actions = anchor[rows]
            actions[torch.arange(len(rows)), columns] = values[rows, tries, columns]
            verdict = problem[rows].judge_option(actions)
            odds[rows, tries, columns] = log_odds(verdict.probability)
            is_legal[rows, tries, columns] = verdict.is_legal
        return cls(problem, values, odds, is_legal)

    def __getitem__(self, rows: Tensor) -> "Responses":
        return Responses(
            self.problem[rows], self.values[rows], self.odds[rows], self.is_legal[rows]
        )

    def dislike(self) -> Tensor:
        """The extra price of each value; infinite if it is forbidden."""
        weights = self.problem.constraints.log_weights(self.values)
        is_own = ~self.problem.space.changed(self.values, self.problem.factual[:, None])
        return -weights.masked_fill(is_own & weights.isfinite(), 0)

    def singles(self, anchor: Tensor, count: int) -> tuple[Tensor, Tensor]:
        """The cheapest changes of one cell that are accepted: their rows, and their actions."""
        problem, features = self.problem, self.values.shape[-1]
        accepted = self.is_legal & (self.odds.sigmoid() >= problem.settings.threshold)
        price = problem.space.costs(self.values, problem.factual[:, None]) + self.dislike()
        price = price.where(accepted, torch.inf)
        # A number needs only its cheapest value: pruning takes the others to the same place.
        is_spare = ~problem.space.is_levelled & (price > price.amin(dim=1, keepdim=True))
        price, order = price.masked_fill(is_spare, torch.inf).flatten(1).sort(stable=True)
        rows, places = price[:, :count].isfinite().nonzero().unbind(-1)
        tries, columns = order[rows, places] // features, order[rows, places] % features
        actions = anchor[rows]
        actions[torch.arange(len(rows)), columns] = self.values[rows, tries, columns]
        return rows, actions

    def bargain(self, price: Tensor, most_changes: int) -> tuple[Tensor, Tensor]:
        """Give each cell the value that maximises rate · gain - price, at the least rate that is
        accepted. Returns the rows for which there is one, and their actions.
        """
        problem, start = self.problem, self.problem.settle(self.problem.factual)
        is_start = ~problem.space.changed(self.values, start[:, None])
        gain = self.odds - self.odds.masked_fill(~is_start, -torch.inf).amax(dim=1, keepdim=True)
        price = (price + self.dislike()).masked_fill(gain.isinf(), torch.inf)
        gain, price = gain.nan_to_num(neginf=0).float(), price.float()
        must_move = problem.constraints.log_weights(start).isinf()
        # The rate's logarithm.
        low, high = torch.full([len(start)], -10.0), torch.full([len(start)], 8.0)
        best, found = start, torch.zeros(len(start), dtype=torch.bool)
        for _ in range(_BISECTIONS):
            middle = (low + high) / 2
            profit, tries = (middle.exp()[:, None, None] * gain - price).max(dim=1)
            rank = profit.argsort(dim=-1, descending=True, stable=True).argsort(dim=-1)
            moves = must_move | ((rank < most_changes) & (profit > 0))
            actions = self.values.gather(1, tries[:, None])[:, 0].where(moves, start)
            accepted = problem.judge_option(actions).accepted
            best, found = actions.where(accepted[:, None], best), found | accepted
            low, high = low.where(accepted, middle), middle.where(accepted, high)
        return found.nonzero()[:, 0], best[found]

    def uphill(self, anchor: Tensor) -> Tensor:
        """The likelier of two legal moves: the best single cell, or every cell at its best."""
        odds, tries = self.odds.masked_fill(~self.is_legal, -torch.inf).max(dim=1)
        every = self.values.gather(1, tries[:, None])[:, 0].where(odds.isfinite(), anchor)
        top, column = odds.max(dim=-1)
        single = every.where(column[:, None] == torch.arange(anchor.shape[-1]), anchor)
        verdict = self.problem.judge_option(every)
        return every.where(
            (verdict.is_legal & (log_odds(verdict.probability) > top))[:, None], single
        )


def _values_to_try(problem: Problem, anchor: Tensor) -> Tensor:
    start, (low, high) = problem.settle(problem.factual), problem.reach()
    tried = [start, *(start.lerp(end, share) for end in (low, high) for share in _SHARES)]
    tried += [start + multiple * (anchor - start) for multiple in _MULTIPLES]
    tried += [start] * (problem.constraints.level_weights.shape[-1] - len(tried))
    settled = [
        problem.settle(values.masked_fill(problem.space.is_levelled, position))
        for position, values in enumerate(tried)
    ]
    return torch.stack(settled, dim=1).sort(dim=1).values
