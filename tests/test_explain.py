"""`ncf.explain` as users meet it."""

import io
import itertools
import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from torch import nn

import lightning_ncf as ncf

SCHOOL = pd.CategoricalDtype(["none", "some", "degree"], ordered=True)
SHORT = {"warmup": 20, "draws": 24}


def explain(*arguments, **settings):
    return ncf.explain(*arguments, **SHORT | settings)


def people(count=400, seed=0):
    rng = np.random.default_rng(seed)
    limit = rng.uniform(10, 50, count).round(2)
    return pd.DataFrame(
        {
            "age": rng.integers(18, 70, count),
            "debt": (limit * rng.random(count)).round(2),
            "limit": limit,
            "luck": rng.random(count),
            "job": rng.choice(["clerk", "sales", "smith"], count),
            "school": pd.Series(rng.choice(SCHOOL.categories, count), dtype=SCHOOL),
        }
    )


def lender(table):
    """Likes the young, the unschooled and a low limit, so that each constraint has work to do."""
    score = -0.05 * table["age"] + 0.1 * table["debt"] - 0.15 * table["limit"] + table["luck"]
    return expit(score + 2.0 * (table["job"] == "sales") - table["school"].cat.codes + 3)


def network():
    with torch.random.fork_rng():
        torch.manual_seed(0)
        layers = [nn.Linear(10, 40), nn.Dropout(), nn.ReLU(), nn.Linear(40, 1), nn.Sigmoid()]
    layers[-2].weight.data *= 8
    return nn.Sequential(*layers)


DATA = people()
ROWS = people(24, seed=1).set_axis([f"p{k}" for k in range(24)])


def before(advice):
    return advice.rows.loc[advice.options.index.get_level_values(0)].set_axis(advice.options.index)


@pytest.fixture(scope="module")
def advice():
    return explain(lender, ROWS, DATA, draws=60)


def test_options_are_accepted_ranked_and_distinct(advice):
    options, scores = advice.options, advice.scores
    assert (
        advice.status.tolist() == np.where(lender(ROWS) < 0.5, "found", "already_accepted").tolist()
    )
    assert options.dtypes.equals(DATA.dtypes)
    assert (lender(options) >= 0.5).all()
    assert scores["probability"].tolist() == pytest.approx(lender(options).tolist())
    for _, own in scores.groupby(level=0):
        assert own.index.get_level_values("rank").tolist() == [1, 2, 3, 4][: len(own)]
        assert own["cost"].is_monotonic_increasing
    assert len(options) > 3.8 * (advice.status == "found").sum()
    assert not options.reset_index(level=0).duplicated().any()
    numbers = ["age", "debt", "limit", "luck"]
    mad = (DATA[numbers] - DATA[numbers].median()).abs().median()
    cost = ((options[numbers] - before(advice)[numbers]).abs() / mad).sum(axis=1)
    cost += (options != before(advice))[["job", "school"]].sum(axis=1)
    assert scores["cost"].tolist() == pytest.approx(cost.tolist())


def test_no_change_is_needless(advice):
    for name in DATA:
        undone = advice.options.assign(**{name: before(advice)[name]})
        assert (lender(undone)[advice.actions[name]] < 0.5).all()


def test_the_cheapest_and_the_nearest_are_near_the_true_ones():
    data = pd.DataFrame(np.random.default_rng(0).uniform(0, 10, (500, 3)), columns=[*"abc"])
    weights = np.array([1.0, 0.8, 0.6])
    rows = 3 + data.head(10) / 10
    scores = explain(lambda t: expit(t @ weights - 12), rows, data).scores.groupby(level=0).min()
    gap, mad = 12 - rows @ weights, (data - data.median()).abs().median()
    assert (scores["cost"] / (gap / max(weights * mad))).between(1, 1.01).all()
    least = gap / np.linalg.norm(weights * (data.max() - data.min()))
    assert (scores["distance"] / least).between(1, 1.05).all()


