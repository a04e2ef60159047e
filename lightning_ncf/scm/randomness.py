"""Random draws that belong to a row, so that no answer depends on its batch."""

import math
import zlib
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

_GOLDEN = np.uint64(0x9E3779B97F4A7C15)


def _mix(state: np.ndarray) -> np.ndarray:
    """SplitMix64's output function: a bijection of uint64 that scatters every input bit."""
    state = (state ^ (state >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    state = (state ^ (state >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return state ^ (state >> np.uint64(31))


@dataclass(frozen=True)
class RowRandom:
    """A counter-based generator: a draw is a pure function of (seed, row key, stream name)."""

    states: np.ndarray

    @classmethod
    def of(cls, keys: np.ndarray | Tensor, seed: int) -> "RowRandom":
        """One generator per integer key, such as a dataset index."""
        return cls(np.full(len(keys), seed % 2**64, dtype=np.uint64)).at(keys)

    def __len__(self) -> int:
        return len(self.states)

    def __getitem__(self, rows: slice | np.ndarray | Tensor) -> "RowRandom":
        return RowRandom(self.states[rows.cpu().numpy() if isinstance(rows, Tensor) else rows])

    def fork(self, stream: str) -> "RowRandom":
        """An independent generator for the same rows."""
        return RowRandom(_mix(self.states ^ np.uint64(zlib.crc32(stream.encode()))))

    def at(self, keys: np.ndarray | Tensor) -> "RowRandom":
        """An independent generator for each row and its integer key."""
        words = np.asarray(keys.cpu() if isinstance(keys, Tensor) else keys).astype(np.uint64)
        return RowRandom(_mix(_mix(words + _GOLDEN) ^ self.states))

    def uniform(self, stream: str, *shape: int) -> Tensor:
        """Float64 draws in (0, 1) on the CPU, of shape [rows, *shape]."""
        counters = np.arange(1, math.prod(shape) + 1, dtype=np.uint64) * _GOLDEN
        bits = _mix(self.fork(stream).states[:, None] + counters) >> np.uint64(12)
        return torch.from_numpy((bits + 0.5) / 2.0**52).reshape(len(self), *shape)

    def normal(self, stream: str, *shape: int) -> Tensor:
        """Float64 standard normal draws on the CPU, of shape [rows, *shape]."""
        return torch.special.ndtri(self.uniform(stream, *shape))
