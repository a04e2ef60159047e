"""From the result table to the figures in metrics.json."""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lightning_ncf.metrics.realism import realism

QUERY_KEYS = ["change", "targets", "eps"]
STATUSES = ("direct", "backtracked", "infeasible")
_METHODS = ("do", "natural", "backtracking")
_FEWEST_FOR_REALISM = 50


def summarise(rows: pd.DataFrame, changes: Sequence[tuple[str, ...]]) -> dict[str, Any]:
    variables = {change_name(names): list(names) for names in changes}
    factual = rows[rows["method"] == "factual"]
    queries = rows[rows["method"] != "factual"].groupby(QUERY_KEYS, sort=False)
    return {
        "real": _errors(factual),
        "queries": [
            dict(zip(QUERY_KEYS, key, strict=True))
            | {"variables": variables[str(key[0])]}
            | _summarise_query(lines, factual)
            for key, lines in queries
        ],
    }


def _summarise_query(lines: pd.DataFrame, factual: pd.DataFrame) -> dict[str, Any]:
    groups = dict(list(lines.set_index("index").groupby("method")))
    methods = {name: groups[name] for name in _METHODS if name in groups}
    status = methods["natural"]["status"]
    answered = status != "infeasible"
    needed = methods["do"]["status"] == "unnatural"
    attempts = groups.get("attempt", methods["natural"].iloc[:0])
    # Every method is scored on the same rows. The last three subsets are the paper's Table 6.
    subsets = {
        "answered": answered,
        "direct": answered & ~needed,
        "backtracked": answered & needed,
        "infeasible": ~answered,
    }
    errors = {
        subset: {name: _errors(each[chosen]) for name, each in methods.items()}
        for subset, chosen in subsets.items()
    }
    errors["infeasible"]["natural"] = _errors(attempts)
    errors["all"] = {"do": _errors(methods["do"])}
    summary = {
        "rows": len(status),
        "counts": {name: int((status == name).sum()) for name in STATUSES},
        "subset_rows": {name: int(chosen.sum()) for name, chosen in subsets.items()},
        "coverage": {
            name: float((each["status"] != "infeasible").mean()) for name, each in methods.items()
        },
        "errors": errors,
    }
    if "features" in lines and answered.sum() >= _FEWEST_FOR_REALISM:
        real = _features(factual)
        summary["realism"] = {
            n: realism(real, _features(each[answered])) for n, each in methods.items()
        }
    return summary


def _features(lines: pd.DataFrame) -> np.ndarray:
    return np.stack(lines["features"].dropna().to_list()).astype(np.float64)


def _errors(lines: pd.DataFrame) -> dict[str, dict[str, float]]:
    """Each error column's mean, with the half-width of its 95% interval over rows."""
    errors = {}
    for column in lines.columns[lines.columns.str.startswith("error/")]:
        seen = lines[column].dropna()
        if len(seen):
            errors[column.removeprefix("error/")] = {
                "mean": float(seen.mean()),
                "interval": 1.96 * float(seen.std(ddof=0)) / math.sqrt(len(seen)),
                "rows": len(seen),
            }
    return errors


def scalars(metrics: dict[str, Any]) -> dict[str, float]:
    """The same figures under flat names, for loggers."""
    flat = {f"real/{name}": error["mean"] for name, error in metrics["real"].items()}
    for query in metrics["queries"]:
        prefix = query_name(query)
        flat[f"{prefix}/coverage"] = query["coverage"]["natural"]
        flat |= {f"{prefix}/rows/{name}": count for name, count in query["counts"].items()}
        for subset, methods in query["errors"].items():
            for method, errors in methods.items():
                flat |= {f"{prefix}/{subset}/{method}/{n}": e["mean"] for n, e in errors.items()}
        for method, distance in query.get("realism", {}).items():
            flat[f"{prefix}/answered/{method}/realism"] = distance["mean"]
    return flat


def change_name(names: Sequence[str]) -> str:
    return "+".join(names)


def query_name(query: dict[str, Any]) -> str:
    return f"{query['change']},{query['targets']},eps={query['eps']:g}"


def split_table(metrics: dict[str, Any]) -> pd.DataFrame:
    """A line per (query, subset, method), with its mean errors: the paper's Table 6."""
    return pd.DataFrame(
        {"query": query_name(query), "subset": subset, "rows": count, "method": method}
        | {name: error["mean"] for name, error in errors.items()}
        for query in metrics["queries"]
        for subset, count in query["subset_rows"].items()
        for method, errors in query["errors"][subset].items()
    )
