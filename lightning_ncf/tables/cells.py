"""Split a text file into a header and columns of cells."""

import csv
import logging
import mmap
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from lightning_ncf.errors import InputError
from lightning_ncf.tables.header import (
    RECORDS_SEARCHED,
    Record,
    check_width,
    count_named,
    find_header,
    is_blank,
    named_places,
)
from lightning_ncf.tables.values import MISSING_NUMBERS, plain_numbers

logger = logging.getLogger(__name__)

DELIMITERS = ",;\t|"
BYTES_SEARCHED = 1 << 20

Content = bytes | mmap.mmap


class Cells(NamedTuple):
    header: Record
    # Text, or numbers where they could be read in only one way.
    columns: list[pa.ChunkedArray]
    delimiter: str | None = None
    # Of the columns that are numbers already.
    decimal_mark: str = "."


def split_text(path: Path, columns: Sequence[str]) -> Cells:
    content = _as_utf8(path)
    start = content[:BYTES_SEARCHED].decode(errors="ignore")
    heads = {d: _head(start, d) for d in DELIMITERS}
    delimiter = max(heads, key=lambda candidate: _plausibility(heads[candidate], columns))
    position = header_position(heads[delimiter], columns, path)
    header, *probed = heads[delimiter][position:]

    if _has_plain_quotes(content, delimiter):
        reader = csv.reader(_lines(start), delimiter=delimiter)
        list(islice(reader, position + 1))
        split = partial(_split_regular, content, delimiter, len(header), reader.line_num)
        # The last record may be cut short.
        whole = [record for record in probed[:-1] if len(record) == len(header)]
        mark, types = plain_numbers(whole, named_places(header, columns))
        with suppress(pa.ArrowInvalid):
            body = split(mark, types)
            # Only as text does a row of NA differ from an empty one.
            if not types or empty_rows(body) is None:
                return Cells(header, body, delimiter, mark)
        with suppress(pa.ArrowInvalid):
            return Cells(header, split(mark, {}), delimiter)
    # Only a quote that is still open can swallow the added empty line.
    records = list(_records(str(content, "utf-8") + "\n\n", delimiter))
    if records[-1]:
        raise InputError(f"{path}, line {len(records)}: a quotation mark is never closed. Add it.")
    return Cells(header, transpose(records, position, path), delimiter)


def empty_rows(columns: Sequence[pa.ChunkedArray]) -> pa.ChunkedArray | None:
    """Marks the rows with nothing in any cell, if there are such rows."""
    empty = True
    for cells in sorted(columns, key=lambda cells: (cells.type == pa.string(), cells.null_count)):
        is_text = cells.type == pa.string()
        blank = pc.equal(pc.utf8_trim_whitespace(cells), "") if is_text else cells.is_null()
        empty = blank if empty is True else pc.and_(empty, blank)
        if not pc.any(empty).as_py():
            return None
    return empty


def _as_utf8(path: Path) -> Content:
    # Mapping saves a copy. An empty file or a pipe has no size, and cannot be mapped.
    with path.open("rb") as file:
        size = path.stat().st_size
        content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if size else file.read()
    # ASCII is UTF-8 already.
    if np.frombuffer(content, np.int8).min(initial=1) > 0:
        return content
    from bs4 import UnicodeDammit

    text = UnicodeDammit(content[:], user_encodings=["utf-8", "cp1252"]).unicode_markup
    if text is None or "\0" in text:
        raise InputError(f"{path} is not a text table. Save it as CSV (UTF-8), .xlsx or .parquet.")
    return text.encode(errors="replace")


def _has_plain_quotes(content: Content, delimiter: str) -> bool:
    """Arrow is fast, but takes a quote after a space, or one that is never closed, for text."""
    if content.find(b'"') < 0:
        return True
    codes = np.frombuffer(content, np.uint8)
    quotes = np.flatnonzero(codes == ord('"'))
    spaced = (codes[quotes - 1] == ord(" ")).any()
    after_space = spaced and re.search(f'[{delimiter}] +"(?!")'.encode(), content)
    return len(quotes) % 2 == 0 and not after_space


def _lines(text: str) -> Iterator[str]:
    """Unlike `io.StringIO`, this copies only the lines that are read."""
    return (line[0] for line in re.finditer(r"[^\r\n]*+(?:\r\n?|\n)|[^\r\n]+", text))


def _head(text: str, delimiter: str) -> list[list[str]]:
    """The first records. Under a wrong delimiter, a wide line is one overlong cell."""
    records: list[list[str]] = []
    with suppress(csv.Error):
        records.extend(islice(_records(text, delimiter), RECORDS_SEARCHED))
    return records or [[text[:100]]]


def _records(text: str, delimiter: str) -> Iterator[list[str]]:
    return csv.reader(_lines(text), delimiter=delimiter, skipinitialspace=True)


def _plausibility(records: Sequence[Record], columns: Sequence[str]) -> tuple[float, ...]:
    """Rank a way to split the lines. `csv.Sniffer` is misled by titles and by decimal commas."""
    position = find_header(records, columns)
    table = [record for record in records[position:] if not is_blank(record)]
    if not table:
        return ()
    width = len(table[0])
    regular = sum(len(record) == width for record in table) / len(table)
    return count_named(table[0], columns), width > 1, regular, -position


def header_position(records: Sequence[Record], columns: Sequence[str], path: Path) -> int:
    if all(map(is_blank, records)):
        raise InputError(f"{path} is empty. It needs a line of column names, then the rows.")
    position = find_header(records, columns)
    check_width(len(records[position]), path)
    if not all(map(is_blank, records[:position])):
        logger.warning("%s: line %d is the header; the text above is left out.", path, position + 1)
    return position


def _split_regular(
    content: Content,
    delimiter: str,
    width: int,
    skipped_lines: int,
    mark: str,
    types: dict[int, pa.DataType],
) -> list[pa.ChunkedArray]:
    kinds = {str(place): types.get(place, pa.string()) for place in range(width)}
    # Each column has a piece in each block, so a wide table needs long blocks.
    block_size = max(BYTES_SEARCHED, 4096 * width)
    return pyarrow.csv.read_csv(
        pa.py_buffer(content),
        pyarrow.csv.ReadOptions(
            column_names=list(kinds), skip_rows=skipped_lines, block_size=block_size
        ),
        pyarrow.csv.ParseOptions(delimiter=delimiter, newlines_in_values=content.find(b'"') >= 0),
        pyarrow.csv.ConvertOptions(
            column_types=kinds, null_values=MISSING_NUMBERS, decimal_point=mark, check_utf8=False
        ),
    ).columns


def transpose(records: Sequence[Record], position: int, path: Path) -> list[pa.ChunkedArray]:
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
                    f"{position + 1} has {width}: {list(record[:8])!r:.200}. Give each line a "
                    "cell for each column, and put quotes around a cell that holds the separator."
                )
            record = [*record, *[""] * width]
        rows.append(record)
    return [pa.chunked_array([[row[place] for row in rows]], pa.string()) for place in range(width)]
