"""The default solver on random graphs with a planted solution, beside SLSQP row by row.

    python -m benchmarks.graphs [--rows 1000] [--reference-rows 30]

Only rows that need backtracking count. Times are processor seconds on one thread.
"""

import argparse
import os
from collections.abc import Callable

import pandas as pd
import torch
from torch.profiler import ProfilerActivity, profile

from benchmarks.models import planted_query, random_scm, solve
from benchmarks.references import slsqp, timed
from lightning_ncf.counterfactuals.natural import intervene
from lightning_ncf.counterfactuals.query import Query, Status
from lightning_ncf.graph import Graph

SIZES = (5, 10, 20, 50)
KINDS = ("one", "several", "nested")
EPS = 1e-3
SCALING_NODES, SCALING_ROWS = 10, 5000


def changed_variables(graph: Graph, kind: str) -> list[str]:
    """The nodes with the most ancestors; or the deepest, and an ancestor halfway to it."""
    deepest = sorted(graph.nodes, key=lambda node: -len(graph.with_ancestors([node])))
    if kind == "nested":
        ancestors = graph.with_ancestors(deepest[:1])[:-1]
        return [deepest[0], ancestors[len(ancestors) // 2]]
    return deepest[: 1 if kind == "one" else min(3, len(deepest) // 2)]


def hard_query(nodes: int, kind: str, rows: int) -> Query:
    seed = nodes + KINDS.index(kind)
    scm = random_scm(nodes, seed)
    query = planted_query(scm, changed_variables(scm.graph, kind), 4 * rows, EPS, seed)
    return query[(intervene(query).status == Status.unnatural).nonzero()[:rows, 0]]


def percent(mask: torch.Tensor) -> float:
    return 100 * mask.double().mean().item()


def compare(query: Query, reference_rows: int) -> dict[str, float]:
    solution, seconds = timed(lambda: solve(query))
    solved = solution.status == Status.backtracked
    singles = [query[row : row + 1] for row in range(reference_rows)]
    reference, reference_seconds = timed(lambda: torch.tensor([slsqp(row) for row in singles]))
    ratio = solution.distance[:reference_rows] / reference
    ratio = ratio.where(solved[:reference_rows], torch.inf)
    return {
        "in G": len(query.nodes),
        "solved %": percent(solved),
        "SLSQP solved %": percent(reference.isfinite()),
        "≤ 1.02 SLSQP %": percent(ratio <= 1.02),
        "< 0.98 SLSQP %": percent(ratio < 0.98),
        "ms/row": 1e3 * seconds / len(query),
        "SLSQP ms/row": 1e3 * reference_seconds / reference_rows,
        "ms, one row": 1e3 * timed(lambda: solve(query[:1]), 3)[1],
    }


def with_speed(table: pd.DataFrame) -> str:
    table = table.assign(**{"times faster": table["SLSQP ms/row"] / table["ms/row"]})
    return table.round(2).to_string()


def peak_megabytes(work: Callable[[], object]) -> float:
    """The most memory that tensors made by the work hold at once."""
    with profile(activities=[ProfilerActivity.CPU], profile_memory=True) as trace:
        work()
    events = [each for each in trace.profiler.kineto_results.events() if each.name() == "[memory]"]
    events.sort(key=lambda event: event.start_ns())
    return torch.tensor([event.nbytes() for event in events]).cumsum(dim=0).max().item() / 2**20


def scaling(rows: int) -> dict[str, float]:
    query = hard_query(SCALING_NODES, "one", rows)
    return {
        "rows": len(query),
        "seconds": timed(lambda: solve(query))[1],
        "peak MB": peak_megabytes(lambda: solve(query)),
        "of it, the answer": 8 * len(query) * (len(query.factual) + 2) / 2**20,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rows", type=int, default=1000)
    parser.add_argument("--reference-rows", type=int, default=30)
    options = parser.parse_args()
    os.environ.setdefault("KINETO_LOG_LEVEL", "6")  # the profiler is talkative
    torch.set_num_threads(1)
    slsqp(hard_query(SIZES[0], "one", 10)[:1])  # its first call pays for imports
    results = {
        (nodes, kind): compare(hard_query(nodes, kind, options.rows), options.reference_rows)
        for nodes in SIZES
        for kind in KINDS
    }
    table = pd.DataFrame(results).T.rename_axis(["nodes", "changes"])
    by_size = table.groupby("nodes").mean()
    by_size.loc["all"] = table.mean()
    print(with_speed(table), with_speed(by_size), sep="\n\n", end="\n\n")
    growth = pd.DataFrame([scaling(SCALING_ROWS), scaling(10 * SCALING_ROWS)])
    print(growth.round(2).to_string(index=False))


if __name__ == "__main__":
    main()
