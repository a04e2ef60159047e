"""What `ncf.explain` returns: the options, and the posterior that they came from."""

from collections.abc import Hashable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.checkpoint import write_tensors
from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.errors import InputError
from lightning_ncf.recourse.constraints import Constraints
from lightning_ncf.recourse.diagnostics import convergence
from lightning_ncf.recourse.intervals import intervals
from lightning_ncf.recourse.levels import Levels
from lightning_ncf.recourse.options import find_options
from lightning_ncf.recourse.problem import Problem
from lightning_ncf.recourse.sampling import Draws
from lightning_ncf.recourse.space import FeatureSpace

# One row's label, a list of them, or None for every row that was not already accepted.
Labels = Hashable | Iterable[Hashable] | None


@dataclass(eq=False, repr=False)
class Advice:
    """`options`, `scores` and `actions` are indexed by (label of the row, rank from 1)."""

    rows: pd.DataFrame
    # Of each row as it is.
    probability: pd.Series
    group: pd.Series | None
    levels: Levels | None
    # A training row, for the types of its columns; the rejected rows' positions; their draws.
    like: pd.DataFrame
    sampled: np.ndarray
    chains: Draws
    # Set by `what_if`: draws that break a rule are left out.
    is_filtered: bool = False

    def __post_init__(self) -> None:
        problem, found = self.chains.problem, find_options(self.chains)
        owners, factual = self.sampled[found.rows.numpy()], problem.factual[found.rows]
        index = self._index(owners, rank=pd.Series(owners).groupby(owners).cumcount() + 1)
        self.options = self.space.table(found.outcomes, self.like).set_axis(index)
        scores = self._scores(found.actions, factual, found.probability)
        self.scores = pd.DataFrame(scores, index)
        acted = self.space.changed(found.actions, factual).numpy()
        self.actions = pd.DataFrame(acted, index, self.options.columns)
        status = np.full(len(self.rows), "already_accepted", dtype=object)
        status[self.sampled], status[owners] = "not_found", "found"
        self.status = pd.Series(status, self.rows.index, name="status")

    def __repr__(self) -> str:
        counts = ", ".join(f"{n} {status}" for status, n in self.status.value_counts().items())
        return f"Advice({len(self.options)} options; {counts or 'no rows'})"

    @property
    def space(self) -> FeatureSpace:
        return self.chains.problem.space

    @property
    def settings(self) -> RecourseSettings:
        return self.chains.problem.settings

    def what_if(self, *rules: str) -> "Advice":
        """The advice under further rules, such as "hours < old(hours)", from the same draws."""
        raw = self.settings.model_dump() | {"rules": (*self.settings.rules, *rules)}
        settings = RecourseSettings.parse(raw, "the what-if")
        constraints = Constraints(self.space, settings)
        problem = replace(self.chains.problem, settings=settings, constraints=constraints)
        return replace(self, chains=replace(self.chains, problem=problem), is_filtered=True)

    def posterior(self, labels: Labels = None, every: int = 1) -> tuple[Tensor, Tensor]:
        """The draws as `space` values [rows, chains, draws, features], and which are accepted."""
        chosen = self._chosen(labels)
        problem, actions = self.chains[chosen].actions(every)
        verdict = problem.judge(actions)
        shape = self.chains.chains.position[:, :, ::every].shape[1:3]
        return (
            verdict.outcome.view(len(chosen), *shape, len(self.space.names)),
            verdict.accepted.view(len(chosen), *shape),
        )

    def draws(self, labels: Labels = None, every: int = 1) -> pd.DataFrame:
        """The raw posterior as rounded rows, indexed by (label, chain, draw)."""
        parts = [
            self.space.table(problem.follow(actions)[0], self.like).set_axis(index)
            for problem, actions, index in self._each(labels, every)
        ]
        return pd.concat(parts)

    def draw_scores(self, labels: Labels = None, every: int = 1) -> pd.DataFrame:
        """For each of `draws`: its scores, and whether it is legal and accepted."""
        parts = []
        for problem, actions, index in self._each(labels, every):
            verdict = problem.judge(actions)
            scores = self._scores(actions, problem.factual, verdict.probability)
            parts.append(pd.DataFrame(scores | {"accepted": verdict.accepted.numpy()}, index))
        return pd.concat(parts)

    def intervals(self, mass: float = 0.9, labels: Labels = None) -> pd.DataFrame:
        """By (label, feature): the central interval and median, the mode, and the share changed."""
        parts = []
        for chosen in self._chosen(labels).split(64):
            problem, actions = self.chains[chosen].actions()
            outcome, breach = problem.follow(actions)
            outcome = outcome.masked_fill(self.is_filtered & (breach > 0)[:, None], torch.nan)
            shape = (len(chosen), self.settings.chains * self.settings.draws, outcome.shape[-1])
            columns = intervals(
                self.space, outcome.view(shape), self.chains.problem.factual[chosen], mass
            )
            owners = self.sampled[chosen.numpy()].repeat(shape[-1])
            index = self._index(owners, feature=np.tile(self.like.columns, len(chosen)))
            parts.append(pd.DataFrame(columns, index))
        return pd.concat(parts)

    @cached_property
    def diagnostics(self) -> pd.DataFrame:
        """`diagnose` for every row that was sampled."""
        return self.diagnose()

    def diagnose(self, labels: Labels = None) -> pd.DataFrame:
        """Per row: the worst feature's R-hat, the least effective sample size, and divergences."""
        chosen = self._chosen(labels)
        chains = self.chains.chains[chosen]
        draws = (
            torch.cat(each, dim=-1) for each in zip(chains.position, chains.codes, strict=True)
        )
        figures = [convergence(each.numpy()) for each in draws]
        index = self.rows.index[self.sampled[chosen.numpy()]]
        return pd.DataFrame(figures, index, ["r_hat", "ess"], dtype=float).assign(
            divergences=chains.divergences.long().numpy(),
            step_size=chains.step_size.numpy(),
            acceptance=chains.acceptance.numpy(),
        )

    def save_levels(self, path: str | PathLike[str]) -> None:
        """For `fitted_levels` in a later call."""
        if self.levels is None:
            raise InputError(
                "This advice has one level, so there is nothing to save. See `levels`."
            )
        write_tensors(self.levels.content(), Path(path))

    def _scores(self, actions: Tensor, factual: Tensor, probability: Tensor) -> dict[str, Any]:
        return {
            "cost": self.space.cost(actions, factual).numpy(),
            "distance": self.space.distance(actions, factual).numpy(),
            "changes": self.space.changed(actions, factual).sum(dim=-1).numpy(),
            "probability": probability.numpy(),
        }

    def _index(self, owners: np.ndarray, **inner: Any) -> pd.MultiIndex:
        labels = self.rows.index.to_flat_index()[owners]
        return pd.MultiIndex.from_arrays(
            [labels, *inner.values()], names=[labels.name or "row", *inner]
        )

    def _chosen(self, labels: Labels) -> Tensor:
        """Positions among the sampled rows, in the order of the labels."""
        if labels is None:
            return torch.arange(len(self.sampled))
        is_one = isinstance(labels, str | tuple) or not isinstance(labels, Iterable)
        wanted = [labels] if is_one else list(labels)  # type: ignore[arg-type]
        known = self.rows.index.to_flat_index()[self.sampled]
        found, absent = known.get_indexer_non_unique(pd.Index(wanted, tupleize_cols=False))
        if len(absent):
            raise InputError(
                f"Row {wanted[absent[0]]!r} has no draws: it is already accepted, or not in `rows`."
            )
        return torch.from_numpy(found.astype(np.int64))

    def _each(self, labels: Labels, every: int) -> Iterator[tuple[Problem, Tensor, pd.MultiIndex]]:
        """A few rows' draws at a time, each with its own row of the problem, and their index."""
        for chosen in self._chosen(labels).split(256):
            problem, actions = self.chains[chosen].actions(every)
            grid = (
                self.sampled[chosen.numpy()],
                range(self.settings.chains),
                range(0, self.settings.draws, every),
            )
            owners, chain, draw = (each.ravel() for each in np.meshgrid(*grid, indexing="ij"))
            kept = ((problem.follow(actions)[1] == 0) | (not self.is_filtered)).nonzero()[:, 0]
            index = self._index(owners, chain=chain, draw=draw)[kept.numpy()]
            yield problem[kept], actions[kept], index
