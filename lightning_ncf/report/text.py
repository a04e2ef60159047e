"""The short table that a run prints, and the wording that the page shares."""

from typing import Any

import pandas as pd

METHOD_NAMES = {"do": "do()", "natural": "natural", "backtracking": "backtracking"}


def query_title(query: dict[str, Any]) -> str:
    return (
        f"change({', '.join(query['variables'])}), {query['targets']} targets, ε = {query['eps']:g}"
    )


def findings(check: list[dict[str, Any]]) -> list[str]:
    """What the model check found wrong, in words."""
    found = []
    for node in check:
        name = node["variable"]
        if node["missing_edges"]:
            others = ", ".join(node["missing_edges"])
            found.append(
                f"The noise of {name} depends on {others}: an edge or common cause may be missing."
            )
        if node["poorly_fitted_parents"]:
            parents = ", ".join(node["poorly_fitted_parents"])
            found.append(
                f"The mechanism of {name} does not capture all of the effect of {parents}."
            )
        if not node["calibrated"]:
            found.append(
                f"The distribution of {name} is off by up to {node['calibration_gap']:.0%}."
            )
    return found


def summary_text(metrics: dict[str, Any]) -> str:
    parts = [_query_text(query, metrics["real"]) for query in metrics["queries"]]
    if incomplete := metrics["test_rows"]["incomplete"]:
        parts.append(f"{incomplete:,} test rows have an empty cell and were not evaluated.")
    return "\n\n".join(
        [*parts, "\n".join(findings(metrics["model_check"]) or ["The model check found no fault."])]
    )


def _query_text(query: dict[str, Any], real: dict[str, Any]) -> str:
    counts = ", ".join(f"{count:,} {status}" for status, count in query["counts"].items())
    text = f"{query_title(query)}: {counts}"
    lines = {
        f"{subset} rows, {METHOD_NAMES[method]}": errors
        for subset in ("answered", "backtracked")
        for method, errors in query["errors"][subset].items()
        if errors
    }
    names = [name for errors in lines.values() for name in errors]
    judge = "predictor/" if any(name.startswith("predictor/") for name in names) else "truth/"
    table = pd.DataFrame(
        {
            label: {
                n.removeprefix(judge): e["mean"]
                for n, e in errors.items()
                if n.startswith((judge, "wrapped/"))
            }
            for label, errors in (lines | ({"real images": real} if real else {})).items()
        }
    ).T
    if table.empty:
        return text
    return (
        f"{text}\n{table.rename_axis(columns='mean error').to_string(float_format='{:.3f}'.format)}"
    )
