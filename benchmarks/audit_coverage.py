"""How often the audit's 95% interval covers zero with no gap, and how often it finds a planted one.

    python -m benchmarks.audit_coverage [--people N] [--simulations N]

Two populations are explained once: the lender treats one as usual, and asks more of the other. Each
simulation draws a small group from one of them, and 200 others from the first.
"""

import argparse

import numpy as np
import pandas as pd
from scipy.special import expit

from lightning_ncf.api.audit import audit
from lightning_ncf.api.explaining import explain
from lightning_ncf.metrics.fairness import group_table

SIZES, OTHERS = (3, 5, 10, 30, 200), 200


def applicants(count, seed):
    rng = np.random.default_rng(seed)
    columns = {
        "income": rng.lognormal(3.5, 0.4, count).round(1),
        "debt": rng.lognormal(2, 0.7, count).round(1),
        "group": rng.choice(["usual", "planted"], count),
    }
    return pd.DataFrame(columns)


def lender(rows):
    bar = 45 + 10 * (rows["group"] == "planted")
    return expit((rows["income"] - rows["debt"] - bar) / 5)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--people", type=int, default=3000)
    parser.add_argument("--simulations", type=int, default=1000)
    options = parser.parse_args()
    # With debt fixed and income capped, some people of both kinds have no option.
    limits = {"fixed": ["group", "debt"], "ranges": {"income": [None, 68]}}
    rows = applicants(options.people, 1)
    advice = explain(lender, rows, applicants(2000, 0), options=1, **limits)
    result = audit(advice, by="group")
    print(result)
    costs = {name: each.to_numpy() for name, each in result.people.groupby("group by group").cost}

    rng, lines = np.random.default_rng(0), {}
    for size in SIZES:
        labels = {"by": pd.Series(["small"] * size + ["others"] * OTHERS)}
        for kind in ("usual", "planted"):
            runs = []
            for _ in range(options.simulations):
                drawn = [*rng.choice(costs[kind], size), *rng.choice(costs["usual"], OTHERS)]
                runs.append(group_table(pd.Series(drawn), labels, None).loc["by", "small"])
            runs = pd.DataFrame(runs)
            for name in ("cost", "none"):
                low, high = runs[f"{name}_gap_low"], runs[f"{name}_gap_high"]
                if kind == "usual":
                    covers = ((low <= 0) & (high >= 0))[low.notna()].mean()
                    lines[size, f"no gap: {name} covers 0"] = covers
                else:
                    lines[size, f"planted: {name} gap found"] = (low > 0).mean()
    print(pd.Series(lines).unstack().rename_axis("group size").round(3).to_string())


if __name__ == "__main__":
    main()
