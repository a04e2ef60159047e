"""Read a config from a YAML file or a preset, and apply dotted overrides."""

import re
from collections.abc import Collection, Iterable
from importlib import resources
from pathlib import Path
from typing import Any

import yaml

from lightning_ncf.config.data import PATH_KEYS
from lightning_ncf.config.schema import Config, merged
from lightning_ncf.errors import InputError, listing
from lightning_ncf.graph import Graph, as_graph

_PRESETS = Path(str(resources.files("lightning_ncf"))) / "configs"
_MAX_BYTES = 1_000_000
_RUN_PATHS = ("graph", *(f"data.{key}" for key in PATH_KEYS))


def preset_names(command: str = "train") -> list[str]:
    """The presets of `ncf train`, or those of another command, which start with its name."""
    return sorted(path.stem for path in _PRESETS.glob("*.yaml") if _command_of(path) == command)


def load_config(source: str | Path, overrides: Iterable[str] = ()) -> Config:
    return checked(read_settings(source, overrides), f"the config {source}")


def read_settings(
    source: str | Path,
    overrides: Iterable[str] = (),
    paths: Collection[str] = _RUN_PATHS,
    command: str = "train",
) -> dict[str, Any]:
    """A file or preset with what it extends and the overrides laid over it, not yet validated.

    The dotted keys in `paths` become absolute: in a file they are relative to that file, and in
    presets and overrides, to the working folder.
    """
    return merged(_read(source, Path(), paths, command), parse_overrides(overrides, paths))


def checked(raw: Any, source: str) -> Config:
    """Validate a config and every name in it, and spell its graph out."""
    config = Config.parse(raw, source)
    graph = as_graph(config.graph)
    image = config.data.image_column
    if image is not None:
        graph.require([image], "data.image_column")
        if graph.descendants(image) or not graph.parents(image):
            raise InputError(f"The image {image!r} must have causes in the graph, and no effects.")
    attributes = graph.without(image)
    attributes.require(config.variables, "variables")
    attributes.require(
        [n for names in config.evaluation.change for n in names], "evaluation.change"
    )
    attributes.require(config.evaluation.weights, "evaluation.weights")
    return config.model_copy(update={"graph": spelled_out(graph)})


def spelled_out(graph: Graph) -> tuple[str | tuple[str, str], ...]:
    linked = {name for edge in graph.edges for name in edge}
    return (*graph.edges, *(name for name in graph.nodes if name not in linked))


def parse_overrides(
    overrides: Iterable[str], paths: Collection[str] = _RUN_PATHS
) -> dict[str, Any]:
    raw: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        parts = key.strip().split(".")
        if not equals or not all(parts):
            raise InputError(f"Cannot read the override {override!r}. Write it as key=value.")
        is_path = key.strip() in paths and key.strip() != "graph" and text not in ("", "null")
        value = text if is_path else _parse_yaml(text, f"the override {override!r}")
        for part in reversed(parts):
            value = {part: value}
        raw = merged(raw, value)
    return _with_absolute_paths(raw, Path(), paths)


def dump_config(config: Config) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def differences(old: Any, new: Any, key: str = "") -> dict[str, tuple[Any, Any]]:
    """The dotted keys at which two dumped configs differ."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if old == new else {key.removeprefix("."): (old, new)}
    found: dict[str, tuple[Any, Any]] = {}
    for name in old | new:
        found |= differences(old.get(name), new.get(name), f"{key}.{name}")
    return found


def _command_of(preset: Path) -> str:
    named = re.match(r"# ncf (\w+)", preset.read_text(encoding="utf-8"))
    return named[1] if named else "train"


def _read(
    source: str | Path, folder: Path, paths: Collection[str], command: str, depth: int = 0
) -> dict[str, Any]:
    path = folder / source
    is_preset = not path.is_file() and str(source) in preset_names(command)
    if is_preset:
        path = _PRESETS / f"{source}.yaml"
    if not path.is_file():
        raise InputError(
            f"{source} is neither a config file nor a preset. "
            f"The presets of `ncf {command}` are {listing(preset_names(command))}."
        )
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over {_MAX_BYTES:,} bytes, too large for a config.")
    raw = _parse_yaml(path.read_bytes(), str(path))
    if not isinstance(raw, dict):
        raise InputError(f"{path} must be a YAML mapping with keys such as `data` and `graph`.")
    raw = _with_absolute_paths(raw, Path() if is_preset else path.parent, paths)
    base = raw.pop("extends", None)
    if base is None:
        return raw
    if depth == 8:
        raise InputError(f"{path}: `extends` goes more than 8 files deep. Does it loop?")
    return merged(_read(str(base), path.parent, paths, command, depth + 1), raw)


def _parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"Cannot read {source} as YAML: {' '.join(str(error).split())}") from None


def _with_absolute_paths(raw: Any, folder: Path, paths: Collection[str], key: str = "") -> Any:
    if isinstance(raw, dict):
        prefix = f"{key}." if key else ""
        return {k: _with_absolute_paths(v, folder, paths, f"{prefix}{k}") for k, v in raw.items()}
    # A graph is either a file or its edges.
    if key in paths and isinstance(raw, str) and not (key == "graph" and "->" in raw):
        return str((folder / Path(raw).expanduser()).resolve())
    return raw
