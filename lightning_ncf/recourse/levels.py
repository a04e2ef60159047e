"""The fitted population and group levels, which centre each row's prior."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.errors import InputError, listing, readable_version
from lightning_ncf.recourse.constraints import Constraints
from lightning_ncf.recourse.diagnostics import convergence
from lightning_ncf.recourse.groups import POPULATION, Grouping
from lightning_ncf.recourse.posterior import RowPrior
from lightning_ncf.recourse.space import FeatureSpace

FORMAT, VERSION = "lightning-ncf levels", 1
# No level's share is so small that a row could never draw it.
_LEAST_SHARE = 1e-4


@dataclass(frozen=True, eq=False)
class Levels:
    """Draws lead with [chains, draws, levels]; the population is level 0, and the groups follow."""

    space: FeatureSpace
    grouping: Grouping
    groups: tuple[str, ...]
    # The features that were free to change, and their draws: [..., numbers] as a share of the
    # range, and [..., categories, most levels].
    numbers: tuple[int, ...]
    categories: tuple[int, ...]
    change: Tensor
    shares: Tensor
    divergences: int
    # Without a gradient: the share of held-out rows on which the stand-in decides alike.
    agreement: float | None

    def __repr__(self) -> str:
        return f"Levels({listing((POPULATION, *self.groups))})"

    def draws(self, level: str = POPULATION) -> pd.DataFrame:
        """Each number's change in the user's units, and each category's share."""
        names = (POPULATION, *self.groups)
        if level not in names:
            raise InputError(f"{level!r} is not a level. The levels are {listing(names)}.")
        return self._draws(names.index(level))

    def _draws(self, k: int) -> pd.DataFrame:
        columns = {}
        for j, change in zip(self.numbers, self.change[:, :, k].unbind(-1), strict=True):
            columns[self.space.names[j], ""] = change.double() * self.space.span[j]
        for j, shares in zip(self.categories, self.shares[:, :, k].unbind(-2), strict=True):
            for position, category in enumerate(self.space.features[j].levels):
                columns[self.space.names[j], str(category)] = shares[..., position].double()
        index = pd.MultiIndex.from_product(map(range, self.change.shape[:2]))
        table = pd.DataFrame(
            {key: draws.flatten().numpy() for key, draws in columns.items()}, index
        )
        return table.rename_axis(index=["chain", "draw"], columns=["feature", "category"])

    def summary(self, mass: float = 0.9) -> pd.DataFrame:
        """The median and the central interval of everything in `draws`, at every level."""
        parts = [self._draws(k).quantile(quantiles(mass)).T for k in range(1 + len(self.groups))]
        table = pd.concat(parts, keys=(POPULATION, *self.groups), names=["level"])
        return table.set_axis(["low", "median", "high"], axis="columns")

    @cached_property
    def diagnostics(self) -> dict[str, float]:
        draws = torch.cat([self.change.flatten(2), self.shares.flatten(2)], dim=-1)
        r_hat, ess = convergence(draws.numpy())
        return {"r_hat": r_hat, "ess": ess, "divergences": self.divergences}

    def prior(self, groups: pd.Series, constraints: Constraints) -> RowPrior:
        """A group that the training rows lack takes the population's level."""
        for j in {*constraints.numbers, *constraints.categories} - {
            *self.numbers,
            *self.categories,
        }:
            raise InputError(
                f"The levels were fitted with {self.space.names[j]!r} fixed. Fix it here too, or "
                "leave out `fitted_levels` to fit them again."
            )
        level = torch.from_numpy(pd.Index(self.groups).get_indexer(groups).astype(np.int64) + 1)
        change = self.change.flatten(0, 1)[..., [*map(self.numbers.index, constraints.numbers)]]
        shares = self.shares.mean(dim=(0, 1))[
            :, [*map(self.categories.index, constraints.categories)]
        ]
        centre = change.mean(dim=0)
        variance = (change - centre).square().mean(dim=0)
        return RowPrior(centre[level], variance[level], shares[level] + _LEAST_SHARE)

    def content(self) -> dict[str, Any]:
        """Only tensors and plain data."""
        plain = {"space": self.space.model_dump(), "grouping": self.grouping.model_dump()}
        kept = {name: getattr(self, name) for name in self.__dataclass_fields__}
        return {"format": FORMAT, "version": VERSION, "levels": kept | plain}

    @classmethod
    def of_content(cls, content: Any, source: str) -> "Levels":
        if not isinstance(content, dict) or content.get("format") != FORMAT:
            raise InputError(f"{source} holds no levels. Give a file from `advice.save_levels`.")
        readable_version(source, content.get("version"), VERSION)
        try:
            kept = content["levels"]
            space = FeatureSpace.parse(kept["space"], source)
            return cls(
                **kept | {"space": space, "grouping": Grouping.parse(kept["grouping"], source)}
            )
        except (KeyError, TypeError) as error:
            raise InputError(f"{source} is damaged. Fit the levels again.") from error


def quantiles(mass: float) -> list[float]:
    if not 0 < mass < 1:
        raise InputError(f"An interval's mass must lie between 0 and 1, not {mass}.")
    return [(1 - mass) / 2, 0.5, (1 + mass) / 2]
