"""`ncf.info` and `ncf.export`: what a model file or a run folder holds, and a copy to share."""

import json
import math
from os import PathLike
from pathlib import Path
from typing import Any

from lightning_ncf.api.model import load
from lightning_ncf.checkpoint import MODEL_FILE, read_model, save_model
from lightning_ncf.config.data import PATH_KEYS
from lightning_ncf.config.schema import Config
from lightning_ncf.errors import InputError
from lightning_ncf.metrics.summary import scalars
from lightning_ncf.scm.variables import Variable
from lightning_ncf.training.history import History, last_job, latest_scalars
from lightning_ncf.training.run_folder import RunFolder
from lightning_ncf.training.run_record import RunRecord
from lightning_ncf.training.stages import planned_steps

_RECORD = Path("checkpoints", "run.yaml")


def info(model: str | PathLike[str]) -> dict[str, Any]:
    """Describe a model file, or a run folder whether finished or not, as plain data."""
    path = Path(model)
    is_run = (path / _RECORD).is_file()
    found = _of_unfinished(path) if is_run and not (path / MODEL_FILE).exists() else _of_model(path)
    if is_run and not found["steps"]:
        progress = RunFolder(path).progress()
        found["steps"] = {stage: steps for stage, (steps, _) in progress.items()}
        found["stages_left"] = [s for s in found["stages_left"] if not progress.get(s, (0, 0))[1]]
    metrics = path / "evaluation" / "metrics.json"
    if not found["figures"] and metrics.is_file():
        # Version 1 kept them beside the model.
        figures = scalars(json.loads(metrics.read_bytes()))
        found["figures"] = {f"test/{name}": value for name, value in figures.items()}
    found["figures"] = {n: v if math.isfinite(v) else None for n, v in found["figures"].items()}
    return found


def _of_model(path: Path) -> dict[str, Any]:
    file, model = read_model(path), load(path)
    return _of_config(model.config) | {
        "version": file.version,
        "written_by": file.written_by,
        "variables": {name: each.describe() for name, each in model.variables.items()},
        "mechanisms": {each.variable.name: each.describe() for each in model.scm.learned()},
        "image_shape": file.image_shape and list(file.image_shape),
        "white_level": file.white_level,
        "steps": file.steps,
        "stages_left": [],
        "figures": file.figures,
    }


def _of_unfinished(folder: Path) -> dict[str, Any]:
    config = RunRecord.read(folder / _RECORD).config
    entries = History(folder).read()
    about = last_job(entries).get("about", {})
    variables = [Variable.parse(each, str(folder)) for each in about.get("variables", ())]
    return _of_config(config) | {
        "version": None,
        "written_by": about.get("written_by", {}),
        "variables": {each.name: each.describe() for each in variables},
        "mechanisms": {},
        "image_shape": about.get("image_shape"),
        "white_level": about.get("white_level"),
        "steps": {},
        "stages_left": list(planned_steps(config)),
        "figures": latest_scalars(entries),
    }


def _of_config(config: Config) -> dict[str, Any]:
    paths = {key: path for key in PATH_KEYS if (path := getattr(config.data, key))}
    return {"config": config.without_paths(), "paths": paths}


def export(model: str | PathLike[str], out: str | PathLike[str]) -> None:
    """Copy a model in the newest format, without the paths of its data."""
    if Path(out).exists():
        raise InputError(f"{out} already exists. Choose another --out.")
    save_model(load(model), Path(out), with_paths=False)
