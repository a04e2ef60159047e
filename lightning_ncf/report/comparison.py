"""The page and the printed table of a comparison."""

from typing import Any

import pandas as pd

from lightning_ncf.metrics.comparison import Comparison
from lightning_ncf.metrics.summary import QUERY_KEYS
from lightning_ncf.report.html import render
from lightning_ncf.report.page import JUDGE_TITLES
from lightning_ncf.report.text import METHOD_NAMES, query_title

_SUBSETS = {
    "answered": "Rows that every model and method answered",
    "backtracked": "Of those, rows on which some model backtracked",
}


def render_comparison(comparison: Comparison, pages: dict[tuple[str, int], str]) -> str:
    """`pages` holds the address of each evaluation's own report."""
    first = next(iter(comparison.results.values()))
    return render(
        "comparison.html",
        test_rows=first.metrics["test_rows"],
        costly_rows=first.metrics["config"]["evaluation"]["costly_rows"],
        has_images=bool(first.images),
        models=list(dict.fromkeys(model for model, _ in pages)),
        seeds=list(dict.fromkeys(seed for _, seed in pages)),
        pages=pages,
        sections=[
            {"title": title, "tables": _tables(lines)} for title, lines in _queries(comparison)
        ],
        method_names=METHOD_NAMES,
        judge_titles=JUDGE_TITLES,
    )


def comparison_text(comparison: Comparison) -> str:
    parts = []
    for title, lines in _queries(comparison):
        shown = lines[
            (lines["subset"] != "backtracked")
            & lines["metric"].str.match("coverage|distance|predictor/|wrapped/|truth/")
        ]
        spread = shown["spread"].map(" ± {:.2g}".format).where(shown["spread"].notna(), "")
        cells = shown.assign(cell=shown["mean"].map("{:.4g}".format) + spread)
        table = cells.set_index(["model", "method", "metric"])["cell"].unstack(sort=False)
        parts.append(f"{title}\n{table.to_string(na_rep='')}")
    return "\n\n".join(parts)


def _queries(comparison: Comparison) -> list[tuple[str, pd.DataFrame]]:
    groups = dict(list(comparison.table.groupby(QUERY_KEYS, sort=False)))
    return [
        (query_title(query), groups[tuple(query[key] for key in QUERY_KEYS)])
        for query in next(iter(comparison.results.values())).metrics["queries"]
    ]


def _tables(lines: pd.DataFrame) -> list[dict[str, Any]]:
    tables = []
    for subset, title in _SUBSETS.items():
        shared = lines[lines["subset"] == subset]
        # Coverage and realism have rows of their own, and are shown once.
        shown = lines[lines["subset"] != "backtracked"] if subset == "answered" else shared
        cells: dict[tuple[str, str], dict[str, Any]] = {}
        for line in shown.to_dict("records"):
            cells.setdefault((line["model"], line["method"]), {})[line["metric"]] = line
        if cells:
            rows = shared["rows"].max() if len(shared) else 0
            metrics = list(shown["metric"].unique())
            tables.append({"title": title, "rows": rows, "metrics": metrics, "cells": cells})
    return tables
