"""Table 3 and Figure 5 of Hao et al. (2024).

python -m benchmarks.ident3d --weak WEAK --strong STRONG --out runs/3dident

Each of WEAK and STRONG is a 3DIdentBOX folder or archive; one folder of all rows serves as both.
Trains each preset unless its run is already in --out.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from matplotlib.figure import Figure

import lightning_ncf as ncf
from benchmarks.references import dense_grid
from lightning_ncf.counterfactuals.distances import DISTANCES
from lightning_ncf.counterfactuals.naturalness import Naturalness
from lightning_ncf.counterfactuals.query import Query
from lightning_ncf.data_modules.sources import open_source
from lightning_ncf.scm.encoding import encode
from lightning_ncf.scm.randomness import RowRandom

FACTORS = ["d", "h", "v", "gamma", "alpha", "beta", "b"]
CAUSES = {"d": "h", "gamma": "alpha", "beta": "v"}
PAPER = {
    ("weak", "do()"): [0.025, 0.019, 0.035, 0.364, 0.270, 0.077, 0.0042],
    ("weak", "natural"): [0.024, 0.018, 0.034, 0.349, 0.221, 0.036, 0.0041],
    ("strong", "do()"): [0.100, 0.083, 0.075, 0.387, 0.495, 0.338, 0.0048],
    ("strong", "natural"): [0.058, 0.047, 0.050, 0.298, 0.316, 0.139, 0.0047],
}


def table_3(name: str, metrics: dict) -> pd.DataFrame:
    query = metrics["queries"][0]
    measured = {"real images": metrics["real"]} | {
        f"{subset} rows, {label}": query["errors"][subset][method]
        for subset in ("answered", "backtracked")
        for method, label in (("do", "do()"), ("natural", "natural"))
    }
    columns = {factor: f"predictor/{factor}" for factor in FACTORS}
    columns |= {f"{angle} wrapped": f"wrapped/{angle}" for angle in ("gamma", "alpha", "beta")}
    lines = {
        label: {column: errors[key]["mean"] for column, key in columns.items()}
        for label, errors in measured.items()
        if errors
    }
    for method in ("do()", "natural"):
        lines[f"paper, {method}"] = dict(zip(FACTORS, PAPER[name, method], strict=True))
    return pd.DataFrame(lines).T


def values_of(rows: pd.DataFrame, method: str) -> pd.DataFrame:
    lines = rows[rows["method"] == method].set_index("index")
    return lines.filter(like="value/").rename(columns=lambda name: name.removeprefix("value/"))


def grid_coverage(model: ncf.Model, rows: pd.DataFrame) -> float:
    """The three changes share no ancestor, so a row has an answer if each of them has."""
    factual, asked = (encode(model.variables, values_of(rows, m)) for m in ("factual", "do"))
    random = RowRandom.of(np.arange(len(factual["d"])), 0)
    with torch.no_grad():
        noise = model.scm.abduct(factual, random)
    settings = (random, Naturalness(1e-3), DISTANCES["mechanism"])
    solved = [
        dense_grid(Query(model.scm, factual, noise, {name: asked[name]}, *settings), 2001)
        for name in CAUSES
    ]
    return float(torch.stack(solved).isfinite().all(dim=0).double().mean())


def draw_figure_5(model: ncf.Model, rows: pd.DataFrame, path: Path, columns: int = 10) -> None:
    """The first test rows that need backtracking."""
    status = rows[rows["method"] == "natural"].set_index("index")["status"]
    chosen = status.index[status == "backtracked"][:columns]
    test = open_source(model.config).test().split
    table, images = test.take(test.table.index.get_indexer(chosen))
    pixels = images.to("cpu").permute(0, 2, 3, 1).numpy()
    change = {name: values_of(rows, "do").loc[chosen, name].to_numpy() for name in CAUSES}
    panels = {"factual": (pixels, table)}
    for label, method in (("do()", "do"), ("natural", "natural")):
        answer = model.counterfactual(table.assign(image=list(pixels)), change, method)
        panels[label] = (answer.images, answer.values)
    figure = Figure(figsize=(1.15 * columns, 5), layout="constrained")
    for axes, (label, (pictures, values)) in zip(
        figure.subplots(3, columns), panels.items(), strict=True
    ):
        for ax, picture, (_, row) in zip(axes, pictures, values.iterrows(), strict=False):
            ax.imshow(picture)
            ax.set(xticks=[], yticks=[])
            pairs = (f"{p} {row[p]:.1f}  {c} {row[c]:.1f}" for c, p in CAUSES.items())
            caption = "\n".join(pairs).replace("alpha", "α").replace("gamma", "γ")
            ax.set_xlabel(caption.replace("beta", "β"), fontsize=8, labelpad=2)
        axes[0].set_ylabel(label)
    figure.savefig(path, dpi=80)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--weak", type=Path)
    parser.add_argument("--strong", type=Path)
    parser.add_argument("--out", type=Path, default=Path("runs/3dident"))
    options = parser.parse_args()
    roots = {name: root for name in ("weak", "strong") if (root := getattr(options, name))}
    if not roots:
        parser.error("give --weak, --strong or both")
    for name, root in roots.items():
        run = options.out / name
        model = ncf.train(f"3dident-{name}", run, [f"data.root={root}"])
        metrics = json.loads((run / "evaluation" / "metrics.json").read_text())
        rows, query = pd.read_parquet(run / "evaluation" / "rows.parquet"), metrics["queries"][0]
        print(f"\n=== {name}: {query['counts']} ===")
        coverage, grid = query["coverage"]["natural"], grid_coverage(model, rows)
        print(f"Coverage {coverage:.2%}; a dense grid's {grid:.2%}")
        print(table_3(name, metrics).to_string(float_format="{:.4f}".format, na_rep=""))
        draw_figure_5(model, rows, options.out / f"figure5-{name}.png")


if __name__ == "__main__":
    main()
