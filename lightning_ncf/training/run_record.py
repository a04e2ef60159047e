"""What a run folder remembers of its config and data, to tell whether a job belongs to it."""

import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Self

import yaml

from lightning_ncf.config.schema import Config
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.errors import InputError, readable_version
from lightning_ncf.files import replacing

# Version 1 had no digest of the images, and a single point to resume a stage from.
VERSION = 2
_DIGESTED_IMAGES = 32


@dataclass(frozen=True)
class RunRecord:
    config: Config
    rows: str
    images: str | None = None

    @classmethod
    def of(cls, config: Config, fingerprint: str, train: Rows) -> Self:
        images = train[:_DIGESTED_IMAGES].to("cpu").images
        if images is None:
            return cls(config, fingerprint)
        return cls(config, fingerprint, hashlib.sha256(images.numpy().tobytes()).hexdigest()[:16])

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            raw = yaml.safe_load(path.read_bytes())
            readable_version(path, raw["version"], VERSION)
            return cls(Config.parse(raw["config"], str(path)), raw["rows"], raw.get("images"))
        except (yaml.YAMLError, TypeError, KeyError):
            raise InputError(f"{path} is damaged. Restore it, or choose another --out.") from None

    def write(self, path: Path) -> None:
        raw = {"version": VERSION, "rows": self.rows, "images": self.images}
        text = yaml.safe_dump(raw | {"config": self.config.model_dump(mode="json")})
        with replacing(path) as staged:
            staged.write_text(text, encoding="utf-8")

    def has_data_of(self, job: "RunRecord") -> bool:
        return self.rows == job.rows and self.images in (None, job.images)
