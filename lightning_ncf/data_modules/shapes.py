"""Pictures of coloured shapes whose every counterfactual is known, to try things out on.

    size -> brightness;  size, brightness and shape -> photo

No column describes where a shape lies, so a counterfactual has to leave it there.
"""

from os import PathLike
from pathlib import Path

import numpy as np
import pandas as pd
from PIL import Image

HEIGHT, WIDTH = 28, 36
GRAPH = ("size -> brightness", "size -> photo", "brightness -> photo", "shape -> photo")
GROUND, COLOUR = np.array([20, 24, 40]), np.array([1.0, 0.7, 0.3])


def sample(count: int, seed: int = 0) -> pd.DataFrame:
    """The attributes, and each shape's centre as `x` and `y`. Size is a radius in pixels."""
    random = np.random.default_rng(seed)
    size = random.uniform(3, 7, count)
    return pd.DataFrame(
        {
            "size": size,
            "brightness": 170 + 18 * (size - 5) + 10 * random.normal(size=count).clip(-4, 4),
            "shape": random.choice(["disc", "square"], count),
            "x": random.uniform(9, WIDTH - 9, count),
            "y": random.uniform(9, HEIGHT - 9, count),
        }
    )


def draw(table: pd.DataFrame) -> np.ndarray:
    """uint8 [rows, height, width, 3]."""
    size, brightness, shape, x, y = (
        table[name].to_numpy()[:, None, None] for name in ("size", "brightness", "shape", "x", "y")
    )
    across, down = np.abs(np.arange(WIDTH) - x), np.abs(np.arange(HEIGHT)[:, None] - y)
    distance = np.where(shape == "disc", np.hypot(across, down), np.maximum(across, down))
    cover = np.clip(size - distance + 0.5, 0, 1)[..., None]
    pixels = GROUND + cover * (brightness[..., None] * COLOUR - GROUND)
    return pixels.round().clip(0, 255).astype(np.uint8)


def draw_folder(folder: str | PathLike[str], count: int = 2000, seed: int = 0) -> Path:
    """Write photos/*.png and shapes.csv, and return the table's path."""
    folder, table = Path(folder), sample(count, seed)
    (folder / "photos").mkdir(parents=True)
    table.insert(0, "photo", [f"photos/{row:05}.png" for row in range(count)])
    for name, pixels in zip(table["photo"], draw(table), strict=True):
        Image.fromarray(pixels).save(folder / name)
    table.drop(columns=["x", "y"]).to_csv(folder / "shapes.csv", index=False)
    return folder / "shapes.csv"
