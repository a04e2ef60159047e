"""A run's folder: claiming it, and keeping each stage's progress in it."""

from pathlib import Path
from typing import Any

import yaml
from torch import nn

from lightning_ncf.checkpoint import MODEL_FILE, read_tensors, write_tensors
from lightning_ncf.config.loading import differences, dump_config
from lightning_ncf.config.schema import Config
from lightning_ncf.errors import InputError
from lightning_ncf.files import replacing

VERSION = 1
# These change how a run is carried out or reported, never what it learns.
_FREE_KEYS = ("wandb.", "evaluation.", "trainer.progress", "trainer.checkpoint_every", "data.mnist")


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.model = path / MODEL_FILE
        self.evaluation = path / "evaluation"
        self._config = path / "config.yaml"
        self._record = path / "checkpoints" / "run.yaml"

    def check(self, config: Config) -> None:
        """Refuse a folder that holds anything but this very run."""
        if not self._record.is_file():
            if self.path.is_file() or any(map(self._is_foreign, self.path.rglob("*"))):
                raise InputError(
                    f"{self.path} already exists and is not a run. Choose another --out."
                )
            return
        record = self._read_record()
        changed = [
            f"{key} was {old!r} and is now {new!r}"
            for key, (old, new) in differences(
                Config.parse(record["config"], str(self._record)).model_dump(mode="json"),
                config.model_dump(mode="json"),
            ).items()
            if not key.startswith(_FREE_KEYS)
        ]
        if changed:
            raise InputError(
                f"{self.path} holds a run with another config: {'; '.join(changed[:8])}. "
                "Choose another --out, or repeat the first command to resume it."
            )

    def _is_foreign(self, path: Path) -> bool:
        """Neither the demo's digits, nor a file that another rank is writing just now."""
        ours = path.is_relative_to(self.path / "data") or path.suffix == ".partial"
        return path.is_file() and not ours

    def check_rows(self, fingerprint: str) -> None:
        if self._record.is_file() and self._read_record()["rows"] != fingerprint:
            raise InputError(
                f"{self.path} holds a run whose data has since changed. Choose another --out."
            )

    def claim(self, config: Config, fingerprint: str) -> None:
        record = {"version": VERSION, "rows": fingerprint, "config": config.model_dump(mode="json")}
        for path, text in (
            (self._record, yaml.safe_dump(record)),
            (self._config, dump_config(config)),
        ):
            with replacing(path) as staged:
                staged.write_text(text, encoding="utf-8")

    def _read_record(self) -> dict[str, Any]:
        record = yaml.safe_load(self._record.read_bytes())
        if not isinstance(record, dict) or record.get("version") != VERSION:
            raise InputError(
                f"{self._record} is not a run record of version {VERSION}. Upgrade lightning-ncf."
            )
        return record

    def resume_point(self, stage: str) -> Path:
        return self._record.with_name(f"{stage}-resume.ckpt")

    def _weights(self, stage: str) -> Path:
        return self._record.with_name(f"{stage}.ckpt")

    def is_done(self, stage: str) -> bool:
        return self._weights(stage).is_file()

    def store(self, stage: str, network: nn.Module, steps: int) -> None:
        write_tensors({"steps": steps, "state": network.state_dict()}, self._weights(stage))
        self.resume_point(stage).unlink(missing_ok=True)

    def restore(self, stage: str, network: nn.Module) -> int:
        """Load a finished stage, and return how many steps it took."""
        content = read_tensors(self._weights(stage))
        network.load_state_dict(content["state"])
        return content["steps"]
