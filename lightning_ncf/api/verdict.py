"""The verdict on each image of an answer, as a table."""

import numpy as np
import pandas as pd
import torch

from lightning_ncf.api.pictures import ImageQuery
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.metrics.verdict import GRADES, assess, judge_errors
from lightning_ncf.scm.deep import ImageNode
from lightning_ncf.scm.encoding import decode_column
from lightning_ncf.scm.variables import Variable


def verdict_table(
    pictures: ImageQuery, recorded_errors: dict[str, list[float]], natural: pd.Series
) -> pd.DataFrame:
    """Empty but for `natural` where a row has no image."""
    node, factual, values = pictures.node, pictures.query.factual, pictures.solution.values
    before, after = node.read(pictures.images), node.read(pictures.drawn)
    # The factual images are real too, and serve for a model that has no record of these errors.
    errors = recorded_errors or judge_errors(node, before, factual)
    readings = {
        p.name: assess(
            p, errors[p.name], (factual[p.name], values[p.name]), (before[p.name], after[p.name])
        )
        for p in node.parents
    }
    grades = torch.stack([reading.grade for reading in readings.values()]).amax(dim=0)
    drifted = torch.stack([reading.drifted for reading in readings.values()], dim=1).cpu().numpy()
    names = np.array(list(readings))
    columns = {
        "took_change": np.array(GRADES)[grades.cpu().numpy()],
        "also_moved": ["; ".join(names[row]) for row in drifted],
        "disagreement": pictures.disagreement(),
    } | {f"read_{p.name}": _as_read(p, readings[p.name].value) for p in node.parents}
    table = pd.DataFrame(columns)[pictures.answered].reindex(range(len(natural)))
    return table.set_axis(natural.index).assign(natural=natural.array)[["natural", *columns]]


def _as_read(parent: Variable, reading: torch.Tensor) -> pd.Series:
    if parent.levels:
        return pd.Series(decode_column(parent, parent.snap(reading)))
    return pd.Series(reading.cpu().numpy())


def held_out_errors(node: ImageNode, rows: Rows) -> dict[str, list[float]]:
    """What a model records of its judge, from real rows that it was not trained on."""
    assert rows.images is not None
    if not len(rows):
        return {}
    readings = {name: column.cpu() for name, column in node.read(rows.images).items()}
    return judge_errors(node, readings, rows.values)
