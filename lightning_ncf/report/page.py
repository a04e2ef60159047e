"""report.html: one self-contained page."""

from typing import Any

import pandas as pd
from matplotlib.figure import Figure

from lightning_ncf.graph import Graph, as_graph
from lightning_ncf.metrics.results import Results
from lightning_ncf.report.figures import (
    draw_backtracking,
    draw_errors,
    figure_uri,
    image_uri,
    pick_axes,
)
from lightning_ncf.report.html import render
from lightning_ncf.report.text import METHOD_NAMES, findings, query_title

JUDGE_TITLES = {
    "predictor": "Read by the judge",
    "wrapped": "The same, the shorter way round",
    "measured": "Measured from the pixels",
    "truth": "Against the truth",
    "unchanged": "Factual image against the truth",
    "reversal": "Changed back",
}


def render_page(results: Results) -> str:
    metrics = results.metrics
    graph, image = as_graph(metrics["config"]["graph"]), metrics["config"]["data"]["image_column"]
    attributes = graph.without(image)
    return render(
        "report.html",
        metrics=metrics,
        graph=graph,
        has_images=bool(results.images),
        findings=findings(metrics["model_check"]),
        queries=[_section(results, query, attributes) for query in metrics["queries"]],
        method_names=METHOD_NAMES,
        judge_titles=JUDGE_TITLES,
    )


def _section(results: Results, query: dict[str, Any], graph: Graph) -> dict[str, Any]:
    lines = {method: results.lines(query, method) for method in ("factual", *query["coverage"])}
    columns: dict[str, list[str]] = {}
    for name in query["errors"]["all"]["do"]:
        judge, _, subject = name.partition("/")
        columns.setdefault(judge, []).append(subject)
    return query | {
        "title": query_title(query),
        "columns": columns,
        "figure": _figure(lines, query, graph),
        "examples": [
            _example(results, lines, index, query, graph) for index in results.examples(query)
        ],
    }


def _values(lines: pd.DataFrame, graph: Graph) -> pd.DataFrame:
    return pd.DataFrame({name: lines[f"value/{name}"] for name in graph.nodes})


def _figure(lines: dict[str, pd.DataFrame], query: dict[str, Any], graph: Graph) -> str:
    factual, direct, natural = (_values(lines[m], graph) for m in ("factual", "do", "natural"))
    status = lines["natural"]["status"]
    x, y = pick_axes(factual, natural, query["variables"], graph)
    shown = (
        status.index[status == "backtracked"] if (status == "backtracked").any() else status.index
    )
    target = direct[query["variables"][0]][status != "infeasible"]
    judged = [
        name for name in query["errors"]["answered"]["natural"] if name.endswith((f"/{x}", f"/{y}"))
    ]
    judged = judged or list(query["errors"]["answered"]["natural"])
    with_errors = bool(judged) and target.dtype.kind == "f" and target.nunique() > 16

    figure = Figure(figsize=(10.5 if with_errors else 5.6, 3.9), layout="constrained")
    axes = figure.subplots(1, 1 + with_errors, squeeze=False)[0]
    draw_backtracking(
        axes[0], x, y, factual, factual.loc[shown], direct.loc[shown], natural.loc[shown], "natural"
    )
    if with_errors:
        errors = {
            METHOD_NAMES[m]: lines[m].loc[target.index, f"error/{judged[0]}"]
            for m in query["coverage"]
        }
        draw_errors(axes[1], target, errors, judged[0].partition("/")[2])
    return figure_uri(figure)


def _example(
    results: Results,
    lines: dict[str, pd.DataFrame],
    index: int,
    query: dict[str, Any],
    graph: Graph,
) -> dict[str, Any]:
    involved = graph.with_ancestors(query["variables"])
    effects = {effect for name in query["variables"] for effect in graph.descendants(name)}
    names = [name for name in graph.nodes if name in involved or name in effects][-3:]
    cells = {}
    for method in ("factual", "do", "natural"):
        line = lines[method].loc[index]
        values = [line[f"value/{name}"] for name in names]
        image = results.images.get(line["line"])
        cells[method] = {
            "image": None if image is None else image_uri(image),
            "values": [
                f"{v:.3g}" if isinstance(v, float) else str(v) for v in values if not pd.isna(v)
            ],
        }
    return {
        "index": index,
        "status": lines["natural"].loc[index, "status"],
        "names": names,
        "cells": cells,
    }
