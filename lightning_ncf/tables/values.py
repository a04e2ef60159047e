"""Turn columns of text cells into numbers, booleans or text."""

import logging
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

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
# $300, 45%, 12 kg or 1.5kg; not the codes 12A or 12.png.
WITH_UNIT = (
    r"^-?([$€£¥] ?-?\d[\d.,]*|[\d.,]*\d([ \x{a0}]?[%€$£°][CF]?|( |\.\d+)[a-zA-Zµ/²³]{1,6}))$"
)
# A look at the first cells rules out most types at no cost.
CELLS_PROBED = 100
# So few doses or sizes, such as 5 mg and 10 mg, can be real categories.
FEW_VALUES = 20


def plain_numbers(
    records: Sequence[Sequence[str]], places: Iterable[int]
) -> tuple[str, dict[int, pa.DataType]]:
    """From the first records, a decimal mark and the columns that Arrow can parse as it splits."""
    whole, fractional = {}, {mark: dict[int, pa.DataType]() for mark in NUMBER}
    for place in places:
        cells = {record[place].strip() for record in records}.difference(MISSING_NUMBERS)
        lines = "\n".join(cells) + "\n"
        if re.fullmatch(r"(-?\d+\n)+", lines):
            whole[place] = pa.int64()
            continue
        for mark, other in (".,", ",."):
            # At least one cell, unlike 1.234, must be no number under the other mark.
            if re.fullmatch(rf"(-?[\d{mark}]+([eE][+-]?\d+)?\n)+", lines) and any(
                not re.match(NUMBER[other], cell) for cell in cells
            ):
                fractional[mark][place] = pa.float64()
    mark = max(fractional, key=lambda mark: len(fractional[mark]))
    return mark, whole | fractional[mark]


def as_text(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    return _without(unescape(cells), [""])


def as_values(
    columns: Mapping[str, pa.ChunkedArray],
    delimiter: str | None,
    decimal_mark: str,
    path: Path,
    needed: bool,
) -> dict[str, pa.ChunkedArray]:
    """Give each column of text the type that all its cells have.

    `needed` says that the caller named these columns, so that a spoilt one is an error.
    """
    values, undecided = dict(columns), {}
    marks_in_use = {decimal_mark for cells in columns.values() if cells.type == pa.float64()}
    for name, cells in columns.items():
        if cells.type != pa.string():
            continue
        cells = pc.utf8_trim_whitespace(cells)
        # Missing markers matter only if the column may be numbers.
        numerals = _without(cells[:CELLS_PROBED], MISSING_NUMBERS)
        if _mostly(numerals, ANY_NUMBER) or _parse(numerals) is not None:
            numerals = _without(cells, MISSING_NUMBERS)
        numbers = _parse(numerals)
        if numerals.null_count == len(cells):
            text = as_text(cells)
            values[name] = text.cast(pa.float64()) if text.null_count == len(text) else text
        elif numbers is not None and numbers.type == pa.int64():
            values[name] = numbers
        elif numbers is not None or _all_match(numerals, ANY_NUMBER):
            marks = {"."} if numbers is not None or _all_match(numerals, NUMBER["."]) else set()
            marks |= {","} if _all_match(numerals, NUMBER[","]) else set()
            undecided[name] = numerals, marks, numbers
            if len(marks) == 1:
                marks_in_use |= marks
            # Only where semicolons are used is 1.234 as likely to be a thousand and more.
            elif numbers is not None and delimiter != ";":
                marks_in_use.add(".")
        elif _all_match(cells, "(?i)^(true|false|)$"):
            values[name] = _without(cells, [""]).cast(pa.bool_())
        else:
            _report_spoilt_numbers(numerals, f"{path}, column {name!r}", needed)
            values[name] = as_text(cells)

    for name, (numerals, marks, numbers) in undecided.items():
        settled = marks_in_use if len(marks) > 1 else marks
        if numbers is None or settled != {"."}:
            numbers = _parse(_with_decimal_points(numerals, settled, f"{path}, column {name!r}"))
        values[name] = as_text(columns[name]) if numbers is None else numbers
    return values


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


def _report_spoilt_numbers(numerals: pa.ChunkedArray, place: str, needed: bool) -> None:
    """A unit, or one slip of the hand, must not turn a measurement into a category unnoticed."""
    probed = numerals.drop_null()[:CELLS_PROBED]
    if needed and len(probed.unique()) > FEW_VALUES and _mostly(probed, WITH_UNIT):
        example = probed.filter(pc.match_substring_regex(probed, WITH_UNIT))[0].as_py()
        raise InputError(
            f"{place}: numbers such as {example!r} carry a unit. Leave only the numbers."
        )
    if not _mostly(probed, ANY_NUMBER):
        return
    numbers = probed.filter(pc.match_substring_regex(probed, ANY_NUMBER))
    row = pc.index(pc.match_substring_regex(numerals, ANY_NUMBER), False).as_py()
    fault = f"{place}, row {row + 1}: {numerals[row].as_py()!r:.80} is not a number"
    # Whole numbers with a few words among them can be real categories: 1, 2, 3, more.
    if needed and pc.any(pc.match_substring_regex(numbers, "[.,]")).as_py():
        raise InputError(f"{fault}, unlike most of the column. Correct it, or empty the cell.")
    logger.warning("%s, so the whole column is read as text.", fault)


def _without(cells: pa.ChunkedArray, markers: list[str]) -> pa.ChunkedArray:
    if (pc.min(pc.binary_length(cells)).as_py() or 0) > max(map(len, markers)):
        return cells
    marked = pc.is_in(cells, pa.array(markers))
    return pc.if_else(marked, None, cells) if pc.any(marked).as_py() else cells


def _mostly(cells: pa.ChunkedArray, pattern: str) -> bool:
    return (pc.mean(pc.match_substring_regex(cells, pattern)).as_py() or 0) > 0.5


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
