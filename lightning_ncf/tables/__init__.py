"""Read tables as people save them, and write CSV files that are safe to open in a spreadsheet."""

from lightning_ncf.tables.faults import CellError, rows_of
from lightning_ncf.tables.reading import read_table
from lightning_ncf.tables.writing import write_csv

__all__ = ["CellError", "read_table", "rows_of", "write_csv"]
