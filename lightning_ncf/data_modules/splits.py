"""What a data source is and returns, and how a table is split."""

from collections.abc import Callable, Collection, Iterable, Mapping
from contextlib import AbstractContextManager
from dataclasses import dataclass, field
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lightning_ncf.config.data import DataConfig
from lightning_ncf.config.schema import Config
from lightning_ncf.errors import InputError, listing
from lightning_ncf.imaging.image_sets import ImageSet
from lightning_ncf.scm.encoding import level_key, refuse_cells

MIN_ROWS = 20
# More would not make a choice between checkpoints any surer.
MOST_HELD_OUT = 20_000
_SIDES = {
    "train": ("train", "training"),
    "validation": ("validation", "valid", "val", "dev"),
    "test": ("test", "testing"),
}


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


class Source:
    """Where a run's rows come from. `sources.SOURCES` names each kind."""

    # Which of the optional keys under `data` it uses.
    takes: tuple[str, ...] = ()

    def __init__(self, config: Config) -> None:
        self.config, self.data = config, config.data

    def training(self) -> tuple[Split, Split]:
        """The training and validation rows."""
        raise NotImplementedError

    def test(self) -> TestSet:
        raise NotImplementedError

    @classmethod
    def image_set(cls, data: DataConfig, column: str) -> AbstractContextManager[ImageSet]:
        """All its images and tables, for `ncf data pack`."""
        raise InputError(f"The source {data.source} cannot be packed.")


def hold_out(
    split: Split, share: float, seed: int | None, group_column: str | None = None
) -> tuple[Split, Split]:
    """The rest, and a share of the rows: random ones, or the last ones if there is no seed."""
    count = len(split.table)
    _check_enough(count)
    wanted = min(MOST_HELD_OUT, max(1, round(share * count)))
    held = np.zeros(count, bool)
    if group_column is not None:
        held = _whole_groups(split.table[group_column], wanted, seed)
    elif seed is None:
        held[-wanted:] = True
    else:
        held[np.random.default_rng(seed).permutation(count)[-wanted:]] = True
    return split.take(np.flatnonzero(~held)), split.take(np.flatnonzero(held))


def _check_enough(count: int) -> None:
    if count < MIN_ROWS:
        raise InputError(f"The data has only {count} rows to learn from; it needs {MIN_ROWS}.")


def _whole_groups(column: pd.Series, wanted: int, seed: int | None) -> np.ndarray:
    """Random groups, each taken if it brings the number of rows nearer to `wanted`."""
    groups, names = pd.factorize(group_keys(column), sort=True)
    if len(names) < 2:
        raise InputError(
            f"Column {column.name!r} has too few groups to keep training, validation and test "
            "rows apart. Add rows of other groups, or leave out data.group_column."
        )
    sizes = np.bincount(groups)
    taken: list[int] = []
    for group in np.random.default_rng(seed).permutation(len(names)):
        if sizes[group] < 2 * wanted and len(taken) < len(names) - 1:
            taken.append(group)
            wanted -= sizes[group]
    return np.isin(groups, taken or [sizes.argmin()])


def group_keys(column: pd.Series) -> np.ndarray:
    """As text that is the same for 7, 7.0 and "7", so that two tables can be compared."""
    fix = "is no group. Give each row its group, or leave out data.group_column."
    refuse_cells(column, column.isna().to_numpy(), fix)
    codes, seen = pd.factorize(column)
    return np.array([str(level_key(name)) for name in seen], object)[codes]


def novel_rows(
    kept: pd.DataFrame, held: pd.DataFrame, names: Iterable[str], levelled: Collection[str]
) -> pd.Series:
    """Held-out rows that the types of the kept ones would refuse: a new level, or a fraction among
    whole numbers. `levelled` names the columns that have levels whatever they hold."""
    is_novel = pd.Series(False, held.index)
    for name in names:
        known, column = kept[name].dropna(), held[name]
        if name in levelled or known.dtype.kind not in "iuf" or known.nunique() <= 2:
            is_novel |= column.notna() & ~column.isin(known.unique())
        elif not (known % 1).any():
            is_novel |= column % 1 > 0
    return is_novel


def divide(
    rows: Split,
    data: DataConfig,
    hold_test: bool,
    stays: Callable[[pd.DataFrame, pd.DataFrame], pd.Series] | None = None,
) -> dict[str, Split]:
    """The rows by side: train, validation and test. What `data.split_column` does not mark is
    held out from the training rows; the test rows only with `hold_test`. Given the other rows and
    the test rows, `stays` marks those that must stay in training."""
    sides = {"train": rows}
    if data.split_column is not None:
        marks = _marks(rows.table[data.split_column])
        present = [side for side in _SIDES if side == "train" or side in marks]
        sides = {side: rows.take(np.flatnonzero(marks == side)) for side in present}
        _check_enough(len(sides["train"].table))
        check_groups_apart(sides, data.group_column)
    groups, image = data.group_column, data.image_column
    # Rows that name one image would otherwise put it among both the training and the test rows.
    if not groups and image and MIN_ROWS <= rows.table[image].nunique() < len(rows.table):
        groups = image
    shares = {"test": data.test_share} if hold_test else {}
    for side, share in (shares | {"validation": data.validation_share}).items():
        if side not in sides:
            whole = sides["train"]
            sides["train"], sides[side] = hold_out(whole, share, data.seed, groups)
            if side == "test" and stays is not None:
                held = sides["test"].table
                back = stays(rows.table.drop(held.index), held)
                back = held[groups].isin(held[groups][back]) if groups else back
                # If every row is new, the column holds names, which a later message says best.
                is_test = whole.table.index.isin(held.index[~back | back.all()])
                sides["train"], sides["test"] = (
                    whole.take(np.flatnonzero(mask)) for mask in (~is_test, is_test)
                )
    return sides


def _marks(column: pd.Series) -> np.ndarray:
    side_of = {word: side for side, words in _SIDES.items() for word in words}
    marks = column.astype(str).str.strip().str.lower().map(side_of)
    refuse_cells(column, marks.isna().to_numpy(), "is no split. Write train, validation or test.")
    return marks.to_numpy(object)


def check_groups_apart(sides: Mapping[str, Split], group_column: str | None) -> None:
    if group_column is None:
        return
    for first, second in combinations(sides, 2):
        ours, theirs = (sides[side].table[group_column] for side in (first, second))
        shared = ours[pd.Index(group_keys(ours)).isin(group_keys(theirs))]
        if len(shared):
            raise InputError(
                f"Column {group_column!r} has groups in both the {first} and the {second} rows: "
                f"{listing(shared.unique().tolist())}. Move each to one side."
            )