@pytest.mark.parametrize("model", ["function", "module"])
def test_advice_can_be_followed(model):
    advice = explain(
        lender if model == "function" else network(),
        ROWS.assign(luck=0.123456789),
        DATA,
        module_input="scaled",
        fixed=["luck"],
        increasing=["age", "school"],
        ranges={"limit": (15.005, None)},
        forbidden={"job": "smith"},
        rules=["debt <= limit", "if school > old(school) then age >= old(age) + 2"],
    )
    new, old = advice.options, before(advice)
    assert len(new) > 10
    assert (new["luck"] == 0.123456789).all()
    assert (advice.draws()["luck"] == 0.123456789).all()
    assert (new["age"] >= old["age"] + 2 * (new["school"] > old["school"])).all()
    assert (new["school"] >= old["school"]).all()
    assert (new["limit"] >= 15.005).all()
    assert (new["debt"] <= new["limit"]).all()
    assert "smith" not in {*new["job"], *advice.draws()["job"]}


def test_a_disliked_level_is_drawn_and_advised_less(advice):
    averse = explain(lender, ROWS, DATA, disliked={"job": {"sales": 0.001}})
    assert (
        (averse.draws()["job"] == "sales").mean() < 0.05 < (advice.draws()["job"] == "sales").mean()
    )
    moves = [(each.options["job"] == "sales") & each.actions["job"] for each in (averse, advice)]
    assert moves[0].sum() < moves[1].sum() / 3


def test_a_dependence_shapes_draws_and_options():
    link = {"cause": "limit", "effect": "debt", "slope": 0.5, "scale": 1.0}
    advice = explain(lender, ROWS, DATA, dependence=[link], warmup=100, draws=60)
    draws = advice.draws()
    old = ROWS.loc[draws.index.get_level_values(0)]
    debt, limit = (draws[name].to_numpy() - old[name].to_numpy() for name in ("debt", "limit"))
    assert np.std(debt - limit / 2) == pytest.approx(1, abs=0.25)
    change = advice.options[["debt", "limit"]] - before(advice)[["debt", "limit"]]
    assert ((change["debt"] - change["limit"] / 2).abs() <= 2 + 1e-9).all()
    assert (change["limit"].abs() > 4).any()


def test_rounding_comes_before_the_check():
    data = pd.DataFrame({"n": range(10), "x": np.linspace(0, 1, 10) ** 2})

    def model(table):
        return expit(20 * np.maximum(table["n"] - 2.4, table["x"] - 1 / 3))

    options = explain(model, data.head(1), data).options
    assert options["n"].tolist() == [3, 0] or options["n"].tolist() == [0, 3]
    assert (model(pd.read_csv(io.StringIO(options.to_csv()))) >= 0.5).all()


def test_the_threshold_is_the_users():
    data = pd.DataFrame({"x": range(101)})
    advice = explain(lambda table: table["x"] / 100, data.iloc[[5, 30, 40]], data, threshold=0.3)
    assert advice.options["x"].tolist() == [30]
    assert advice.status.tolist() == ["found", "already_accepted", "already_accepted"]


def test_hopeless_rows_end_after_a_bounded_search():
    asked = []

    def constant(table):
        asked.append(len(table))
        return np.zeros(len(table))

    advice = explain(constant, ROWS, DATA)
    assert set(advice.status) == {"not_found"}
    assert advice.options.empty and list(advice.options) == list(DATA)
    assert sum(asked) < 1000 * len(ROWS)

    rows = ROWS.head(10).assign(luck=[0.0] + [0.5] * 9, age=20)
    one = explain(lambda t: (t["luck"] > 0) & (t["age"] > 50), rows, DATA, fixed="luck")
    assert one.status.tolist() == ["not_found"] + ["found"] * 9


@pytest.mark.parametrize("model", [lender, network()])
def test_with_every_feature_fixed_nothing_is_found(model):
    advice = explain(model, ROWS, DATA, fixed=list(DATA), module_input="scaled")
    assert set(advice.status) == {"not_found", "already_accepted"}
    assert advice.diagnostics["r_hat"].isna().all()


def test_a_climb_finds_what_no_draw_reaches():
    data = pd.DataFrame(np.random.default_rng(0).integers(0, 50, (300, 12)))
    advice = explain(lambda t: expit((t.sum(axis=1) - 575) / 200), data.head(3), data)
    assert not advice.draw_scores()["accepted"].any()
    assert set(advice.status) == {"found"}


def test_two_exist_and_five_are_asked_for():
    data = pd.DataFrame(itertools.product("abcd", "xy"), columns=["k", "m"])
    advice = explain(lambda table: table["k"].isin(["b", "d"]), data.head(1), data, options=5)
    assert sorted(advice.options.to_numpy().tolist()) == [["b", "x"], ["d", "x"]]


