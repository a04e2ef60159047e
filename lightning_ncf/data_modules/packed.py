"""Images that stay in their pack until a batch needs them."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from lightning_ncf.imaging.pack import Pack
from lightning_ncf.imaging.tones import FULL_WHITE, to_8_bits, with_channels


@dataclass(frozen=True, eq=False)
class PackedImages:
    """Stands for a uint8 tensor [rows, channels, height, width]. Indexing reads nothing, and `to`
    reads the tensor."""

    pack: Pack
    rows: np.ndarray
    channels: int
    white_level: int = FULL_WHITE

    device = torch.device("cpu")

    @classmethod
    def of(cls, pack: Pack) -> "PackedImages":
        return cls(pack, np.arange(pack.shape[0]), pack.shape[1])

    @property
    def shape(self) -> tuple[int, ...]:
        return (len(self.rows), self.channels, *self.pack.shape[2:])

    @property
    def peaks(self) -> np.ndarray:
        """Each 16-bit image's brightest value, and 0 for the others."""
        return self.pack.peaks[self.rows]

    def __len__(self) -> int:
        return len(self.rows)

    def __getitem__(self, rows: Tensor | np.ndarray | slice) -> "PackedImages":
        chosen = rows.cpu().numpy() if isinstance(rows, Tensor) else rows
        return replace(self, rows=self.rows[chosen])

    def to(self, device: Any, **options: Any) -> Tensor:
        pixels = self.pack.read(self.rows)
        if pixels.dtype != np.uint8:
            white_levels = np.where(self.peaks > 0, self.white_level, 255)
            pixels = to_8_bits(pixels, white_levels[:, None, None, None])
        return torch.from_numpy(with_channels(pixels, self.channels, 1)).to(device, **options)
