"""Infer each variable's type, range and scale from the training rows."""

import logging
import math
import sys
import unicodedata
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from lightning_ncf.config.variables import (
    LEVELLED_TYPES,
    MAX_LEVELS,
    Declaration,
    Level,
    VariableType,
)
from lightning_ncf.errors import InputError, listing
from lightning_ncf.scm.encoding import (
    as_numbers,
    encode_column,
    level_key,
    refuse_cells,
    select_columns,
)
from lightning_ncf.scm.variables import UNBOUNDED, Range, Variable
from lightning_ncf.tables import CellError

log = logging.getLogger(__name__)

_EDGE_ROWS = 150
# A column with no more values than this is a scale of grades, or a set of codes.
_FEW_VALUES = 20
# Past this span a step of 1 is lost in rounding, and every huge float is whole anyway.
_WIDEST_WHOLE_SPAN = 1e9


def infer_variables(
    table: pd.DataFrame, names: Iterable[str], declared: Mapping[str, Declaration]
) -> dict[str, Variable]:
    columns = select_columns(table, names)
    return {name: _infer(name, column, declared.get(name)) for name, column in columns.items()}


def _infer(name: str, column: pd.Series, declared: Declaration | None) -> Variable:
    column = column.dropna()
    if column.nunique() < 2:
        state = "empty" if column.empty else f"constant ({column.tolist()[0]!r})"
        raise CellError(
            f"Column {name!r} is {state} in the training rows, so nothing can be learned "
            "about it. Remove it from the graph."
        )
    kind = declared.type if declared else _guess_type(column)
    if kind in LEVELLED_TYPES:
        return _levelled(name, column, kind, declared.levels if declared else None)
    return _numeric(name, column, kind, declared)


def _guess_type(column: pd.Series) -> VariableType:
    if column.dtype.kind in "mMc":
        raise CellError(
            f"Column {column.name!r} holds {column.dtype} values. Convert them to plain numbers."
        )
    if column.nunique() == 2:
        return "binary"
    if isinstance(column.dtype, pd.CategoricalDtype):
        return "ordinal" if column.dtype.ordered else "categorical"
    is_text = pd.to_numeric(column, errors="coerce").isna().to_numpy()
    if is_text.mean() > 0.5 or (is_text.any() and column[~is_text].nunique() <= _FEW_VALUES):
        return "categorical"
    refuse_cells(
        column,
        is_text,
        "is text in a column of numbers. Correct it, leave the cell empty, or declare the "
        "variable categorical.",
    )
    numbers = as_numbers(column)
    is_whole = not (numbers % 1).any() and np.ptp(numbers) <= _WIDEST_WHOLE_SPAN
    return "whole" if is_whole else "continuous"


def are_codes(column: pd.Series) -> bool:
    """Whether it holds a few whole numbers far apart, each many times: branches 10, 20 and 50."""
    if column.dtype.kind not in "iuf" or not 2 < column.nunique() <= _FEW_VALUES:
        return False
    counts = column.value_counts()
    values = counts.index.to_numpy(float)
    return bool(not (values % 1).any() and np.ptp(values) > 2 * len(values) and counts.min() >= 5)


def _levelled(
    name: str, column: pd.Series, kind: VariableType, levels: tuple[Any, ...] | None
) -> Variable:
    levels = levels or _seen_levels(column, kind)
    if len(levels) > MAX_LEVELS:
        raise CellError(
            f"Column {name!r} has {len(levels)} categories; the limit is {MAX_LEVELS}. "
            "Merge the rare ones, or remove it from the graph if it is an id."
        )
    if len({level_key(level) for level in levels}) != len(levels) or len(levels) < 2:
        raise InputError(f"The levels of {name!r} must be two or more, and all different.")
    if kind == "binary" and len(levels) != 2:
        raise InputError(f"{name!r} has {len(levels)} levels. Declare it categorical, not binary.")
    variable = Variable(name=name, type=kind, levels=levels, limits=(0, len(levels) - 1))
    codes = encode_column(variable, column).numpy()
    return Variable(**variable.model_dump() | _scale(codes))


