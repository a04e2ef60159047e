"""From a row's draws to a few pruned and diverse options."""

import math
from dataclasses import dataclass

import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.recourse.problem import Problem
from lightning_ncf.recourse.pruning import is_graded, keep_the_useful, prune, pull_back
from lightning_ncf.recourse.responses import Responses
from lightning_ncf.recourse.sampling import Draws, batches
from lightning_ncf.recourse.selection import choose

# Some rows, and an action for each.
Candidates = tuple[Tensor, Tensor]

_DRAWS_PER_START, _MOST_CLIMBS = 6, 6
_CELLS_AT_ONCE = 2_000_000


@dataclass(frozen=True)
class Options:
    """One line per option, in the order of the rows and then of cost."""

    rows: Tensor
    actions: Tensor
    outcomes: Tensor
    probability: Tensor


def find_options(draws: Draws) -> Options:
    none = draws.problem.factual[:0]
    found: list[tuple[Tensor, ...]] = [(torch.zeros(0, dtype=torch.long), none, none, none[:, 0])]
    for batch in batches(draws.problem):
        rows, *rest = _options(draws[batch])
        found.append((batch[rows], *rest))
    return Options(*map(torch.cat, zip(*found, strict=True)))


def _options(draws: Draws) -> list[Tensor]:
    problem = draws.problem
    rows, actions = _accepted_draws(draws)
    drawn = rows, keep_the_useful(problem[rows], actions)
    responses = Responses.around(problem, problem.settle(problem.factual))
    first = _pruned(problem, _join([drawn, _suggested(responses)]))
    second = _pruned(problem, _join([_nearer(problem, *first), _otherwise(responses, *first)]))
    rows, actions = _join([first, second])
    completed = problem[rows].with_effects(actions)[0]
    chosen = choose(problem, rows, completed)
    # The last word is the classifier's, on the very rows that are returned.
    rows, actions = rows[chosen], completed[chosen]
    verdict = problem[rows].judge_option(actions)
    parts = (rows, actions, verdict.outcome, verdict.probability)
    return [part[verdict.accepted] for part in parts]


def _join(parts: list[Candidates]) -> Candidates:
    return torch.cat([rows for rows, _ in parts]), torch.cat([actions for _, actions in parts])


def _pruned(problem: Problem, candidates: Candidates) -> Candidates:
    rows, actions = candidates
    is_new = ~pd.DataFrame(actions.numpy()).assign(row=rows.numpy()).duplicated().to_numpy()
    rows, actions = rows[is_new], actions[is_new]
    return rows, prune(problem[rows], actions)


