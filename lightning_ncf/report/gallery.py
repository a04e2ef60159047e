"""gallery.html: each row's image, its counterfactual, their difference and the verdict."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd

from lightning_ncf.report.html import render
from lightning_ncf.report.pictures import FULL_DIFFERENCE, difference_map, png, png_uri

_MOST_ROWS, _MOST_PIXELS = 200, 4_000_000


def render_gallery(
    headline: str,
    status: pd.Series,
    values: tuple[pd.DataFrame, pd.DataFrame],
    images: tuple[Sequence[np.ndarray], np.ndarray],
    verdict: pd.DataFrame,
) -> str:
    """`values` and `images` each hold the factual rows and the counterfactual ones."""
    pixels = np.cumsum([image.shape[0] * image.shape[1] for image in images[0][:_MOST_ROWS]])
    shown = min(len(status), max(1, int((pixels <= _MOST_PIXELS).sum())))
    cards = [
        {"label": status.index[row], "status": status.iloc[row], "verdict": verdict.iloc[row]}
        | _card(
            [table.iloc[row] for table in values],
            [each[row] for each in images],
            status.iloc[row] != "infeasible",
        )
        for row in range(shown)
    ]
    return render(
        "gallery.html",
        headline=headline,
        cards=cards,
        rows=len(status),
        grades=verdict["took_change"].value_counts().to_dict(),
        drifted=int(verdict["also_moved"].fillna("").ne("").sum()),
        full_difference=FULL_DIFFERENCE,
    )


def _card(values: list[pd.Series], images: list[np.ndarray], answered: bool) -> dict[str, Any]:
    before, after = values
    pictures = {"factual": images[0]}
    if answered:
        difference = difference_map(images[1].astype(np.int16) - images[0])
        pictures |= {"counterfactual": images[1], "difference": difference}
    return {
        "pictures": {name: png_uri(png(pixels)) for name, pixels in pictures.items()},
        "changes": [
            (name, _short(before[name]), _short(after[name]))
            for name in before.index
            if answered and before[name] != after[name]
        ],
    }


def _short(value: Any) -> str:
    return f"{value:.4g}" if isinstance(value, float) else str(value)
