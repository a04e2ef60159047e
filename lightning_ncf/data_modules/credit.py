"""Adult, German Credit and HELOC, read from the files as they are published."""

import logging
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd

from lightning_ncf.errors import InputError
from lightning_ncf.tables import read_table

log = logging.getLogger(__name__)

_ADULT_COLUMNS = (
    *("age", "workclass", "fnlwgt", "education", "education-num", "marital-status", "occupation"),
    *("relationship", "race", "sex", "capital-gain", "capital-loss", "hours-per-week"),
    *("native-country", "income"),
)
# The paper's coarser categories, each with the published ones that it takes in.
_ADULT_GROUPS = {
    "workclass": {
        "Government": "Federal-gov Local-gov State-gov",
        "Self-employed": "Self-emp-inc Self-emp-not-inc",
        "Other": "Without-pay Never-worked ?",
    },
    "education": {
        "School": "Preschool 1st-4th 5th-6th 7th-8th 9th 10th 11th 12th",
        "Assoc": "Assoc-acdm Assoc-voc",
    },
    "marital-status": {
        "Married": "Married-civ-spouse Married-AF-spouse Married-spouse-absent",
        "Single": "Never-married",
    },
    "occupation": {
        "White-Collar": "Adm-clerical Exec-managerial",
        "Blue-Collar": "Craft-repair Farming-fishing Handlers-cleaners Machine-op-inspct "
        "Transport-moving",
        "Service": "Other-service Priv-house-serv Protective-serv Tech-support",
        "Professional": "Prof-specialty",
        "Other": "Armed-Forces ?",
    },
    "race": {"Other": "Amer-Indian-Eskimo Asian-Pac-Islander"},
    "income": {">50K": ">50K.", "<=50K": "<=50K."},
}
# The columns in order. Column k's codes are Ak0, Ak1 and so on; "-" marks a code that is not used.
_GERMAN_CODES = {
    "checking": "-|overdrawn|under 200 DM|200 DM or more|no account",
    "duration": "",
    "history": "no credits|all paid here|paid so far|past delays|critical account",
    "purpose": "new car|used car|furniture|radio or television|appliances|repairs|education|"
    "vacation|retraining|business|other",
    "amount": "",
    "savings": "-|under 100 DM|100 to 500 DM|500 to 1000 DM|1000 DM or more|none known",
    "employed": "-|unemployed|under 1 year|1 to 4 years|4 to 7 years|7 years or more",
    "instalment_rate": "",
    "personal_status": "-|male, divorced|female, not single|male, single|male, married or widowed|"
    "female, single",
    "other_debtors": "-|nobody|co-applicant|guarantor",
    "residence_years": "",
    "property": "-|real estate|life insurance|car or other|none known",
    "age": "",
    "other_plans": "-|bank|stores|no plan",
    "housing": "-|rent|own|free",
    "credits": "",
    "job": "-|unskilled, non-resident|unskilled|skilled|highly qualified",
    "dependants": "",
    "telephone": "-|no|yes",
    "foreign_worker": "-|yes|no",
    "risk": "",
}
_HELOC_NO_RECORD = -9


class Published(NamedTuple):
    files: tuple[str, ...]
    read_file: Callable[[Path], pd.DataFrame]
    # For each column, the published values that go by another name here.
    renamed: dict[str, dict[Any, str]]

    def read(self, root: Path) -> pd.DataFrame:
        """All the files as one table. Rows are numbered from 0, and on through the files."""
        for name in self.files:
            if not (root / name).is_file():
                raise InputError(
                    f"{root / name} does not exist. Set data.root to the folder that holds "
                    f"{' and '.join(self.files)}."
                )
        parts = [self.read_file(root / name) for name in self.files]
        return self.tidy(pd.concat(parts, ignore_index=len(parts) > 1))

    def tidy(self, table: pd.DataFrame) -> pd.DataFrame:
        """Rows may come with the published values or with ours."""
        return table.replace({name: new for name, new in self.renamed.items() if name in table})


def _read_headless(path: Path, columns: tuple[str, ...], **options: Any) -> pd.DataFrame:
    try:
        table = pd.read_csv(path, header=None, **options)
    except ValueError as error:
        raise InputError(f"Cannot read {path} ({error}). Download it again.") from None
    if table.shape[1] != len(columns) or table.isna().any(axis=None):
        raise InputError(f"{path} must have {len(columns)} values a line. Download it again.")
    return table.set_axis(columns, axis="columns")


def _read_adult(path: Path) -> pd.DataFrame:
    table = _read_headless(path, _ADULT_COLUMNS, skipinitialspace=True, comment="|")
    return table[["age", "hours-per-week", "sex", *_ADULT_GROUPS]]


def _read_german(path: Path) -> pd.DataFrame:
    return _read_headless(path, tuple(_GERMAN_CODES), sep=" ")


def _read_heloc(path: Path) -> pd.DataFrame:
    table = read_table(path)
    blank = (table.select_dtypes("number") == _HELOC_NO_RECORD).all(axis="columns")
    log.info("%s: %d rows with no bureau record at all are left out.", path.name, blank.sum())
    return table[~blank]


PUBLISHED = {
    "adult": Published(
        ("adult.data", "adult.test"),
        _read_adult,
        {
            column: {old: new for new, olds in groups.items() for old in olds.split()}
            for column, groups in _ADULT_GROUPS.items()
        },
    ),
    "german": Published(
        ("german.data",),
        _read_german,
        {
            column: {f"A{k}{i}": word for i, word in enumerate(words.split("|")) if word != "-"}
            for k, (column, words) in enumerate(_GERMAN_CODES.items(), 1)
            if words
        },
    ),
    "heloc": Published(("heloc_dataset_v1.csv",), _read_heloc, {}),
}
