"""Callbacks that answer queries about each test batch, judge the answers and log the figures."""

from collections.abc import Sequence
from typing import Any, ClassVar

import pandas as pd
import pytorch_lightning as pl
import torch

from lightning_ncf.callbacks.evaluator import Evaluator, planned_changes
from lightning_ncf.callbacks.logs import log_results
from lightning_ncf.config.evaluation import EvaluationConfig
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.errors import InputError
from lightning_ncf.metrics import judges as builtin
from lightning_ncf.metrics.results import Results
from lightning_ncf.metrics.summary import QUERY_KEYS, summarise
from lightning_ncf.scm.deep import DeepSCM

WATCHED_ROWS = 256
_READERS = (builtin.PredictorError, builtin.Features)


class Evaluation(pl.Callback):
    """Effectiveness, composition, reversibility and realism, from one abduction of each image.

    Test batches must be `Rows`, as `CausalDataModule` serves them. Afterwards `results` holds the
    result table and its figures. Given `watch`, it also evaluates those rows every `every`
    training steps.

    Args:
        judges: Further judges, such as ones that know the data's truth.
        judged_by: Another model, whose judge network reads the images in place of this one's.
        settings: Keys of the config's `evaluation` section, over the model's own.
    """

    image_judges: ClassVar[tuple[type[builtin.ImageJudge], ...]] = (
        builtin.PredictorError,
        builtin.CompositionError,
        builtin.ReversalError,
        builtin.Features,
    )

    def __init__(
        self,
        model: DeepSCM,
        judges: Sequence[builtin.Judge] = (),
        watch: Rows | None = None,
        seed: int | None = None,
        judged_by: DeepSCM | None = None,
        **settings: Any,
    ) -> None:
        self.model, self._judges, self._watch = model, list(judges), watch
        self.settings = EvaluationConfig.parse(model.config.evaluation.model_dump() | settings)
        planned_changes(model, self.settings)
        self._seed = model.config.seed if seed is None else seed
        self._judged_by = model if judged_by is None else judged_by
        self._step_before = 0
        self._frames: list[pd.DataFrame] = []
        self.results: Results | None = None

    def _evaluator(self, rows: Rows, device: torch.device) -> Evaluator:
        # Weights that move in Lightning's inference mode are useless to autograd ever after.
        with torch.inference_mode(False):
            node, reader = self.model.to(device).image, self._judged_by.to(device).image
        judges: list[builtin.Judge] = []
        if rows.images is not None and node is not None and reader is not None:
            judges = [kind(reader if kind in _READERS else node) for kind in self.image_judges]
        return Evaluator(self.model, self.settings, judges + self._judges, rows, self._seed)

    def on_test_start(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        rows = getattr(trainer.test_dataloaders, "dataset", None)
        if not isinstance(rows, Rows):
            raise InputError(
                "Test with CausalDataModule(test=Rows.of(model.variables, table, images))."
            )
        self._evaluate, self._frames = self._evaluator(rows, pl_module.device), []
        self._test = rows.complete()

    def on_test_batch_end(
        self, trainer: pl.Trainer, pl_module: pl.LightningModule, outputs: Any, batch: Rows, *_: Any
    ) -> None:
        if len(rows := self._share_of(batch)):
            self._frames.append(self._evaluate(rows))

    def _share_of(self, batch: Rows) -> Rows:
        """A network rounds differently for each number of images, which can flip a grey level.
        So images go in fixed chunks of the test set, each with the batch that has its first row."""
        if self.model.image is None or batch.images is None:
            return batch.complete()
        places = torch.arange(len(self._test))
        size = self.model.image.chunks(batch.index)[0].stop
        leaders = self._test.index.cpu()[places - places % size]
        return self._test[torch.isin(leaders, batch.index.cpu())].to(batch.index.device)

    def on_test_epoch_end(self, trainer: pl.Trainer, pl_module: pl.LightningModule) -> None:
        frames, self._frames = self._frames, []
        if trainer.world_size > 1:
            gathered: list[Any] = [None] * trainer.world_size
            torch.distributed.all_gather_object(gathered, frames)
            frames = [frame for part in gathered for frame in part]
        if not frames:
            raise InputError("No test row has a value for every variable.")
        self.results = _collect(frames, self._evaluate)
        log_results(trainer.loggers, self.model, self.results, "test", trainer.global_step)

    def on_train_batch_start(self, trainer: pl.Trainer, *_: Any) -> None:
        self._step_before = trainer.global_step

    def on_train_batch_end(self, trainer: pl.Trainer, *_: Any) -> None:
        # A batch takes no step while gradients accumulate, and several with several optimisers.
        every, step = self.settings.every, trainer.global_step
        if every and step // every > self._step_before // every and trainer.is_global_zero:
            self.watch(trainer, step)

    def watch(self, trainer: pl.Trainer, step: int) -> None:
        if self._watch is None or not len(rows := self._watch.complete()[:WATCHED_ROWS]):
            return
        rows = rows.to(trainer.lightning_module.device)
        evaluate = self._evaluator(rows, trainer.lightning_module.device)
        results = _collect([evaluate(rows)], evaluate)
        log_results(trainer.loggers, self.model, results, "validation", step)


def _collect(frames: list[pd.DataFrame], evaluator: Evaluator) -> Results:
    keys = [*QUERY_KEYS, "method"]
    rows = pd.concat(frames, ignore_index=True).drop_duplicates([*keys, "index"])
    # Queries stay in the order they were asked, whatever the batches and ranks.
    rows["query"] = rows.groupby(QUERY_KEYS, sort=False, dropna=False).ngroup()
    rows = (
        rows.sort_values(["query", "method", "index"]).drop(columns="query").reset_index(drop=True)
    )
    images = rows.pop("image").dropna().to_dict()
    metrics = summarise(rows, evaluator.changes)
    return Results(rows.drop(columns="features", errors="ignore"), metrics, images)


class Effectiveness(Evaluation):
    """Do the images take the change, as the judge reads them?"""

    image_judges = (builtin.PredictorError,)


class Composition(Evaluation):
    """Does a null change, made once and ten times, return the image?"""

    image_judges = (builtin.CompositionError,)


class Reversibility(Evaluation):
    """Does changing back return the image?"""

    image_judges = (builtin.ReversalError,)


class Realism(Evaluation):
    """How far are the images' features from those of real ones?"""

    image_judges = (builtin.Features,)
