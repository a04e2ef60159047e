"""What an evaluation produces, and what reports and loggers read."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from lightning_ncf.metrics.summary import QUERY_KEYS

_EXAMPLES = {"backtracked": 8, "direct": 3, "infeasible": 1}


@dataclass(frozen=True)
class Results:
    """
    Attributes:
        rows: A line per (index, change, targets, eps, method). The method `factual` is the test
            row itself, and `attempt` is the closest attempt of an infeasible row.
        metrics: The figures of metrics.json.
        images: For the first rows' lines, by position in `rows`: uint8 [channels, height, width].
    """

    rows: pd.DataFrame
    metrics: dict[str, Any]
    images: dict[int, np.ndarray]

    def lines(self, query: dict[str, Any], method: str) -> pd.DataFrame:
        """A method's lines for a query of `metrics`, by index; `line` is the place in `rows`."""
        chosen = self.rows["method"] == method
        if method != "factual":
            for key in QUERY_KEYS:
                chosen &= self.rows[key] == query[key]
        return self.rows[chosen].reset_index(names="line").set_index("index")

    def examples(self, query: dict[str, Any]) -> list[int]:
        """The first few rows of each status, with images if there are any."""
        factual = self.lines(query, "factual")
        status = self.lines(query, "natural")["status"]
        if self.images:
            status = status[factual["line"].isin(list(self.images))]
        chosen = [
            i for name, most in _EXAMPLES.items() for i in status.index[status == name][:most]
        ]
        spare = [index for index in status.index if index not in chosen]
        return (chosen + spare)[: sum(_EXAMPLES.values())]
