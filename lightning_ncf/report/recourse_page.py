"""The report of `ncf explain`: one self-contained page of tables and figures."""

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import pandas as pd
from matplotlib.figure import Figure

from lightning_ncf.report.figures import figure_uri
from lightning_ncf.report.html import render

_MOST_LINES = 120
_SHARES = {
    *("validity", "sparsity", "unchanged", "accepted", "outliers", "share", "people_share"),
    *("none", "none_gap", "within_budget", "within_budget_gap", "goes_down", "converged"),
}
_TITLES = {
    "none": "no option",
    "none_gap": "gap in no option",
    "cost_gap": "gap in cost",
    "within_budget_gap": "gap in within budget",
    "cost_std": "spread",
    "diversity_std": "spread of diversity",
    "people_share": "of people",
    "share": "of options",
    "converged": "R-hat under 1.05",
    "accepted": "draws accepted",
}


class Panel(NamedTuple):
    """`name` is its key in metrics.json and on dashboards, where a personal one never goes."""

    name: str
    title: str
    note: str
    content: pd.DataFrame | Figure
    is_personal: bool = False


def render_page(
    about: Mapping[str, Any], findings: Sequence[str], sections: Mapping[str, Sequence[Panel]]
) -> str:
    shown = {title: [_shown(panel) for panel in each] for title, each in sections.items() if each}
    return render("recourse.html", about=about, findings=findings, sections=shown)


def _shown(panel: Panel) -> dict[str, Any]:
    head = {"title": panel.title, "note": panel.note}
    if isinstance(panel.content, Figure):
        return head | {"figure": figure_uri(panel.content)}
    table = panel.content.head(_MOST_LINES)
    keys = table.index.to_frame(index=False).astype(str)
    # A key that repeats the line above is left blank.
    is_new = (keys != keys.shift()).cummax(axis="columns")
    columns = [
        n for n in table if n.removesuffix("_low").removesuffix("_high") == n or _alone(n, table)
    ]
    return head | {
        "keys": [_title(name) for name in keys],
        "columns": [(_title(name), table[name].dtype.kind not in "iuf") for name in columns],
        "lines": [
            {"keys": names, "starts": starts, "cells": [_cell(line, name) for name in columns]}
            for names, starts, line in zip(
                keys.where(is_new, "").to_numpy().tolist(),
                is_new.iloc[:, 0],
                table.to_dict("records"),
                strict=True,
            )
        ],
        "left_out": len(panel.content) - len(table),
    }


def _alone(end: str, table: pd.DataFrame) -> bool:
    """Whether an interval's end has no figure to stand beside."""
    return end.rpartition("_")[0] not in table


def _title(name: str) -> str:
    return _TITLES.get(name, name if " " in name else name.replace("_", " "))


def _cell(line: dict[str, Any], name: str) -> tuple[str, str]:
    """The figure, and its interval."""
    ends = [line.get(f"{name}_{end}") for end in ("low", "high")]
    interval = "" if pd.isna(ends).any() else " to ".join(_text(end, name) for end in ends)
    return _text(line[name], name), interval


def _text(value: Any, name: str) -> str:
    if pd.isna(value):
        return "–"
    if not isinstance(value, float):
        return f"{value:,}" if isinstance(value, int) else str(value)
    if math.isinf(value):
        return "∞"
    if name in _SHARES:
        return f"{value:.1%}"
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.{2 if abs(value) >= 1 else 3}f}"
