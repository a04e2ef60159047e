"""The logger of every command. It appends to the history, which feeds CSV, TensorBoard and W&B."""

import hashlib
import io
import logging
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from PIL import Image
from pytorch_lightning.loggers import Logger
from pytorch_lightning.utilities import rank_zero_only

from lightning_ncf.config.tracking import LoggingConfig, WandbConfig
from lightning_ncf.errors import InputError
from lightning_ncf.files import replacing
from lightning_ncf.training.history import VERSION, Entry, History
from lightning_ncf.training.local_logs import CsvLog, TensorBoardLog
from lightning_ncf.training.wandb_process import wandb_process

log = logging.getLogger(__name__)

# W&B keeps no more lines of a table.
TABLE_LINES = 10_000
# A long history is flushed less often, so that flushes never take more than this share of the time.
_SECONDS_BETWEEN_FLUSHES, _MOST_FLUSHING = 30, 0.002


class Tracker(Logger):
    """A Lightning logger that also takes tables (DataFrames) and pictures (matplotlib figures, or
    uint8 [height, width, channels]). A file that it cannot write is reported, and stops nothing.
    """

    def __init__(self, folder: Path) -> None:
        self._folder, self._history = folder, History(folder)
        self._files: list[CsvLog | TensorBoardLog] = []
        self._next_flush, self._has_warned = time.monotonic() + _SECONDS_BETWEEN_FLUSHES, False

    @property
    def name(self) -> str:
        return "lightning-ncf"

    @property
    def version(self) -> str:
        return ""

    @property
    def save_dir(self) -> str:
        return str(self._folder)

    def open(self, settings: LoggingConfig, job: Entry) -> None:
        # A history of a newer version is refused here, before anything is added to it.
        History(self._folder).read()
        kinds = [CsvLog] * settings.csv + [TensorBoardLog] * settings.tensorboard
        self._files = [kind(self._history) for kind in kinds]
        with self._tolerant():
            self._history.append({"version": VERSION} | job)

    def flush(self) -> None:
        start = time.monotonic()
        with self._tolerant(), self._history.locked():
            entries = self._history.read()
            for file in self._files:
                with self._tolerant():
                    file.extend(entries)
        now = time.monotonic()
        self._next_flush = now + max(_SECONDS_BETWEEN_FLUSHES, (now - start) / _MOST_FLUSHING)

    def log_hyperparams(self, *args: Any, **options: Any) -> None:
        """The config is recorded when the job opens."""

    @rank_zero_only
    def log_metrics(self, metrics: Mapping[str, Any], step: int | None = None) -> None:
        with self._tolerant():
            entry: Entry = {"step": step, "time": time.time()}
            for name, value in metrics.items():
                kind, stored = self._stored(value)
                entry.setdefault(kind, {})[name] = stored
            self._history.append(entry)
        if time.monotonic() > self._next_flush:
            self.flush()

    @rank_zero_only
    def log_model(self, write: Callable[[Path], None]) -> None:
        """Offer W&B the file that `write` makes, as the run's model."""
        with self._tolerant():
            write(self._history.media_file("model.ckpt"))
            self._history.append({"model": "model.ckpt"})

    def _stored(self, value: Any) -> tuple[str, Any]:
        if isinstance(value, pd.DataFrame):
            table = value.reset_index(drop=not any(value.index.names)).head(TABLE_LINES)
            text = table.to_json(orient="split", index=False, double_precision=15)
            return "tables", self._keep(text.encode(), ".json")
        content = io.BytesIO()
        if isinstance(value, np.ndarray) and value.ndim == 3:
            Image.fromarray(value[..., 0] if value.shape[2] == 1 else value).save(content, "png")
        elif hasattr(value, "savefig"):
            value.savefig(content, format="png")
        else:
            return "scalars", float(value)
        return "images", self._keep(content.getvalue(), ".png")

    def _keep(self, content: bytes, suffix: str) -> str:
        name = hashlib.sha256(content).hexdigest()[:16] + suffix
        with replacing(self._history.media_file(name)) as staged:
            staged.write_bytes(content)
        return name

    @contextmanager
    def _tolerant(self) -> Iterator[None]:
        try:
            yield
        except (OSError, InputError) as error:
            if not self._has_warned:
                log.warning("The logs in %s will have gaps: %s", self._history.path.parent, error)
            self._has_warned = True


@contextmanager
def open_tracker(
    wandb: WandbConfig,
    files: LoggingConfig,
    folder: Path,
    job: str,
    config: dict[str, Any],
    about: dict[str, Any] | None = None,
) -> Iterator[Tracker]:
    """Log into `folder`, after whatever earlier jobs logged there. Only rank 0 writes.

    Args:
        config: Plain data for the dashboard, so without paths.
        about: Plain data that stays in the history, for `ncf info`.
    """
    tracker = Tracker(folder)
    if rank_zero_only.rank != 0:  # type: ignore[attr-defined]
        yield tracker
        return
    tracker.open(files, {"job": job, "config": config, "about": about or {}})
    with wandb_process(wandb, folder):
        try:
            yield tracker
        finally:
            tracker.flush()
