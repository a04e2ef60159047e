"""Rejected rows with their bounds, and the one judge of whether a change will do."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import torch
from torch import Tensor

from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.recourse.classifiers import Classifier
from lightning_ncf.recourse.consequences import Consequences
from lightning_ncf.recourse.constraints import Constraints
from lightning_ncf.recourse.space import FeatureSpace
from lightning_ncf.scm.attributes import take
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Values

# An option keeps an effect within this many of Equation 5's scales of its line.
_DEPENDENCE_BAND = 2.0


class Verdict(NamedTuple):
    outcome: Tensor
    probability: Tensor
    is_legal: Tensor
    accepted: Tensor


@dataclass(frozen=True)
class Problem:
    """An action is a row's values as the person would set them, [rows, features].

    Its outcome is what the classifier then sees: the same, unless consequences follow.
    """

    classifier: Classifier
    constraints: Constraints
    settings: RecourseSettings
    consequences: Consequences | None
    factual: Tensor
    low: Tensor
    high: Tensor
    noise: Values
    random: RowRandom

    @classmethod
    def of(
        cls,
        factual: Tensor,
        classifier: Classifier,
        constraints: Constraints,
        settings: RecourseSettings,
        consequences: Consequences | None = None,
    ) -> "Problem":
        # Draws follow a row's values, so its advice survives a new label, order or batch.
        random = RowRandom.of(torch.zeros(len(factual)), settings.seed)
        for column in (factual + 0.0).nan_to_num().view(torch.int64).unbind(-1):
            random = random.at(column)
        noise = consequences.abduct(factual, random) if consequences else {}
        low, high = constraints.bounds(factual)
        parts = (classifier, constraints, settings, consequences)
        return cls(*parts, factual, low, high, noise, random)

    def __len__(self) -> int:
        return len(self.factual)

    def __getitem__(self, rows: Tensor) -> "Problem":
        return replace(
            self,
            factual=self.factual.index_select(0, rows),
            low=self.low.index_select(0, rows),
            high=self.high.index_select(0, rows),
            noise=take(self.noise, rows),
            random=self.random[rows],
        )

    def repeated(self, times: int) -> "Problem":
        return self[torch.arange(len(self)).repeat_interleave(times)]

    @property
    def space(self) -> FeatureSpace:
        return self.constraints.space

    def reach(self) -> tuple[Tensor, Tensor]:
        """The bounds of an action. Where they leave no value, the cell stays as it is."""
        stays = self.constraints.indirect | (self.low > self.high)
        return self.factual.where(stays, self.low), self.factual.where(stays, self.high)

    def settle(self, actions: Tensor) -> Tensor:
        """Rounded and within bounds. A cell that hardly moved keeps its bits."""
        moved = (actions - self.factual).abs() * self.space.ticks >= 0.5
        return self.space.snap(actions).where(moved, self.factual).clamp(*self.reach())

    def follow(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        """The outcome, and its breach: 0 if it is legal, and at least 1 if not."""
        outcome, breach = actions, actions.new_zeros(len(actions))
        if self.consequences:
            outcome, breach = self.consequences.follow(actions, self.factual, self.noise)
        outside = (outcome < self.low) | (outcome > self.high)
        if self.settings.missing:
            outside |= self.space.is_missing(outcome) & self.space.changed(outcome, self.factual)
        if self.settings.forbidden:
            outside |= self.constraints.log_weights(outcome).isinf()
        return outcome, breach + outside.sum(dim=-1) + self.constraints.breach(
            outcome, self.factual
        )

    def judge(self, actions: Tensor) -> Verdict:
        outcome, breach = self.follow(actions)
        probability, is_legal = self.classifier.probability(outcome), breach == 0
        accepted = is_legal & (probability >= self.settings.threshold)
        return Verdict(outcome, probability, is_legal, accepted)

    def with_effects(self, actions: Tensor) -> tuple[Tensor, Tensor]:
        """Move each effect of Equation 5 near enough to its line, and say where that worked."""
        worked = torch.ones(len(actions), dtype=torch.bool)
        for link in self.settings.dependence:
            i, j = self.space.positions([link.cause, link.effect], "`dependence`")
            change, tick = (actions - self.factual).nan_to_num(), 1 / self.space.ticks[j]
            line = self.factual[:, j] + link.slope * change[:, i] + link.intercept
            band = max(_DEPENDENCE_BAND * link.scale, 0.51 * float(tick))
            applies = change[:, [i, j]].any(dim=-1) & ~self.space.is_missing(self.factual)[:, j]
            near = actions[:, j].clamp(
                ((line - band) / tick).ceil() * tick, ((line + band) / tick).floor() * tick
            )
            actions = actions.clone()
            actions[:, j] = near.where(
                applies & ((actions[:, j] - line).abs() > band), actions[:, j]
            )
            actions = self.settle(actions)
            worked &= ~applies | ((actions[:, j] - line).abs() <= band * (1 + 1e-9))
        return actions, worked

    def judge_option(self, actions: Tensor) -> Verdict:
        """As `judge`, with Equation 5 as a constraint, since pruning would forget a prior."""
        actions, worked = self.with_effects(actions)
        verdict = self.judge(actions)
        return verdict._replace(
            is_legal=verdict.is_legal & worked, accepted=verdict.accepted & worked
        )
