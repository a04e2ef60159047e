"""`ncf.explain` beside DiCE, on the same classifiers and the same rejected people.

    pip install dice-ml
    python -m benchmarks.dice_comparison DATA [--people 1000] [--preset adult]

DATA holds `tabular/`. Both libraries get their default settings and are asked for four options,
with every feature free. Times include each library's set-up, but not the classifier's training.
Every option is judged again by the classifier. Cost and diversity are over people whom both cover.
"""

import argparse
import contextlib
import io
import random
import resource
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import lightning_ncf as ncf
from benchmarks.applicants import Lender, boosted_trees, rejected
from lightning_ncf.metrics.recourse import diversity
from lightning_ncf.recourse.space import FeatureSpace

OPTIONS = 4


def with_dice(classifier: Any, people: pd.DataFrame, lender: Lender) -> pd.DataFrame:
    import dice_ml
    from raiutils.exceptions import UserConfigValidationException

    random.seed(0)
    np.random.seed(0)
    space, options = lender.mlp.space, {}
    table = lender.train.assign(outcome=lender.labels.astype(int))
    numbers = [space.names[j] for j in space.numeric]
    data = dice_ml.Data(dataframe=table, continuous_features=numbers, outcome_name="outcome")
    dice = dice_ml.Dice(data, dice_ml.Model(model=classifier, backend="sklearn"))
    with (
        contextlib.redirect_stderr(io.StringIO()),
        contextlib.redirect_stdout(io.StringIO()),
        contextlib.suppress(UserConfigValidationException),
        warnings.catch_warnings(action="ignore"),
    ):
        found = dice.generate_counterfactuals(people, total_CFs=OPTIONS, desired_class=1)
        for label, each in zip(people.index, found.cf_examples_list, strict=True):
            options[label] = each.final_cfs_df_sparse
    return pd.concat(options)[space.names].astype(people.dtypes)


def measured(advise: Callable[[], pd.DataFrame]) -> tuple[pd.DataFrame, float, float]:
    processor, wall = time.process_time(), time.perf_counter()
    options = advise()
    return options, time.process_time() - processor, time.perf_counter() - wall


def by_person(
    options: pd.DataFrame, people: pd.DataFrame, classifier: Any, space: FeatureSpace
) -> pd.DataFrame:
    records = {}
    for label, own in options[classifier.predict_proba(options)[:, 1] >= 0.5].groupby(level=0):
        values, factual = space.values(own), space.values(people.loc[[label]])
        cost = space.cost(values, factual)
        records[label] = {
            "options": len(own),
            "cost": cost.mean().item(),
            "least cost": cost.min().item(),
            "changes": space.changed(values, factual).sum().item() / len(own),
            "diversity": diversity(space, values[None], torch.ones(1, len(own), dtype=bool)).item(),
            "feature sets": len(space.changed(values, factual).unique(dim=0)),
        }
    return pd.DataFrame.from_dict(records, orient="index")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--people", type=int, default=1000)
    parser.add_argument("--preset", choices=["adult", "german"], default="adult")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    lender = Lender.of(arguments.preset, arguments.data)
    trees = boosted_trees(lender)
    # As a function of a table, and as `ncf.explain` takes it.
    classifiers = {"MLP": (lender.mlp, lender.mlp.network), "Boosted trees": (trees, trees)}
    people = {k: rejected(c, lender.test, arguments.people) for k, (c, _) in classifiers.items()}

    def ours(name: str) -> pd.DataFrame:
        model = classifiers[name][1]
        return ncf.explain(model, people[name], data=lender.train, **lender.settings).options

    runs = {name: {"ncf": measured(lambda name=name: ours(name))} for name in classifiers}
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"Peak memory before DiCE starts: {peak:.2f} GB")
    for name, (classifier, _) in classifiers.items():
        rows = people[name]
        runs[name]["DiCE"] = measured(lambda c=classifier, r=rows: with_dice(c, r, lender))
        scores = {
            k: by_person(v[0], rows, classifier, lender.mlp.space) for k, v in runs[name].items()
        }
        both = scores["ncf"].index.intersection(scores["DiCE"].index)
        table = pd.DataFrame(
            {
                side: {"processor s": processor, "wall s": wall}
                | {"coverage": len(scores[side]) / len(rows)}
                | {"with all four": (scores[side]["options"] == OPTIONS).sum() / len(rows)}
                | scores[side].loc[both].mean().to_dict()
                for side, (_, processor, wall) in runs[name].items()
            }
        )
        table["DiCE / ncf"] = table["DiCE"] / table["ncf"]
        print(f"\n{name}, {len(rows)} people\n{table.round(3)}", flush=True)


if __name__ == "__main__":
    main()
