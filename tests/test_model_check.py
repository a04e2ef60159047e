import numpy as np
import pandas as pd
import pytest

import lightning_ncf as ncf

CHILDREN = {
    "mean": lambda a, b, u: a + 0.5 * b + u,
    "variance": lambda a, b, u: a + np.exp(0.4 * b) * u,
    "class": lambda a, b, u: np.where(a + b + u > 0, "yes", "no"),
    "none": lambda a, b, u: a + u,
}


def check(kind, seed):
    a, b, u = np.random.default_rng(seed).normal(size=(3, 4000))
    table = pd.DataFrame({"a": a, "b": b, "y": CHILDREN[kind](a, b, u)})
    return ncf.fit(table[:2500], ["a -> y", "b"], verbose=False).check(table[2500:])


@pytest.mark.parametrize("kind", ["mean", "variance", "class"])
def test_a_missing_edge_is_exposed(kind):
    assert check(kind, 0).loc["y", "missing_edges"] == ["b"]


def test_a_right_graph_raises_no_alarm():
    reports = pd.concat(check("none", seed) for seed in range(10))
    assert not reports["missing_edges"].map(len).any()
    assert reports["calibrated"].mean() >= 0.9
