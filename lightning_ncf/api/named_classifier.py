"""The classifier that --classifier names. Only this flag can make `ncf explain` run your code."""

import pkgutil
import sys
from pathlib import Path
from typing import Any

import joblib
import numpy as np
import pandas as pd

from lightning_ncf.config.explain_run import ApplicantsConfig
from lightning_ncf.data_modules.applicants import is_wanted, outcome_key
from lightning_ncf.errors import InputError, listing
from lightning_ncf.training.classifier import load_classifier

_PICKLES = (".joblib", ".pkl", ".pickle")


def named_classifier(name: str) -> Any:
    """A saved perceptron or its folder, a pickle, FILE.py:NAME or MODULE:NAME."""
    path = Path(name)
    if path.suffix == ".py":
        raise InputError(f"Name the classifier in that file too: --classifier {name}:NAME.")
    if path.suffix not in _PICKLES and (path.exists() or ":" not in name):
        return load_classifier(path)
    try:
        return joblib.load(path) if path.suffix in _PICKLES else _imported(name)
    # Whatever the user's own code raises.
    except Exception as error:
        raise InputError(
            f"Cannot load --classifier {name}: {type(error).__name__}: {error}"
        ) from error


def _imported(name: str) -> Any:
    module, _, attribute = name.rpartition(":")
    folder = Path.cwd()
    if module.endswith(".py"):
        folder, module = Path(module).resolve(strict=True).parent, Path(module).stem
    sys.path.insert(0, str(folder))
    return pkgutil.resolve_name(f"{module}:{attribute}")


def for_wanted_outcome(classifier: Any, data: ApplicantsConfig) -> Any:
    """scikit-learn sorts its classes, so the wanted one need not be the second."""
    classes = np.asarray(getattr(classifier, "classes_", ())).tolist()
    wanted = [is_wanted(outcome, data) for outcome in classes]
    is_recoded = not any(wanted) and [outcome_key(outcome) for outcome in classes] == [0, 1]
    if not classes or is_recoded or wanted == [False, True]:
        return classifier
    if not any(wanted):
        raise InputError(
            f"The classifier's classes are {listing(classes)}. Set data.accepted to the one that "
            "people want."
        )

    def probability(table: pd.DataFrame) -> np.ndarray:
        # The sum of several classes can round to just over 1.
        return np.minimum(classifier.predict_proba(table)[:, wanted].sum(axis=1), 1)

    return probability
