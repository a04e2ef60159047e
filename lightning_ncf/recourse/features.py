"""A classifier's feature: a variable, with the scale of its cost and its codes for no value."""

import math
from collections.abc import Mapping

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.config.variables import LEVELLED_TYPES, Declaration, Level
from lightning_ncf.errors import InputError, listing
from lightning_ncf.scm.encoding import as_numbers, encode_column, level_key
from lightning_ncf.scm.inference import are_codes, infer_variables
from lightning_ncf.scm.variables import Variable

# Advice is never finer than about this share of a feature's spread.
_FINEST = 1e-3


class Feature(Variable):
    """Ordinal features are levelled, like categories, and also have an order."""

    mad: float = 1.0
    decimals: int = 0
    missing: tuple[float, ...] = ()
    has_gaps: bool = False

    @property
    def low(self) -> float:
        return self.observed[0]

    @property
    def high(self) -> float:
        return self.observed[1]

    @property
    def is_ordered(self) -> bool:
        return self.type != "categorical"

    def position(self, level: Level, role: str) -> int:
        keys = [level_key(each) for each in self.levels]
        if level_key(level) not in keys:
            known = f"Its levels are {listing(self.levels)}" if keys else "It is a number"
            raise InputError(f"{level!r} in {role} is not a level of {self.name!r}. {known}.")
        return keys.index(level_key(level))

    def values(self, column: pd.Series) -> Tensor:
        if not self.missing:
            return encode_column(self, column)
        numbers = torch.from_numpy(as_numbers(column))
        is_code = np.isin(numbers, self.missing)
        return numbers.where(torch.from_numpy(is_code), encode_column(self, column.mask(is_code)))


def infer_feature(name: str, column: pd.Series, settings: RecourseSettings) -> Feature:
    declared = settings.variables.get(name)
    codes = _missing_codes(name, column, settings)
    is_code = column.isin(codes)
    known = column[~is_code].dropna()
    if known.empty:
        raise InputError(f"Column {name!r} has no values in the training rows. Leave it out.")
    if declared is None and is_code.any() and known.nunique() == 2:
        # Two levels would leave the codes no place.
        declared = Declaration(type="continuous")
    elif declared is None and not is_code.any() and are_codes(known):
        # Nothing between them exists, so it must not be advised.
        declared = Declaration(type="ordinal")
    variable = _variable(name, known, declared)
    if variable.levels:
        observed = (0, len(variable.levels) - 1)
        return Feature(**variable.model_dump(exclude={"observed"}), observed=observed)
    numbers = as_numbers(known)
    mad = _spread(numbers)
    return Feature(
        **variable.model_dump(),
        mad=mad,
        decimals=0 if variable.type == "whole" else _decimals(numbers, mad),
        missing=codes,
        has_gaps=len(known) < len(column),
    )


def _missing_codes(name: str, column: pd.Series, settings: RecourseSettings) -> tuple[float, ...]:
    declared = settings.variables.get(name)
    is_number = column.dtype.kind in "iuf" and not (declared and declared.type in LEVELLED_TYPES)
    if not isinstance(settings.missing, Mapping):
        return settings.missing if is_number else ()
    if name in settings.missing and not is_number:
        raise InputError(f"`missing` is for numbers. List the levels of {name!r} in `forbidden`.")
    return settings.missing.get(name, ())


def _variable(name: str, known: pd.Series, declared: Declaration | None) -> Variable:
    if known.nunique() > 1:
        declarations = {name: declared} if declared else {}
        return infer_variables(known.to_frame(name), [name], declarations)[name]
    # A constant column teaches a mechanism nothing, but a classifier may still take it.
    only = known.tolist()[0]
    if declared and declared.levels:
        return Variable(name=name, type=declared.type, levels=declared.levels)
    if known.dtype.kind not in "iuf":
        return Variable(name=name, type="categorical", levels=(only,))
    is_float = known.dtype.kind == "f"
    return Variable(name=name, type="continuous" if is_float else "whole", observed=(only, only))


def _spread(numbers: np.ndarray) -> float:
    """The median absolute deviation; where most rows agree, that of the others."""
    deviations = np.abs(numbers - np.median(numbers))
    if not deviations.any():
        return 1.0
    return float(np.median(deviations) or np.median(deviations[deviations > 0]))


def _decimals(numbers: np.ndarray, mad: float) -> int:
    """As many as the data are written with."""
    most = max(0, -math.floor(math.log10(mad * _FINEST)))
    fits = (k for k in range(most) if np.allclose(numbers.round(k), numbers, rtol=1e-7, atol=0))
    return next(fits, most) if np.ptp(numbers) else most
