"""The features together: their encoding, and the cost and distance between two rows.

`values` are float64 [..., features]: numbers in the user's units, and positions of levels. The
encoding is [numbers on 0 to 1 | a flag for each number that can be missing | one-hot levels].
"""

from collections.abc import Iterable, Mapping
from functools import cached_property
from itertools import accumulate

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.config.base import Section
from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.errors import InputError, listing
from lightning_ncf.recourse.features import Feature, infer_feature
from lightning_ncf.scm.encoding import decode, in_place_of, select_columns
from lightning_ncf.scm.variables import Values


class FeatureSpace(Section):
    features: tuple[Feature, ...]

    @classmethod
    def of(cls, data: pd.DataFrame, settings: RecourseSettings) -> "FeatureSpace":
        names = settings.features or [str(label) for label in data.columns]
        columns = select_columns(data, names).items()
        space = cls(features=tuple(infer_feature(*each, settings) for each in columns))
        space.positions(settings.variables, "`variables`")
        if isinstance(settings.missing, Mapping):
            space.positions(settings.missing, "`missing`")
        return space

    def __eq__(self, other: object) -> bool:
        return isinstance(other, FeatureSpace) and self.features == other.features

    @cached_property
    def names(self) -> list[str]:
        return [feature.name for feature in self.features]

    @cached_property
    def numeric(self) -> list[int]:
        return [j for j, feature in enumerate(self.features) if not feature.levels]

    @cached_property
    def levelled(self) -> list[int]:
        return [j for j, feature in enumerate(self.features) if feature.levels]

    @cached_property
    def flagged(self) -> list[int]:
        return [j for j, feature in enumerate(self.features) if feature.has_gaps]

    @cached_property
    def blocks(self) -> dict[str, slice]:
        """Where each levelled feature's one-hot lies in the encoding."""
        sizes = {feature.name: len(feature.levels) for feature in self.features if feature.levels}
        starts = accumulate(sizes.values(), initial=len(self.numeric) + len(self.flagged))
        return {n: slice(s, s + sizes[n]) for n, s in zip(sizes, starts, strict=False)}

    @cached_property
    def width(self) -> int:
        return sum(len(feature.levels) or 1 + feature.has_gaps for feature in self.features)

    @cached_property
    def is_levelled(self) -> Tensor:
        return torch.tensor([bool(feature.levels) for feature in self.features])

    @cached_property
    def low(self) -> Tensor:
        return _vector(feature.low for feature in self.features)

    @cached_property
    def span(self) -> Tensor:
        return _vector(feature.high - feature.low or 1.0 for feature in self.features)

    @cached_property
    def mad(self) -> Tensor:
        return _vector(feature.mad for feature in self.features)

    @cached_property
    def ticks(self) -> Tensor:
        """How many of the values that may be advised lie in one unit."""
        return _vector(10.0**feature.decimals for feature in self.features)

    def positions(self, names: Iterable[str], role: str) -> list[int]:
        for name in names:
            if name not in self.names:
                raise InputError(
                    f"{name!r} in {role} is not a feature. The features are {listing(self.names)}."
                )
        return [self.names.index(name) for name in names]

    def values(self, table: pd.DataFrame) -> Tensor:
        columns = select_columns(table, self.names)
        return torch.stack([each.values(columns[each.name]) for each in self.features], dim=-1)

    def by_name(self, values: Tensor) -> Values:
        return dict(zip(self.names, values.unbind(-1), strict=True))

    def table(self, values: Tensor, like: pd.DataFrame | None = None) -> pd.DataFrame:
        """The rows in the user's terms, with the labels and types of the columns of `like`."""
        variables = dict(zip(self.names, self.features, strict=True))
        if like is None:
            return decode({**variables}, self.by_name(values))
        blank = like.take(np.zeros(len(values), dtype=int)).reset_index(drop=True)
        return in_place_of(blank, {**variables}, self.by_name(values))

    def snap(self, values: Tensor) -> Tensor:
        return (values * self.ticks).round() / self.ticks + 0.0  # + 0.0 turns -0 into 0

    def is_missing(self, values: Tensor) -> Tensor:
        missing = values.isnan()
        for codes in self._codes:
            missing |= values == codes
        return missing

    @cached_property
    def _codes(self) -> Tensor:
        """[most codes, features], filled up with NaN, which equals nothing."""
        codes = [_vector(feature.missing) for feature in self.features]
        return torch.nn.utils.rnn.pad_sequence(codes, padding_value=torch.nan)

    def encode(self, values: Tensor) -> Tensor:
        missing = self.is_missing(values)
        scaled = ((values - self.low) / self.span).masked_fill(missing, 0)
        encoded = torch.zeros(*values.shape[:-1], self.width)
        numbers = len(self.numeric)
        encoded[..., :numbers] = scaled[..., self.numeric]
        encoded[..., numbers : numbers + len(self.flagged)] = missing[..., self.flagged]
        starts = torch.tensor([block.start for block in self.blocks.values()], dtype=torch.long)
        hot = starts + values[..., self.levelled].nan_to_num().long()
        return encoded.scatter_(-1, hot, (~missing[..., self.levelled]).float())

    def decode(self, encoded: Tensor, like: Tensor) -> Tensor:
        """The nearest rounded rows. Cells that are missing in `like`, or as in it, stay so."""
        values = like.expand(*encoded.shape[:-1], -1).clone()
        scaled = encoded[..., : len(self.numeric)].double()
        values[..., self.numeric] = self.low[self.numeric] + scaled * self.span[self.numeric]
        for j, block in zip(self.levelled, self.blocks.values(), strict=True):
            values[..., j] = encoded[..., block].argmax(dim=-1)
        stays = self.is_missing(like) | ((values - like).abs() * self.ticks < 0.5)
        return torch.where(stays, like, self.snap(values))

    def changed(self, a: Tensor, b: Tensor) -> Tensor:
        return (a - b).abs() > 0  # false where a cell is empty

    def costs(self, a: Tensor, b: Tensor) -> Tensor:
        """By feature: |difference| / MAD, or 1 for another level."""
        gap = (a - b).nan_to_num().abs()
        return torch.where(self.is_levelled, gap.sign(), gap / self.mad)

    def squares(self, a: Tensor, b: Tensor) -> Tensor:
        """By feature: the squared distance in the encoding."""
        gap = (a - b).nan_to_num().abs()
        return torch.where(self.is_levelled, 2 * gap.sign(), (gap / self.span).square())

    def cost(self, a: Tensor, b: Tensor) -> Tensor:
        return self.costs(a, b).sum(dim=-1)

    def distance(self, a: Tensor, b: Tensor) -> Tensor:
        return self.squares(a, b).sum(dim=-1).sqrt()


def _vector(numbers: Iterable[float]) -> Tensor:
    return torch.tensor(list(numbers), dtype=torch.float64)