def test_codes_and_empty_cells_stay_and_are_never_advised():
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.integers(-9, 20, 300), "b": rng.integers(0, 20, 300) * 1.0})
    rows = pd.DataFrame({"a": [-8, 5, 5], "b": [1, np.nan, 1]})

    def model(table):
        return (table["a"] <= 0) & ~((table["a"] == -8) & (table["b"] < 9))

    options = explain(model, rows, data, missing=[-7, -8, -9, 0]).options
    assert options.loc[0].to_numpy().tolist() == [[-8, 9]]
    assert options.loc[1, "b"].isna().all()
    assert options.loc[[1, 2], "a"].tolist() == [-1, -1]


def test_levels_match_whatever_their_type():
    data = pd.DataFrame({"flag": [0, 1] * 10, "x": range(20)})
    options = [
        explain(
            lambda t: t["flag"] * t["x"] > 9, pd.DataFrame({"flag": [one], "x": 2}), data
        ).options
        for one in (1, "1", True)
    ]
    assert all(each.to_numpy().tolist() == [[1, 10]] for each in options)


@pytest.mark.parametrize("columns", [["zeros", "constant", "size"], ["größe b", "same"]])
def test_degenerate_columns_have_finite_costs(columns):
    data = pd.DataFrame({"zeros": [0] * 95 + [3, 5, 8, 20, 90], "constant": 2.5, "same": "s"})
    data = data.assign(size=np.linspace(0, 1e-9, 100), **{"größe b": [*"uvwx"] * 25})[columns]
    advice = explain(lambda t: t[columns[0]].isin(["v", *range(4, 99)]), data.head(1), data)
    assert advice.options[columns[0]].tolist() in (["v"], [4])
    assert np.isfinite(advice.draw_scores()["cost"]).all()


def test_a_pipeline_of_boosted_trees_names_its_own_features():
    one_hot = (OneHotEncoder(sparse_output=False), ["job", "school"])
    trees = make_pipeline(
        make_column_transformer(one_hot, remainder="passthrough"),
        HistGradientBoostingClassifier(max_iter=10),
    ).fit(DATA, lender(DATA) > 0.5)
    advice = explain(trees, ROWS.assign(label=0).iloc[:, ::-1], DATA.assign(label=1))
    assert "not_found" not in set(advice.status)
    assert trees.predict(advice.options).all()


def test_a_module_gets_the_users_units_and_is_left_as_it_was():
    data = DATA[["job", "age"]].assign(owner=DATA["luck"] > 0.5)
    layer = nn.Linear(5, 2).double()
    layer.weight.data = torch.tensor([[0.0] * 5, [0, 0, 100, 1, 50]]).double()
    layer.bias.data = torch.tensor([0, -60.5]).double()
    model = nn.Sequential(nn.Dropout(), layer)
    rows = pd.DataFrame({"job": ["clerk"], "age": 30, "owner": False})
    with torch.inference_mode():
        options = explain(model, rows, data, module_output="logit").options
    wanted = [["clerk", 30, True], ["clerk", 61, False], ["smith", 30, False]]
    assert sorted(options.to_numpy().tolist()) == wanted
    assert model.training and layer.weight.grad is None


@pytest.mark.parametrize("model", [lender, network()])
def test_advice_does_not_depend_on_batch_or_order(model):
    whole = explain(model, ROWS, DATA, module_input="scaled")
    other = explain(model, ROWS[::-1].iloc[2:], DATA, module_input="scaled", batch_size=7)
    pd.testing.assert_frame_equal(
        whole.options.loc[other.options.index], other.options, check_exact=True
    )
    assert whole.draws().loc[other.draws().index].equals(other.draws())
    assert not whole.draws().equals(
        explain(model, ROWS, DATA, module_input="scaled", seed=1).draws()
    )


def test_a_new_process_gives_the_same_advice_and_needs_no_lightning():
    script = (
        f"import runpy, sys; t = runpy.run_path({__file__!r}); "
        "a = t['explain'](t['network'](), t['ROWS'], t['DATA'], module_input='scaled'); "
        "assert not {'pytorch_lightning', 'wandb'} & set(sys.modules); print(a.options.to_csv())"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=True)
    own = explain(network(), ROWS, DATA, module_input="scaled").options
    assert run.stdout.split() == own.to_csv().split()


