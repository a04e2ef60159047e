"""A run's folder: which job may write to it, and what a longer run does with earlier results."""

import itertools
import logging
import shutil
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from lightning_ncf.checkpoint import MODEL_FILE
from lightning_ncf.config.loading import dump_config
from lightning_ncf.config.schema import Config
from lightning_ncf.errors import InputError
from lightning_ncf.files import remove_leftovers, replacing, writing
from lightning_ncf.training.locks import Locks
from lightning_ncf.training.run_record import RunRecord
from lightning_ncf.training.stage_files import StageFiles, is_whole, set_aside
from lightning_ncf.training.stages import NEEDS, STAGES, planned_steps, refused_changes

log = logging.getLogger(__name__)

# Each stage has a lock, and so has the model with its evaluation.
_MODEL = "model"
_PARTS = (*STAGES, _MODEL)


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / MODEL_FILE
        self.evaluation = path / "evaluation"
        self.report = self.evaluation / "report.html"
        self._config = path / "config.yaml"
        self._checkpoints = path / "checkpoints"
        self._record = self._checkpoints / "run.yaml"
        self.locks = Locks(self._checkpoints / "locks")

    def stage(self, name: str) -> StageFiles:
        return StageFiles(self._checkpoints, name)

    def done(self) -> list[str]:
        return [name for name in STAGES if self.stage(name).is_done]

    def progress(self) -> dict[str, tuple[int, bool]]:
        """For each stage with a checkpoint, its steps so far and whether it is done."""
        steps = {name: self.stage(name).steps() for name in STAGES}
        return {name: (count, self.stage(name).is_done) for name, count in steps.items() if count}

    def check(self, config: Config) -> RunRecord | None:
        """Refuse a folder that holds anything but this very run, or a shorter form of it."""
        if not self._record.is_file():
            is_foreign = self.path.is_file() or any(map(self._is_foreign, self.path.rglob("*")))
            # Another stage's job may have just begun the run.
            if is_foreign and not self._record.is_file():
                raise InputError(
                    f"{self.path} already exists and is not a run. Choose another --out."
                )
            return None
        stored = RunRecord.read(self._record)
        if changes := refused_changes(stored.config, config):
            raise InputError(
                f"{self.path} holds a run with another config: {'; '.join(changes[:8])}. "
                "Choose another --out, or repeat the first command to resume it."
            )
        return stored

    def _is_foreign(self, path: Path) -> bool:
        """Neither the demo's digits, nor what a job leaves before its record is written."""
        ours = path.is_relative_to(self.path / "data") or path.is_relative_to(self.locks.folder)
        return path.is_file() and not ours and path.suffix != ".partial"

    def _check_job(self, job: RunRecord) -> RunRecord | None:
        stored = self.check(job.config)
        if stored is not None and not stored.has_data_of(job):
            raise InputError(
                f"{self.path} holds a run whose data has since changed. Choose another --out."
            )
        return stored

    def is_finished(self, job: RunRecord) -> bool:
        """Only reads, so that it can be asked of a read-only folder."""
        stored = self._check_job(job)
        if stored is None or self._outgrown(stored.config, job.config):
            return False
        return self.report.is_file() and is_whole(self.model)

    def claim(self, job: RunRecord, stages: Collection[str]) -> None:
        """Lock the stages, or the whole run if none is named, and make them ready to train."""
        with self.locks.door():
            stored = self._check_job(job)
            outgrown = self._outgrown(stored.config, job.config) if stored else []
            wanted = set(stages or _PARTS)
            needed = wanted | {*outgrown, *([_MODEL] if outgrown else [])}
            busy = [name for name in _PARTS if not self.locks.take(name)]
            if taken := needed.intersection(busy):
                raise InputError(
                    f"Another job is writing to {self.path} ({', '.join(sorted(taken))}). Wait for "
                    "it to end, or choose another --out."
                )
            self._tidy(busy)
            self._check_order(stages, set(self.done()) - set(outgrown))
            if outgrown:
                self._archive(outgrown)
            for path in (self._record, self._config):
                remove_leftovers(path.parent, path.name)
            job.write(self._record)
            with replacing(self._config) as staged:
                staged.write_text(dump_config(job.config), encoding="utf-8")
            self.locks.release(keep=wanted)

    def _check_order(self, stages: Collection[str], done: set[str]) -> None:
        for stage in stages:
            for earlier in NEEDS.get(stage, ()):
                if earlier not in stages and earlier not in done:
                    raise InputError(f"Stage {stage!r} needs stage {earlier!r}. Train that first.")

    def claim_model(self, job: RunRecord) -> bool:
        """Whether it falls to this job to assemble and evaluate the model."""
        with self.locks.door():
            planned = planned_steps(job.config)
            is_current = planned == planned_steps(RunRecord.read(self._record).config)
            if not is_current or planned.keys() - self.done():
                return False
            return not self.is_finished(job) and self.locks.take(_MODEL)

    def _tidy(self, busy: list[str]) -> None:
        """Clear up after killed jobs, in the parts that no other job is writing to."""
        for name in STAGES:
            if name not in busy:
                self.stage(name).tidy()
        for folder in () if busy else (self.path / "wandb", *self.path.glob("logs/**/")):
            remove_leftovers(folder, "*")
        if _MODEL in busy:
            return
        remove_leftovers(self.path, MODEL_FILE)
        remove_leftovers(self.evaluation, "*")
        if self.model.exists() and not is_whole(self.model):
            set_aside(self.model, "It is made again from the stages' checkpoints.")

    def _outgrown(self, old: Config, new: Config) -> list[str]:
        """The stages that `new` trains for longer, after those that were built on them."""
        before, after = planned_steps(old), planned_steps(new)
        longer = [name for name, steps in after.items() if steps > before.get(name, 0)]
        attributes = self.stage("attributes")
        if attributes.is_done and (taken := attributes.steps() or 0) < before["attributes"]:
            # It stopped early, and would again unless trainer.max_steps now forbids that.
            goes_on = taken < (new.trainer.max_steps or 0)
            longer = ["attributes"] * goes_on + [name for name in longer if name != "attributes"]
        return [name for name in after if set(NEEDS.get(name, ())) & set(longer)] + longer

    def _archive(self, outgrown: list[str]) -> None:
        """Move aside what the longer run replaces. Cut short, this can simply be done again."""
        evaluations = [self.evaluation, *self.path.glob("evaluation-[0-9]*")]
        paths = [*evaluations, self.model]
        for name in dict.fromkeys(outgrown):
            files = self.stage(name)
            if set(NEEDS.get(name, ())) & set(outgrown):
                paths += files.points()
            elif files.is_done and not files.points():
                log.warning("Stage %s kept no optimiser state, so it starts from step 0.", name)
            paths.append(files.weights)
        if not (paths := [path for path in paths if path.exists()]):
            return
        folders = (self.path / "earlier" / str(number) for number in itertools.count(1))
        folder = next(each for each in folders if not each.exists())
        with writing(folder):
            (folder / self._checkpoints.name).mkdir(parents=True)
            with suppress(FileNotFoundError):
                shutil.copyfile(self._config, folder / self._config.name)
            for path in paths:
                path.rename(folder / path.relative_to(self.path))
        log.info("Training for longer. The results so far are now in %s.", folder)
