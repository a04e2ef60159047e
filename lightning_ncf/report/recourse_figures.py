"""The figures of Raman et al. (2023). Names and levels are drawn as text, never as mathematics."""

from collections.abc import Mapping, Sequence

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from scipy import stats

from lightning_ncf.recourse.features import Feature
from lightning_ncf.report.figures import ANSWER, DATA, DIRECT, FACTUAL

_COLOURS = (ANSWER, "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7a5c00")
_RANK_BINS, _MOST_POINTS = 20, 1500


def panels(count: int, width: float = 3.6, height: float = 2.9) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(width * count, height), layout="constrained")
    axes = list(figure.subplots(1, count, squeeze=False)[0])
    for ax in axes:
        ax.spines[["top", "right"]].set_visible(False)
        ax.tick_params(labelsize=8)
    return figure, axes


def draw_people(
    ax: Axes,
    feature: Feature,
    factual: np.ndarray,
    draws: pd.DataFrame,
    crowd: pd.DataFrame,
    groups: pd.Series,
) -> None:
    """`draws` and `crowd` have a line of draws per person: those shown, and those pooled."""
    places, own = np.arange(len(draws)), groups[draws.index].to_numpy()
    ax.axhline(_centre(crowd, feature), color=DIRECT, linestyle="--", label="everyone")
    for k, group in enumerate(dict.fromkeys(own)):
        colour, xs, part = _COLOURS[k % len(_COLOURS)], places[own == group], draws[own == group]
        if feature.is_ordered:
            low, middle, high = part.quantile([0.05, 0.5, 0.95], axis=1).to_numpy()
            ax.errorbar(xs, middle, [middle - low, high - middle], fmt="o", color=colour, ms=4)
        else:
            for level in range(len(feature.levels)):
                shares = (part == level).mean(axis=1)
                ax.scatter(xs, [level] * len(xs), 220 * shares, colour, alpha=0.5, linewidths=0)
        if groups.nunique() > 1:
            centre = _centre(crowd[groups[crowd.index] == group], feature)
            ax.hlines(centre, xs[0] - 0.5, xs[-1] + 0.5, colour, linewidth=2, label=str(group))
    known = draws.notna().any(axis=1).to_numpy()
    ax.scatter(places[known], factual[known], 18, FACTUAL, marker="x", label="now", zorder=3)
    ax.set_xticks(places, [str(label) for label in draws.index], rotation=90, parse_math=False)
    _name_levels(ax.yaxis, feature)
    _label(ax, "row", feature.name)


def _centre(draws: pd.DataFrame, feature: Feature) -> float:
    """The median, or the commonest category."""
    pooled = pd.Series(draws.to_numpy().ravel()).dropna()
    return pooled.median() if feature.is_ordered else pooled.mode().min()


def chains_figure(feature: Feature, chains: np.ndarray) -> Figure:
    """Each chain's density, and its ranks among all draws (Vehtari et al. 2021): Figure 9."""
    figure, (density, ranks) = panels(2, 5)
    # Rounded draws tie, and ties are broken at random so that mixed chains look flat.
    order = np.random.default_rng(0).permutation(chains.size)
    ranked = stats.rankdata(chains.ravel()[order], "ordinal")[order.argsort()].reshape(chains.shape)
    grid = np.linspace(chains.min(), chains.max(), 200)
    for k, (chain, places) in enumerate(zip(chains, ranked, strict=True)):
        colour = _COLOURS[k % len(_COLOURS)]
        if np.ptp(chain):
            density.plot(grid, stats.gaussian_kde(chain)(grid), color=colour)
        counts, edges = np.histogram(places, _RANK_BINS, (0.5, chains.size + 0.5))
        heights = 0.5 * counts * _RANK_BINS / len(chain)
        ranks.bar(edges[:-1], heights, np.diff(edges), k + 1, align="edge", color=colour)
        ranks.axhline(k + 1.5, color=FACTUAL, linewidth=0.6, linestyle="--")
    ranks.set_yticks(range(1, len(chains) + 1))
    _name_levels(density.xaxis, feature)
    _label(density, feature.name, "density")
    _label(ranks, "rank among all draws", "chain")
    return figure


def curves_figure(table: pd.DataFrame, columns: Sequence[str], log: bool = False) -> Figure:
    """Each column against the last level of the index, with a line for each value of the others."""
    figure, axes = panels(len(columns))
    *others, x = table.index.names
    lines = list(table.groupby(others, sort=False)) if others else [((), table)]
    for ax, column in zip(axes, columns, strict=True):
        for k, (key, line) in enumerate(lines):
            xs, colour = line.index.get_level_values(x), _COLOURS[k % len(_COLOURS)]
            ax.plot(xs, line[column], "o-", color=colour, ms=3, label=", ".join(map(str, key)))
        ax.set_xscale("log" if log else "linear")
        _label(ax, x.replace("_", " "), column.replace("_", " "), legend=ax is axes[0])
    return figure


def draw_shares(ax: Axes, feature: Feature, shares: pd.DataFrame) -> None:
    """A bar per level and column of `shares`."""
    for k, (name, colour) in enumerate(zip(shares, (DATA, ANSWER), strict=True)):
        ax.barh(np.arange(len(shares)) + 0.4 * k - 0.2, shares[name], 0.4, color=colour, label=name)
    _name_levels(ax.yaxis, feature)
    _label(ax, "share of the draws that change it", feature.name)


def draw_changes(ax: Axes, name: str, changes: Mapping[str, np.ndarray]) -> None:
    edges = np.histogram_bin_edges(np.concatenate(list(changes.values())), 30)
    for (label, change), colour in zip(changes.items(), (DATA, ANSWER), strict=True):
        ax.hist(change, edges - edges[np.abs(edges).argmin()], color=colour, alpha=0.7, label=label)
    _label(ax, f"change of {name}", "draws")


def draw_pairs(ax: Axes, names: Sequence[str], changes: Mapping[str, np.ndarray]) -> None:
    """Each array of `changes` is [draws, 2]."""
    for (label, change), colour in zip(changes.items(), (DATA, ANSWER), strict=True):
        xs, ys = change[:: 1 + len(change) // _MOST_POINTS].T
        ax.scatter(xs, ys, 4, colour, linewidths=0, label=label)
    _label(ax, f"change of {names[0]}", f"change of {names[1]}")


def _name_levels(axis: Axis, feature: Feature) -> None:
    if feature.levels:
        names = [str(level) for level in feature.levels]
        axis.set_ticks(range(len(names)), names, parse_math=False)


def _label(ax: Axes, x: str, y: str, legend: bool = True) -> None:
    ax.set_xlabel(x, parse_math=False, fontsize=9)
    ax.set_ylabel(y, parse_math=False, fontsize=9)
    if legend and ax.get_legend_handles_labels()[0]:
        key = ax.legend(
            frameon=False, ncols=3, fontsize=8, loc="lower center", bbox_to_anchor=(0.5, 1)
        )
        for text in key.get_texts():
            text.set_parse_math(False)
