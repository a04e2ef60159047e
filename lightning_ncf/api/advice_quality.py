"""Advice as tensors, and the paper's measures of it. People who were accepted take no part."""

import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.api.advice import Advice
from lightning_ncf.metrics.recourse import quality

_DRAWN_CELLS_AT_ONCE = 2_000_000


def rejected(advice: Advice) -> pd.DataFrame:
    return advice.rows[(advice.status != "already_accepted").to_numpy()]


def option_values(advice: Advice) -> tuple[Tensor, Tensor]:
    """[rejected rows, options, features], and which of these options exist."""
    labels, index = rejected(advice).index.to_flat_index(), advice.options.index
    shape = (len(labels), advice.settings.options)
    values = torch.zeros(*shape, len(advice.space.names), dtype=torch.float64)
    exists = torch.zeros(shape, dtype=torch.bool)
    rows = torch.tensor(labels.get_indexer(index.get_level_values(0)))
    ranks = torch.tensor(index.get_level_values(-1).to_numpy("int64")) - 1
    values[rows, ranks], exists[rows, ranks] = advice.space.values(advice.options), True
    return values, exists


def option_quality(advice: Advice) -> pd.DataFrame:
    rows = rejected(advice)
    lines = quality(advice.space, advice.space.values(rows), *option_values(advice))
    return lines.set_axis(rows.index)


def posterior_quality(advice: Advice, draws: int | None = None) -> pd.DataFrame:
    """Of the accepted draws among each chain's first `draws`, and their share as `accepted`."""
    rows, space, settings = rejected(advice), advice.space, advice.settings
    size = max(1, _DRAWN_CELLS_AT_ONCE // (settings.chains * settings.draws * len(space.names)))
    parts = []
    for start in range(0, len(rows), size):
        part = rows.iloc[start : start + size]
        values, accepted = (t[:, :, :draws].flatten(1, 2) for t in advice.posterior(part.index))
        lines = quality(space, space.values(part), values, accepted)
        parts.append(lines.assign(accepted=accepted.double().mean(dim=1).numpy()))
    return pd.concat(parts).set_axis(rows.index)
