"""Split a workbook's sheet into a header and columns of text cells."""

import zipfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineSheet, CalamineWorkbook, CellError

from lightning_ncf.errors import InputError, listing
from lightning_ncf.tables.cells import Cells, header_position, transpose
from lightning_ncf.tables.header import RECORDS_SEARCHED, count_named, find_header

MAX_UNPACKED_BYTES = 1_000_000_000
MAX_CELLS = 25_000_000
_FIX = "Save the table alone, as CSV or Parquet."


def split_workbook(path: Path, columns: Sequence[str]) -> Cells:
    """Read the sheet that has the most of `columns`."""
    try:
        _check_unpacked_size(path)
        with CalamineWorkbook.from_path(path) as book:
            best, most = dict[str, CalamineSheet](), 0
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                if head := _records(sheet, path, RECORDS_SEARCHED):
                    named = count_named(head[find_header(head, columns)], columns)
                    if named >= most:
                        best, most = (best if named == most else {}) | {name: sheet}, named
    except (CalamineError, zipfile.BadZipFile) as error:
        raise InputError(f"{path} is not a readable workbook ({error}). {_FIX}") from None
    if len(best) > 1:
        raise InputError(
            f"{path}: the table could be on any of the sheets {listing(best)}. "
            "Save the one that you mean as a file of its own."
        )
    records = _records(best.popitem()[1], path) if best else []
    position = header_position(records, columns, path)
    return Cells(records[position], transpose(records, position, path))


def _check_unpacked_size(path: Path) -> None:
    if zipfile.is_zipfile(path):
        with zipfile.ZipFile(path) as archive:
            if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
                raise InputError(f"{path} unpacks to over {MAX_UNPACKED_BYTES:,} bytes. {_FIX}")


def _records(sheet: CalamineSheet, path: Path, count: int | None = None) -> list[list[str]]:
    if sheet.end is None:
        return []
    height, width = (last + 1 for last in sheet.end)
    if height * width > MAX_CELLS:
        raise InputError(
            f"{path}: the sheet {sheet.name!r} reaches row {height:,} and column {width:,}; "
            f"the limit is {MAX_CELLS:,} cells. {_FIX}"
        )
    rows = sheet.to_python(skip_empty_area=False, nrows=count, preserve_errors=True)
    return [[_as_text(cell) for cell in row] for row in rows]


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        # A workbook stores whole numbers as floats too.
        return repr(cell).removesuffix(".0")
    return cell.value if isinstance(cell, CellError) else str(cell)
