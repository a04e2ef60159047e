"""Write a table as CSV."""

import csv
from pathlib import Path

import pandas as pd
import pyarrow as pa

from lightning_ncf.files import replacing
from lightning_ncf.tables.formulas import escape


def write_csv(frame: pd.DataFrame, path: str | Path) -> None:
    """Write comma-separated UTF-8 without the index. The file appears whole or not at all."""
    path = Path(path)
    safe = frame.copy(deep=False)
    header = _escaped(frame.columns.to_flat_index().to_series())
    texts = [header]
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind not in "biufmM":
            texts.append(_escaped(frame.iloc[:, position]))
            safe.isetitem(position, texts[-1].array)
    # Older versions of Python leave a lone carriage return unquoted, which would split its row.
    quote_all = any(text.str.contains("\r", regex=False).any() for text in texts)
    with replacing(path) as staged:
        safe.to_csv(
            staged,
            index=False,
            header=header.tolist(),
            lineterminator="\n",
            quoting=csv.QUOTE_ALL if quote_all else csv.QUOTE_MINIMAL,
        )


def _escaped(values: pd.Series) -> pd.Series:
    cells = pa.array(values.astype("string[pyarrow]"))
    return pd.Series(pd.arrays.ArrowExtensionArray(escape(cells)))
