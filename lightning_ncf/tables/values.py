"""Turn columns of text cells into numbers, booleans or text."""

import logging
from collections.abc import Mapping
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ncf.errors import InputError
from lightning_ncf.tables.formulas import unescape

logger = logging.getLogger(__name__)

MISSING_NUMBERS = ["", "?", "NA", "N/A", "n/a", "#N/A", "NaN", "nan", "NULL", "null", "None"]
# For each decimal mark, the characters that may stand between thousands.
GROUPING = {".": "[,'’ \u00a0\u202f]", ",": "[.'’ \u00a0\u202f]"}
NUMBER = {
    mark: rf"^[+\-−]?(([1-9]\d{{0,2}}({group}\d{{3}})+|\d+)([{mark}]\d*)?|[{mark}]\d+|inf)"
    r"([eE][+-]?\d+)?$"
    for mark, group in GROUPING.items()
}
ANY_NUMBER = "|".join(NUMBER.values())
# A look at the first cells rules out most types at no cost.
CELLS_PROBED = 100


def as_text(cells: pa.ChunkedArray) -> pd.Series:
    return _without(unescape(cells), [""]).to_pandas()


def as_values(
    columns: Mapping[str, pa.ChunkedArray], delimiter: str | None, path: Path, needed: bool
) -> dict[str, pd.Series]:
    """Give each column of trimmed cells the type that all of them have.

    `needed` says that the caller named these columns, so that a spoilt one is an error.
    """
    values, undecided, with_points = {}, {}, {}
    marks_in_use = set()
    for name, cells in columns.items():
        numerals = _without(cells, MISSING_NUMBERS)
        if numerals.null_count == len(cells):
            text = as_text(cells)
            values[name] = text.astype(float) if text.isna().all() else text
            continue
        numbers = _parse(numerals)
        # Where semicolons are used, 1.234 may well be a thousand and more.
        could_be_grouped = delimiter == ";" and _all_match(numerals, NUMBER[","])
        if numbers is not None and (numbers.type == pa.int64() or not could_be_grouped):
            values[name] = numbers.to_pandas()
            if numbers.type != pa.int64():
                with_points[name] = numerals
                marks_in_use.add(".")
        elif (numbers := _parse_decimal_commas(numerals)) is not None:
            values[name] = numbers.to_pandas()
            marks_in_use.add(",")
        elif _all_match(numerals, ANY_NUMBER):
            marks = {mark for mark in NUMBER if _all_match(numerals, NUMBER[mark])}
            undecided[name] = numerals, marks
            if len(marks) == 1:
                marks_in_use |= marks
        elif _all_match(_without(cells, [""]), "(?i)^(true|false)$"):
            flags = _without(cells, [""]).cast(pa.bool_())
            values[name] = flags.to_pandas().astype("boolean" if flags.null_count else bool)
        else:
            _report_text_among_numbers(numerals, f"{path}, column {name!r}", needed)
            values[name] = as_text(cells)

    # Beside a column with decimal commas, 1.234 is in doubt whatever the delimiter.
    for name, numerals in with_points.items():
        if "," in marks_in_use and _all_match(numerals, NUMBER[","]):
            undecided[name] = numerals, set(NUMBER)
    for name, (numerals, marks) in undecided.items():
        settled = marks_in_use if len(marks) > 1 else marks
        numbers = _parse(_with_decimal_points(numerals, settled, f"{path}, column {name!r}"))
        values[name] = as_text(columns[name]) if numbers is None else numbers.to_pandas()
    return values


def _parse_decimal_commas(numerals: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """The quick way for the usual case: commas that can only be decimal, and no other marks."""
    probed = numerals[:CELLS_PROBED]
    if not _all_match(probed, NUMBER[","]) or _all_match(probed, NUMBER["."]):
        return None
    if pc.any(pc.match_substring(numerals, ".")).as_py():
        return None
    return _parse(pc.replace_substring(numerals, ",", "."))


def _with_decimal_points(numerals: pa.ChunkedArray, marks: set[str], place: str) -> pa.ChunkedArray:
    row = pc.index(pc.match_substring_regex(numerals, "[.,]"), True).as_py()
    if row >= 0 and len(marks) != 1:
        raise InputError(
            f"{place}: cannot tell the decimal mark from the thousands separator in values such "
            f"as {numerals[row].as_py()!r} (row {row + 1}). Save the file with commas between "
            "cells, decimal points, and nothing between thousands."
        )
    mark = min(marks, default=".")
    ungrouped = pc.replace_substring_regex(numerals, GROUPING[mark], "")
    return pc.replace_substring(pc.replace_substring(ungrouped, mark, "."), "−", "-")


def _report_text_among_numbers(numerals: pa.ChunkedArray, place: str, needed: bool) -> None:
    """One slip of the hand must not turn a measurement into a category unnoticed."""
    probed = numerals.drop_null()[:CELLS_PROBED]
    numbers = probed.filter(pc.match_substring_regex(probed, ANY_NUMBER))
    if len(numbers) <= len(probed) / 2:
        return
    row = pc.index(pc.match_substring_regex(numerals, ANY_NUMBER), False).as_py()
    fault = f"{place}, row {row + 1}: {numerals[row].as_py()!r} is not a number"
    # Whole numbers with a few words among them can be real categories: 1, 2, 3, more.
    if needed and pc.any(pc.match_substring_regex(numbers, "[.,]")).as_py():
        raise InputError(f"{fault}, unlike most of the column. Correct it, or empty the cell.")
    logger.warning("%s, so the whole column is read as text.", fault)


def _without(cells: pa.ChunkedArray, markers: list[str]) -> pa.ChunkedArray:
    if (pc.min(pc.binary_length(cells)).as_py() or 0) > max(map(len, markers)):
        return cells
    marked = pc.is_in(cells, pa.array(markers))
    return pc.if_else(marked, None, cells) if pc.any(marked).as_py() else cells


def _all_match(cells: pa.ChunkedArray, pattern: str) -> bool:
    return all(
        pc.all(pc.match_substring_regex(part, pattern), min_count=0).as_py()
        for part in (cells[:CELLS_PROBED], cells)
    )


def _parse(numerals: pa.ChunkedArray) -> pa.ChunkedArray | None:
    numbers = _cast(numerals, pa.float64())
    # Floats go first because Arrow's integers also take codes such as 0x1F.
    whole = None if numbers is None else _cast(numerals, pa.int64())
    return numbers if whole is None else whole


def _cast(cells: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | None:
    try:
        cells[:CELLS_PROBED].cast(kind)
        return cells.cast(kind)
    except pa.ArrowInvalid:
        return None
