"""Read a config from a YAML file or a preset, and apply dotted overrides."""

import os
import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import Any

import yaml

from lightning_ncf.config.base import Section
from lightning_ncf.config.data import PATH_KEYS
from lightning_ncf.config.parsing import MAX_BYTES, MAX_DEPTH, parse_yaml
from lightning_ncf.config.schema import Config, merged
from lightning_ncf.errors import InputError, listing
from lightning_ncf.graph import Graph, as_graph

_PRESETS = Path(__file__).parents[1] / "configs"
_RUN_PATHS = ("graph", *(f"data.{key}" for key in PATH_KEYS))
# For a user's own images, in which an object may lie anywhere and move when a cause changes.
_ATTENTIVE = {"pooling": "attention", "patch": 4, "width": 32, "grain": 0.03}
_OWN_IMAGES: dict[str, Any] = {
    "image": {
        "sprites": 1,
        "embedding": 96,
        "harmonics": 1,
        "likelihood": "density",
        "min_scale": 12,
        "pixel_noise": "in_place",
    },
    "judge": _ATTENTIVE,
    "guide": _ATTENTIVE,
    "stages": {
        "image": {"batch_size": 32},
        "judge": {"batch_size": 32, "optimiser": "muon"},
        "guide": {"batch_size": 32, "optimiser": "muon"},
    },
}


def preset_names(command: str = "train") -> list[str]:
    """The presets of `ncf train`, or those of another command, which start with its name."""
    return sorted(path.stem for path in _PRESETS.glob("*.yaml") if _command_of(path) == command)


def load_config(source: str | Path, overrides: Iterable[str] = ()) -> Config:
    raw = read_settings(source, overrides)
    data = raw["data"] if isinstance(raw.get("data"), dict) else {}
    if "graph" not in raw and "label" in data:
        raise InputError(f"{source} has `data.label` and no `graph`. Give it to `ncf explain`.")
    if data.get("image_column") is not None and data.get("source", "table") == "table":
        raw = merged(_OWN_IMAGES, raw)
    return checked(raw, f"the config {source}")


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
    attributes.require(config.mechanisms.kinds, "mechanisms.kinds")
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
        source = f"the override {override!r:.200}"
        if not equals or not all(parts):
            raise InputError(f"Cannot read {source}. Write it as key=value.")
        if len(parts) > MAX_DEPTH or len(override) > MAX_BYTES:
            raise InputError(
                f"Cannot read {source}: the limits are {MAX_DEPTH} levels and {MAX_BYTES:,} "
                "characters. Shorten it."
            )
        is_path = key.strip() in paths and key.strip() != "graph" and text not in ("", "null")
        value = text if is_path else parse_yaml(text, source)
        for part in reversed(parts):
            value = {part: value}
        raw = merged(raw, value)
    return _with_absolute_paths(raw, Path(), paths)


def dump_config(config: Section) -> str:
    return yaml.safe_dump(config.model_dump(mode="json"), sort_keys=False, allow_unicode=True)


def differences(old: Any, new: Any, key: str = "") -> dict[str, tuple[Any, Any]]:
    """The dotted keys at which two dumped configs differ."""
    if not (isinstance(old, dict) and isinstance(new, dict)):
        return {} if old == new else {key.removeprefix("."): (old, new)}
    found: dict[str, tuple[Any, Any]] = {}
    for name in old | new:
        found |= differences(old.get(name), new.get(name), f"{key}.{name}")
    return found


def _preset(name: str, command: str) -> Path:
    path = {path.stem: path for path in _PRESETS.glob("*.yaml")}.get(name)
    if path is None:
        raise InputError(
            f"{name} is neither a config file nor a preset. "
            f"The presets of `ncf {command}` are {listing(preset_names(command))}."
        )
    if _command_of(path) != command:
        raise InputError(f"{name} is a preset for `ncf {_command_of(path)}`, not `ncf {command}`.")
    return path


def _command_of(preset: Path) -> str:
    named = re.match(r"# ncf (\w+)", preset.read_text(encoding="utf-8"))
    return named[1] if named else "train"


def _read(
    source: str | Path, folder: Path, paths: Collection[str], command: str, depth: int = 0
) -> dict[str, Any]:
    path = folder / source
    # Unlike Path's, this test also answers for a name that no file could have.
    is_preset = not os.path.isfile(path)  # noqa: PTH113
    if is_preset:
        path = _preset(str(source), command)
    if path.stat().st_size > MAX_BYTES:
        raise InputError(f"{path} is over {MAX_BYTES:,} bytes, too large for a config.")
    raw = parse_yaml(path.read_bytes(), str(path))
    if not isinstance(raw, dict):
        raise InputError(f"{path} must be a YAML mapping with keys such as `data` and `graph`.")
    raw = _with_absolute_paths(raw, Path() if is_preset else path.parent, paths)
    base = raw.pop("extends", None)
    if base is None:
        return raw
    if depth == 8:
        raise InputError(f"{path}: `extends` goes more than 8 files deep. Does it loop?")
    return merged(_read(str(base), path.parent, paths, command, depth + 1), raw)


def _with_absolute_paths(raw: Any, folder: Path, paths: Collection[str], key: str = "") -> Any:
    if isinstance(raw, dict):
        prefix = f"{key}." if key else ""
        return {k: _with_absolute_paths(v, folder, paths, f"{prefix}{k}") for k, v in raw.items()}
    # A graph is either a file or its edges.
    if key in paths and isinstance(raw, str) and not (key == "graph" and "->" in raw):
        try:
            return str((folder / Path(raw).expanduser()).resolve())
        except (OSError, RuntimeError, ValueError) as error:
            raise InputError(f"{key} is {raw!r:.200}, which is no usable path ({error}).") from None
    return raw
