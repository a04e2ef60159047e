"""`ncf.fit`: a model of a table, with no run folder."""

from collections.abc import Mapping
from os import PathLike
from typing import Any

import pandas as pd

from lightning_ncf.api.model import Model
from lightning_ncf.config.loading import checked, spelled_out
from lightning_ncf.config.schema import merged
from lightning_ncf.data_modules.splits import Split, divide
from lightning_ncf.errors import InputError
from lightning_ncf.graph import as_graph
from lightning_ncf.scm.encoding import select_columns
from lightning_ncf.tables import read_table, rows_of
from lightning_ncf.training.building import build_model, describe_data
from lightning_ncf.training.fitting import train_stage


def fit(
    table: pd.DataFrame | str | PathLike[str],
    graph: Any,
    *,
    variables: Mapping[str, Any] | None = None,
    seed: int = 0,
    verbose: bool = True,
    **sections: Any,
) -> Model:
    """Learn one mechanism per variable of the graph.

    Args:
        table: A DataFrame, or the path of a CSV, Parquet or Excel file.
        graph: Edges such as "a -> b", (cause, effect) pairs, a DiGraph, or a DOT, GML or CSV file.
        variables: Types to declare; the others are inferred.
        verbose: Print the types and show a progress bar.
        sections: Other sections of the config, such as `trainer={"max_steps": 500}`.
    """
    graph = as_graph(graph)
    raw = {
        "graph": spelled_out(graph),
        "variables": variables or {},
        "seed": seed,
        "trainer": {"progress": verbose, "accelerator": "cpu"},
    }
    config = checked(merged(raw, sections), "the arguments of fit")
    if config.data.image_column is not None:
        raise InputError(
            "ncf.fit learns from a table alone. For images, name the table and its image column "
            "in a config file (data.table, data.image_column), and call ncf.train(config, out)."
        )
    columns = [*graph.nodes, *config.data.splitting_columns]
    path = str(table) if isinstance(table, str | PathLike) else None
    if path is not None:
        table = read_table(path, dict.fromkeys(columns))
    rows = Split(pd.DataFrame(select_columns(table, columns)))
    with rows_of(path):
        sides = divide(rows, config.data.model_copy(update={"seed": config.seed}), hold_test=False)
        model, train, validation = build_model(Model, config, sides["train"], sides["validation"])
    if verbose:
        print(describe_data(model, train, validation))
    train_stage(model, "attributes", train, validation)
    return model.eval()
