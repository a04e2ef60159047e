"""The image side of a query: reading the rows' images, and drawing their counterfactuals."""

from collections.abc import Callable
from dataclasses import dataclass
from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch
from einops import rearrange
from PIL import Image
from torch import Tensor

from lightning_ncf.counterfactuals.query import Query, Solution, Status
from lightning_ncf.errors import InputError
from lightning_ncf.scm.attributes import take
from lightning_ncf.scm.deep import ImageNode
from lightning_ncf.scm.images.effects import Effects, effects
from lightning_ncf.scm.images.noise import ImageNoise
from lightning_ncf.scm.images.uncertainty import uncertainty_map
from lightning_ncf.scm.variables import Values


def read_images(node: ImageNode, rows: pd.DataFrame) -> Tensor | None:
    """uint8 [rows, channels, height, width], or None if the rows come without their images."""
    if node.name not in rows.columns:
        return None
    images = np.empty((len(rows), *node.shape), dtype=np.uint8)
    for i, (label, cell) in enumerate(rows[node.name].items()):
        images[i] = _read_image(cell, node, f"Row {label!r}, column {node.name!r}")
    return torch.from_numpy(images)


def _read_image(cell: Any, node: ImageNode, place: str) -> np.ndarray:
    channels, height, width = node.shape
    if pd.api.types.is_scalar(cell) and pd.isna(cell):
        raise InputError(f"{place} is empty. Give every row an image.")
    if isinstance(cell, str | PathLike):
        try:
            with Image.open(str(cell)) as file:
                # Converting 16-bit grey would clip it, so it is left to be refused below.
                is_deep = file.mode.startswith(("I", "F"))
                cell = np.asarray(
                    file if is_deep else file.convert("L" if channels == 1 else "RGB")
                )
        except OSError as error:
            raise InputError(f"{place}: cannot read the image {cell}: {error}") from None
    pixels = np.atleast_3d(np.asarray(cell))
    is_bytes = (
        pixels.dtype.kind in "ui" and pixels.size and 0 <= pixels.min() <= pixels.max() <= 255
    )
    if not is_bytes or pixels.shape != (height, width, channels):
        raise InputError(
            f"{place}: expected the path of an 8-bit image, or a uint8 array, of shape "
            f"{(height, width, channels)}, but found {pixels.dtype} of shape {pixels.shape}."
        )
    return rearrange(pixels, "h w c -> c h w")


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
