import numpy as np
import pandas as pd
import pytest

import lightning_ncf as ncf
from benchmarks.dowhy_comparison import SIMULATIONS, fit_ours, measure


@pytest.mark.parametrize(
    "name", ["linear", "quadratic additive", "heteroscedastic", "non-additive"]
)
def test_counterfactuals_are_near_the_truth(name):
    assert measure(fit_ours, SIMULATIONS[name], 3000, seed=10)["error"] < 0.07


def test_three_hundred_rows_are_enough():
    assert measure(fit_ours, SIMULATIONS["linear"], 300, seed=10)["error"] < 0.07


@pytest.mark.parametrize("name", ["mixed types", "categorical child"])
def test_twenty_rows_give_answers(name):
    assert np.isfinite(measure(fit_ours, SIMULATIONS[name], 20, seed=10)["error"])


def test_empty_cells_are_counted_and_values_on_a_bound_fit(capsys):
    random = np.random.default_rng(0)
    x = random.normal(size=600)
    table = pd.DataFrame({"x": x, "y": 1 / (1 + np.exp(x + random.normal(size=600)))})
    table.loc[:29, "x"], table.loc[40, "y"] = np.nan, 1.0
    bounded = {"y": {"type": "bounded", "lower": 0, "upper": 1}}
    model = ncf.fit(table, ["x -> y"], variables=bounded, trainer={"progress": False})
    assert "30 empty cells" in capsys.readouterr().out
    assert np.isfinite(model.check(table)["log_likelihood"]).all()


def test_a_constant_column_is_named():
    with pytest.raises(ValueError, match="'y' is constant"):
        ncf.fit(pd.DataFrame({"x": range(50), "y": 1}), ["x -> y"], verbose=False)
