"""Population and group levels, and recourse through an SCM."""

import numpy as np
import pandas as pd
import pytest
import torch
from scipy.special import expit

import lightning_ncf as ncf

SHORT = {"warmup": 20, "draws": 24}


def lender(table):
    return expit(0.3 * (table["x"] - 60) + 2.0 * (table["job"] == "b"))


@pytest.fixture(scope="module")
def teams():
    """Team p starts far lower than team q."""
    rng = np.random.default_rng(0)
    team = np.repeat(["p", "q"], 150)
    x = np.where(team == "p", 100 * rng.beta(1, 4, 300), rng.normal(52, 5, 300))
    x[0] = 150  # so that the bound does not hide how far team q has to go
    return pd.DataFrame({"x": x, "job": rng.choice([*"abc"], 300), "team": team})


def explain(teams, rows=None, **settings):
    rows = pd.DataFrame({"x": 30.0, "job": "a", "team": [*"pqr"]}) if rows is None else rows
    return ncf.explain(
        lender, rows, teams, features=["x", "job"], prior_scale=0.05, **SHORT | settings
    )


@pytest.fixture(scope="module")
def grouped(teams):
    return explain(teams, groups="team", warmup=30, draws=40)


def test_groups_centre_their_rows(grouped):
    needed = grouped.levels.summary().xs("x", level="feature").droplevel("category")
    assert needed["low"]["p"] > needed["high"]["q"] + 10
    assert needed["median"]["q"] < needed["median"]["population"] < needed["median"]["p"]
    # The third row's team is new, so it takes the population's level.
    moved = grouped.draws()["x"].groupby(level=0).median()
    assert moved[0] > moved[2] > moved[1]
    assert grouped.group.tolist() == [*"pqr"]
    assert grouped.levels.agreement > 0.95
    assert grouped.levels.draws("p")["job"].sum(axis=1).to_numpy() == pytest.approx(1, abs=1e-5)


def test_saved_levels_give_the_same_advice(teams, grouped, tmp_path):
    path = tmp_path / "levels.ckpt"
    grouped.save_levels(path)
    again = explain(teams, fitted_levels=path, warmup=30, draws=40)
    assert again.draws().equals(grouped.draws())
    assert again.levels.summary().equals(grouped.levels.summary())
    with pytest.raises(ncf.InputError, match="other training rows"):
        explain(teams.tail(100), fitted_levels=path)
    torch.save(torch.load(path) | {"version": 2}, path)
    with pytest.raises(ncf.InputError, match="format version 2"):
        explain(teams, fitted_levels=path)


def test_clusters_are_groups_and_two_levels_have_none(teams):
    advice = explain(teams, teams.head(20), groups=3, levels=2, draws=8, fixed="job")
    assert advice.levels.groups == ()
    assert advice.group.groupby(teams["job"].head(20)).nunique().tolist() == [1, 1, 1]
    with pytest.raises(ncf.InputError, match="fitted with 'job' fixed"):
        explain(teams, fitted_levels=advice.levels)


def test_consequences_follow_the_graph_and_are_natural(chain, chain_table):
    """Only z counts, and it cannot be acted on. A large step in y alone is unnatural."""
    rows = chain_table[chain_table["z"].between(-4, 0)].head(12)

    def model(table):
        return expit(3 * (table["z"] - 1))

    advice = ncf.explain(model, rows, chain_table, scm=chain, indirect="z", eps=0.01, **SHORT)
    options, old = advice.options, rows.loc[advice.options.index.get_level_values(0)]
    # z follows y with its own noise, which in one row is unnatural already.
    assert (advice.status == "found").equals(chain.noise(rows)["z"].abs() < 2.576)
    assert (model(options) >= 0.5).all() and not advice.actions["z"].any()
    assert (chain.noise(options).abs() < 2.576).all(axis=None)
    assert advice.actions["x"].any() and advice.actions["y"].any()
    for position, acted in enumerate(advice.actions.to_numpy()):
        option = options.iloc[position]
        answer = chain.counterfactual(old.iloc[[position]], dict(option[acted]), "do", eps=0.01)
        assert answer.status.tolist() == ["direct"]
        assert answer.values.iloc[0].tolist() == pytest.approx(option.tolist(), abs=2e-3)

    held = ncf.explain(model, rows, chain_table, scm=chain, indirect="z", fixed="x", **SHORT)
    assert held.options["x"].tolist() == rows["x"][held.options.index.get_level_values(0)].tolist()
    assert set(held.status[rows["x"] < -1]) == {"not_found"} != set(held.status)
    with pytest.raises(ncf.InputError, match="column 'y': recourse through an SCM needs a value"):
        ncf.explain(model, rows.assign(y=np.nan), chain_table, scm=chain)


def test_a_new_category_carries_its_effect():
    rng = np.random.default_rng(0)
    job = pd.Series(rng.choice(["clerk", "smith"], 600))
    table = pd.DataFrame({"job": job, "pay": 30 + 20 * (job == "smith") + rng.normal(size=600)})
    scm = ncf.fit(table, ["job -> pay"], verbose=False, trainer={"max_steps": 20})
    rows = table[job == "clerk"].head(5)
    advice = ncf.explain(lambda t: t["pay"] > 40, rows, table, scm=scm, **SHORT)
    assert advice.options["job"].tolist() == ["smith"] * 5
    assert advice.options["pay"].tolist() == pytest.approx((rows["pay"] + 20).tolist(), abs=0.6)
    assert advice.scores["cost"].tolist() == [1] * 5
