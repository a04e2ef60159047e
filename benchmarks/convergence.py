"""How well the chains of `ncf.explain` agree on default settings, with a gradient and without.

    python -m benchmarks.convergence DATA [--people 500]

DATA holds `tabular/`. A row counts the R-hat and effective sample size of its worst feature.
"""

import argparse
from pathlib import Path

import pandas as pd

import lightning_ncf as ncf
from benchmarks.applicants import Lender, boosted_trees, rejected


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--people", type=int, default=500)
    arguments, lines = parser.parse_args(), {}
    for preset in ("adult", "german", "heloc"):
        lender = Lender.of(preset, arguments.data)
        trees = boosted_trees(lender)
        classifiers = {"MLP": (lender.mlp, lender.mlp.network), "Boosted trees": (trees, trees)}
        for name, (on_tables, model) in classifiers.items():
            rows = rejected(on_tables, lender.test, arguments.people)
            found = ncf.explain(model, rows, lender.train, **lender.settings).diagnostics
            lines[preset, name] = {
                "rows": len(rows),
                "R-hat < 1.05": (found["r_hat"] < 1.05).mean(),
                "median R-hat": found["r_hat"].median(),
                "median ESS": found["ess"].median(),
                "with divergences": (found["divergences"] > 0).mean(),
            }
    print(pd.DataFrame(lines).T.round(3).to_string())


if __name__ == "__main__":
    main()
