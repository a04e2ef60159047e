import numpy as np
import pandas as pd
import pytest

import lightning_ncf as ncf
from lightning_ncf.scm.inference import infer_variables
from lightning_ncf.scm.variables import UNBOUNDED

ROWS = 1500


@pytest.fixture(scope="module")
def table():
    random = np.random.default_rng(0)
    x, u = random.normal(size=ROWS), random.normal(size=(9, ROWS))
    flat = random.uniform(0, 50, ROWS)
    grades = ["low", "middle", "high", "top"]
    return pd.DataFrame(
        {
            "x": x,
            "größe": np.exp(0.5 * x + 0.5 * u[0]),
            "size": pd.array(random.poisson(np.exp(1 + 0.3 * x)), dtype="Int64"),
            "a b": x + u[1] > 0,
            "t_base": (np.array([-1, 0, 1]) * x[:, None] + u[2:5].T).argmax(axis=1),
            "grade": pd.cut(x + u[5], [-99, -1, 1, 1.3, 99], labels=grades),
            "rain": np.maximum(0, x + u[6] - 2.3),
            "huge": 1e30 * (x + u[7]),
            "tiny": 1e-30 * (x + u[8]),
            "double": 2 * x,
            "flat": flat,
            "follower": flat + random.normal(size=ROWS),
            "peaks": random.choice([-3, 3], ROWS) + 0.4 * random.normal(size=ROWS),
            "skewed": random.lognormal(0, 1, ROWS),
            "claims": (random.random(ROWS) < 0.05) * random.normal(100, 10, ROWS),
        }
    )


@pytest.fixture(scope="module")
def model(table):
    edges = [("x", child) for child in table.columns[1:10]]
    graph = [*edges, "flat -> follower", "peaks", "skewed", "claims"]
    return ncf.fit(table, graph, variables={"t_base": "categorical"}, verbose=False)


def test_types_are_inferred(model):
    expected = {"x": "continuous", "größe": "positive", "size": "whole", "a b": "binary"}
    expected |= {"grade": "ordinal", "flat": "bounded", "huge": "continuous"}
    assert {name: model.variables[name].type for name in expected} == expected
    assert model.variables["rain"].censored


@pytest.mark.parametrize("rows", [300, 3000, 100_000])
def test_a_gaussian_has_no_edge(rows):
    table = pd.DataFrame(np.random.default_rng(1).normal(size=(rows, 10))).add_prefix("v")
    assert all(v.support == UNBOUNDED for v in infer_variables(table, table.columns, {}).values())


def test_a_null_change_returns_the_rows(model, table):
    values = model.counterfactual(table, {"x": table["x"]}).values
    pd.testing.assert_frame_equal(values, table, check_dtype=False, check_exact=True)


@pytest.mark.parametrize("extreme", [-1000, 1000])
def test_answers_stay_in_their_domains(model, table, extreme):
    answer = model.counterfactual(table.head(50), {"x": extreme}, method="do")
    values = answer.values
    assert (answer.status == "unnatural").all() and values.notna().all(axis=None)
    assert (values["größe"] > 0).all() and (values[["size", "rain"]] >= 0).all(axis=None)
    assert (values["size"] % 1 == 0).all() and values["a b"].dtype == bool


def test_effects_are_right_in_any_units(model, table):
    moved = model.counterfactual(table, {"x": table["x"] + 1}, method="do").values
    for name, effect in {"huge": 1e30, "tiny": 1e-30, "double": 2}.items():
        np.testing.assert_allclose(moved[name] - table[name], effect, rtol=0.1)
    assert (moved["grade"] >= table["grade"]).all()


@pytest.mark.parametrize(
    ("name", "natural", "unnatural"),
    [
        ("flat", [1, 25, 49], [-5, 60]),
        ("peaks", [-3, 3], [0, 7]),
        ("skewed", [0.1, 15], [500]),
        ("claims", [0, 100], [30, 200]),
    ],
)
def test_naturalness_follows_the_support(model, table, name, natural, unnatural):
    targets = natural + unnatural
    answer = model.counterfactual(table.head(len(targets)), {name: targets}, method="do")
    assert list(answer.status) == ["direct"] * len(natural) + ["unnatural"] * len(unnatural)


def test_backtracking_stays_inside_an_edge_and_do_goes_on_linearly(model, table):
    rows = table.head(20)
    assert model.counterfactual(rows, {"follower": 52}).values["flat"].between(0, 50).all()
    assert (model.counterfactual(rows, {"follower": 60}).status == "infeasible").all()
    beyond = model.counterfactual(rows, {"flat": 100}, method="do").values
    np.testing.assert_allclose(beyond["follower"] - rows["follower"], 100 - rows["flat"], rtol=0.02)


def test_levels_match_across_types_and_unknown_ones_are_named(model, table):
    rows = table.head(3)
    same = model.counterfactual(rows.assign(**{"a b": [1, "1", True]}), {"x": 0.0}, method="do")
    assert same.factual["a b"].all()
    with pytest.raises(ValueError, match=r"'grade'.*'best'"):
        model.counterfactual(rows.assign(grade="best"), {"x": 0.0})
