"""Measure a digit's thickness and intensity, and redraw it at others (Castro et al., 2019).

Thickness is twice the mean distance to the edge along the medial axis, in pixels. Intensity is the
median of the pixels in the upper half of the image's range.
"""

from collections.abc import Callable
from functools import cache
from typing import Any

import cv2
import joblib
import numpy as np
from numpy.typing import ArrayLike
from tqdm.auto import tqdm

from lightning_ncf.data_modules.morphomnist.medial_axis import medial_axis
from lightning_ncf.data_modules.morphomnist.resampling import SCALE, SIDE, downscale, upscale
from lightning_ncf.errors import InputError

MAX_THICKNESS = SIDE / 2
MAX_INTENSITY = 255
# The published images were drawn with a soft-edged disc, which reaches this far past its radius.
BRUSH_FRINGE = 2.3
IMAGES_PER_TASK = 100
# Starting a process costs about as much as drawing this many images.
IMAGES_PER_WORKER = 500


def measure(image: np.ndarray) -> tuple[float, float]:
    """Return the thickness and intensity of a uint8 [28, 28] image. A flat one has thickness 0."""
    _check_images(image[np.newaxis])
    ink = _ink(image)
    return _thickness(ink) if ink.any() else 0.0, _intensity(image)


def draw(digit: np.ndarray, thickness: float, intensity: float) -> np.ndarray:
    """Redraw a uint8 [28, 28] digit at the given thickness and intensity. A flat one is blank."""
    _check_images(digit[np.newaxis])
    check_values(np.array([thickness]), np.array([intensity]))
    ink = _ink(digit)
    if not ink.any():
        return np.zeros_like(digit)
    change = thickness - _thickness(ink)
    reshape = cv2.dilate if change >= 0 else cv2.erode
    # Where the brush would erase the whole digit, a smaller one leaves the thinnest that shows.
    for radius in range(int(SCALE * abs(change) / 2), -1, -1):
        window = _window(ink, margin=radius if change >= 0 else 1)
        coverage = downscale(reshape(ink[window], _brush(radius)), *window)
        image = _to_levels(255 * coverage)
        if image.any():
            return _to_levels(image * (intensity / _intensity(image)))
    return np.zeros_like(digit)


def measure_all(images: np.ndarray, workers: int | None = None) -> tuple[np.ndarray, np.ndarray]:
    """Return the thicknesses [N] and intensities [N] of uint8 [N, 28, 28] images."""
    _check_images(images)
    measured = np.reshape(_map_images(measure, [images], workers, "Measuring digits"), (-1, 2))
    return measured[:, 0], measured[:, 1]


def draw_all(
    digits: np.ndarray, thickness: ArrayLike, intensity: ArrayLike, workers: int | None = None
) -> np.ndarray:
    """Redraw uint8 [N, 28, 28] digits, each at its own values or all at one.

    `workers` is the most processes to use; by default, one for each available core.
    """
    _check_images(digits)
    try:
        values = [
            np.broadcast_to(np.asarray(v, float), len(digits)) for v in (thickness, intensity)
        ]
    except ValueError:
        raise InputError(
            f"Give one thickness and one intensity, or a number for each of {len(digits)} digits."
        ) from None
    check_values(*values)
    drawn = _map_images(draw, [digits, *values], workers, "Drawing digits")
    return np.array(drawn, np.uint8).reshape(digits.shape)


def check_values(thickness: np.ndarray, intensity: np.ndarray, source: object = None) -> None:
    """Refuse values that cannot be drawn, naming the first such row (from 1) and its `source`."""
    for name, values, limit in (
        ("thickness", thickness, MAX_THICKNESS),
        ("intensity", intensity, MAX_INTENSITY),
    ):
        drawable = (values > 0) & (values <= limit)
        if not drawable.all():
            row = int(drawable.argmin())
            place = f"{source}, row {row + 1}" if source else f"Row {row + 1}"
            raise InputError(
                f"{place}: {name} is {values[row]:g}. Give a number above 0 and up to {limit:g}."
            )


def _check_images(images: np.ndarray) -> None:
    if images.dtype != np.uint8 or images.shape[1:] != (SIDE, SIDE):
        raise InputError(
            f"Each digit must be a uint8 array of shape {(SIDE, SIDE)}, "
            f"not {images.dtype} of shape {images.shape[1:]}."
        )


def _ink(image: np.ndarray) -> np.ndarray:
    """The fine canvas, with 1 where the image is in the upper half of its range."""
    darkest, brightest = int(image.min()), int(image.max())
    if darkest == brightest:
        return np.zeros((SIDE * SCALE, SIDE * SCALE), np.uint8)
    canvas = upscale(image)
    # Interpolation overshoots, and the recipe thresholds whole grey levels.
    top = min(int(canvas.max()), brightest)
    return (canvas >= (darkest + top + 1) // 2).view(np.uint8)


def _window(ink: np.ndarray, margin: int) -> tuple[slice, slice]:
    left, top, width, height = cv2.boundingRect(ink)
    return (
        slice(max(top - margin, 0), top + height + margin),
        slice(max(left - margin, 0), left + width + margin),
    )


def _thickness(ink: np.ndarray) -> float:
    shape = cv2.copyMakeBorder(ink[_window(ink, margin=0)], 1, 1, 1, 1, cv2.BORDER_CONSTANT)
    depth = cv2.distanceTransform(shape, cv2.DIST_L2, cv2.DIST_MASK_PRECISE)
    squared_depth = np.rint(depth * depth).astype(np.int32)
    along_axis = np.sqrt(squared_depth.ravel()[medial_axis(squared_depth)])
    return 2 * float(along_axis.mean()) / SCALE


def _intensity(image: np.ndarray) -> float:
    return float(np.median(image[image >= (int(image.min()) + int(image.max())) / 2]))


@cache
def _brush(radius: int) -> np.ndarray:
    rows, columns = np.ogrid[-radius : radius + 1, -radius : radius + 1]
    return (np.hypot(rows, columns) <= radius + BRUSH_FRINGE).view(np.uint8)


def _to_levels(image: np.ndarray) -> np.ndarray:
    # The recipe rounds down; the nudge keeps float error from turning 255 into 254.
    return np.clip(image + 1e-3, 0, 255).astype(np.uint8)


def _map_images(
    function: Callable[..., Any], arguments: list[np.ndarray], workers: int | None, title: str
) -> list[Any]:
    if workers is not None and workers < 1:
        raise InputError(f"workers is {workers}. Give 1 or more, or leave it out for all cores.")
    count = len(arguments[0])
    workers = min(workers or joblib.cpu_count(), max(count // IMAGES_PER_WORKER, 1))
    tasks = (
        joblib.delayed(_run_task)(function, [a[start : start + IMAGES_PER_TASK] for a in arguments])
        for start in range(0, count, IMAGES_PER_TASK)
    )
    results: list[Any] = []
    with tqdm(total=count, desc=title, unit=" images", disable=None) as bar:
        for part in joblib.Parallel(workers, return_as="generator")(tasks):
            results += part
            bar.update(len(part))
    return results


def _run_task(function: Callable[..., Any], arguments: list[np.ndarray]) -> list[Any]:
    # OpenCV's own threads would only compete with the other workers on images this small.
    threads = cv2.getNumThreads()
    cv2.setNumThreads(1)
    try:
        return [function(*row) for row in zip(*arguments, strict=True)]
    finally:
        cv2.setNumThreads(threads)
