"""Read a config from a YAML file or a preset, and apply dotted overrides."""

from collections.abc import Iterable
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


def preset_names() -> list[str]:
    return sorted(path.stem for path in _PRESETS.glob("*.yaml"))


def load_config(source: str | Path, overrides: Iterable[str] = ()) -> Config:
    """Paths in a file are relative to that file; paths in overrides, to the working folder."""
    raw = merged(_read(source, Path()), parse_overrides(overrides))
    return checked(raw, f"the config {source}")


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


def parse_overrides(overrides: Iterable[str]) -> dict[str, Any]:
    raw: dict[str, Any] = {}
    for override in overrides:
        key, equals, text = override.partition("=")
        parts = key.strip().split(".")
        if not equals or not all(parts):
            raise InputError(f"Cannot read the override {override!r}. Write it as key=value.")
        is_path = parts[0] == "data" and parts[-1] in PATH_KEYS and text not in ("", "null")
        value = text if is_path else _parse_yaml(text, f"the override {override!r}")
        for part in reversed(parts):
            value = {part: value}
        raw = merged(raw, value)
    return _with_absolute_paths(raw, Path())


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


def _read(source: str | Path, folder: Path, depth: int = 0) -> dict[str, Any]:
    path = folder / source
    is_preset = not path.is_file() and str(source) in preset_names()
    if is_preset:
        path = _PRESETS / f"{source}.yaml"
    if not path.is_file():
        raise InputError(
            f"{source} is neither a config file nor a preset. "
            f"The presets are {listing(preset_names())}."
        )
    if path.stat().st_size > _MAX_BYTES:
        raise InputError(f"{path} is over {_MAX_BYTES:,} bytes, too large for a config.")
    raw = _parse_yaml(path.read_bytes(), str(path))
    if not isinstance(raw, dict):
        raise InputError(f"{path} must be a YAML mapping with keys such as `data` and `graph`.")
    raw = _with_absolute_paths(raw, Path() if is_preset else path.parent)
    base = raw.pop("extends", None)
    if base is None:
        return raw
    if depth == 8:
        raise InputError(f"{path}: `extends` goes more than 8 files deep. Does it loop?")
    return merged(_read(str(base), path.parent, depth + 1), raw)


def _parse_yaml(text: str | bytes, source: str) -> Any:
    try:
        return yaml.safe_load(text)
    except (yaml.YAMLError, RecursionError, ValueError) as error:
        raise InputError(f"Cannot read {source} as YAML: {' '.join(str(error).split())}") from None


def _with_absolute_paths(raw: dict[str, Any], folder: Path) -> dict[str, Any]:
    def absolute(path: str) -> str:
        return str((folder / Path(path).expanduser()).resolve())

    data, graph = raw.get("data"), raw.get("graph")
    if isinstance(data, dict):
        paths = {key: absolute(data[key]) for key in PATH_KEYS if isinstance(data.get(key), str)}
        raw = raw | {"data": data | paths}
    if isinstance(graph, str) and "->" not in graph:
        raw = raw | {"graph": absolute(graph)}
    return raw
