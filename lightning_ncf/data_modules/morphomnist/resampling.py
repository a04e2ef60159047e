"""Smooth resampling between a 28 × 28 digit and a canvas 16 times finer.

Cubic interpolation and Gaussian smoothing are linear and act on each axis apart, so each direction
is one small matrix, applied to the rows and to the columns.
"""

from functools import cache

import numpy as np
from scipy import ndimage

SIDE = 28
SCALE = 16
SMOOTHING = SCALE / 3


def upscale(image: np.ndarray) -> np.ndarray:
    """Interpolate a [28, 28] image to float32 [448, 448], then smooth it."""
    matrix = _upscaling_matrix()
    return matrix @ image.astype(np.float32) @ matrix.T


def downscale(patch: np.ndarray, rows: slice, columns: slice) -> np.ndarray:
    """Smooth and shrink to [28, 28] a canvas that is empty but for `patch` at `rows`, `columns`."""
    matrix = _downscaling_matrix()
    return matrix[:, rows] @ patch.astype(np.float32) @ matrix[:, columns].T


@cache
def _upscaling_matrix() -> np.ndarray:
    return _smooth(_interpolate(np.eye(SIDE), SCALE)).astype(np.float32)


@cache
def _downscaling_matrix() -> np.ndarray:
    return _interpolate(_smooth(np.eye(SIDE * SCALE)), 1 / SCALE).astype(np.float32)


def _interpolate(signals: np.ndarray, factor: float) -> np.ndarray:
    return ndimage.zoom(signals, (factor, 1), order=3, mode="mirror", grid_mode=True)


def _smooth(signals: np.ndarray) -> np.ndarray:
    return ndimage.gaussian_filter1d(signals, SMOOTHING, axis=0, mode="reflect")
