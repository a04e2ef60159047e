"""What `ncf info` prints."""

import re
from typing import Any

from lightning_ncf.graph import as_graph

# The rest are for --json.
_DETAIL = re.compile(
    r"validation/.*/|test/.*/(direct|backtracked|infeasible|all|rows)/|\w+/(steps|learning_rate)$"
)
_UNKNOWN = "not recorded"


def info_text(found: dict[str, Any]) -> str:
    config, left = found["config"], found["stages_left"]
    graph, image = as_graph(config["graph"]), config["data"]["image_column"]
    writers = ", ".join(f"{name} {version}" for name, version in found["written_by"].items())
    steps = [
        f"{stage} {count:,}{' so far' if stage in left else ''}"
        for stage, count in found["steps"].items()
    ] + [f"{stage} 0 so far" for stage in left if stage not in found["steps"]]
    data = [config["data"]["source"], *(f"data.{key}={p}" for key, p in found["paths"].items())]
    lines = [
        f"A model in format version {found['version']}"
        if found["version"]
        else "An unfinished run. The `ncf train` command that began it resumes it.",
        f"Written by: {writers or _UNKNOWN}",
        f"Data: {', '.join(data)}",
        f"Steps: {', '.join(steps) or _UNKNOWN}",
        f"Graph: {', '.join(f'{cause} -> {effect}' for cause, effect in graph.edges)}",
        "Variables:",
    ]
    for name in graph.nodes:
        parts = [found["variables"].get(name, _UNKNOWN), found["mechanisms"].get(name)]
        if name == image:
            shape = " x ".join(map(str, found["image_shape"] or [_UNKNOWN]))
            parts = [f"image (channels x height x width: {shape})", config["image"]["kind"]]
        lines.append(f"  {name}: {'; '.join(filter(None, parts))}")
    figures = {name: value for name, value in found["figures"].items() if not _DETAIL.match(name)}
    lines.append("Figures (--json has more):" if figures else f"Figures: {_UNKNOWN}")
    lines += [f"  {n}: {'not finite' if v is None else f'{v:.4g}'}" for n, v in figures.items()]
    # A stranger's names must not steer the terminal.
    return "\n".join("".join(c if c.isprintable() else "?" for c in line) for line in lines)
