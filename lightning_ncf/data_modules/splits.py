"""What a data source returns, and how a table is split."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lightning_ncf.errors import InputError

MIN_ROWS = 20
# More would not make a choice between checkpoints any surer.
MOST_HELD_OUT = 20_000


class Split(NamedTuple):
    table: pd.DataFrame
    # As in `Rows`.
    images: Any = None

    def take(self, rows: np.ndarray) -> "Split":
        return Split(self.table.iloc[rows], None if self.images is None else self.images[rows])


@dataclass(frozen=True)
class TestSet:
    split: Split
    # Judges that know this data's truth; see `metrics.judges`.
    judges: list[Any] = field(default_factory=list)


def hold_out(split: Split, share: float, seed: int | None) -> tuple[Split, Split]:
    """The rest, and a share of the rows: random ones, or the last ones if there is no seed."""
    count = len(split.table)
    if count < MIN_ROWS:
        raise InputError(f"The data has only {count} rows to learn from; it needs {MIN_ROWS}.")
    held = min(MOST_HELD_OUT, max(1, round(share * count)))
    order = np.arange(count) if seed is None else np.random.default_rng(seed).permutation(count)
    return split.take(np.sort(order[:-held])), split.take(np.sort(order[-held:]))
