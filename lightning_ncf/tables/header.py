"""Find a table's header, and match its names to those that the caller needs."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path

from lightning_ncf.errors import InputError, listing

Record = Sequence[str]
RECORDS_SEARCHED = 100
MAX_COLUMNS = 20_000


def find_header(records: Sequence[Record], columns: Sequence[str]) -> int:
    """Return the header's position among the records, below any title."""
    records = records[:RECORDS_SEARCHED]
    filled = [position for position, record in enumerate(records) if not is_blank(record)]
    if not filled:
        return 0
    counts = {}
    for position in filled:
        counts[position] = count_named(records[position], columns)
        if counts[position] == len(columns):
            break
    if any(counts.values()):
        return max(counts, key=counts.__getitem__)
    # A title fills only its first cell, and what follows it holds names, not numbers.
    below_title = next((p for p in filled if not is_blank(records[p][1:])), filled[0])
    return filled[0] if any(map(is_number, records[below_title])) else below_title


def check_width(width: int, path: Path) -> None:
    if width > MAX_COLUMNS:
        raise InputError(f"{path} has over {MAX_COLUMNS:,} columns. Keep those that you need.")


def count_named(record: Record, columns: Sequence[str]) -> int:
    return len(set(map(_key, record)) & set(map(_key, columns)))


def named_places(record: Record, columns: Sequence[str]) -> list[int]:
    """Where `columns` stand in a header; with no `columns`, everywhere."""
    keys = set(map(_key, columns))
    return [place for place, name in enumerate(record) if not keys or _key(name) in keys]


def is_blank(record: Record) -> bool:
    return not "".join(record).strip()


def is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*", cell) is not None


def match_names(names: Sequence[str], columns: Sequence[str], path: Path) -> list[str]:
    """Return `names`, with those that stand for one of `columns` respelled as in `columns`."""
    for name, count in Counter(names).items():
        if count > 1:
            raise InputError(f"{path} has more than one column named {name!r}. Rename or drop one.")
    matched, missing = list(names), []
    for column in dict.fromkeys(columns):
        # An exact spelling wins, so that `x` and `X` can be different variables.
        if column in names:
            continue
        alike = [name for name in matched if _key(name) == _key(column) and name not in columns]
        if len(alike) > 1:
            raise InputError(f"{path}: {listing(alike)} could each be {column!r}. Rename one.")
        if alike:
            matched[matched.index(alike[0])] = column
        else:
            missing.append(column)
    if missing:
        raise InputError(
            f"{path} has no column {listing(missing)}. Its columns are {listing(names, most=50)}. "
            "Add what is missing, or correct the names in its header."
        )
    return matched


@lru_cache(MAX_COLUMNS)
def _key(name: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name)).casefold()
