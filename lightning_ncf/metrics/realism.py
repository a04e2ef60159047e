"""Realism: the Fréchet distance between the features of two sets of images."""

import numpy as np

_RESAMPLES = 20


def frechet_distance(first: np.ndarray, second: np.ndarray) -> float:
    """‖μ₁ - μ₂‖² + tr(Σ₁ + Σ₂ - 2·(Σ₁Σ₂)^½), for features of shape [rows, size]."""
    one, two = (np.atleast_2d(np.cov(each, rowvar=False)) for each in (first, second))
    spectrum, axes = np.linalg.eigh(one)
    root = axes * np.sqrt(spectrum.clip(min=0))
    shared = np.sqrt(np.linalg.eigvalsh(root.T @ two @ root).clip(min=0)).sum()
    gap = np.square(first.mean(axis=0) - second.mean(axis=0)).sum()
    return float(max(0.0, gap + one.trace() + two.trace() - 2 * shared))


def realism(real: np.ndarray, generated: np.ndarray) -> dict[str, float]:
    """The distance, with the half-width of a 95% interval from resampling the rows."""
    rng = np.random.default_rng(0)
    resampled = [
        frechet_distance(rng.choice(real, len(real)), rng.choice(generated, len(generated)))
        for _ in range(_RESAMPLES)
    ]
    interval = 1.96 * float(np.std(resampled, ddof=1))
    return {"mean": frechet_distance(real, generated), "interval": interval, "rows": len(generated)}
