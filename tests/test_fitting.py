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


def test_a_declared_line_is_least_squares_even_on_a_curve(tmp_path):
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"x": rng.normal(5, 2, 500), "kind": rng.choice([*"ab"], 500)})
    table["y"] = table["x"] ** 2 + 4 * (table["kind"] == "b") + rng.normal(size=500)
    table["count"] = (20 + 2 * table["x"] + rng.normal(size=500)).round()
    graph, kinds = ["x -> y", "kind -> y", "x -> count"], {"y": "linear", "count": "linear"}
    ncf.fit(table, graph, mechanisms={"kinds": kinds}, verbose=False).save(tmp_path)
    answer = ncf.load(tmp_path).counterfactual(table, {"x": ncf.shifted(1)}, "do")
    design = np.column_stack([table["x"], table["kind"] == "b", np.ones(500)])
    slope = np.linalg.lstsq(design, table["y"])[0][0]
    assert np.allclose(answer.values["y"] - table["y"], slope)
    assert (answer.values["count"] - table["count"]).mean() == pytest.approx(2, abs=0.1)
    for kinds in ({"kind": "linear"}, {"y": "lasso"}):
        with pytest.raises(ncf.InputError, match=r"The mechanism of the .* Choose from"):
            ncf.fit(table, graph, mechanisms={"kinds": kinds})