def _seen_levels(column: pd.Series, kind: VariableType) -> tuple[Any, ...]:
    if isinstance(column.dtype, pd.CategoricalDtype):
        return tuple(map(_plain, column.cat.remove_unused_categories().cat.categories))
    seen = {level_key(level): level for level in column.drop_duplicates().tolist()}
    if kind == "ordinal" and any(isinstance(key, str) for key in seen):
        raise InputError(f"Declare the `levels` of the ordinal {column.name!r}, lowest first.")
    _report_lookalikes(column, [key for key in seen if isinstance(key, str)])
    in_order = [seen[key] for key in sorted(seen, key=lambda key: (isinstance(key, str), key))]
    return tuple(map(_plain, in_order))


def _report_lookalikes(column: pd.Series, levels: list[str]) -> None:
    """They stay apart, since aa, Aa and AA can be three genotypes."""
    keys = pd.Index([unicodedata.normalize("NFKC", each).casefold().rstrip(".") for each in levels])
    if keys.has_duplicates:
        alike = listing(sorted(pd.Index(levels)[keys.duplicated(keep=False)]))
        log.warning(
            "Column %r has the categories %s, which differ only in case or form. "
            "If they mean the same, spell them alike.",
            column.name,
            alike,
        )


def _plain(level: Any) -> Level:
    """A level as a checkpoint can hold it. Intervals, dates and the like become their text."""
    level = level.item() if isinstance(level, np.generic) else level
    return level if isinstance(level, Level) else str(level)


def _scale(numbers: np.ndarray) -> dict[str, Any]:
    observed = (float(numbers.min()), float(numbers.max()))
    return {"mean": float(numbers.mean()), "std": float(numbers.std()), "observed": observed}


def _numeric(
    name: str, column: pd.Series, kind: VariableType, declared: Declaration | None
) -> Variable:
    domain = _declared_domain(declared)
    numbers = encode_column(Variable(name=name, type=kind, domain=domain), column).numpy()
    low, high = float(numbers.min()), float(numbers.max())
    from_ends = (np.sort(numbers), np.sort(-numbers))
    heaped = [_is_heaped(ordered) for ordered in from_ends]
    infers_limits = declared is None or kind == "whole"
    limits, support = list(domain), list(UNBOUNDED)
    for side, end in enumerate((low, high)):
        if heaped[side] and infers_limits and math.isinf(domain[side]):
            limits[side] = end
        # An edge that only just falls short of a declared bound is that bound.
        is_inside = abs(end - domain[side]) > 10 * (high - low) / len(numbers)
        if is_inside and (heaped[side] or _has_hard_edge(from_ends[side])):
            support[side] = end
    if kind == "positive" or (infers_limits and low >= 0 and limits[0] == -math.inf):
        limits[0] = 0.0 if kind == "whole" else low * 1e-6
    if declared is None and kind == "continuous":
        bounded = support[1] < math.inf or (low <= 0 and support[0] > -math.inf)
        kind = "bounded" if bounded else "positive" if low > 0 else kind
    skewed = low >= 0 and (((numbers - numbers.mean()) / numbers.std()) ** 3).mean() > 1
    return Variable(
        name=name,
        type=kind,
        domain=domain,
        limits=(limits[0], limits[1]),
        support=(support[0], support[1]),
        censored=(heaped[0] and limits[0] == low) or (heaped[1] and limits[1] == high),
        log_unit=float(np.quantile(numbers[numbers > 0], 0.002)) if skewed else None,
        periodic=declared is not None and declared.periodic,
        **_scale(numbers),
    )


def _declared_domain(declared: Declaration | None) -> Range:
    if declared is None:
        return UNBOUNDED
    if declared.type == "positive":
        return (sys.float_info.min, math.inf)
    return (
        -math.inf if declared.lower is None else declared.lower,
        math.inf if declared.upper is None else declared.upper,
    )


def _is_heaped(ordered: np.ndarray) -> bool:
    """Whether rows pile up on the first value, beyond what rounding would put there."""
    counts = np.unique(ordered, return_counts=True)[1]
    stands_out = len(counts) <= _FEW_VALUES or counts[0] > 2 * counts[1:4].mean()
    return bool(stands_out and counts[0] >= max(5, 0.01 * len(ordered)))


def _has_hard_edge(ordered: np.ndarray) -> bool:
    """Whether the rows start abruptly, rather than thicken from a tail.

    The outermost rows lie on average half-way along their stretch at an edge, and three quarters
    of the way in a Gaussian tail. Few rows cannot tell these apart, so they must show more.
    """
    outer = ordered[: min(_EDGE_ROWS, len(ordered) // 4)] - ordered[0]
    return len(outer) >= 15 and bool(outer.mean() <= min(0.59, 0.5 + len(outer) / 800) * outer[-1])
