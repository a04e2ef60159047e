"""Split a text file or a workbook into a header and columns of text cells."""

import csv
import io
import logging
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa
import pyarrow.csv
from bs4 import UnicodeDammit
from python_calamine import CalamineError

from lightning_ncf.errors import InputError
from lightning_ncf.tables.header import (
    RECORDS_SEARCHED,
    Record,
    count_named,
    find_header,
    is_blank,
)

logger = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
CHARACTERS_SEARCHED = 1 << 20


class Cells(NamedTuple):
    header: Record
    columns: list[pa.ChunkedArray]
    delimiter: str | None = None


def split_text(path: Path, columns: Sequence[str]) -> Cells:
    text = UnicodeDammit(path.read_bytes(), user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text table. Save it as CSV (UTF-8), .xlsx or .parquet.")
    start = text[:CHARACTERS_SEARCHED]
    heads = {d: list(islice(_records(start, d), RECORDS_SEARCHED)) for d in DELIMITERS}
    delimiter = max(heads, key=lambda candidate: _plausibility(heads[candidate], columns))
    position = _header_position(heads[delimiter], columns, path)
    header = heads[delimiter][position]

    # Arrow is fast, but takes a quote after a space, or one that is never closed, for text.
    quotes = text.count('"')
    if not quotes or (quotes % 2 == 0 and not re.search(f'[{delimiter}] +"(?!")', text)):
        reader = csv.reader(io.StringIO(start, newline=""), delimiter=delimiter)
        list(islice(reader, position + 1))
        with suppress(pa.ArrowInvalid):
            body = _split_regular(text, delimiter, len(header), skipped_lines=reader.line_num)
            return Cells(header, body, delimiter)
    # Only a quote that is still open can swallow the added empty line.
    records = list(_records(text + "\n\n", delimiter))
    if records[-1]:
        raise InputError(f"{path}, line {len(records)}: a quotation mark is never closed. Add it.")
    return Cells(header, _transpose(records, position, path), delimiter)


def split_workbook(path: Path, columns: Sequence[str]) -> Cells:
    """Read the sheet that has the most of `columns`."""
    try:
        frames = pd.read_excel(
            path, sheet_name=None, header=None, dtype=str, na_filter=False, engine="calamine"
        )
    except CalamineError as error:
        raise InputError(f"{path} is not a readable workbook ({error}). Save it again.") from None
    sheets = {name: frame.to_numpy().tolist() for name, frame in frames.items() if frame.size}
    named = {
        name: count_named(records[find_header(records, columns)], columns)
        for name, records in sheets.items()
    }
    best = [name for name in sheets if named[name] == max(named.values())]
    if len(best) > 1:
        raise InputError(
            f"{path}: the table could be on any of the sheets {', '.join(map(repr, best))}. "
            "Save the one that you mean as a file of its own."
        )
    records = sheets[best[0]] if best else []
    position = _header_position(records, columns, path)
    return Cells(records[position], _transpose(records, position, path))


def _records(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=True)


def _plausibility(records: Sequence[Record], columns: Sequence[str]) -> tuple[float, ...]:
    """Rank a way to split the lines. `csv.Sniffer` is misled by titles and by decimal commas."""
    position = find_header(records, columns)
    table = [record for record in records[position:] if not is_blank(record)]
    if not table:
        return ()
    width = len(table[0])
    regular = sum(len(record) == width for record in table) / len(table)
    return count_named(table[0], columns), width > 1, regular, -position


def _header_position(records: Sequence[Record], columns: Sequence[str], path: Path) -> int:
    if all(map(is_blank, records)):
        raise InputError(f"{path} is empty. It needs a line of column names, then the rows.")
    position = find_header(records, columns)
    if not all(map(is_blank, records[:position])):
        logger.warning("%s: line %d is the header; the text above is left out.", path, position + 1)
    return position


def _split_regular(
    text: str, delimiter: str, width: int, skipped_lines: int
) -> list[pa.ChunkedArray]:
    names = [str(position) for position in range(width)]
    return pyarrow.csv.read_csv(
        pa.py_buffer(text.encode()),
        pyarrow.csv.ReadOptions(column_names=names, skip_rows=skipped_lines),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values='"' in text),
        pyarrow.csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    ).columns


def _transpose(records: Sequence[Record], position: int, path: Path) -> list[pa.ChunkedArray]:
    header = records[position]
    width = len(header)
    named_width = max(place for place, name in enumerate(header, 1) if name.strip())
    rows = []
    for line, record in enumerate(records[position + 1 :], position + 2):
        if len(record) != width:
            if is_blank(record):
                continue
            if len(record) < named_width or not is_blank(record[width:]):
                raise InputError(
                    f"{path}, line {line} has {len(record)} cells, but the header on line "
                    f"{position + 1} has {width}: {list(record[:8])}. Give each line a cell for "
                    "each column, and put quotes around a cell that holds the separator."
                )
            record = [*record, *[""] * width]
        rows.append(record)
    return [pa.chunked_array([[row[place] for row in rows]], pa.string()) for place in range(width)]
