"""Summaries of each row's draws, feature by feature."""

import numpy as np
import torch
from torch import Tensor

from lightning_ncf.recourse.levels import quantiles
from lightning_ncf.recourse.space import FeatureSpace


def intervals(
    space: FeatureSpace, draws: Tensor, factual: Tensor, mass: float
) -> dict[str, np.ndarray]:
    """Columns in the order row, feature, for draws [rows, draws, features]; NaN is no draw.

    Ordered features get quantiles, and levelled ones their mode.
    """
    ordered, counts = draws.sort(dim=1).values, draws.isfinite().sum(dim=1, keepdim=True)
    places = (torch.tensor(quantiles(mass))[:, None] * (counts - 1).clamp(min=0)).round().long()
    summary = np.full((4, *factual.shape), np.nan, dtype=object if space.levelled else float)
    summary[:3] = ordered.gather(1, places).transpose(0, 1).numpy()
    for j in space.levelled:
        feature = space.features[j]
        votes = (draws[..., j, None] == torch.arange(len(feature.levels))).sum(dim=1)
        summary[3, :, j] = votes.argmax(dim=-1).double().where(votes.any(dim=-1), np.nan).numpy()
        codes = np.nan_to_num(summary[..., j].astype(float), nan=-1).astype(int)
        summary[..., j] = np.array([*feature.levels, np.nan], dtype=object)[codes]
        if feature.is_nominal:
            summary[:3, :, j] = np.nan
    changed = space.changed(draws, factual[:, None]).sum(dim=1) / counts[:, 0]
    names = ("low", "median", "high", "mode", "changed")
    return {n: each.ravel() for n, each in zip(names, (*summary, changed.numpy()), strict=True)}
