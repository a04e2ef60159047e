"""Rank-normalised R-hat and bulk effective sample size (Vehtari et al., 2021)."""

import numpy as np
from arviz_stats.base import array_stats
from scipy.special import ndtri
from scipy.stats import rankdata


def convergence(draws: np.ndarray) -> tuple[float, float]:
    """The worst R-hat and the least effective sample size of draws [chains, draws, quantities].

    Quantities that never vary are left out. The result is arviz's with its default methods; ranking
    all quantities in one call first makes it several times as fast.
    """
    series = np.moveaxis(draws, -1, 0).astype(np.float64)
    series = series[np.ptp(series, axis=(1, 2)) > 0]
    if not len(series):
        return np.nan, np.nan
    half = series.shape[-1] // 2
    halves = np.concatenate([series[..., :half], series[..., -half:]], axis=1)
    bulk = _normal_scores(halves)
    tails = _normal_scores(np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True)))
    with np.errstate(divide="ignore", invalid="ignore"):
        r_hat = np.fmax(*(array_stats.rhat(each, method="identity") for each in (bulk, tails)))
        return float(r_hat.max()), float(array_stats.ess(bulk, method="identity").min())


def _normal_scores(series: np.ndarray) -> np.ndarray:
    ranks = rankdata(series.reshape(len(series), -1), axis=-1)
    return ndtri((ranks - 3 / 8) / (ranks.shape[-1] + 1 / 4)).reshape(series.shape)
