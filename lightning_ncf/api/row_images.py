"""Reading the images of the rows that are asked about."""

from os import PathLike
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from einops import rearrange
from torch import Tensor

from lightning_ncf.imaging.decoding import (
    ImageError,
    Size,
    TooLargeError,
    decode,
    locate,
    resized,
    size_text,
)
from lightning_ncf.imaging.faults import Fault, refuse
from lightning_ncf.imaging.tones import (
    brightest_taken,
    peak_of,
    to_8_bits,
    too_bright,
    with_channels,
)
from lightning_ncf.scm.deep import DeepSCM


class RowImages(NamedTuple):
    # uint8 [rows, channels, height, width], as the model takes them.
    pixels: Tensor
    # uint8 [height, width, channels], in the model's channels and each at its own size.
    originals: list[np.ndarray]


def read_row_images(model: DeepSCM, rows: pd.DataFrame) -> RowImages | None:
    """None if the model has no image, or the rows come without theirs."""
    node, white_level, data = model.image, model.white_level, model.config.data
    if node is None or node.name not in rows.columns:
        return None
    channels, height, width = node.shape
    size = None if data.size else (height, width)
    brightest = brightest_taken(data.white_level, white_level)

    def as_the_model(pixels: np.ndarray) -> np.ndarray:
        return with_channels(to_8_bits(pixels, white_level), channels)

    images = np.empty((len(rows), *node.shape), dtype=np.uint8)
    originals, faults = [], []
    for i, (label, cell) in enumerate(rows[node.name].items()):
        path = locate(cell) if isinstance(cell, str | PathLike) else None
        try:
            pixels = _decode(path or cell, size, brightest)
        except ImageError as error:
            faults.append(Fault(f"column {node.name!r}", label, path, str(error)))
        else:
            images[i] = rearrange(as_the_model(resized(pixels, (height, width))), "h w c -> c h w")
            originals.append(as_the_model(pixels))
    refuse(faults, "Mend them, or take their rows out.")
    return RowImages(torch.from_numpy(images), originals)


def _decode(cell: Any, size: Size | None, white_level: int) -> np.ndarray:
    is_empty = pd.api.types.is_scalar(cell) and pd.isna(cell)
    try:
        pixels = decode(None if is_empty else cell, None if size is None else max(size))
        found = pixels.shape[:2]
    except TooLargeError as error:
        found = error.size
    if size is not None and found != size:
        raise ImageError(f"is {size_text(found)}, but the model's are {size_text(size)}")
    if peak_of(pixels) > white_level:
        raise ImageError(too_bright(peak_of(pixels), white_level))
    return pixels
