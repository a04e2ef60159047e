"""Split a workbook's sheet into a header and columns of text cells."""

import re
import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from typing import IO, Any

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
        if zipfile.is_zipfile(path):
            _check_archive(path)
        with CalamineWorkbook.from_path(path) as book:
            best, most = dict[str, CalamineSheet](), 0
            for name in book.sheet_names:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                if head := _records(sheet, path, RECORDS_SEARCHED):
                    named = count_named(head[find_header(head, columns)], columns)
                    if named >= most:
                        best, most = (best if named == most else {}) | {name: sheet}, named
    except (CalamineError, zipfile.BadZipFile, zlib.error) as error:
        raise InputError(f"{path} is not a readable workbook ({error}). {_FIX}") from None
    if len(best) > 1:
        raise InputError(
            f"{path}: the table could be on any of the sheets {listing(best)}. "
            "Save the one that you mean as a file of its own."
        )
    records = _records(best.popitem()[1], path) if best else []
    position = header_position(records, columns, path)
    return Cells(records[position], transpose(records, position, path))


def _check_archive(path: Path) -> None:
    with zipfile.ZipFile(path) as archive:
        if sum(member.file_size for member in archive.infolist()) > MAX_UNPACKED_BYTES:
            raise InputError(f"{path} unpacks to over {MAX_UNPACKED_BYTES:,} bytes. {_FIX}")
        # Calamine makes room for every cell up to the last, and ends the process if it cannot.
        for name in archive.namelist():
            if name.startswith("xl/worksheets/"):
                with archive.open(name) as sheet:
                    _check_reach(*_reach(sheet), path)


def _reach(sheet: IO[bytes]) -> tuple[int, int]:
    """The last row and column with a value. A sheet's declared size counts mere formatting too."""
    height, last_letters, text = 0, b"", b""
    while block := sheet.read(1 << 22):
        text = text[-200:] + block
        if cells := re.findall(rb'<c r="([A-Z]{1,3})(\d{1,9})"[^<>/]*>', text):
            height = int(cells[-1][1])
            last_letters = max(last_letters, *{letters.rjust(3, b"@") for letters, _ in cells})
    return height, sum((letter - ord("@")) * 26**p for p, letter in enumerate(last_letters[::-1]))


def _check_reach(height: int, width: int, path: Path) -> None:
    if height * width > MAX_CELLS:
        raise InputError(
            f"{path}: a sheet reaches row {height:,} and column {width:,}; "
            f"the limit is {MAX_CELLS:,} cells. {_FIX}"
        )


def _records(sheet: CalamineSheet, path: Path, count: int | None = None) -> list[list[str]]:
    if sheet.end is None:
        return []
    _check_reach(sheet.end[0] + 1, sheet.end[1] + 1, path)
    rows = sheet.to_python(skip_empty_area=False, nrows=count, preserve_errors=True)
    return [[_as_text(cell) for cell in row] for row in rows]


def _as_text(cell: Any) -> str:
    if isinstance(cell, float):
        # A workbook stores whole numbers as floats too.
        return repr(cell).removesuffix(".0")
    return cell.value if isinstance(cell, CellError) else str(cell)
