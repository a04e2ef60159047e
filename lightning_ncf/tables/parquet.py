"""Read Parquet, where a small file can stand for more rows than any memory holds."""

from collections.abc import Sequence
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

from lightning_ncf.errors import InputError
from lightning_ncf.tables.header import check_width, match_names

MAX_VALUES = 1_000_000_000
MAX_UNPACKED_BYTES = 8_000_000_000


def read_parquet(path: Path, columns: Sequence[str]) -> pd.DataFrame:
    try:
        frame = _unpack(path).to_pandas()
    except (pa.ArrowException, OSError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(f"{path} is not readable as Parquet ({reason}). Save it again.") from None
    own_levels = [name for name in frame.index.names if name is not None and name not in frame]
    frame = frame.reset_index(own_levels).reset_index(drop=True)
    frame.columns = match_names([str(name) for name in frame.columns], columns, path)
    return frame


def _unpack(path: Path) -> pa.Table:
    metadata, schema = pq.read_metadata(path), pq.read_schema(path)
    check_width(metadata.num_columns, path)
    groups = [metadata.row_group(group) for group in range(metadata.num_row_groups)]
    chunks = (group.column(place) for group in groups for place in range(group.num_columns))
    values = sum(chunk.num_values for chunk in chunks)
    _check_size(values, sum(group.total_byte_size for group in groups), path)

    # A long text is stored once however often it stands, so it is measured before it is copied.
    kinds = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    texts = [field.name for field in schema if field.type in kinds]
    table = pq.ParquetFile(path, read_dictionary=texts).read()
    lengths = (
        pc.binary_length(chunk.dictionary).take(chunk.indices)
        for column in table.columns
        if pa.types.is_dictionary(column.type) and column.type.value_type in kinds
        for chunk in column.chunks
    )
    _check_size(values, sum(pc.sum(each, min_count=0).as_py() for each in lengths), path)
    return table.cast(schema)


def _check_size(values: int, size: int, path: Path) -> None:
    if values > MAX_VALUES or size > MAX_UNPACKED_BYTES:
        raise InputError(
            f"{path} unpacks to over {MAX_VALUES:,} values or {MAX_UNPACKED_BYTES:,} bytes. "
            "Keep the columns that you need, or a sample of the rows."
        )
