"""The ways to say what a variable should become."""

import math
import re
from collections.abc import Container
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from torch import Tensor

from lightning_ncf.errors import InputError
from lightning_ncf.scm.encoding import encode_column, refuse_cells
from lightning_ncf.scm.variables import Variable


@dataclass(frozen=True)
class Relative:
    """The factual value times `factor`, plus `offset`. Whole numbers are rounded."""

    factor: float = 1.0
    offset: float = 0.0


@dataclass(frozen=True)
class FromColumn:
    name: str


def shifted(by: float) -> Relative:
    """A change that adds to each row's own value."""
    return Relative(offset=_amount(by))


def scaled(by: float) -> Relative:
    """A change that multiplies each row's own value."""
    return Relative(factor=_amount(by))


def _amount(by: Any) -> float:
    if not isinstance(by, Real):
        raise InputError(
            "A relative change takes one number. For one per row, pass the new values themselves."
        )
    if not math.isfinite(by):
        raise InputError(f"A relative change takes a finite number, not {by}.")
    return float(by)


def parse_change(text: str, names: Container[str]) -> tuple[str, Any]:
    """NAME=VALUE, NAME+=AMOUNT, NAME-=AMOUNT, NAME*=FACTOR or NAME=@COLUMN.

    A name may itself hold `=` or end in `+`, so the split that gives one of `names` wins.
    An unknown name is left for the query to refuse.
    """
    splits = []
    for sign in re.finditer("=", text):
        left, value = text[: sign.start()].strip(), text[sign.end() :].strip()
        splits.append((left, "", value))
        if left.endswith(("+", "-", "*")):
            splits.append((left[:-1].strip(), left[-1], value))
    known = (split for split in splits if split[0] in names)
    name, operator, value = next(known, splits[-1] if splits else ("", "", ""))
    if not name or not value:
        raise InputError(f"Cannot read the change {text!r:.200}. Write it as NAME=VALUE.")
    if not operator:
        return name, FromColumn(value[1:].strip()) if re.match("@.", value) else value
    try:
        amount = float(value)
    except ValueError:
        raise InputError(f"In the change {text!r}, {value!r} is not a number.") from None
    return name, scaled(amount) if operator == "*" else shifted(
        amount if operator == "+" else -amount
    )


def target_values(
    variable: Variable, change: Any, rows: pd.DataFrame, origin: np.ndarray, factual: Tensor
) -> Tensor:
    """One target for each draw; `origin` gives each draw's row and `factual` its present value."""
    if isinstance(change, Relative):
        if variable.levels:
            raise InputError(f"{variable.name!r} has levels, so its change must name one of them.")
        numbers = factual.cpu().numpy() * change.factor + change.offset
        if variable.periodic:
            low, high = variable.domain
            is_outside = (numbers < low) | (numbers > high)
            numbers = np.where(is_outside, low + (numbers - low) % (high - low), numbers)
        column = pd.Series(numbers.round() if variable.is_stepped else numbers, rows.index[origin])
        origin = np.arange(len(origin))
    else:
        column = _per_row(variable.name, change, rows)
    column = column.rename(variable.name)
    try:
        refuse_cells(column, column.isna().to_numpy(), "is empty. Give every row a value.")
        return encode_column(variable, column)[origin].to(factual.device)
    except InputError as error:
        raise type(error)(f"Cannot make this change. {error}") from None


def _per_row(name: str, change: Any, rows: pd.DataFrame) -> pd.Series:
    if isinstance(change, FromColumn):
        change = rows[change.name]
    if isinstance(change, pd.Series) and not change.index.equals(rows.index):
        if not change.index.is_unique or not rows.index.isin(change.index).all():
            raise InputError(
                f"The Series for {name!r} does not have the rows' labels. "
                "Give it the same index, or pass a plain array."
            )
        change = change.reindex(rows.index)
    if isinstance(change, Tensor | np.ndarray) and change.ndim == 0:
        change = change.item()
    if isinstance(change, dict | set) or callable(change):
        raise InputError(f"The change of {name!r} must be one value, or one for each row.")
    if np.ndim(change) and np.shape(change) != (len(rows),):
        raise InputError(
            f"The change of {name!r} has shape {np.shape(change)}, but there are {len(rows)} rows. "
            "Give one value, or one for each row."
        )
    return pd.Series(change.cpu().numpy() if isinstance(change, Tensor) else change, rows.index)
