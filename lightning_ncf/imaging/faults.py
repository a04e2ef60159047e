"""One message for all the images that cannot be used."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

from lightning_ncf.errors import InputError

_MOST_SPELLED_OUT = 50


class BadImagesError(InputError):
    """Names each row whose image cannot be used."""


class Fault(NamedTuple):
    # The table or column that the row is in.
    place: str
    row: Any
    file: str | None
    problem: str


def refuse(faults: Sequence[Fault], fix: str) -> None:
    """Raise if there are faults. The first are spelled out, and the others' rows are listed."""
    if not faults:
        return
    lines = [f"{len(faults):,} image{'s' * (len(faults) > 1)} cannot be used. {fix}"]
    for place, group in groupby(faults, key=lambda fault: fault.place):
        found = list(group)
        lines.append(f"In {place}:")
        for _, row, file, problem in found[:_MOST_SPELLED_OUT]:
            name = "the image" if file is None else f"{file!r:.300}"
            lines.append(f"  Row {row!r}: {name} {problem}.")
        if others := [fault.row for fault in found[_MOST_SPELLED_OUT:]]:
            lines.append(f"  Also rows {_ranges(others)}.")
    raise BadImagesError("\n".join(lines))


def _ranges(rows: list[Any]) -> str:
    runs: list[list[Any]] = []
    for row in rows:
        if runs and isinstance(row, int) and runs[-1][-1] == row - 1:
            runs[-1][1:] = [row]
        else:
            runs.append([row])
    return ", ".join(" to ".join(map(repr, run)) for run in runs)
