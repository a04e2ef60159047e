import matplotlib
import numpy as np
import pandas as pd
import pytest

import lightning_ncf as ncf

BOUND = 3.2905


@pytest.fixture(scope="module")
def mixed():
    rng = np.random.default_rng(1)
    size = rng.normal(size=1500)
    table = pd.DataFrame(
        {
            "size": size,
            "a b": np.where(size + 0.5 * rng.logistic(size=1500) > 0, "<b>big</b>", "NA"),
            "größe": rng.poisson(np.exp(1 + 0.4 * size)),
        }
    )
    return table, ncf.fit(table, [("size", "a b"), ("size", "größe")], verbose=False)


def test_do_matches_least_squares_on_a_linear_chain(chain, chain_table):
    rows = chain_table.head(200)
    answer = chain.counterfactual(rows, {"x": 1.0}, method="do")
    xy, yz = (np.polyfit(chain_table[a], chain_table[b], 1)[0] for a, b in ("xy", "yz"))
    assert np.allclose(answer.values["y"], rows["y"] + xy * (1 - rows["x"]), atol=1e-3)
    assert np.allclose(answer.values["z"], rows["z"] + xy * yz * (1 - rows["x"]), atol=1e-3)


def test_natural_backtracks_exactly_where_do_is_unnatural(chain, chain_table):
    rows = chain_table.head(500)
    do = chain.counterfactual(rows, {"y": 1.5}, method="do")
    answer = chain.counterfactual(rows, {"y": 1.5})
    assert set(answer.status) == {"direct", "backtracked"}
    assert (answer.status == "direct").equals(do.status == "direct")
    assert answer.values[do.status == "direct"].equals(do.values[do.status == "direct"])
    assert (answer.values["y"] == 1.5).all()
    assert chain.noise(answer.values)[["x", "y"]].abs().max(axis=None) <= BOUND + 1e-4
    assert np.allclose(answer.moves["x"], answer.values["x"] - rows["x"])
    assert (answer.naturalness > 1e-3).all() and (
        do.naturalness[do.status != "direct"] <= 1e-3
    ).all()


def test_labels_and_other_columns_come_back_untouched(chain, chain_table):
    rows = chain_table.head(3).assign(status=["007", None, "x"]).set_axis(["b", "a", "b"])
    rows = rows[["status", "z", "y", "x"]]
    before = rows.copy()
    answer = chain.counterfactual(rows, {"y": [0.5, 40.0, 2.0]})
    assert rows.equals(before)
    assert answer.values.index.equals(rows.index) and answer.values.columns.equals(rows.columns)
    assert answer.values["status"].equals(rows["status"])
    assert answer.values.iloc[1, 1:].isna().all()
    assert answer.to_frame()["ncf_status"].iloc[1] == "infeasible"


def test_an_infeasible_row_is_told_how_far_it_could_go(chain, chain_table):
    rows = chain_table.head(4)
    answer = chain.counterfactual(rows, {"y": [30.0, -30.0, 5.0, 1.0]})
    reach = BOUND * 1.3
    assert np.allclose(answer.nearest["y"][:3], [reach, -reach, reach], atol=0.15)
    assert np.isnan(answer.nearest["y"][3])
    nearest = answer.nearest["y"][:3]
    assert (chain.counterfactual(rows[:3], {"y": nearest}).status == "backtracked").all()
    assert (chain.counterfactual(rows[:3], {"y": nearest * 1.01}).status == "infeasible").all()


def test_a_fixed_ancestor_keeps_its_bits(chain):
    rows = pd.DataFrame({"x": [0.123456789], "y": [0.1], "z": [0.2]})
    answer = chain.counterfactual(rows, {"z": 3.0}, fixed=["x"])
    assert answer.status[0] == "backtracked" and answer.values["x"][0] == 0.123456789
    assert answer.moved[0].startswith("y +")


def test_relative_and_aligned_changes(chain, chain_table):
    rows = chain_table.head(5)

    def changed(change):
        return chain.counterfactual(rows, {"x": change}, method="do").values["x"]

    assert changed(ncf.shifted(1)).equals(rows["x"] + 1)
    assert changed(ncf.scaled(2)).equals(rows["x"] * 2)
    assert changed(rows["z"][::-1]).equals(rows["z"].rename("x"))


@pytest.mark.parametrize("method", ["natural", "do", "backtracking"])
def test_a_null_change_returns_the_row(mixed, method):
    table, model = mixed
    answer = model.counterfactual(table, {"size": table["size"]}, method=method)
    assert answer.values.equals(table) and (answer.status == "direct").all()
    assert (answer.distance == 0).all()


@pytest.mark.parametrize("method", ["natural", "do", "backtracking"])
def test_an_answer_does_not_depend_on_batch_or_order(mixed, method):
    table, model = mixed
    rows = table.head(40).astype({"größe": "float"})
    rows.loc[3, "size"] = np.nan
    whole = model.counterfactual(rows, {"größe": 9}, method=method)
    part = model.counterfactual(rows[:10][::-1], {"größe": 9}, method=method)
    pd.testing.assert_frame_equal(part.values, whole.values[:10][::-1], atol=1e-6)


@pytest.mark.parametrize("method", ["natural", "do", "backtracking"])
def test_no_rows_give_no_answers(chain, chain_table, method):
    answer = chain.counterfactual(chain_table.head(0), {"y": 1}, method=method)
    assert answer.to_frame().empty and "no rows" in repr(answer)


