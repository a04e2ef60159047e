"""The training plans of the image mechanism and its predictors."""

from collections.abc import Callable

import torch
from torch import Tensor

from lightning_ncf.config.training import StageConfig
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.scm.deep import DeepSCM
from lightning_ncf.scm.images.fine_tuning import FineTuning
from lightning_ncf.scm.images.mechanism import ImageMechanism
from lightning_ncf.scm.images.predictor import Predictor
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Values
from lightning_ncf.training.plan import Plan


class ContextPlan(Plan):
    """A plan whose network takes images with their parents."""

    def __init__(self, name: str, model: DeepSCM) -> None:
        stage: StageConfig = getattr(model.config.stages, name)
        super().__init__(name, stage, model.config.seed)
        assert model.image is not None
        # A closure, so that the other networks are not part of this module or of its average.
        node = model.image
        self._context: Callable[[Values], Tensor] = lambda values: node.context(values)

    def inputs(self, batch: Rows) -> tuple[Tensor, Tensor]:
        assert batch.images is not None
        return batch.images, self._context(batch.values)


class ImagePlan(ContextPlan):
    """Maximises the ELBO."""

    def __init__(self, model: DeepSCM, mechanism: ImageMechanism, name: str = "image") -> None:
        super().__init__(name, model)
        self.mechanism = mechanism

    def training_step(self, batch: Rows, batch_idx: int) -> Tensor:
        terms = self.mechanism.loss(*self.inputs(batch))
        self.record(**{name: term.detach() for name, term in terms._asdict().items()})
        return terms.loss

    def validation_step(self, batch: Rows, batch_idx: int) -> None:
        self.record(**self.mechanism.loss(*self.inputs(batch))._asdict())


class PredictorPlan(ContextPlan):
    """Teaches the judge or the guide to read the parents from real images."""

    def __init__(self, model: DeepSCM, predictor: Predictor, name: str) -> None:
        super().__init__(name, model)
        self.predictor = predictor

    def training_step(self, batch: Rows, batch_idx: int) -> Tensor:
        loss = self.predictor.loss(*self.inputs(batch))
        self.record(loss=loss.detach())
        return loss

    def validation_step(self, batch: Rows, batch_idx: int) -> None:
        self.record(loss=self.predictor.miss(*self.inputs(batch)))


class FineTuningPlan(ImagePlan):
    """Makes counterfactuals obey the frozen guide, while the ELBO gets no worse."""

    def __init__(self, model: DeepSCM, calibration: Rows) -> None:
        assert model.image is not None and model.image.guide is not None
        super().__init__(model, model.image.mechanism, "fine_tuning")
        self.scm = model.scm.requires_grad_(False)
        self.guide = model.image.guide.requires_grad_(False)
        self.constraint = FineTuning(model.config.fine_tuning)
        self._causes = model.scm.graph.with_ancestors(p.name for p in model.image.parents)
        assert calibration.images is not None
        chunks = model.image.chunks(calibration.images)
        self.constraint.calibrate(
            self.mechanism, (self.inputs(calibration[c].to("cpu")) for c in chunks)
        )

    def training_step(self, batch: Rows, batch_idx: int) -> Tensor:
        with torch.no_grad():
            # One variable takes the value that it has in another row.
            name = self._causes[self.global_step % len(self._causes)]
            noise = self.scm.abduct(batch.values, RowRandom.of(batch.index, self.global_step))
            changed = self.scm.predict(batch.values, noise, {name: batch.values[name].roll(1)})
        terms = self.constraint(
            self.mechanism, self.guide, *self.inputs(batch), self._context(changed)
        )
        self.record(**{name: term.detach() for name, term in terms._asdict().items()})
        return terms.loss
