"""How good a set of counterfactuals is: Raman et al. (2023), Appendices A and B."""

from collections.abc import Sequence

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from lightning_ncf.recourse.space import FeatureSpace

_BINS = 10
# Pairs grow with the square, and this many samples of a row already give their mean distance.
_MOST_FOR_PAIRS = 32


def quality(space: FeatureSpace, factual: Tensor, samples: Tensor, valid: Tensor) -> pd.DataFrame:
    """A line per row, over its valid samples. Rows with none have only `validity`.

    Args:
        factual: [rows, features]
        samples: [rows, samples, features]
        valid: [rows, samples], whether the sample exists and is accepted.
    """
    factual = factual[:, None]
    costs = space.cost(factual, samples)

    def mean(figure: Tensor) -> Tensor:
        return figure.double().where(valid, torch.nan).nanmean(dim=1)

    def least(figure: Tensor) -> Tensor:
        return figure.where(valid, torch.inf).amin(dim=1).where(valid.any(dim=1), torch.nan)

    def share_unchanged(before: Tensor, after: Tensor) -> Tensor:
        return mean(1 - space.changed(before, after).double().mean(dim=-1))

    figures = {
        "validity": valid.any(dim=1).double(),
        "sparsity": share_unchanged(_binned(space, factual), _binned(space, samples)),
        "unchanged": share_unchanged(factual, samples),
        "proximity": least(space.distance(factual, samples)),
        "least_cost": least(costs),
        "mean_cost": mean(costs),
        "diversity": diversity(space, samples, valid),
    }
    return pd.DataFrame({name: figure.numpy() for name, figure in figures.items()})


def diversity(space: FeatureSpace, samples: Tensor, valid: Tensor) -> Tensor:
    """The mean cost between two of a row's valid samples: 0 with one, and NaN with none."""
    # Evenly spread over the valid samples, since neighbours in a chain are alike.
    count, most = valid.sum(dim=1, keepdim=True), min(_MOST_FOR_PAIRS, valid.shape[1])
    places = torch.arange(most) * count.clamp(min=most) // most
    picks = (~valid).byte().argsort(dim=1, stable=True).gather(1, places)
    samples, valid = samples.take_along_dim(picks[..., None], dim=1), valid.gather(1, picks)
    first, second = torch.triu_indices(most, most, 1)
    both = valid[:, first] & valid[:, second]
    total = (space.cost(samples[:, first], samples[:, second]) * both).sum(dim=1)
    return (total / both.sum(dim=1).clamp(min=1)).where(count[:, 0] > 0, torch.nan)


def compare(methods: dict[str, pd.DataFrame]) -> pd.DataFrame:
    """Table 2. Validity is over all rows, and the rest over the rows that every method solved."""
    shared = np.logical_and.reduce([lines["validity"] == 1 for lines in methods.values()])
    table = pd.DataFrame([lines[shared].mean() for lines in methods.values()], list(methods))
    return table.assign(
        validity=[lines["validity"].mean() for lines in methods.values()],
        diversity_std=[lines["diversity"][shared].std() for lines in methods.values()],
        rows=len(shared),
        shared_rows=int(shared.sum()),
    ).rename_axis("method")


def neighbourhood(
    space: FeatureSpace, accepted: Tensor, points: Tensor, neighbours: Sequence[int]
) -> pd.DataFrame:
    """For each point and count of neighbours: its mean cost to that many of the `accepted` rows,
    its local outlier factor among them, and whether that makes it an outlier (above 1.5)."""
    from sklearn.neighbors import LocalOutlierFactor

    filling = accepted.where(~space.is_missing(accepted), torch.nan).nanmedian(dim=0).values
    # Copies of a row would have no distance between them, and so an infinite density.
    known = np.unique(_in_cost_units(space, accepted, filling), axis=0)
    asked = _in_cost_units(space, points, filling)
    lines = []
    for count in neighbours:
        model = LocalOutlierFactor(min(count, len(known) - 1), metric="manhattan", novelty=True)
        factor = -model.fit(known).score_samples(asked)
        figures = {
            "neighbour_distance": model.kneighbors(asked)[0].mean(axis=1),
            "outlier_factor": factor,
            "outliers": factor > -model.offset_,
        }
        lines.append(pd.DataFrame({"neighbours": count} | figures))
    return pd.concat(lines)


def _binned(space: FeatureSpace, values: Tensor) -> Tensor:
    bins = ((values - space.low) / space.span * _BINS).floor().clamp(0, _BINS - 1)
    return values.where(space.is_levelled, bins)


def _in_cost_units(space: FeatureSpace, values: Tensor, filling: Tensor) -> np.ndarray:
    """Points whose L1 distance is the cost."""
    values = filling.nan_to_num().where(space.is_missing(values), values)
    hot = space.encode(values)[:, len(space.numeric) + len(space.flagged) :]
    return torch.cat([(values / space.mad)[:, space.numeric], hot / 2], dim=1).numpy()
