"""The past cases that a classifier learns from, and the rows that are to be explained."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from lightning_ncf.config.explain_run import ApplicantsConfig, ExplainConfig
from lightning_ncf.data_modules.credit import PUBLISHED
from lightning_ncf.data_modules.splits import Split, hold_out, novel_rows
from lightning_ncf.errors import InputError, listing, named
from lightning_ncf.scm.encoding import level_key, refuse_cells
from lightning_ncf.scm.inference import are_codes
from lightning_ncf.tables import read_table
from lightning_ncf.tables.header import match_names

log = logging.getLogger(__name__)

_WORDS = {"yes": 1.0, "no": 0.0}


@dataclass(frozen=True)
class Applicants:
    """Rows are labelled by their number in the file, from 1. The label column is boolean."""

    train: pd.DataFrame
    validation: pd.DataFrame
    test: pd.DataFrame
    features: tuple[str, ...]
    label: str | None


def load_applicants(config: ExplainConfig, features: Sequence[str] | None = None) -> Applicants:
    """`features` are those that the classifier asks for, if it says."""
    data, features = config.data, config.features or features
    labels = [data.label] if data.label else []
    needed = [*labels, *(features or ()), *group_columns(config), *data.ignore]
    if data.source == "table":
        path = Path(str(data.table))
        table = read_table(path)
    else:
        path = Path(str(data.root))
        table = named(PUBLISHED, data.source, "data.source").read(path)
    table.columns = match_names(list(table.columns), list(dict.fromkeys(needed)), path)
    table = _labelled(table.set_axis(table.index + 1), data, path)
    features = tuple(features or _features(table.drop(columns=[*labels, *data.ignore]), config))
    if data.test_table is None:
        table, test = _split(table, features, data.test_share, data.seed)
    else:
        test = read_rows(Path(data.test_table), config, [*features, *labels])
        test = _labelled(test, data, Path(data.test_table))
    train, validation = _split(table, features, data.validation_share, data.seed)
    if data.label and train[data.label].nunique() < 2:
        raise InputError(
            f"{path}: the training rows must have both accepted and rejected cases in "
            f"{data.label!r}. Check data.accepted."
        )
    return Applicants(train, validation, test, features, data.label)


def read_rows(path: Path, config: ExplainConfig, columns: Sequence[str]) -> pd.DataFrame:
    rows = read_table(path, dict.fromkeys([*columns, *group_columns(config), *config.audit.by]))
    if config.data.source in PUBLISHED:
        rows = PUBLISHED[config.data.source].tidy(rows)
    return rows.set_axis(rows.index + 1)


def refuse_new_gaps(rows: pd.DataFrame, applicants: Applicants) -> None:
    """A network that never saw a gap in a column would take one for its lowest value."""
    for name in applicants.features:
        if applicants.train[name].notna().all():
            problem = "is empty, and the classifier learned from no such row. Fill it in."
            refuse_cells(rows[name], rows[name].isna().to_numpy(), problem)


def group_columns(config: ExplainConfig) -> tuple[str, ...]:
    return config.groups if isinstance(config.groups, tuple) else ()


def is_wanted(outcome: Any, data: ApplicantsConfig) -> bool:
    return outcome_key(outcome) in map(outcome_key, data.accepted or [True])


def outcome_key(outcome: Any) -> float | str:
    return _WORDS.get(str(outcome).strip().lower(), level_key(outcome))


def _labelled(table: pd.DataFrame, data: ApplicantsConfig, path: Path) -> pd.DataFrame:
    if data.label is None:
        return table
    outcomes = table[data.label]
    seen = outcomes.dropna().unique().tolist()
    keys = {outcome_key(outcome) for outcome in seen}
    if data.accepted is None and not keys <= {0, 1}:
        raise InputError(
            f"{path}: the label {data.label!r} has the values {listing(seen, 8)}. Set "
            "data.accepted to the one that people want."
        )
    for wanted in data.accepted or ():
        if outcome_key(wanted) not in keys:
            raise InputError(
                f"{path}: data.accepted is {wanted!r}, but the label {data.label!r} has only the "
                f"values {listing(seen, 8)}."
            )
    if unknown := int(outcomes.isna().sum()):
        log.warning("%s: rows with an empty %r are left out (%d).", path, data.label, unknown)
    accepted = outcomes.isin([outcome for outcome in seen if is_wanted(outcome, data)])
    return table.assign(**{data.label: accepted})[outcomes.notna()]


def _features(table: pd.DataFrame, config: ExplainConfig) -> list[str]:
    """Every column but the identifiers, since nobody can be advised to change theirs."""
    ids = [name for name in table if name not in config.variables and _is_id(table[name])]
    if ids:
        log.info(
            "Not features, because they look like identifiers: %s. To use one, declare it in "
            "`variables`.",
            listing(ids),
        )
    if len(ids) == len(table.columns):
        raise InputError("The table has no column to learn from. Name some in `features`.")
    return [name for name in table if name not in ids]


def _is_id(column: pd.Series) -> bool:
    if str(column.name).lower().replace(" ", "_").rpartition("_")[2] == "id":
        return column.nunique() > len(column) / 2
    if column.dtype.kind in "iu":
        is_run = column.max() - column.min() < 1.1 * len(column)
        return column.is_unique and (is_run or column.is_monotonic_increasing)
    return (
        column.dtype.kind == "O" and column.nunique() > 0.9 * len(column) and not _numbers(column)
    )


def _numbers(column: pd.Series) -> bool:
    """A column of numbers that a slip of the hand turned into text is refused, not dropped."""
    return bool(pd.to_numeric(column, errors="coerce").notna().mean() > 0.5)


def _split(
    table: pd.DataFrame, features: Sequence[str], share: float, seed: int
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """A row stays in training if it has a category, fraction or gap that no other row there has."""
    kept, held = (part.table for part in hold_out(Split(table), share, seed))
    is_new = novel_rows(kept, held, features, [n for n in features if are_codes(kept[n])])
    for name in features:
        is_new |= held[name].isna() & kept[name].notna().all()
    if is_new.all():
        raise InputError(
            "Every held-out row has a category that no other row has. List columns of names or "
            "dates in data.ignore."
        )
    return table.drop(held.index[~is_new]), held[~is_new]
