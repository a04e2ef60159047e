"""What model.ckpt holds, and how a model is built from any version of it."""

import platform
from collections.abc import Callable
from importlib import metadata
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, ValidationError

from lightning_ncf.checkpoint.bounds import Allowance, read_bounded
from lightning_ncf.checkpoint.tensors import write_tensors
from lightning_ncf.config.base import Section
from lightning_ncf.config.data import PATH_KEYS
from lightning_ncf.config.loading import checked
from lightning_ncf.config.schema import merged
from lightning_ncf.errors import InputError, readable_version
from lightning_ncf.scm.deep import DeepSCM
from lightning_ncf.scm.variables import Variable

FORMAT, VERSION = "lightning-ncf model", 2
MODEL_FILE = "model.ckpt"
_LIBRARIES = ("lightning-ncf", "torch", "pytorch-lightning")
# These belong to whoever trained the model: they are neither written nor obeyed.
_PERSONAL = {"wandb": {"entity": None, "name": None}, "data": {"cache": None}}

Model = TypeVar("Model", bound=DeepSCM)
Side = Annotated[int, Field(ge=1, le=8192)]


class ModelFile(Section):
    format: str
    # The version that the file was written in.
    version: int
    written_by: dict[str, str]
    config: dict[str, Any]
    variables: list[Variable]
    image_shape: tuple[Literal[1, 2, 3, 4], Side, Side] | None
    white_level: int = Field(ge=1, le=65535)
    fitted_on: str
    steps: dict[str, int]
    figures: dict[str, float]
    judge_errors: dict[str, Annotated[list[float], Field(min_length=2, max_length=2)]]
    state: dict[str, Any]


def _from_version_1(content: dict[str, Any]) -> dict[str, Any]:
    unknown: dict[str, Any] = {"written_by": {}, "steps": {}, "figures": {}, "judge_errors": {}}
    return content | unknown | {"white_level": 65535}


# Each takes the content of its version to that of the next.
_MIGRATIONS: dict[int, Callable[[dict[str, Any]], dict[str, Any]]] = {1: _from_version_1}


def describe_model(model: DeepSCM) -> dict[str, Any]:
    """What is known of a model even before it is trained, as plain data."""
    found = {name: next(metadata.distributions(name=name), None) for name in _LIBRARIES}  # type: ignore[call-overload]
    return {
        "written_by": {name: each.version for name, each in found.items() if each}
        | {"python": platform.python_version()},
        "variables": [variable.model_dump() for variable in model.variables.values()],
        "image_shape": None if model.image is None else tuple(model.image.shape),
        "white_level": model.white_level,
    }


def save_model(model: DeepSCM, path: Path, with_paths: bool = True) -> None:
    """Paths let `ncf evaluate` find the data. They are kept without the user's home folder."""
    config = merged(model.config.model_dump(mode="json"), _PERSONAL)
    for key in PATH_KEYS:
        stored = config["data"][key]
        config["data"][key] = _without_home(Path(stored)) if with_paths and stored else None
    content = {
        "format": FORMAT,
        "version": VERSION,
        **describe_model(model),
        "config": config,
        "fitted_on": model.fitted_on,
        "steps": {stage: int(steps) for stage, steps in model.steps.items()},
        "figures": {name: float(figure) for name, figure in model.figures.items()},
        "judge_errors": model.judge_errors,
        "state": model.state_dict(),
    }
    write_tensors(content, path)


def _without_home(path: Path) -> str:
    home = Path.home().resolve()
    return f"~/{path.relative_to(home).as_posix()}" if path.is_relative_to(home) else str(path)


def read_model(path: Path) -> ModelFile:
    """A model file of any version, in the form of the newest."""
    content = read_bounded(model_file(path))
    if not isinstance(content, dict) or content.get("format") != FORMAT:
        raise InputError(
            f"{path} is not a lightning-ncf model. Give a run folder or its {MODEL_FILE}."
        )
    for step in range(readable_version(path, content.get("version"), VERSION), VERSION):
        content = _MIGRATIONS[step](content)
    file = ModelFile.parse(content, f"{path}, which is damaged")
    # A graph given as text would be read from the file that it names.
    if not isinstance(file.config.get("graph"), list):
        raise InputError(f"{path} is damaged: its graph is not a list of edges.")
    config = merged(file.config, _PERSONAL)
    for key in PATH_KEYS:
        if str(stored := config["data"].get(key)).startswith("~/"):
            config["data"][key] = str(Path.home().resolve() / stored[2:])
    return file.model_copy(update={"config": config})


def load_model(kind: type[Model], path: Path, overrides: dict[str, Any]) -> Model:
    file = read_model(path)
    config = checked(merged(file.config, overrides), f"the config of {path}")
    try:
        with Allowance(model_file(path).stat().st_size):
            model = kind(config, {each.name: each for each in file.variables}, file.image_shape)
        model.load_state_dict(file.state)
    except (KeyError, TypeError, RuntimeError, MemoryError, ValidationError) as error:
        raise InputError(f"{path} is damaged: its weights do not fit its own config.") from error
    model.fitted_on, model.white_level = file.fitted_on, file.white_level
    model.steps, model.figures, model.judge_errors = file.steps, file.figures, file.judge_errors
    return model.eval()


def model_file(path: Path) -> Path:
    if path.is_dir():
        if not (path / MODEL_FILE).is_file():
            older = f", or use a model in {path / 'earlier'}" * (path / "earlier").is_dir()
            raise InputError(
                f"{path} has no {MODEL_FILE}. Finish its training with `ncf train`{older}."
            )
        return path / MODEL_FILE
    if not path.is_file():
        raise InputError(f"{path} does not exist. Give a run folder or its {MODEL_FILE}.")
    return path
