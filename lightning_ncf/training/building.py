"""From tables to an untrained model."""

from typing import TypeVar

import pandas as pd

from lightning_ncf.config.schema import Config
from lightning_ncf.data_modules.rows import Rows, fingerprint
from lightning_ncf.data_modules.splits import Split
from lightning_ncf.graph import as_graph
from lightning_ncf.scm.deep import DeepSCM
from lightning_ncf.scm.inference import infer_variables

Model = TypeVar("Model", bound=DeepSCM)


def build_model(
    kind: type[Model],
    config: Config,
    train: Split,
    validation: Split,
) -> tuple[Model, Rows, Rows]:
    """Infer the variables from the rows that are fitted on, and encode those rows."""
    names = as_graph(config.graph).without(config.data.image_column).nodes
    variables = infer_variables(pd.concat([train.table, validation.table]), names, config.variables)
    shape = None if train.images is None else (*train.images.shape[1:],)
    model = kind(config, variables, shape)  # type: ignore[arg-type]
    train_rows, validation_rows = (Rows.of(variables, *split) for split in (train, validation))
    model.fitted_on = fingerprint(train_rows)
    return model, train_rows, validation_rows


def describe_data(model: DeepSCM, *splits: Rows) -> str:
    lines = [f"{sum(map(len, splits)):,} rows, {len(splits[-1]):,} of them held out for validation"]
    for name, variable in model.variables.items():
        empty = sum(int(rows.values[name].isnan().sum()) for rows in splits)
        note = f"; {empty:,} empty cells, left out for it and its children" if empty else ""
        lines.append(f"  {name}: {variable.describe()}{note}")
    return "\n".join(lines)
