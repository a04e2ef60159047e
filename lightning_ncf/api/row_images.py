"""Reading the images of the rows that are asked about."""

from os import PathLike
from typing import Any

import numpy as np
import pandas as pd
import torch
from einops import rearrange
from PIL import Image
from torch import Tensor

from lightning_ncf.errors import InputError
from lightning_ncf.scm.deep import ImageNode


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
