"""A preset's table with the paper's MLP, for the benchmarks of `ncf.explain`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import Pipeline, make_pipeline
from sklearn.preprocessing import OneHotEncoder

from lightning_ncf.config.explain_run import load_explain_config
from lightning_ncf.data_modules.applicants import load_applicants
from lightning_ncf.recourse.space import FeatureSpace
from lightning_ncf.training.classifier import Perceptron, train_classifier


@dataclass(frozen=True)
class Lender:
    """`settings` only describe the table: every feature is free to change."""

    train: pd.DataFrame
    labels: pd.Series
    test: pd.DataFrame
    mlp: Perceptron
    settings: dict[str, Any]

    @classmethod
    def of(cls, preset: str, data: Path) -> "Lender":
        overrides = [f"data.root={data / 'tabular'}", "trainer.progress=false"]
        config = load_explain_config(preset, overrides)
        people = load_applicants(config)
        names = list(people.features)
        mlp = train_classifier(
            people, FeatureSpace.of(people.train, config.recourse(features=names)), config
        )
        settings = {"variables": config.variables, "missing": config.missing}
        settings |= {"module_input": "scaled", "module_output": "logit"}
        return cls(
            people.train[names], people.train[people.label], people.test[names], mlp, settings
        )


def boosted_trees(lender: Lender) -> Pipeline:
    space = lender.mlp.space
    levelled = [space.names[j] for j in space.levelled]
    one_hot = (OneHotEncoder(sparse_output=False), levelled)
    steps = make_column_transformer(one_hot, remainder="passthrough")
    trees = HistGradientBoostingClassifier(random_state=0)
    return make_pipeline(steps, trees).fit(lender.train, lender.labels)


def rejected(classifier: Any, table: pd.DataFrame, count: int) -> pd.DataFrame:
    return table[classifier.predict_proba(table)[:, 1] < 0.5].head(count)