def test_a_what_if_filters_the_draws_and_finds_new_options(advice):
    older = advice.what_if("age > old(age)")
    draws = advice.draws()
    is_older = draws["age"].to_numpy() > ROWS.loc[draws.index.get_level_values(0), "age"].to_numpy()
    assert older.draws().equals(draws[is_older])
    assert older.draw_scores().index.equals(draws.index[is_older])
    assert len(older.options) > 20 and (lender(older.options) >= 0.5).all()
    assert (older.options["age"] > before(older)["age"]).all()
    assert (older.intervals().xs("age", level="feature")["changed"].dropna() == 1).all()


def test_intervals_summarise_the_draws(advice):
    label = advice.options.index[0][0]
    draws, table = advice.draws(label), advice.intervals(0.8).loc[label]
    ends = draws["debt"].quantile([0.1, 0.5, 0.9], interpolation="nearest").tolist()
    assert table.loc["debt", ["low", "median", "high"]].tolist() == ends
    assert table.loc["job", "mode"] == draws["job"].mode()[0]
    assert table.loc["school", "median"] in SCHOOL.categories
    assert table.loc["job", "changed"] == pytest.approx((draws["job"] != ROWS["job"][label]).mean())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"increasing": "age", "decreasing": "age"}, "'age' is both increasing and decreasing"),
        ({"ranges": {"age": (30.2, 30.8)}}, "range .* of 'age' holds none"),
        ({"forbidden": {"job": ["clerk", "sales", "smith"]}}, "Every level that 'job'"),
        ({"forbidden": {"job": "chef"}}, "'chef' in `forbidden` is not a level of 'job'"),
        (
            {"rules": ["debt < limit", "age > 1", "limit <= debt"]},
            "'debt < limit', 'limit <= debt'",
        ),
        ({"rules": "age < old(age)", "increasing": "age"}, "No option can obey 'age < old"),
        ({"rules": "age > 60", "ranges": {"age": (None, 50)}}, "No option can obey"),
        ({"increasing": "job"}, "'job' in `increasing` has no order"),
        ({"fixed": "agee"}, "'agee' in `fixed` is not a feature"),
        ({"prior_scale": {"agee": 1}}, "'agee' in `prior_scale` is not a feature"),
        ({"treshold": 0.3}, "Did you mean 'threshold'"),
        ({"sampler": "hmc"}, "needs a torch module"),
        ({"levels": 3}, "need `groups`"),
        ({"indirect": "age"}, "need `scm`"),
        ({"rows": ROWS.assign(job="chef")}, "Row 'p0', column 'job': 'chef' is not a known level"),
        ({"classifier": lambda t: lender(t).where(t["age"] < 69)}, "NaN for the row .*'age': 69"),
        ({"classifier": lambda t: t["age"]}, "must return probabilities"),
        ({"classifier": lambda t: np.ones((len(t), 3))}, "shape"),
        ({"classifier": nn.Linear(3, 1)}, r"failed on a tensor of shape \[\d+, 10\]"),
        ({"classifier": "model.pkl"}, "A str is none of these"),
    ],
)
def test_refusals_name_the_cause(settings, message):
    with pytest.raises(ncf.InputError, match=message):
        explain(**{"classifier": lender, "rows": ROWS, "data": DATA} | settings)


def test_nan_from_a_module_is_named():
    class Root(nn.Module):
        def forward(self, x):
            return (x[:, 0] - 3).sqrt() / 4

    data = pd.DataFrame({"x": range(10)})
    with pytest.raises(ncf.InputError, match=r"NaN for the row \{'x': [0-2]\}"):
        explain(Root(), data.iloc[[4]], data)


def by_branch(rows):
    if not rows["branch"].isin([1, 2, 4, 10, 20, 50]).all():
        raise ValueError("Found unknown categories")
    return 0.1 + 0.8 * (rows["branch"] < 30)


def test_no_value_between_far_apart_codes_is_advised():
    data = pd.DataFrame({"branch": [10, 20, 50] * 20, "age": np.arange(60)})
    options = explain(by_branch, data[2:3], data).options
    assert len(options) and set(options["branch"]) <= {10, 20}


def test_a_classifier_that_refuses_a_row_gets_a_remedy():
    data = pd.DataFrame({"branch": [1, 2, 4] * 20, "age": np.arange(60)})
    with pytest.raises(ncf.InputError, match=r"unknown categories.*`variables`"):
        explain(lambda rows: by_branch(rows) / 2, data[2:3], data)
