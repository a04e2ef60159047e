"""The training plan of the attribute mechanisms."""

import copy
import math
from typing import Any

import pytorch_lightning as pl
import torch
from torch import Tensor, nn

from lightning_ncf.config.training import StageConfig
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.errors import InputError
from lightning_ncf.scm.attributes import AttributeSCM, take
from lightning_ncf.scm.learned import LearnedMechanism
from lightning_ncf.scm.variables import Values
from lightning_ncf.training.averaging import MovingAverage
from lightning_ncf.training.plan import Plan
from lightning_ncf.training.ranks import from_first_rank

_PATIENCE = 4
# An improvement smaller than this, in nats per row, does not keep training going.
_WORTHWHILE = 2e-4
_MOST_CLOSED_FORM_ROWS, _MOST_CLOSED_FORM_CELLS = 100_000, 10_000_000
_FEWEST_ROWS = 10


class AttributesPlan(Plan):
    """Trains all mechanisms side by side. Each stops on its own, at its best held-out loss.

    Call `prepare` before fitting and `finish` after.
    """

    def __init__(
        self, scm: AttributeSCM, stage: StageConfig, seed: int = 0, stop_early: bool = True
    ) -> None:
        super().__init__("attributes", stage, seed)
        self.scm, self._stop_early = scm, stop_early
        self._best: dict[str, dict[str, Any]] = {}
        self._has_gaps = True

    def parts(self) -> dict[str, nn.Module]:
        return {mechanism.variable.name: mechanism for mechanism in self._active()}

    def _active(self) -> list[LearnedMechanism]:
        mechanisms = self.scm.learned()
        if not self._stop_early:
            return mechanisms
        # Lightning needs something to train, even if every mechanism has a closed form.
        wanting = [each for each in mechanisms if each.needs_descent] or mechanisms[:1]
        return [
            mechanism
            for mechanism in wanting
            if self._best.get(mechanism.variable.name, {"waited": 0})["waited"]
            < (_PATIENCE if mechanism.needs_descent else 1)
        ]

    def prepare(self, train: Rows) -> None:
        self._has_gaps = len(train.complete()) < len(train)
        for mechanism in self.scm.learned():
            rows = _usable(mechanism, train)
            if len(rows[mechanism.variable.name]) < _FEWEST_ROWS:
                raise InputError(
                    f"Fewer than {_FEWEST_ROWS} training rows have values for "
                    f"{mechanism.variable.name!r} and all its parents. Fill in more cells."
                )
            mechanism.initialise(rows)

    def finish(self, train: Rows, validation: Rows) -> None:
        for mechanism in self.scm.learned():
            if self._stop_early and mechanism.variable.name in self._best:
                mechanism.load_state_dict(self._best[mechanism.variable.name]["state"])
            mechanism.settle(_usable(mechanism, train), _usable(mechanism, validation))

    def training_step(self, batch: Rows, batch_idx: int) -> Tensor:
        losses = []
        for mechanism in self._active():
            rows = mechanism.complete_rows(batch.values) if self._has_gaps else batch.values
            per_row = mechanism.loss(rows)
            losses.append(per_row.sum() / max(1, len(per_row)))
        loss = torch.stack(losses).sum()
        self.record(loss=loss.detach() / len(losses))
        return loss

    def callbacks(self, average: MovingAverage, validation: Rows) -> list[pl.Callback]:
        # Not Lightning's validation loop: that runs after the step is saved, and not on resuming.
        def review(trainer: pl.Trainer, _: Any, outputs: Any, batch: Any, batch_idx: int) -> None:
            every = min(self.stage.validate_every, trainer.max_steps)
            if self.ends_step(batch_idx) and trainer.global_step % every == 0:
                self._review(average.plan.scm, validation.to(self.device))

        return [pl.callbacks.LambdaCallback(on_train_batch_end=review)]

    @torch.no_grad()
    def _review(self, averaged: AttributeSCM, rows: Rows) -> None:
        """Keep each mechanism's best averaged weights, and count how long it has not improved."""
        active = self.parts()
        mechanisms = {m.variable.name: m for m in averaged.learned() if m.variable.name in active}
        losses = from_first_rank(
            lambda: [
                float(m.loss(m.complete_rows(rows.values)).mean()) for m in mechanisms.values()
            ]
        )
        for (name, mechanism), loss in zip(mechanisms.items(), losses, strict=True):
            best = self._best.setdefault(name, {"loss": math.inf, "waited": 0})
            best["waited"] = 0 if loss < best["loss"] - _WORTHWHILE else best["waited"] + 1
            if loss < best["loss"] or "state" not in best:
                best.update(loss=loss, state=copy.deepcopy(mechanism.state_dict()))
        mean = sum(best["loss"] for best in self._best.values()) / len(self._best)
        self.send(self.global_step, validation_loss=mean)
        self.trainer.should_stop = not self._active()

    def on_train_start(self) -> None:
        super().on_train_start()
        self.trainer.should_stop = not self._active()

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_save_checkpoint(checkpoint)
        checkpoint["best"] = self._best

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        super().on_load_checkpoint(checkpoint)
        self._best = checkpoint["best"]


def _usable(mechanism: LearnedMechanism, rows: Rows) -> Values:
    """Complete rows for a closed-form step: a random part of them, if there are very many."""
    values = mechanism.complete_rows(rows.values)
    count, width = len(values[mechanism.variable.name]), mechanism.variable.width
    most = min(_MOST_CLOSED_FORM_ROWS, _MOST_CLOSED_FORM_CELLS // (width + mechanism.feature_count))
    if count <= most:
        return values
    return take(values, torch.randperm(count, generator=torch.Generator().manual_seed(0))[:most])
