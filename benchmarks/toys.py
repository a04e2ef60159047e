"""Table 1 and Figure 1 of Hao et al. (2024): trains toy1 to toy4 on three seeds.

python -m benchmarks.toys --out runs/toys
"""

import argparse
import json
from pathlib import Path

import pandas as pd
import torch
from matplotlib.figure import Figure

import lightning_ncf as ncf
from benchmarks.models import query_for
from lightning_ncf.counterfactuals.natural import Solver, natural
from lightning_ncf.counterfactuals.query import Status
from lightning_ncf.counterfactuals.search import search
from lightning_ncf.data_modules.toys import toy_scm
from lightning_ncf.report.figures import ANSWER, DIRECT, draw_backtracking
from lightning_ncf.scm.encoding import encode
from lightning_ncf.scm.randomness import RowRandom

# The paper's natural errors, by (toy, changed, outcome).
PAPER = {
    ("toy1", "n1", "n2"): 0.434,
    ("toy1", "n1", "n3"): 0.354,
    ("toy1", "n2", "n3"): 0.114,
    ("toy2", "n1", "n2"): 0.303,
    ("toy3", "n1", "n2"): 0.443,
    ("toy3", "n1", "n3"): 0.451,
    ("toy3", "n1", "n4"): 0.423,
    ("toy3", "n2", "n3"): 0.127,
    ("toy3", "n2", "n4"): 0.136,
    ("toy3", "n3", "n4"): 0.137,
    ("toy4", "n1", "n2"): 0.158,
    ("toy4", "n1", "n3"): 0.443,
    ("toy4", "n2", "n3"): 0.327,
}


def values_of(rows: pd.DataFrame, method: str, change: str = "") -> pd.DataFrame:
    lines = rows[(rows["method"] == method) & (rows["change"] == change)].set_index("index")
    return lines.filter(like="value/").rename(columns=lambda name: name.removeprefix("value/"))


@torch.no_grad()
def true_coverage(toy: str, rows: pd.DataFrame, query: dict) -> float:
    """The share of the same rows and targets that has an answer under the true equations."""
    truth, name = toy_scm(toy), query["change"]
    factual = encode(truth.variables, values_of(rows, "factual"))
    targets = encode(truth.variables, values_of(rows, "do", name))
    solution = natural(
        query_for(truth, factual, {name: targets[name]}, query["eps"]), Solver(search)
    )
    return float((solution.status != Status.infeasible).double().mean())


def cells(toy: str, run: Path) -> list[dict]:
    rows = pd.read_parquet(run / "evaluation" / "rows.parquet")
    found = []
    for query in json.loads((run / "evaluation" / "metrics.json").read_text())["queries"]:
        allowed, errors = true_coverage(toy, rows, query), query["errors"]["answered"]
        for column in errors["natural"]:
            found.append(
                {"toy": toy, "change": query["change"], "outcome": column.removeprefix("truth/")}
                | {method: errors[method][column]["mean"] for method in errors}
                | {"coverage": 100 * query["coverage"]["natural"], "allowed": 100 * allowed}
            )
    return found


def draw_figure_1(run: Path, path: Path) -> None:
    rows, truth = pd.read_parquet(run / "evaluation" / "rows.parquet"), toy_scm("toy1")
    factual = values_of(rows, "factual")
    direct, answers = (values_of(rows, method, "n2") for method in ("do", "natural"))
    figure = Figure(figsize=(10.5, 4.2), layout="constrained")
    left, right = figure.subplots(1, 2)
    moved = (answers["n1"] - factual["n1"]).abs() > 0
    shown = (each[moved].head(12) for each in (factual, direct, answers))
    draw_backtracking(left, "n1", "n2", factual, *shown, "natural")

    before = encode(truth.variables, factual)
    noise = truth.abduct(before, RowRandom.of(factual.index.to_numpy(), 0))
    for label, values, colour in (("do()", direct, DIRECT), ("natural", answers, ANSWER)):
        after = encode(truth.variables, values)
        true = truth.predict(before, noise, {name: after[name] for name in ("n1", "n2")})["n3"]
        right.scatter(true[:3000], after["n3"][:3000], s=3, color=colour, label=label, linewidths=0)
    right.axline((0, 0), slope=1, color="black", linewidth=0.6)
    right.set(xlabel="true n3", ylabel="predicted n3")
    right.legend(frameon=False, markerscale=4)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--out", type=Path, default=Path("runs/toys"))
    parser.add_argument("--seeds", type=int, nargs="+", default=[0, 1, 2])
    options = parser.parse_args()
    found = []
    for toy in sorted({toy for toy, _, _ in PAPER}):
        for seed in options.seeds:
            run = options.out / f"{toy}-seed{seed}"
            quiet = ["wandb.mode=disabled", "trainer.progress=false"]
            ncf.train(toy, run, [f"seed={seed}", f"data.seed={seed}", *quiet])
            found += cells(toy, run)
    groups = pd.DataFrame(found).groupby(["toy", "change", "outcome"])
    table = groups.mean()
    table.insert(0, "paper", [PAPER[key] for key in table.index])
    table["ratio"] = table["natural"] / table["paper"]
    table["worst seed"] = groups["natural"].max() / table["paper"]
    print(table.round(4).to_string())
    ratio = table["ratio"]
    print(f"\nOf the paper's error: median {ratio.median():.3f}, most {ratio.max():.3f}")
    table.to_csv(options.out / "table1.csv")
    draw_figure_1(options.out / f"toy1-seed{options.seeds[0]}", options.out / "figure1.png")


if __name__ == "__main__":
    main()