def _accepted_draws(draws: Draws) -> Candidates:
    """The likeliest accepted draw of each stretch of a row's chains.

    A row with none among the thinned draws gets all its draws judged, and then a climb.
    """
    settings, features = draws.problem.settings, len(draws.problem.space.names)
    starts, total = 2 * settings.options + 4, settings.chains * settings.draws
    rows, found = torch.arange(len(draws.problem)), []
    best = draws.problem.settle(draws.problem.factual)
    for every in dict.fromkeys([max(1, total // (starts * _DRAWS_PER_START)), 1]):
        for part in rows.split(max(1, _CELLS_AT_ONCE * every // (total * features))):
            if not len(part):
                continue
            problem, actions = draws[part].actions(every)
            verdict = problem.judge_option(actions)
            merit = (verdict.probability + verdict.is_legal + verdict.accepted).view(len(part), -1)
            actions = actions.view(len(part), -1, features)
            best[part] = actions[torch.arange(len(part)), merit.argmax(dim=1)]
            for stretch in torch.arange(merit.shape[1]).tensor_split(min(starts, merit.shape[1])):
                top, place = merit[:, stretch].max(dim=1)
                found.append((part[top > 2], actions[top > 2, stretch[place[top > 2]]]))
        rows = rows[~torch.isin(rows, _join(found)[0])]
    return _join([*found, *_climb(draws.problem, rows, best[rows])])


def _climb(problem: Problem, rows: Tensor, actions: Tensor) -> list[Candidates]:
    found = []
    for _ in range(_MOST_CLIMBS):
        if not len(rows):
            break
        higher = Responses.around(problem[rows], actions).uphill(actions)
        accepted = problem[rows].judge_option(higher).accepted
        found.append((rows[accepted], higher[accepted]))
        goes_on = ~accepted & problem.space.changed(higher, actions).any(dim=-1)
        rows, actions = rows[goes_on], higher[goes_on]
    return found


def _suggested(responses: Responses) -> Candidates:
    """What the responses at the row itself suggest: single changes, the cheapest, the nearest."""
    problem = responses.problem
    rows, actions = responses.singles(problem.settle(problem.factual), problem.settings.options + 2)
    costs = problem.space.costs(responses.values, problem.factual[:, None])
    cheapest = responses.bargain(costs + 0.1 * costs.sign(), len(problem.space.names))
    return _join([(rows, actions), cheapest, _nearest(responses)])


def _otherwise(responses: Responses, rows: Tensor, actions: Tensor) -> Candidates:
    """For rows still short of options: bargain with some of the changes so far ruled out."""
    problem, space, tries = (
        responses.problem,
        responses.problem.space,
        3 * responses.problem.settings.options,
    )
    kept = choose(problem, rows, actions)
    rows, actions = rows[kept], actions[kept]
    counts = rows.bincount(minlength=len(problem))
    short = ((counts > 0) & (counts < problem.settings.options)).nonzero()[:, 0]
    # A number goes as a whole, and an ordinal level with those beyond it, which prune down to it.
    change = (actions - problem.factual[rows]).nan_to_num()[:, None]
    beyond = (responses.values[rows] - actions[:, None]) * change
    is_same = ~space.is_levelled | (beyond == 0) | (is_graded(problem) & (beyond > 0))
    uses = is_same & (change != 0)
    used = torch.zeros_like(responses.is_legal).index_add_(0, rows, uses)
    some = responses[short.repeat_interleave(tries)]
    random = some.problem.random.at(torch.arange(tries).repeat(len(short)))
    costs = space.costs(some.values, some.problem.factual[:, None])
    by_level = random.uniform("levels", *costs.shape[1:])
    chance = by_level[:, :1].where(is_graded(problem), by_level)
    ruled_out = used[short].repeat_interleave(tries, dim=0) & (chance < 0.6) & (costs > 0)
    price = (costs + costs.sign()).masked_fill(ruled_out, math.inf)
    found, actions = some.bargain(price, len(space.names))
    return short[found // tries], actions


def _nearest(responses: Responses) -> Candidates:
    """With any features, and with numbers alone: a new level is a long way in the encoding."""
    problem, space = responses.problem, responses.problem.space
    squares = space.squares(responses.values, problem.factual[:, None])
    prices = [squares]
    if problem.constraints.categories and problem.constraints.numbers:
        prices.append(squares.masked_fill(space.is_levelled & (squares > 0), math.inf))
    most_changes = max(3, len(space.names) // 3)
    rows, actions = _join([responses.bargain(price, most_changes) for price in prices])
    return rows, pull_back(problem[rows], actions, is_graded(problem) & ~space.is_levelled)


def _nearer(problem: Problem, rows: Tensor, actions: Tensor) -> Candidates:
    """Bargain again around each row's nearest candidate, where features interact as they will."""
    distance = problem.space.distance(actions, problem.factual[rows])
    order = distance.argsort(stable=True)
    order = order[rows[order].argsort(stable=True)]
    rows, counts = rows[order].unique_consecutive(return_counts=True)
    anchors = actions[order[counts.cumsum(0) - counts]]
    found, actions = _nearest(Responses.around(problem[rows], anchors))
    return rows[found], actions
