"""The image side of a query: drawing the counterfactuals, and reading them."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from lightning_ncf.counterfactuals.query import Query, Solution, Status
from lightning_ncf.scm.attributes import take
from lightning_ncf.scm.deep import ImageNode
from lightning_ncf.scm.images.detail import enlarged
from lightning_ncf.scm.images.effects import Effects, effects
from lightning_ncf.scm.images.mechanism import quantise
from lightning_ncf.scm.images.noise import ImageNoise
from lightning_ncf.scm.images.uncertainty import uncertainty_map
from lightning_ncf.scm.variables import Values

_DISAGREEMENT_SAMPLES = 3


@dataclass(frozen=True)
class ImageQuery:
    """Arrays are [rows, height, width, channels], with zeros for an infeasible row.

    Attributes:
        images: The factual images at the model's size, uint8 [rows, channels, height, width].
        originals: The same at their own sizes, each uint8 [height, width, channels].
    """

    node: ImageNode
    images: Tensor
    originals: list[np.ndarray]
    query: Query
    solution: Solution

    @cached_property
    def answered(self) -> np.ndarray:
        return (self.solution.status != Status.infeasible).cpu().numpy()

    @cached_property
    def drawn(self) -> Tensor:
        """The counterfactuals, laid out as `images`."""
        return self._each(
            lambda rows, values: self.node.generate(self._abduct(rows), values), torch.uint8
        )

    def counterfactuals(self) -> np.ndarray:
        """At the input's size: one array, or an array of arrays if the sizes differ."""
        if all(each.shape[:2] == self.node.shape[1:] for each in self.originals):
            return _channels_last(self.drawn)
        return _stacked(list(self._at_input_size()))

    def differences(self, counterfactuals: np.ndarray) -> np.ndarray:
        if not len(counterfactuals):
            return counterfactuals.astype(np.int16)
        triples = zip(counterfactuals, self.originals, self.answered, strict=True)
        return _stacked([(new.astype(np.int16) - old) * ok for new, old, ok in triples])

    def _at_input_size(self) -> Iterator[np.ndarray]:
        for row, original in enumerate(self.originals):
            large = rearrange(torch.tensor(original), "h w c -> 1 c h w")
            result = enlarged(large, self.images[row, None].cpu(), self.drawn[row, None])
            yield _channels_last(quantise(result))[0] * self.answered[row]

    def uncertainty(self, samples: int) -> np.ndarray:
        def spread(rows: Tensor, values: Values) -> Tensor:
            return self._spread(rows, values, samples, corrected=True)

        return _channels_last(self._each(spread, torch.float32))

    @torch.no_grad()
    def disagreement(self) -> np.ndarray:
        """Per row, the mean of `uncertainty`; quicker, from few samples and with no correction."""
        means = np.full(len(self.images), np.nan)
        for rows, values in self._chunks():
            spread = self._spread(rows, values, _DISAGREEMENT_SAMPLES, corrected=False)
            means[rows.cpu().numpy()] = spread.mean(dim=(1, 2, 3)).cpu().numpy()
        return means

    def effects(self) -> dict[str, np.ndarray]:
        def stacked(rows: Tensor, values: Values) -> Tensor:
            return torch.cat(
                effects(self.node.mechanism, self._abduct(rows), self.node.context(values)), 1
            )

        count = len(Effects._fields)
        maps = np.split(_channels_last(self._each(stacked, torch.float32, count)), count, axis=-1)
        return dict(zip(Effects._fields, maps, strict=True))

    def _spread(self, rows: Tensor, values: Values, samples: int, corrected: bool) -> Tensor:
        node, before = self.node, self.node.context(take(self.query.factual, rows))
        images, random = self.images[rows], self.query.random[rows]
        guide = node.guide if corrected else None
        return uncertainty_map(
            node.mechanism, images, before, node.context(values), random, samples, guide
        )

    def _abduct(self, rows: Tensor) -> ImageNoise:
        return self.node.abduct(
            self.images[rows], take(self.query.factual, rows), self.query.random[rows]
        )

    def _chunks(self) -> Iterator[tuple[Tensor, Values]]:
        answered = (self.solution.status != Status.infeasible).nonzero()[:, 0]
        for chunk in self.node.chunks(answered):
            yield answered[chunk], take(self.solution.values, answered[chunk])

    @torch.no_grad()
    def _each(
        self, draw: Callable[[Tensor, Values], Tensor], dtype: torch.dtype, copies: int = 1
    ) -> Tensor:
        channels, height, width = self.node.shape
        result = torch.zeros(len(self.images), copies * channels, height, width, dtype=dtype)
        for rows, values in self._chunks():
            result[rows.cpu()] = draw(rows, values).cpu()
        return result


def _channels_last(images: Tensor) -> np.ndarray:
    return np.ascontiguousarray(rearrange(images.numpy(), "n c h w -> n h w c"))


def _stacked(images: list[np.ndarray]) -> np.ndarray:
    if len({image.shape for image in images}) == 1:
        return np.stack(images)
    return np.fromiter(images, dtype=object, count=len(images))
