"""Rows of a data set in tensors: a whole split, or one batch of it."""

import hashlib
from dataclasses import dataclass
from typing import Any

import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.data_modules.packed import PackedImages
from lightning_ncf.scm.attributes import take
from lightning_ncf.scm.encoding import encode
from lightning_ncf.scm.variables import Values, Variable, has_empty_cell


@dataclass(frozen=True)
class Rows:
    index: Tensor
    values: Values
    # uint8 [rows, channels, height, width]: a tensor, or `PackedImages` until `to` reads them.
    images: Any = None

    @classmethod
    def of(cls, variables: dict[str, Variable], table: pd.DataFrame, images: Any = None) -> "Rows":
        """Rows are keyed by the table's index if it is unique integers, and else by position."""
        keyed = table.index.dtype.kind in "iu" and table.index.is_unique
        index = torch.tensor(table.index.to_numpy("int64")) if keyed else torch.arange(len(table))
        return cls(index, encode(variables, table), images)

    def __len__(self) -> int:
        return len(self.index)

    def __getitem__(self, rows: Tensor | slice) -> "Rows":
        images = None if self.images is None else self.images[rows]
        return Rows(self.index[rows], take(self.values, rows), images)

    def to(self, device: Any, **options: Any) -> "Rows":
        values = {name: column.to(device, **options) for name, column in self.values.items()}
        images = None if self.images is None else self.images.to(device, **options)
        return Rows(self.index.to(device, **options), values, images)

    def complete(self) -> "Rows":
        """The rows with no empty cell."""
        whole = ~has_empty_cell(self.values.values())
        return self if whole.all() else self[whole]


def fingerprint(rows: Rows) -> str:
    """Tells whether two sets of rows have the same keys, attributes and packed images."""
    digest = hashlib.sha256(rows.index.numpy().tobytes())
    for name in sorted(rows.values):
        digest.update(rows.values[name].nan_to_num().float().numpy().tobytes())
    if isinstance(rows.images, PackedImages):
        digest.update(rows.images.pack.digest.encode())
    return digest.hexdigest()[:16]
