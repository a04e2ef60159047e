"""Sending results to a Trainer's loggers: scalars to all, tables and images to W&B."""

from typing import Any

import numpy as np
import pytorch_lightning as pl
import torch
from einops import rearrange
from pytorch_lightning.loggers import WandbLogger
from torchvision.utils import make_grid

from lightning_ncf.metrics.results import Results
from lightning_ncf.metrics.summary import query_name, scalars, split_table

# W&B cuts a table at 10,000 lines; rows.parquet has them all.
_TABLE_ROWS = 500


def log_results(trainer: pl.Trainer, results: Results, prefix: str) -> None:
    if not trainer.is_global_zero:
        return
    figures = {f"{prefix}/{name}": value for name, value in scalars(results.metrics).items()}
    for logger in trainer.loggers:
        media = _media(results, prefix) if isinstance(logger, WandbLogger) else {}
        logger.log_metrics(figures | media, step=trainer.global_step)


def _media(results: Results, prefix: str) -> dict[str, Any]:
    import wandb

    media: dict[str, Any] = {}
    if prefix == "test":
        first = results.rows["index"].isin(results.rows["index"].unique()[:_TABLE_ROWS])
        rows = results.rows[first].head(10_000)
        for name, table in (("rows", rows), ("split", split_table(results.metrics))):
            cells = table.astype(object).where(table.notna(), None)
            media[f"{prefix}/{name}"] = wandb.Table(list(cells.columns), cells.to_numpy().tolist())
    for query in results.metrics["queries"] if results.images else ():
        grid = wandb.Image(_grid(results, query), caption="factual, do(), natural")
        media[f"{prefix}/{query_name(query)}/images"] = grid
    return media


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
