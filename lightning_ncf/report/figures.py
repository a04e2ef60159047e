"""Figures. They use matplotlib's objects, never its global state."""

import io
from collections.abc import Sequence

import numpy as np
import pandas as pd
from einops import rearrange
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure

from lightning_ncf.graph import Graph
from lightning_ncf.report.pictures import png, png_uri

FACTUAL, DIRECT, ANSWER, DATA = "#222222", "#d55e00", "#0072b2", "#b9c0c8"
_MOST_POINTS, _MOST_ARROWS = 3000, 30


def pick_axes(
    factual: pd.DataFrame, answers: pd.DataFrame, changed: Sequence[str], graph: Graph
) -> tuple[str, str]:
    """The ancestor that moved most often against the first changed variable or, for a root, that
    variable against one of its effects."""
    first = changed[0]
    ancestors = [name for name in graph.with_ancestors([first]) if name not in changed]
    if ancestors:
        answered = answers[first].notna().to_numpy()

        def moves(name: str) -> int:
            return int(
                (answers[name].to_numpy()[answered] != factual[name].to_numpy()[answered]).sum()
            )

        return max(reversed(ancestors), key=moves), first
    effects = graph.descendants(first)
    return first, next((name for name in graph.nodes if name in effects), first)


def draw_backtracking(
    ax: Axes,
    x: str,
    y: str,
    data: pd.DataFrame,
    factual: pd.DataFrame,
    direct: pd.DataFrame,
    answers: pd.DataFrame,
    method: str,
) -> None:
    """Over the data's scatter: some rows, where do() puts them, and where the method does."""
    frames = [
        data.head(_MOST_POINTS),
        *(each.head(_MOST_ARROWS) for each in (factual, direct, answers)),
    ]
    xs, ys = _positions(ax.xaxis, x, frames), _positions(ax.yaxis, y, frames)
    ax.scatter(xs[0], ys[0], s=5, color=DATA, linewidths=0, label="data")
    ax.plot([xs[1], xs[2]], [ys[1], ys[2]], color=DIRECT, linewidth=0.5, alpha=0.4, linestyle=":")
    ax.scatter(xs[1], ys[1], s=12, color=FACTUAL, label="factual", zorder=3)
    ax.scatter(xs[2], ys[2], s=26, color=DIRECT, marker="x", label="do()", zorder=3)
    if method != "do":
        ax.plot([xs[2], xs[3]], [ys[2], ys[3]], color=ANSWER, linewidth=0.9, alpha=0.7)
        ax.scatter(xs[3], ys[3], s=22, color=ANSWER, label=method, zorder=4)
    # A name such as "$a$" is text, not mathematics.
    ax.set_xlabel(x, parse_math=False)
    ax.set_ylabel(y, parse_math=False)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, ncols=4, loc="lower center", bbox_to_anchor=(0.5, 1), columnspacing=1)


def _positions(axis: Axis, name: str, frames: list[pd.DataFrame]) -> list[np.ndarray]:
    """Numbers as they are. Labels get a tick each, and the data some jitter around it."""
    columns = [frame[name] for frame in frames]
    if all(column.dtype.kind in "fiu" for column in columns):
        return [column.to_numpy(np.float64, na_value=np.nan) for column in columns]
    labels = sorted({str(label) for column in columns for label in column.dropna()})
    axis.set_ticks(range(len(labels)), labels, parse_math=False)
    place = {label: float(i) for i, label in enumerate(labels)}
    positions = [np.array([place.get(str(label), np.nan) for label in each]) for each in columns]
    positions[0] += np.random.default_rng(0).uniform(-0.25, 0.25, len(positions[0]))
    return positions


def draw_errors(ax: Axes, target: pd.Series, errors: dict[str, pd.Series], outcome: str) -> None:
    """Each method's mean error along the range of the target."""
    bins = pd.cut(target, 16)
    for (method, error), colour in zip(errors.items(), (DIRECT, ANSWER, "#009e73"), strict=False):
        means = pd.DataFrame({"x": target, "y": error}).groupby(bins, observed=True).mean()
        ax.plot(means["x"], means["y"], color=colour, marker="o", markersize=3, label=method)
    ax.set_xlabel(f"target of {target.name}", parse_math=False)
    ax.set_ylabel(f"mean error of {outcome}", parse_math=False)
    ax.set_ylim(bottom=0)
    ax.spines[["top", "right"]].set_visible(False)
    ax.legend(frameon=False, ncols=3, loc="lower center", bbox_to_anchor=(0.5, 1))


def figure_uri(figure: Figure) -> str:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=130, metadata={"Software": None})
    return png_uri(buffer.getvalue())


def image_uri(image: np.ndarray) -> str:
    """Of uint8 [channels, height, width]."""
    return png_uri(png(rearrange(image, "c h w -> h w c")))
