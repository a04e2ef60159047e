"""Sending results to loggers: scalars to all, tables and images to those that take them."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd
import torch
from einops import rearrange
from pytorch_lightning.loggers import Logger, WandbLogger
from pytorch_lightning.utilities import rank_zero_only
from torchvision.utils import make_grid

from lightning_ncf.metrics.results import Results
from lightning_ncf.metrics.summary import query_name, scalars, split_table
from lightning_ncf.scm.deep import DeepSCM
from lightning_ncf.training.tracker import TABLE_LINES, Tracker

# rows.parquet has them all.
_TABLE_ROWS = 500


def named_figures(model: DeepSCM, results: Results, split: str) -> dict[str, float]:
    figures = scalars(results.metrics)
    parents = model.image.parents if model.image is not None and split == "validation" else []
    errors = [
        error["mean"] / (1 if parent.is_nominal else parent.std)
        for query in results.metrics["queries"]
        for parent in parents
        if (error := query["errors"]["answered"]["natural"].get(f"predictor/{parent.name}"))
    ]
    if errors:
        # One name whatever the queries, for sweeps. Test rows get none, so none can tune on them.
        figures["effectiveness_error"] = float(np.mean(errors))
    return {f"{split}/{name}": value for name, value in figures.items()}


@rank_zero_only
def log_results(
    loggers: Iterable[Logger], model: DeepSCM, results: Results, split: str, step: int
) -> None:
    for logger in loggers:
        media = _media(results, split) if isinstance(logger, Tracker | WandbLogger) else {}
        if isinstance(logger, WandbLogger):
            media = {name: _for_wandb(value) for name, value in media.items()}
        logger.log_metrics(named_figures(model, results, split) | media, step=step)
        # Lightning does this after its own calls, and some loggers keep all in memory until then.
        logger.save()


def _media(results: Results, split: str) -> dict[str, Any]:
    media: dict[str, Any] = {}
    if split == "test":
        indices = results.rows["index"].unique()
        # Fewer rows where there are many queries, so that the table still has every query.
        most = min(_TABLE_ROWS, TABLE_LINES // results.rows["index"].value_counts().max())
        media["test/rows"] = results.rows[results.rows["index"].isin(indices[:most])]
        media["test/split"] = split_table(results.metrics)
    for query in results.metrics["queries"] if results.images else ():
        media[f"{split}/{query_name(query)}/images"] = _grid(results, query)
    return media


def _for_wandb(value: pd.DataFrame | np.ndarray) -> Any:
    import wandb

    if isinstance(value, np.ndarray):
        return wandb.Image(value, caption="factual, do(), natural")
    cells = value.astype(object).where(value.notna(), None)
    return wandb.Table(list(cells.columns), cells.to_numpy().tolist())


def _grid(results: Results, query: dict[str, Any]) -> np.ndarray:
    examples = results.examples(query)
    blank = np.zeros_like(next(iter(results.images.values())))
    images = [
        results.images.get(line, blank)
        for method in ("factual", "do", "natural")
        for line in results.lines(query, method).loc[examples, "line"]
    ]
    grid = make_grid(torch.from_numpy(np.stack(images)), nrow=len(examples), pad_value=64)
    return rearrange(grid.numpy(), "c h w -> h w c")
