"""Several models' result tables, for several seeds, as one table."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

import pandas as pd

from lightning_ncf.metrics.results import Results
from lightning_ncf.metrics.summary import QUERY_KEYS

KEYS = [*QUERY_KEYS, "model", "method", "subset", "metric"]


@dataclass(frozen=True)
class Comparison:
    """
    Attributes:
        table: A line per (change, targets, eps, model, method, subset, metric), with the `mean`
            and the standard deviation (`spread`) over `seeds`, and the mean number of `rows`.
        results: Each evaluation, by (model, seed).
    """

    table: pd.DataFrame
    results: dict[tuple[str, int], Results]


def compare(results: Mapping[tuple[str, int], Results]) -> Comparison:
    """All must have been asked the same queries about the same rows."""
    figures = pd.DataFrame(
        {key: query[key] for key in QUERY_KEYS} | figure
        for seed in dict.fromkeys(seed for _, seed in results)
        for place, query in enumerate(next(iter(results.values())).metrics["queries"])
        for figure in _figures({m: each for (m, s), each in results.items() if s == seed}, place)
    )
    table = figures.groupby(KEYS, sort=False).agg(
        mean=("value", "mean"),
        spread=("value", "std"),
        seeds=("value", "count"),
        rows=("rows", "mean"),
    )
    return Comparison(table.reset_index(), dict(results))


def _figures(models: dict[str, Results], place: int) -> Iterator[dict[str, Any]]:
    """One seed's figures for one query."""
    queries = {model: each.metrics["queries"][place] for model, each in models.items()}
    lines = {
        (model, method): models[model].lines(query, method)
        for model, query in queries.items()
        for method in query["coverage"]
    }
    status = pd.DataFrame({key: each["status"] for key, each in lines.items()})
    # A model that gives up on the hard rows must not look better for it.
    answered = (status != "infeasible").all(axis=1)
    moved = (status.xs("natural", axis=1, level=1) == "backtracked").any(axis=1)
    for (model, method), each in lines.items():
        query, errors = queries[model], each.filter(regex="^error/")
        found = [("all", "coverage", query["coverage"][method], query["rows"])]
        for subset, chosen in (("answered", answered), ("backtracked", answered & moved)):
            # The length of a move is the one figure that data with no known truth has.
            columns = errors.join(each["distance"]) if method != "do" else errors
            found += [
                (subset, str(name).removeprefix("error/"), column.mean(), column.count())
                for name, column in columns[chosen].items()
                if column.count()
            ]
        if realism := query.get("realism", {}).get(method):
            found.append(("own", "realism", realism["mean"], realism["rows"]))
        for subset, metric, value, rows in found:
            keys = {"model": model, "method": method, "subset": subset, "metric": metric}
            yield keys | {"value": float(value), "rows": rows}
