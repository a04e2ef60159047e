"""Table 2 of Raman et al. (2023) on Adult, German and HELOC, with every option checked again.

    python -m benchmarks.recourse_tables FOLDER [--rows N] [--split validation]

The check shares no code with the package. It reads options.csv with pandas, encodes it and runs
the saved weights in NumPy, and tests each constraint of the preset.
"""

import argparse
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from lightning_ncf.api.advice_quality import option_quality
from lightning_ncf.api.adviser import Adviser
from lightning_ncf.api.audit import audit
from lightning_ncf.api.options_table import options_table
from lightning_ncf.api.recourse_experiments import table_2, unconstrained
from lightning_ncf.config.explain_run import load_explain_config
from lightning_ncf.data_modules.applicants import load_applicants
from lightning_ncf.recourse.space import FeatureSpace
from lightning_ncf.tables import write_csv
from lightning_ncf.training.classifier import train_classifier

# Validity, sparsity and proximity of the paper's posterior, then of its point estimate.
PAPER = {
    "adult": [(1.00, 0.50, 1.8), (1.00, 0.38, 1.2)],
    "german": [(0.97, 0.50, 2.8), (1.00, 0.35, 2.5)],
    "heloc": [(0.94, 0.48, 3.3), (0.91, 0.36, 2.3)],
}


def probability(saved, table):
    numbers, flags, hots = [], [], []
    for feature in saved["space"]["features"]:
        column = table[feature["name"]]
        if feature["levels"]:
            hots += [column == level for level in feature["levels"]]
            continue
        (low, high), is_code = feature["observed"], column.isin(feature["missing"])
        numbers.append(((column - low) / (high - low)).mask(is_code, 0))
        flags += [is_code] * feature["has_gaps"]
    w = {name: weights.double().numpy() for name, weights in saved["state"].items()}
    inputs = np.column_stack([*numbers, *flags, *hots]).astype(float)
    hidden = np.maximum(inputs @ w["0.weight"].T + w["0.bias"], 0)
    return 1 / (1 + np.exp(-(hidden @ w["2.weight"][0] + w["2.bias"])))


def faults(folder, rows, train, settings):
    """How many options there are, and how many have each fault."""
    saved = torch.load(folder / "classifier.ckpt", weights_only=True)
    lines = pd.read_csv(folder / "options.csv")
    assert lines["row"].unique().tolist() == rows.index.tolist()
    new = lines[lines["status"] == "found"].set_index("row")
    old, broken, illegal = rows.loc[new.index], False, False
    for feature in saved["space"]["features"]:
        name, codes = feature["name"], feature["missing"]
        moved = new[name] != old[name]
        if feature["levels"]:
            order = {level: place for place, level in enumerate(feature["levels"])}
            falls = new[name].map(order) < old[name].map(order)
            illegal |= ~new[name].isin(train[name])
        else:
            falls, known = new[name] < old[name], train[name][~train[name].isin(codes)]
            low, high = old[name].clip(upper=known.min()), old[name].clip(lower=known.max())
            illegal |= ~new[name].between(low, high) | (new[name] % 1 != 0)
            illegal |= moved & (old[name].isin(codes) | new[name].isin(codes))
        broken |= moved & (name in settings.fixed)
        broken |= falls & (name in settings.increasing)
        broken |= moved & new[name].isin(settings.forbidden.get(name, ()))
    return {
        "options": len(new),
        "rejected": int((probability(saved, new) < settings.threshold).sum()),
        "break a constraint": int(broken.sum()),
        "illegal value": int(illegal.sum()),
        "repeated": int(new[list(settings.features)].reset_index().duplicated().sum()),
    }


def study(name, options, folder):
    config = load_explain_config(name, [f"data.root={options.folder}", "trainer.progress=false"])
    applicants = load_applicants(config)
    space = FeatureSpace.of(applicants.train, config.recourse(features=applicants.features))
    model = train_classifier(applicants, space, config)
    model.save(folder / "classifier.ckpt")
    limited = Adviser.of(model, applicants, config)
    free, held = unconstrained(limited), getattr(applicants, options.split)
    rows = free.rightly_rejected(held).head(options.rows)
    accuracy = (free.accepts(held) == held[applicants.label]).mean()
    print(f"\n{name}: accuracy {accuracy:.1%}, {len(rows):,} rightly rejected {options.split} rows")

    advices, checks = {}, {}
    for title, adviser in {"all free": free, "preset's limits": limited}.items():
        start = time.process_time()
        advice = advices[title] = adviser.advise(rows)
        seconds = time.process_time() - start
        write_csv(options_table(advice), folder / "options.csv")
        checks[title] = faults(folder, rows, applicants.train, adviser.settings)
        checks[title]["processor seconds"] = round(seconds)
    table = table_2(free, advices["all free"]).drop(columns=["rows", "diversity_std"])
    table.loc["options, preset's limits"] = option_quality(advices["preset's limits"]).mean()
    for title, figures in zip(("posterior", "point estimate"), PAPER[name], strict=True):
        table.loc[f"paper's {title}", ["validity", "sparsity", "proximity"]] = figures
    print(table.round(3).to_string(na_rep=""), pd.DataFrame(checks).T.to_string(), sep="\n")
    if name == "adult":
        for cost in ("cheapest", "posterior"):
            groups = audit(advices["preset's limits"], config.audit.by, cost=cost).groups
            shown = ["people", "cost", "cost_low", "cost_high", "cost_std", "none"]
            print(f"Table 3, cost={cost}", groups[shown].head(6).round(3).to_string(), sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path, help="holds the published files of all three")
    parser.add_argument("--rows", type=int, default=10_000, help="at most this many of each")
    parser.add_argument("--split", choices=["test", "validation"], default="test")
    parser.add_argument("--only", choices=list(PAPER), action="append")
    options = parser.parse_args()
    torch.set_num_threads(1)
    for name in options.only or PAPER:
        with tempfile.TemporaryDirectory() as folder:
            study(name, options, Path(folder))


if __name__ == "__main__":
    main()