def test_an_empty_cell_is_drawn_from_its_posterior(chain):
    rows = pd.DataFrame({"x": [np.nan], "y": [1.0], "z": [2.0]})
    answer = chain.counterfactual(rows, {"z": 2.1}, method="do", draws=4000)
    mean, spread = 1 / 1.09, (0.09 / 1.09) ** 0.5
    assert answer.samples["x"].mean() == pytest.approx(mean, abs=0.03)
    assert answer.samples["x"].std() == pytest.approx(spread, rel=0.07)
    assert answer.values["x"][0] == pytest.approx(mean, abs=0.03)
    ends = answer.interval(0.9)["x"].iloc[0]
    assert np.allclose(ends, [mean - 1.645 * spread, mean + 1.645 * spread], atol=0.05)


def test_an_empty_class_is_drawn_with_its_probability(mixed):
    _, model = mixed
    rows = pd.DataFrame({"size": [0.5], "a b": [None], "größe": [3]})
    answer = model.counterfactual(rows, {"größe": 4}, draws=3000)
    assert (answer.samples["a b"] != "NA").mean() == pytest.approx(1 / (1 + np.exp(-1)), abs=0.05)


@pytest.mark.parametrize(
    ("change", "settings", "message"),
    [
        ({"w": 1}, {}, "Unknown variable 'w'"),
        ({}, {}, "at least one"),
        ({"size": [1, 2]}, {}, "there are 3 rows"),
        ({"size": [1, np.nan, 2]}, {}, "Row 1, column 'size'"),
        ({"size": np.inf}, {}, "not a finite number"),
        ({"a b": "small"}, {}, "column 'a b': 'small' is not a known level"),
        ({"a b": ncf.shifted(1)}, {}, "has levels"),
        ({"größe": 2.5}, {}, "not a whole number"),
        ({"size": 1}, {"eps": 1}, "between 0 and 1"),
        ({"size": 1}, {"epsilon": 0.1}, "unknown key 'epsilon'"),
        ({"size": 1}, {"fixed": ["size"]}, "both changed and fixed"),
        ({"size": 1}, {"method": "magic"}, "'natural', 'do' or 'backtracking'"),
    ],
)
def test_a_bad_query_is_named(mixed, change, settings, message):
    table, model = mixed
    with pytest.raises(ValueError, match=message):
        model.counterfactual(table.head(3), change, **settings)


def test_an_answer_shows_itself_and_keeps_text_as_text(mixed):
    matplotlib.use("Agg")
    table, model = mixed
    answer = model.counterfactual(table.head(30), {"größe": 14})
    assert "backtracked" in repr(answer) and "size +" in repr(answer)
    assert "&lt;b&gt;big" in answer._repr_html_() and "<b>" not in answer._repr_html_()
    ax = answer.plot()
    assert (ax.get_xlabel(), ax.get_ylabel()) == ("size", "größe")
    assert np.allclose(ax.collections[-1].get_offsets()[:, 0], answer.values["size"])
    assert answer.plot(y="a b").get_ylabel() == "a b"


def test_backtracking_answers_discrete_targets(mixed):
    table, model = mixed
    rows = table[table["a b"] == "NA"].head(100)
    answer = model.counterfactual(rows, {"a b": "<b>big</b>"}, method="backtracking")
    assert (answer.status == "backtracked").all() and (answer.values["a b"] != "NA").all()
    assert (answer.moves["size"] > 0).all()


def test_backtracking_switches_a_class_and_reaches_any_class():
    rng = np.random.default_rng(0)
    kind = rng.choice(list("abcdef"), 900)
    table = pd.DataFrame({"kind": kind, 7: 10.0 * (kind == "b") + rng.normal(size=900)})
    model, rows = ncf.fit(table, [("kind", 7)], verbose=False), table[kind == "a"]
    answer = model.counterfactual(rows, {7: 10}, method="backtracking")
    assert (answer.values["kind"] == "b").all()
    answer = model.counterfactual(rows, {"kind": "f"}, method="backtracking", weights={"kind": 99})
    assert (answer.status == "backtracked").all()


@pytest.mark.parametrize("method", ["natural", "backtracking"])
def test_a_negative_count_has_no_answer(mixed, method):
    table, model = mixed
    answer = model.counterfactual(table.head(5), {"größe": -1}, method=method)
    assert (answer.status == "infeasible").all()
    assert method != "natural" or (answer.nearest["größe"] == 0).all()


def test_a_row_is_answered_when_most_of_its_draws_are(chain):
    rows = pd.DataFrame({"x": np.nan, "y": np.nan, "z": np.nan}, index=range(40))
    answer = chain.counterfactual(rows, {"z": np.linspace(0, 5, 40)}, fixed=["x"], draws=101)
    assert 0 < (answer.status == "infeasible").sum() < 40
    assert (answer.status == "infeasible").equals(answer.feasible_share < 0.5)


def test_binned_columns_are_levels(chain_table):
    table = chain_table.head(300).assign(x=pd.cut(chain_table["x"].head(300), 3))
    answer = ncf.fit(table, ["x -> y"], verbose=False).counterfactual(table, {"y": table["y"]})
    assert answer.values["x"].astype(str).equals(table["x"].astype(str))


def test_a_shifted_angle_goes_round_the_circle():
    table = pd.DataFrame({"angle": np.linspace(0, 360, 50), "other": np.sin(np.arange(50))})
    circle = {"angle": {"type": "bounded", "lower": 0, "upper": 360, "periodic": True}}
    model = ncf.fit(table, ["angle -> other"], variables=circle, trainer={"max_steps": 2})
    rows = pd.DataFrame({"angle": [5.0, 180, 350], "other": 0.0})
    for step, expected in ((180, [185, 360, 170]), (-10, [355, 170, 340])):
        answer = model.counterfactual(rows, {"angle": ncf.shifted(step)}, "do")
        assert answer.values["angle"].tolist() == expected
