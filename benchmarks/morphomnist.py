"""Tables 2 and 6 and Figure 3 of Hao et al. (2024), and the comparison with Melistas et al. (2024).

python -m benchmarks.morphomnist MORPHOMNIST --mnist MNIST --out runs/morphomnist

Trains each preset unless its run is already in --out, then asks every query of one abduction.
"""

import argparse
import json
from pathlib import Path

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

import lightning_ncf as ncf
from lightning_ncf.data_modules.morphomnist.files import read_split
from lightning_ncf.metrics.summary import split_table

QUERIES = [
    "evaluation.change=[thickness, intensity, digit]",
    "evaluation.eps=[1e-4, 1e-3, 1e-2]",
    "evaluation.targets=[uniform, distant]",
    "evaluation.costly_rows=1000",
]
PARENTS = ("thickness", "intensity", "digit")
# The paper's natural errors of (thickness, intensity), by (model, change, ε).
PAPER = {
    ("vscm", "thickness"): {1e-4: (0.314, 4.506), 1e-3: (0.298, 4.486), 1e-2: (0.139, 4.367)},
    ("vscm", "intensity"): {1e-4: (0.171, 4.424), 1e-3: (0.161, 4.121), 1e-2: (0.145, 3.959)},
    ("hscm", "thickness"): {1e-4: (0.260, 2.495), 1e-3: (0.245, 2.442), 1e-2: (0.093, 2.338)},
    ("hscm", "intensity"): {1e-4: (0.105, 2.211), 1e-3: (0.096, 2.091), 1e-2: (0.083, 2.063)},
}


def read(errors: dict, judge: str = "predictor") -> str:
    found = [errors.get(f"{judge}/{name}") for name in PARENTS]
    return " / ".join(f"{error['mean']:.3f}" for error in found if error)


def show(title: str, lines: list[dict] | pd.DataFrame) -> None:
    print(f"\n{title}\n{pd.DataFrame(lines).to_string(index=False)}")


def other_judges(queries: list[dict]) -> list[dict]:
    lines = []
    for query in queries:
        for method, errors in query["errors"]["answered"].items():
            pixels = {n: round(e["mean"], 2) for n, e in errors.items() if n.endswith("/image")}
            names = {"change": query["change"], "method": method}
            realism = {"realism": round(query["realism"][method]["mean"], 2)}
            lines.append(names | {"measured": read(errors, "measured")} | pixels | realism)
    return lines


def report_default(model: str, metrics: dict) -> None:
    real = metrics["real"]
    print(f"\n=== {model}: errors of thickness / intensity / digit ===")
    print(f"real images: judge {read(real)}, measured {read(real, 'measured')}")
    for name in sorted(name for name in real if name.startswith("composition/")):
        print(f"{name}: {real[name]['mean']:.2f}")
    judges = [f"{judge}/{name}" for judge in ("predictor", "measured") for name in PARENTS[:2]]
    split = split_table(metrics)[["subset", "rows", "method", *judges]]
    show("Table 6, change(intensity), ε = 1e-3", split.round(3))
    show("Other judges, all rows", other_judges(metrics["queries"]))


def report(metrics: dict, model: str) -> None:
    uniform = [query for query in metrics["queries"] if query["targets"] == "uniform"]
    show(
        "Table 2, uniform targets",
        [
            {
                "change": query["change"],
                "eps": query["eps"],
                "coverage": query["coverage"]["natural"],
                "natural": read(query["errors"]["answered"]["natural"]),
                "do(), same rows": read(query["errors"]["answered"]["do"]),
                "do(), all rows": read(query["errors"]["all"]["do"]),
                "paper, natural": PAPER.get((model, query["change"]), {}).get(query["eps"], ""),
            }
            for query in uniform
        ],
    )
    usual = [query for query in uniform if query["eps"] == 1e-3]
    show("Other judges, ε = 1e-3, the first 1,000 rows", other_judges(usual))
    show(
        "do() on all rows with the targets of Melistas et al.",
        [
            {"change": query["change"], "errors": read(query["errors"]["all"]["do"])}
            for query in metrics["queries"]
            if query["targets"] == "distant" and query["eps"] == 1e-3
        ],
    )


def draw_figure_3(run: Path, data: Path, path: Path, columns: int = 10) -> None:
    """The first test rows whose change of intensity needs backtracking."""
    model = ncf.load(run)
    images, table = read_split(data, "t10k")
    rows = table.head(64).assign(image=list(images[:64]))
    targets = np.random.default_rng(0).uniform(*table["intensity"].agg(["min", "max"]), len(rows))
    answers = {m: model.counterfactual(rows, {"intensity": targets}, m) for m in ("do", "natural")}
    chosen = np.flatnonzero(answers["natural"].status == "backtracked")[:columns]
    panels = {"factual": (images, rows)} | {
        label: (answers[method].images[..., 0], answers[method].values)
        for label, method in (("do()", "do"), ("natural", "natural"))
    }
    figure = Figure(figsize=(columns, 3.7), layout="constrained")
    for axes, (label, (pictures, values)) in zip(
        figure.subplots(3, columns), panels.items(), strict=True
    ):
        for ax, row in zip(axes, chosen, strict=True):
            ax.imshow(pictures[row], cmap="gray", vmin=0, vmax=255)
            caption = (
                f"t {values['thickness'].iloc[row]:.1f}  i {values['intensity'].iloc[row]:.0f}"
            )
            ax.set(xticks=[], yticks=[])
            ax.set_xlabel(caption, fontsize=9, labelpad=2)
        axes[0].set_ylabel(label)
    figure.savefig(path, dpi=90)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="the MorphoMNIST folder")
    parser.add_argument("--mnist", type=Path, help="for the error against the true counterfactual")
    parser.add_argument("--out", type=Path, default=Path("runs/morphomnist"))
    parser.add_argument("--models", nargs="+", choices=["vscm", "hscm"], default=["vscm", "hscm"])
    options = parser.parse_args()
    data = [
        f"data.root={options.data}",
        *([f"data.mnist={options.mnist}"] if options.mnist else []),
    ]
    for model in options.models:
        run = options.out / model
        ncf.train(f"morphomnist-{model}", run, [*data, "evaluation.costly_rows=10000"])
        report_default(model, json.loads((run / "evaluation" / "metrics.json").read_text()))
        report(ncf.evaluate(run, overrides=QUERIES).metrics, model)
        draw_figure_3(run, options.data, options.out / f"figure3-{model}.png")


if __name__ == "__main__":
    main()
