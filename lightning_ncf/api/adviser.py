"""A config's data and classifier, ready to advise any rows."""

import logging
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import pandas as pd
import torch

from lightning_ncf.api.advice import Advice
from lightning_ncf.api.explaining import explain
from lightning_ncf.api.named_classifier import for_wanted_outcome
from lightning_ncf.config.explain_run import ExplainConfig
from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.data_modules.applicants import Applicants
from lightning_ncf.errors import InputError
from lightning_ncf.recourse.classifiers import Classifier, as_classifier
from lightning_ncf.recourse.space import FeatureSpace
from lightning_ncf.training.classifier import Perceptron
from lightning_ncf.training.trainers import accelerator

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Adviser:
    """`model` is what `ncf.explain` takes as its classifier."""

    model: Any
    applicants: Applicants
    space: FeatureSpace
    settings: RecourseSettings

    @classmethod
    def of(cls, model: Any, applicants: Applicants, config: ExplainConfig) -> "Adviser":
        settings = config.recourse(features=applicants.features)
        space = FeatureSpace.of(applicants.train, settings)
        if not isinstance(model, Perceptron):
            return cls(for_wanted_outcome(model, config.data), applicants, space, settings)
        if model.space != space:
            log.info("The classifier learned from other data, so it is sampled with no gradient.")
            return cls(model, applicants, space, settings)
        settings = settings.model_copy(update={"module_input": "scaled", "module_output": "logit"})
        device = torch.device(accelerator(config.trainer.full()))
        return cls(model.network.to(device), applicants, space, settings)

    @cached_property
    def classifier(self) -> Classifier:
        like = self.applicants.train[self.space.names]
        return as_classifier(self.model, self.space, self.settings, like)

    def accepts(self, rows: pd.DataFrame) -> pd.Series:
        values = self.space.values(rows)
        try:
            probability = self.classifier.probability(values)
        except InputError:
            raise
        # Whatever the user's own code raises.
        except Exception as error:
            raise InputError(
                f"The classifier failed on a table of {self.space.names} ({type(error).__name__}: "
                f"{error}). List the columns that it takes in `features`."
            ) from error
        return pd.Series(probability.numpy() >= self.settings.threshold, rows.index)

    def rightly_rejected(self, rows: pd.DataFrame) -> pd.DataFrame:
        """The rejected rows, less those that the label says should have been accepted."""
        label = self.applicants.label
        rows = rows[~self.accepts(rows)]
        return rows if label is None else rows[~rows[label]].drop(columns=label)

    def advise(self, rows: pd.DataFrame, **changes: Any) -> Advice:
        return explain(
            self.model, rows, self.applicants.train, **self.settings.model_dump() | changes
        )
