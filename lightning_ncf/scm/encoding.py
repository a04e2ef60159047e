"""Between the user's columns and the model's tensors."""

import math
import unicodedata
from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.errors import InputError, listing
from lightning_ncf.scm.variables import Values, Variable
from lightning_ncf.tables import CellError


def level_key(level: Any) -> float | str:
    """What levels are compared by, so that 1, 1.0, "1" and True are one level."""
    # macOS stores an accent apart from its letter.
    text = unicodedata.normalize("NFC", str(level).strip())
    if text.lower() in ("true", "false"):
        return float(text.lower() == "true")
    try:
        number = float(text)
    except ValueError:
        return text
    # Long ids and words such as "nan" would not survive as floats.
    return number if abs(number) < 2**53 else text


def refuse_cells(column: pd.Series, bad: Any, problem: str) -> None:
    """Raise for the first cell that `bad` marks, naming its row and column."""
    if np.any(bad):
        first = column.iloc[[int(np.argmax(bad))]]
        raise CellError(
            f"Row {first.index.tolist()[0]!r}, column {column.name!r}: "
            f"{first.tolist()[0]!r} {problem}"
        )


def as_numbers(column: pd.Series) -> np.ndarray:
    numbers = pd.to_numeric(column, errors="coerce").to_numpy(
        np.float64, na_value=np.nan, copy=True
    )
    refuse_cells(
        column,
        ~np.isfinite(numbers) & column.notna().to_numpy(),
        "is not a finite number. Correct it or leave the cell empty.",
    )
    return numbers


def encode_column(variable: Variable, column: pd.Series) -> Tensor:
    if variable.levels:
        return torch.from_numpy(_encode_levels(variable, column))
    numbers = as_numbers(column)
    low, high = variable.domain
    allowed = "above 0" if variable.type == "positive" else f"from {low:g} to {high:g}"
    outside = (numbers < low) | (numbers > high)
    refuse_cells(column, outside, f"is outside the declared domain ({allowed}).")
    if variable.type == "whole":
        fix = "Round it, or declare the variable continuous when you fit."
        refuse_cells(column, numbers % 1 > 0, f"is not a whole number. {fix}")
    return torch.from_numpy(numbers)


def _encode_levels(variable: Variable, column: pd.Series) -> np.ndarray:
    positions = {level_key(level): float(i) for i, level in enumerate(variable.levels)}
    codes, seen = pd.factorize(column)
    # An empty cell has code -1, which picks the NaN at the end.
    encoded = np.array([*(positions.get(level_key(s), math.nan) for s in seen), math.nan])[codes]
    refuse_cells(
        column,
        np.isnan(encoded) & (codes >= 0),
        f"is not a known level. The levels are {listing(variable.levels)}.",
    )
    return encoded


def select_columns(table: pd.DataFrame, names: Iterable[str]) -> dict[str, pd.Series]:
    if not isinstance(table, pd.DataFrame):
        raise InputError(f"Expected a pandas DataFrame, not {type(table).__name__}.")
    labels = [str(label) for label in table.columns]
    columns = {}
    for name in names:
        if labels.count(name) != 1:
            problem = "more than one column" if name in labels else "no column"
            raise InputError(
                f"The table has {problem} for the variable {name!r}. "
                f"Its columns are {listing(labels)}."
            )
        columns[name] = table.iloc[:, labels.index(name)]
    return columns


def encode(variables: dict[str, Variable], table: pd.DataFrame) -> Values:
    columns = select_columns(table, variables)
    return {name: encode_column(variables[name], column) for name, column in columns.items()}


def decode_column(variable: Variable, value: Tensor) -> pd.Series:
    """Values in the user's terms. Whole numbers and levels turn nullable only if some are empty."""
    numbers = value.detach().cpu().numpy()
    empty = np.isnan(numbers)
    if variable.levels:
        levels = pd.Series(variable.levels)
        if empty.any() and levels.dtype.kind in "bi":
            levels = levels.convert_dtypes()
        codes = np.where(empty, -1, numbers).astype(np.int64)
        return pd.Series(levels.array.take(codes, allow_fill=bool(empty.any())))
    if variable.type == "whole" and not (np.abs(numbers) > 2**62).any():
        return pd.Series(numbers).astype("Int64" if empty.any() else "int64")
    return pd.Series(numbers)


def decode(variables: dict[str, Variable], values: Values) -> pd.DataFrame:
    return pd.DataFrame({name: decode_column(variables[name], values[name]) for name in values})


def in_place_of(rows: pd.DataFrame, variables: dict[str, Variable], values: Values) -> pd.DataFrame:
    """The user's table with each variable's column replaced, and all else as it was."""
    table = rows.copy()
    for position, label in enumerate(rows.columns):
        if str(label) in values:
            column = decode_column(variables[str(label)], values[str(label)])
            before = rows.dtypes.iloc[position]
            if isinstance(before, pd.CategoricalDtype):
                column = _as_category(column, before)
            elif before.kind == "f" and column.dtype.kind == "i":
                column = column.astype("float64")
            table.isetitem(position, column.array)
    return table


def _as_category(column: pd.Series, dtype: pd.CategoricalDtype) -> pd.Series:
    """In the user's own categories, unless an answer lies outside them."""
    positions = {level_key(level): i for i, level in enumerate(dtype.categories)}
    codes, seen = pd.factorize(column)
    if any(level_key(level) not in positions for level in seen):
        return column
    recoded = np.array([*(positions[level_key(level)] for level in seen), -1])[codes]
    return pd.Series(pd.Categorical.from_codes(recoded, dtype=dtype))
