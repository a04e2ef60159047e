"""Read a table from a text file, a workbook or Parquet."""

import csv
import logging
from collections.abc import Iterable
from functools import reduce
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ncf.errors import InputError
from lightning_ncf.tables.cells import Cells, split_text, split_workbook
from lightning_ncf.tables.formulas import unescape
from lightning_ncf.tables.header import is_number, match_names
from lightning_ncf.tables.values import as_text, as_values

logger = logging.getLogger(__name__)

PARQUET_SUFFIXES = {".parquet", ".pq"}
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"}
TOTAL_LABELS = {"total", "totals", "grand total", "sum"}


def read_table(path: str | Path, columns: Iterable[str] = ()) -> pd.DataFrame:
    """Read a CSV, TSV, Excel or Parquet file, with its rows in order and numbered from 0.

    `columns` must be present, in any case and spacing, and come back under the given spelling, as
    numbers, booleans or text. The file's other columns stay the text that they are. Without
    `columns`, every column gets its type.
    """
    path, columns = Path(path), list(columns)
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if path.suffix.lower() in PARQUET_SUFFIXES:
        return _read_parquet(path, columns)
    split = split_workbook if path.suffix.lower() in WORKBOOK_SUFFIXES else split_text
    try:
        return _to_frame(split(path, columns), columns, path)
    except csv.Error as error:
        raise InputError(f"{path}: {error}. Look for a quotation mark that is left open.") from None


def _read_parquet(path: Path, columns: list[str]) -> pd.DataFrame:
    try:
        frame = pd.read_parquet(path)
    except (pa.ArrowException, OSError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path} is not readable as Parquet ({reason}). Save it again.") from None
    own_levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(own_levels).reset_index(drop=True)
    frame.columns = match_names([str(name) for name in frame.columns], columns, path)
    return frame


def _to_frame(cells: Cells, columns: list[str], path: Path) -> pd.DataFrame:
    header = unescape(pa.chunked_array([[name.strip() for name in cells.header]])).to_pylist()
    numbered = header == [str(place) for place in range(len(header))]
    if all(map(is_number, header)) and not numbered and not set(header) & set(columns):
        raise InputError(f"{path} starts with numbers, not a header. Add a line of column names.")

    trimmed = [_trim(column) for column in cells.columns]
    filled = [pc.cast(pc.binary_length(column), pa.bool_()) for column in trimmed]
    places = [p for p, name in enumerate(header) if name or pc.any(filled[p]).as_py()]
    names = match_names([header[p] or f"Unnamed: {p}" for p in places], columns, path)
    typed = set(columns or names)
    table = {
        name: (trimmed if name in typed else cells.columns)[place]
        for name, place in zip(names, places, strict=True)
    }

    used = reduce(pc.or_, filled)
    if empty_rows := len(used) - pc.sum(used, min_count=0).as_py():
        logger.warning("%s: rows with every cell empty are left out (%d).", path, empty_rows)
        table = {name: column.filter(used) for name, column in table.items()}
    last_labels = [label.strip().casefold() for label in table[names[0]][-1:].to_pylist()]
    if TOTAL_LABELS.intersection(last_labels):
        logger.warning("%s: the last row looks like a total, but is read as data.", path)
    to_type = {name: table[name] for name in names if name in typed}
    values = as_values(to_type, cells.delimiter, path, needed=bool(columns))
    values |= {name: as_text(table[name]) for name in names if name not in typed}
    return pd.DataFrame({name: values[name] for name in names})


def _trim(cells: pa.ChunkedArray) -> pa.ChunkedArray:
    # Trimming copies every cell, and most columns are printable ASCII with no space at all.
    contents = (np.frombuffer(chunk.buffers()[2] or b"", np.int8) for chunk in cells.chunks)
    plain = all((content > ord(" ")).all() for content in contents)
    return cells if plain else pc.utf8_trim_whitespace(cells)
