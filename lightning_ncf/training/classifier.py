"""The classifier of Raman et al. (2023): one hidden layer on the encoded features."""

import copy
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from pytorch_lightning.loggers import Logger
from torch import Tensor, nn

from lightning_ncf.checkpoint import read_bounded, write_tensors
from lightning_ncf.config.explain_run import ExplainConfig
from lightning_ncf.config.training import StageConfig
from lightning_ncf.data_modules.applicants import Applicants
from lightning_ncf.data_modules.rows import Rows, fingerprint
from lightning_ncf.errors import InputError, readable_version
from lightning_ncf.recourse.space import FeatureSpace
from lightning_ncf.scm.deep import seeded
from lightning_ncf.training.plan import Plan
from lightning_ncf.training.trainers import fit_plan

FORMAT, VERSION = "lightning-ncf classifier", 1
CLASSIFIER_FILE = "classifier.ckpt"
_PATIENCE = 6


@dataclass(frozen=True)
class Perceptron:
    """`network` maps the encoding of `space` to a logit. `fitted_on` marks its training rows."""

    space: FeatureSpace
    network: nn.Sequential
    fitted_on: str

    @property
    def feature_names_in_(self) -> list[str]:
        return self.space.names

    @torch.no_grad()
    def predict_proba(self, table: pd.DataFrame) -> np.ndarray:
        """[rows, 2]: the probabilities of rejection and of acceptance."""
        inputs = self.space.encode(self.space.values(table)).to(next(self.network.parameters()))
        accepted = self.network(inputs).double().sigmoid().cpu().numpy()
        return np.hstack([1 - accepted, accepted])

    def save(self, path: Path) -> None:
        content = {
            "format": FORMAT,
            "version": VERSION,
            "space": self.space.model_dump(),
            "fitted_on": self.fitted_on,
            "state": {name: weights.cpu() for name, weights in self.network.state_dict().items()},
        }
        write_tensors(content, path)


def load_classifier(path: str | Path) -> Perceptron:
    """Read the classifier that `ncf explain` trained, from its file or its folder."""
    path = Path(path) / CLASSIFIER_FILE if Path(path).is_dir() else Path(path)
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give the {CLASSIFIER_FILE} of `ncf explain`.")
    content = read_bounded(path)
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(
            f"{path} is not a classifier that `ncf explain` saved. For a causal model use --scm, "
            "and for a torch module of your own, --classifier FILE.py:NAME."
        )
    readable_version(path, content.get("version"), VERSION)
    try:
        space = FeatureSpace.parse(content["space"], str(path))
        network = _network(space, len(content["state"]["0.bias"]), seed=0)
        network.load_state_dict(content["state"])
        return Perceptron(space, network.eval(), content["fitted_on"])
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: its weights do not fit its features.") from error


def train_classifier(
    applicants: Applicants, space: FeatureSpace, config: ExplainConfig, logger: Logger | None = None
) -> Perceptron:
    train, validation = (
        _rows(table, space, str(applicants.label))
        for table in (applicants.train, applicants.validation)
    )
    network = _network(space, config.classifier.hidden, config.seed)
    stop_early = config.trainer.max_steps is None
    plan = ClassifierPlan(network, config.stages.classifier, config.seed, stop_early)
    fit_plan(plan, train, validation, config.trainer.full(), logger)
    if stop_early:
        network.load_state_dict(plan.best)
    return Perceptron(space, network.eval(), rows_mark(applicants.train, space))


def rows_mark(table: pd.DataFrame, space: FeatureSpace) -> str:
    return fingerprint(Rows(torch.arange(len(table)), space.by_name(space.values(table))))


class ClassifierPlan(Plan):
    """Stops when the validation loss has not fallen for a while; `best` holds its lowest point."""

    def __init__(self, network: nn.Module, stage: StageConfig, seed: int, stop_early: bool) -> None:
        super().__init__("classifier", stage, seed)
        self.network, self._stop_early = network, stop_early
        self.best: dict[str, Any] = {}
        self._lowest, self._waited = math.inf, 0

    def training_step(self, batch: Rows, batch_idx: int) -> Tensor:
        logits = self.network(batch.values["input"])
        loss = nn.functional.binary_cross_entropy_with_logits(logits, batch.values["label"])
        accuracy = ((logits >= 0) == batch.values["label"]).float().mean()
        self.record(loss=loss.detach(), accuracy=accuracy)
        return loss

    def validation_step(self, batch: Rows, batch_idx: int) -> None:
        loss = float(self.training_step(batch, batch_idx))
        self._waited += 1
        if loss < self._lowest or not self.best:
            self._lowest, self._waited = loss, 0
            self.best = copy.deepcopy(self.network.state_dict())
        if self._stop_early and self._waited == _PATIENCE:
            self.trainer.should_stop = True


def _network(space: FeatureSpace, hidden: int, seed: int) -> nn.Sequential:
    with seeded(seed, "classifier"):
        return nn.Sequential(nn.Linear(space.width, hidden), nn.ReLU(), nn.Linear(hidden, 1))


def _rows(table: pd.DataFrame, space: FeatureSpace, label: str) -> Rows:
    labels = torch.tensor(table[label].to_numpy(np.float32))[:, None]
    inputs = space.encode(space.values(table))
    return Rows(torch.arange(len(table)), {"input": inputs, "label": labels})
