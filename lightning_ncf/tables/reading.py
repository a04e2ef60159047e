"""Read a table from a text file, a workbook or Parquet."""

import csv
import logging
from collections.abc import Iterable
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from lightning_ncf.errors import InputError
from lightning_ncf.tables.cells import Cells, empty_rows, split_text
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
    path, columns = Path(path), list(dict.fromkeys(columns))
    try:
        path.open("rb").close()
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if path.suffix.lower() in PARQUET_SUFFIXES:
        from lightning_ncf.tables.parquet import read_parquet

        return read_parquet(path, columns)
    if path.suffix.lower() in WORKBOOK_SUFFIXES:
        from lightning_ncf.tables.workbooks import split_workbook

        return _to_frame(split_workbook(path, columns), columns, path)
    try:
        return _to_frame(split_text(path, columns), columns, path)
    except csv.Error as error:
        raise InputError(f"{path}: {error}. Look for a quotation mark that is left open.") from None


def _to_frame(cells: Cells, columns: list[str], path: Path) -> pd.DataFrame:
    header = unescape(pa.chunked_array([[name.strip() for name in cells.header]])).to_pylist()
    numbered = header == [str(place) for place in range(len(header))]
    if all(map(is_number, header)) and not numbered and not set(header) & set(columns):
        raise InputError(f"{path} starts with numbers, not a header. Add a line of column names.")

    places = [p for p, name in enumerate(header) if name or _holds_anything(cells.columns[p])]
    names = match_names([header[p] or f"Unnamed: {p}" for p in places], columns, path)
    table = {name: cells.columns[place] for name, place in zip(names, places, strict=True)}
    if (empty := empty_rows(cells.columns)) is not None:
        count = pc.sum(empty).as_py()
        logger.warning("%s: rows with every cell empty are left out (%d).", path, count)
        table = {name: column.filter(pc.invert(empty)) for name, column in table.items()}

    to_type = {name: table[name] for name in columns or names}
    values = as_values(to_type, cells.delimiter, cells.decimal_mark, path, needed=bool(columns))
    frame = pa.table(
        {name: values[name] if name in values else as_text(table[name]) for name in names}
    ).to_pandas()
    for name, column in values.items():
        if column.type == pa.bool_() and column.null_count:
            frame[name] = frame[name].astype("boolean")
    _check_for_total(frame, path)
    return frame


def _holds_anything(cells: pa.ChunkedArray) -> bool:
    empty = empty_rows([cells])
    return len(cells) > (0 if empty is None else pc.sum(empty).as_py())


def _check_for_total(frame: pd.DataFrame, path: Path) -> None:
    if len(frame) < 2 or str(frame.iat[-1, 0]).strip(" :").casefold() not in TOTAL_LABELS:
        return
    numbers = frame.select_dtypes("number")
    last, sums = numbers.iloc[-1], numbers.iloc[:-1].sum()
    if len(frame) > 2 and (np.isclose(last, sums, rtol=1e-3) & (last > numbers[:-1].max())).any():
        raise InputError(f"{path}: the last row is the total of the others. Delete it.")
    logger.warning("%s: the last row looks like a total, but is read as data.", path)
