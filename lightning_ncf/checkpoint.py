"""The model file. It holds only tensors and plain data, so loading it never runs code."""

from pathlib import Path
from typing import Any, TypeVar

import torch

from lightning_ncf.config.loading import checked
from lightning_ncf.config.schema import merged
from lightning_ncf.errors import InputError
from lightning_ncf.files import replacing
from lightning_ncf.scm.deep import DeepSCM
from lightning_ncf.scm.variables import Variable

FORMAT, VERSION = "lightning-ncf model", 1
MODEL_FILE = "model.ckpt"

Model = TypeVar("Model", bound=DeepSCM)


def write_tensors(content: Any, path: Path) -> None:
    with replacing(path) as staged, staged.open("wb") as file:
        torch.save(content, file)


def read_tensors(path: Path) -> Any:
    try:
        return torch.load(path, map_location="cpu", weights_only=True)
    # A damaged file can raise nearly anything from the zip and pickle readers.
    except Exception as error:
        raise InputError(
            f"Cannot read {path}: it is cut short, damaged, or not a lightning-ncf checkpoint."
        ) from error


def save_model(model: DeepSCM, path: Path) -> None:
    content = {
        "format": FORMAT,
        "version": VERSION,
        "config": model.config.model_dump(mode="json"),
        "variables": [variable.model_dump() for variable in model.variables.values()],
        "image_shape": None if model.image is None else tuple(model.image.shape),
        "fitted_on": model.fitted_on,
        "state": model.state_dict(),
    }
    write_tensors(content, path)


def load_model(kind: type[Model], path: Path, overrides: dict[str, Any]) -> Model:
    content = read_tensors(model_file(path))
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(
            f"{path} is not a lightning-ncf model. Give a run folder or its {MODEL_FILE}."
        )
    if content.get("version") != VERSION:
        raise InputError(
            f"{path} has format version {content.get('version')}, and this release reads "
            f"version {VERSION}. Upgrade lightning-ncf."
        )
    try:
        config = checked(merged(content["config"], overrides), "the config")
        variables = [Variable.parse(each, str(path)) for each in content["variables"]]
        model = kind(config, {each.name: each for each in variables}, content["image_shape"])
        model.fitted_on = content["fitted_on"]
        model.load_state_dict(content["state"])
    except (KeyError, TypeError, RuntimeError) as error:
        raise InputError(f"{path} is damaged: its weights do not fit its own config.") from error
    return model.eval()


def model_file(path: Path) -> Path:
    if path.is_dir():
        if not (path / MODEL_FILE).is_file():
            raise InputError(f"{path} has no {MODEL_FILE}. Finish its training with `ncf train`.")
        return path / MODEL_FILE
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a run folder or its {MODEL_FILE}.")
    return path
