"""The image side of a query: drawing the counterfactuals."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from lightning_ncf.counterfactuals.query import Query, Solution, Status
from lightning_ncf.scm.attributes import take
from lightning_ncf.scm.deep import ImageNode
from lightning_ncf.scm.images.effects import Effects, effects
from lightning_ncf.scm.images.noise import ImageNoise
from lightning_ncf.scm.images.uncertainty import uncertainty_map
from lightning_ncf.scm.variables import Values


@dataclass(frozen=True)
class ImageQuery:
    """Each method returns [rows, height, width, channels], with zeros for an infeasible row."""

    node: ImageNode
    images: Tensor
    query: Query
    solution: Solution

    def counterfactuals(self) -> np.ndarray:
        return self._each(
            lambda rows, values: self.node.generate(self._abduct(rows), values), torch.uint8
        )

    def uncertainty(self, samples: int) -> np.ndarray:
        def spread(rows: Tensor, values: Values) -> Tensor:
            node, before = self.node, self.node.context(take(self.query.factual, rows))
            images, random = self.images[rows], self.query.random[rows]
            return uncertainty_map(
                node.mechanism, images, before, node.context(values), random, samples, node.guide
            )

        return self._each(spread, torch.float32)

    def effects(self) -> dict[str, np.ndarray]:
        def stacked(rows: Tensor, values: Values) -> Tensor:
            return torch.cat(
                effects(self.node.mechanism, self._abduct(rows), self.node.context(values)), 1
            )

        count = len(Effects._fields)
        maps = np.split(self._each(stacked, torch.float32, count), count, axis=-1)
        return dict(zip(Effects._fields, maps, strict=True))

    def _abduct(self, rows: Tensor) -> ImageNoise:
        return self.node.abduct(
            self.images[rows], take(self.query.factual, rows), self.query.random[rows]
        )

    @torch.no_grad()
    def _each(
        self, draw: Callable[[Tensor, Values], Tensor], dtype: torch.dtype, copies: int = 1
    ) -> np.ndarray:
        channels, height, width = self.node.shape
        result = torch.zeros(len(self.images), copies * channels, height, width, dtype=dtype)
        answered = (self.solution.status != Status.infeasible).nonzero()[:, 0]
        for chunk in self.node.chunks(answered):
            rows = answered[chunk]
            result[rows.cpu()] = draw(rows, take(self.solution.values, rows)).cpu()
        return np.ascontiguousarray(rearrange(result.numpy(), "n c h w -> n h w c"))
