"""The default solver beside a dense grid and the paper's optimiser, on fitted mechanisms.

    python -m benchmarks.solver DATA [--steps 50001] [--rows 10000]

DATA holds `morphomnist/train-morpho.csv` and `morphomnist/t10k-morpho.csv`. Times are processor
seconds on one thread. With fewer steps, the baseline's time is scaled up to the paper's 50,001.
"""

import argparse
from collections.abc import Iterator
from pathlib import Path

import pandas as pd
import torch

import lightning_ncf as ncf
from benchmarks.models import basins, query_for, row_random, solve, uniform_targets
from benchmarks.references import dense_grid, timed
from lightning_ncf.counterfactuals.natural import intervene
from lightning_ncf.counterfactuals.query import Query, Status
from lightning_ncf.data_modules.toys import toy_scm
from lightning_ncf.scm.attributes import AttributeSCM

PAPER_STEPS = 50_001
GRID_POINTS = 8001
TRAINING_ROWS = 10_000
REPEATS = 9


def simulated(truth: AttributeSCM, changed: str, eps: float, rows: int) -> Query:
    train = truth.sample(row_random(TRAINING_ROWS, seed=0))
    table = pd.DataFrame({name: column.numpy() for name, column in train.items()})
    scm = ncf.fit(table, list(truth.graph.edges), seed=0, verbose=False).scm
    test = truth.sample(row_random(rows, seed=2))
    return query_for(scm, test, {changed: uniform_targets(test[changed])}, eps)


def morphomnist(folder: Path, rows: int) -> Query:
    types = {"thickness": "positive", "intensity": {"type": "bounded", "lower": 64, "upper": 255}}
    train = pd.read_csv(folder / "train-morpho.csv")[list(types)]
    scm = ncf.fit(train, ["thickness -> intensity"], variables=types, seed=0, verbose=False).scm
    table = pd.read_csv(folder / "t10k-morpho.csv").head(rows)
    test = {name: torch.tensor(table[name].to_numpy(dtype=float)) for name in types}
    return query_for(scm, test, {"intensity": uniform_targets(test["intensity"])}, 1e-3)


def cases(data: Path, rows: int) -> Iterator[tuple[str, Query]]:
    yield "Toy 1", simulated(toy_scm("toy1"), "n2", 1e-4, rows)
    yield "MorphoMNIST", morphomnist(data / "morphomnist", rows)
    yield "Basins", simulated(basins(), "y", 1e-3, rows)


@torch.no_grad()
def measure(query: Query, steps: int) -> dict[str, str]:
    ours, seconds = timed(lambda: solve(query), REPEATS)
    theirs, baseline_seconds = timed(
        lambda: solve(query, solver="lagrangian", lagrangian_steps=steps)
    )
    baseline_seconds *= PAPER_STEPS / steps

    needed = intervene(query).status == Status.unnatural
    grid = dense_grid(query[needed], GRID_POINTS)
    solvable = needed.nonzero()[:, 0][grid.isfinite()]
    report = {
        "rows that need backtracking": f"{needed.sum():,}",
        "of them, solved by the grid": f"{len(solvable):,}",
    }
    for name, solution in (
        ("default", ours[solvable]),
        (f"lagrangian, {steps:,}", theirs[solvable]),
    ):
        solved = solution.status == Status.backtracked
        near = solved & (solution.distance <= grid[grid.isfinite()] + 1e-3)
        report[f"{name}: solved"] = f"{solved.double().mean():.2%}"
        report[f"{name}: within 1e-3"] = f"{near.double().mean():.2%}"
    return report | {
        "default: seconds": f"{seconds:.4f}",
        f"lagrangian, {PAPER_STEPS:,}: seconds": f"{baseline_seconds:.1f}",
        "times faster": f"{baseline_seconds / seconds:,.0f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path)
    parser.add_argument("--steps", type=int, default=PAPER_STEPS)
    parser.add_argument("--rows", type=int, default=10_000)
    options = parser.parse_args()
    torch.set_num_threads(1)
    queries = cases(options.data, options.rows)
    print(
        pd.DataFrame({name: measure(query, options.steps) for name, query in queries}).to_string()
    )
    if options.steps != PAPER_STEPS:
        print(f"The baseline's time is scaled up from {options.steps:,} steps.")


if __name__ == "__main__":
    main()
