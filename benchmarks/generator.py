"""Accuracy and speed of the MorphoMNIST generator, beside the recipe in plain scikit-image.

    python benchmarks/generator.py DATA [--rows 10000] [--baseline-rows 200]

DATA holds `mnist/` and the published test split in `morphomnist/`.
"""

import argparse
import platform
import time
from collections.abc import Callable
from pathlib import Path

import cv2
import numpy as np
from skimage import morphology, transform
from threadpoolctl import threadpool_limits

from lightning_ncf.data_modules.morphomnist.files import read_split
from lightning_ncf.data_modules.morphomnist.morphology import draw, draw_all, measure_all
from lightning_ncf.data_modules.morphomnist.sources import load_mnist

SCALE = 16
ROWS_PER_TURN = 20


def draw_plainly(digit: np.ndarray, thickness: float, intensity: float) -> np.ndarray:
    canvas = transform.pyramid_expand(digit, SCALE, order=3)
    ink = canvas >= (canvas.min() + canvas.max()) / 2
    axis, depth = morphology.medial_axis(ink, return_distance=True, rng=0)
    change = thickness - 2 * depth[axis].mean() / SCALE
    reshape = morphology.dilation if change >= 0 else morphology.erosion
    ink = reshape(ink, morphology.disk(int(SCALE * abs(change) / 2)))
    image = np.floor(255 * transform.pyramid_reduce(ink.astype(float), SCALE, order=3))
    current = np.median(image[image >= (image.min() + image.max()) / 2])
    return np.clip(image * intensity / max(current, 1), 0, 255).astype(np.uint8)


def race(
    contenders: dict[str, Callable[..., np.ndarray]], rows: list[tuple]
) -> tuple[dict[str, list[np.ndarray]], dict[str, float]]:
    """Draw the rows on one core, in turns, so that other load falls on both contenders alike."""
    images: dict[str, list[np.ndarray]] = {name: [] for name in contenders}
    seconds = dict.fromkeys(contenders, 0.0)
    cv2.setNumThreads(1)
    with threadpool_limits(1):
        for function in contenders.values():
            function(*rows[0])
        for first in range(0, len(rows), ROWS_PER_TURN):
            for name, function in contenders.items():
                start = time.process_time()
                images[name] += [function(*row) for row in rows[first : first + ROWS_PER_TURN]]
                seconds[name] += time.process_time() - start
    return images, seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("data", type=Path, help="folder with mnist/ and morphomnist/")
    parser.add_argument("--rows", type=int, default=10_000, help="test images to compare with")
    parser.add_argument("--baseline-rows", type=int, default=200, help="of those, how many to time")
    parser.add_argument("--workers", type=int, help="processes for the comparison (default: all)")
    arguments = parser.parse_args()

    published, table = read_split(arguments.data / "morphomnist", "t10k")
    published, table = published[: arguments.rows], table[: arguments.rows]
    digits = load_mnist(arguments.data / "mnist", ["t10k"])["t10k"][0][: arguments.rows]

    drawn = draw_all(digits, table.thickness, table.intensity, arguments.workers)
    errors = np.abs(drawn.astype(int) - published).mean(axis=(1, 2))
    print(f"Difference from {len(drawn):,} published test images, in grey levels of 255")
    print(
        f"  mean {errors.mean():.3f}, median image {np.median(errors):.3f}, "
        f"99th percentile {np.quantile(errors, 0.99):.3f}"
    )
    print("Measured from the pixels, minus the CSV: mean absolute difference (mean difference)")
    for name, images in (("published", published), ("redrawn", drawn)):
        thickness, intensity = measure_all(images, arguments.workers)
        thickness, intensity = thickness - table.thickness, intensity - table.intensity
        print(
            f"  {name:<14}thickness {thickness.abs().mean():.3f} ({thickness.mean():+.3f}), "
            f"intensity {intensity.abs().mean():.2f} ({intensity.mean():+.2f})"
        )

    rows = list(zip(digits, table.thickness, table.intensity, strict=True))
    rows = rows[: arguments.baseline_rows]
    raced, seconds = race({"scikit-image": draw_plainly, "lightning-ncf": draw}, rows)
    print(f"Processor time on one {platform.machine()} core, first {len(rows):,} images")
    for name in raced:
        error = np.abs(np.array(raced[name], int) - published[: len(rows)]).mean()
        milliseconds = 1000 * seconds[name] / len(rows)
        print(f"  {name:<14}{milliseconds:7.2f} ms an image, mean difference {error:.3f}")
    print(f"  {seconds['scikit-image'] / seconds['lightning-ncf']:.1f} times faster")


if __name__ == "__main__":
    main()
