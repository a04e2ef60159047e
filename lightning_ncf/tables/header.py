"""Find a table's header, and match its names to those that the caller needs."""

import re
import unicodedata
from collections.abc import Sequence
from pathlib import Path

from lightning_ncf.errors import InputError

Record = Sequence[str]
RECORDS_SEARCHED = 100


def find_header(records: Sequence[Record], columns: Sequence[str]) -> int:
    """Return the header's position among the records, below any title."""
    records = records[:RECORDS_SEARCHED]
    filled = [position for position, record in enumerate(records) if not is_blank(record)]
    if not filled:
        return 0
    named = max(filled, key=lambda position: count_named(records[position], columns))
    if count_named(records[named], columns):
        return named
    # A title fills only its first cell, and what follows it holds names, not numbers.
    below_title = next((p for p in filled if not is_blank(records[p][1:])), filled[0])
    return filled[0] if any(map(is_number, records[below_title])) else below_title


def count_named(record: Record, columns: Sequence[str]) -> int:
    return len(set(map(_key, record)) & set(map(_key, columns)))


def is_blank(record: Record) -> bool:
    return not "".join(record).strip()


def is_number(cell: str) -> bool:
    return re.fullmatch(r"\s*[+-]?[.,]?\d[\d.,]*([eE][+-]?\d+)?\s*", cell) is not None


def match_names(names: Sequence[str], columns: Sequence[str], path: Path) -> list[str]:
    """Return `names`, with those that stand for one of `columns` respelled as in `columns`."""
    for name in names:
        if names.count(name) > 1:
            raise InputError(f"{path} has more than one column named {name!r}. Rename or drop one.")
    matched, missing = list(names), []
    for column in dict.fromkeys(columns):
        # An exact spelling wins, so that `x` and `X` can be different variables.
        if column in names:
            continue
        alike = [name for name in matched if _key(name) == _key(column) and name not in columns]
        if len(alike) > 1:
            raise InputError(f"{path}: {_listed(alike)} could each be {column!r}. Rename one.")
        if alike:
            matched[matched.index(alike[0])] = column
        else:
            missing.append(column)
    if missing:
        raise InputError(
            f"{path} has no column {_listed(missing)}. Its columns are {_listed(names)}. "
            "Add what is missing, or correct the names in its header."
        )
    return matched


def _key(name: str) -> str:
    return re.sub(r"[\s_]", "", unicodedata.normalize("NFKC", name)).casefold()


def _listed(names: Sequence[str]) -> str:
    return ", ".join(map(repr, names))
