"""The samplers against known posteriors, and against Pyro's NUTS."""

import numpy as np
import pandas as pd
import pytest
import torch
from arviz_stats.base import array_stats
from pyro import poutine
from pyro.infer import MCMC, NUTS
from scipy import stats
from torch import nn

import lightning_ncf as ncf
from lightning_ncf.recourse.diagnostics import convergence
from lightning_ncf.recourse.level_fitting import build_hierarchy
from lightning_ncf.recourse.posterior import Posterior, RowPrior, within
from lightning_ncf.recourse.reference import row_model

GRID = np.linspace(0, 1, 401)
JOBS = ["a", "b", "c"]
JOB_EFFECTS = np.array([0.0, 1.5, -1.0])


class Tilt(nn.Module):
    """f = exp(4x - 6): it shifts a normal prior and leaves it normal."""

    def forward(self, x):
        return (4 * x[:, 0] - 6).exp()


def logistic(*weights, bias):
    layer = nn.Linear(len(weights), 1)
    layer.weight.data, layer.bias.data = torch.tensor([weights]), torch.tensor([bias])
    return nn.Sequential(layer, nn.Sigmoid())


@pytest.fixture(scope="module")
def mixed():
    rng = np.random.default_rng(0)
    x = np.r_[0, 1, rng.random(298)]
    return pd.DataFrame({"x": x, "job": rng.choice(JOBS, 300), "team": rng.choice(["p", "q"], 300)})


@pytest.mark.parametrize("sampler", ["hmc", "metropolis"])
def test_the_draws_match_a_closed_form(sampler):
    data = pd.DataFrame({"x": GRID})
    rows = pd.DataFrame({"x": np.linspace(0.05, 0.9, 16)})
    gaussian = {"prior_scale": 0.2, "variance_shape": None, "proximity_weight": 0}
    advice = ncf.explain(Tilt(), rows, data, sampler=sampler, draws=400, **gaussian)
    draws = advice.posterior()[0].flatten(1).numpy()
    mean = rows["x"].to_numpy()[:, None] + 4 * 0.2**2
    truth = stats.truncnorm(-mean / 0.2, (1 - mean) / 0.2, mean, 0.2)
    assert np.abs(draws.mean(axis=1) - truth.mean()[:, 0]).max() < 0.025
    assert stats.kstest(truth.cdf(draws).ravel(), "uniform").statistic < 0.015
    assert (advice.diagnostics["r_hat"] < 1.05).all()
    assert advice.diagnostics["divergences"].sum() == 0


@pytest.mark.parametrize("kind", ["hmc", "function", "nuts"])
def test_every_sampler_matches_quadrature_with_a_category(mixed, kind):
    """Every term at once: f, the distance, the t prior and a disliked level."""

    def function(table):
        effect = table["job"].map(dict(zip(JOBS, JOB_EFFECTS, strict=True)))
        return stats.logistic.cdf(5 * table["x"] + effect - 4)

    model = function if kind == "function" else logistic(5.0, *JOB_EFFECTS.tolist(), bias=-4.0)
    count, room = (1, 0.08) if kind == "nuts" else (16, 0.015)
    rows = pd.DataFrame({"x": 0.3 + 1e-6 * np.arange(count), "job": "a"})
    settings = {"prior_scale": 0.3, "disliked": {"job": {"b": 0.5}}}
    settings |= {"sampler": "nuts", "chains": 2} if kind == "nuts" else {"draws": 300}
    draws = ncf.explain(model, rows, mixed, **settings).draws()

    change, is_new = GRID[:, None] - 0.3, np.array([0, 1, 1])
    density = stats.logistic.cdf(5 * GRID[:, None] + JOB_EFFECTS - 4) * [1, 0.5, 1]
    density *= stats.t(2, scale=0.3).pdf(change) * np.exp(-np.sqrt(change**2 + 2 * is_new) / 1.4)
    density /= density.sum()
    assert [(draws["job"] == job).mean() for job in JOBS] == pytest.approx(density.sum(0), abs=room)
    assert draws["x"].mean() == pytest.approx(GRID @ density.sum(axis=1), abs=room / 2)


def test_levels_then_rows_match_joint_nuts_on_three_levels():
    rng = np.random.default_rng(1)
    team = np.repeat(["p", "q"], 60)
    x = np.where(team == "p", rng.beta(1, 4, 120), rng.beta(4, 4, 120))
    data = pd.DataFrame({"x": x, "team": team})
    settings = {"features": ["x"], "groups": "team", "level_rows": 60, "prior_scale": 0.15}
    model = logistic(12.0, bias=-6.0)
    advice = ncf.explain(model, data.head(1), data, draws=100, warmup=40, chains=8, **settings)
    problem = advice.chains.problem
    hierarchy = build_hierarchy(
        data, advice.levels.grouping, problem.classifier, problem.constraints, problem.settings
    )[0]
    posterior = Posterior(problem, RowPrior.flat(1))
    torch.manual_seed(0)
    run = MCMC(NUTS(row_model, max_tree_depth=3), 350, 80, disable_progbar=True)
    run.run(posterior, hierarchy, level=1)
    joint = run.get_samples()
    levels = hierarchy.unpack(joint["levels"]).change[..., 0]
    row = within(joint["position"], posterior.low[0], posterior.width[0])[0]
    theirs = torch.cat([levels, row], dim=-1)
    parts = (advice.levels.change[..., 0], advice.chains.chains.position[0])
    ours = torch.cat(parts, dim=-1).flatten(0, 1)
    assert ((ours.mean(0) - theirs.mean(0)).abs() < 0.3 * theirs.std(0)).all()
    assert (ours.std(0) / theirs.std(0)).tolist() == pytest.approx([1] * 4, abs=0.25)
    # The team that starts lower must move further.
    assert ours[:, 1].mean() > ours[:, 2].mean() + 0.05


def test_the_prior_of_the_levels_is_the_papers(mixed):
    short = {"groups": "team", "features": ["x", "job"], "warmup": 20, "draws": 8}
    advice = ncf.explain(logistic(5.0, 0.0, 1.5, -1.0, bias=-3.0), mixed.head(0), mixed, **short)
    problem = advice.chains.problem
    hierarchy = build_hierarchy(
        mixed, advice.levels.grouping, problem.classifier, problem.constraints, problem.settings
    )[0]
    points = torch.randn(4, hierarchy.size, generator=torch.Generator().manual_seed(0))
    parameters = hierarchy.unpack(points)

    def expected(mu, beta, alpha):
        beta = beta / beta.sum(axis=-1, keepdims=True)
        total = stats.t(2).logpdf([mu[0], *(mu[1:] - mu[0])]).sum() - alpha.sum()
        parents = [np.ones(3), beta[0], beta[0]]
        return total + sum(map(stats.dirichlet.logpdf, beta, alpha[:, None] * parents + 1))

    def flat(position):
        at = hierarchy.unpack(position[None])
        parts = (at.change, at.log_shares.exp()[..., :2], at.log_concentration.exp())
        return torch.cat([part.flatten() for part in parts])

    parts = (parameters.change, parameters.log_shares.exp(), parameters.log_concentration.exp())
    truth = list(map(expected, *(part[:, :, 0].double().numpy() for part in parts)))
    assert np.ptp(hierarchy.log_prior(parameters).numpy() - truth) < 1e-3
    slopes = [torch.autograd.functional.jacobian(flat, p).slogdet()[1] for p in points]
    assert np.ptp((parameters.log_slope - torch.stack(slopes)).numpy()) < 1e-3


def test_the_pyro_model_has_the_batched_log_density(mixed):
    model = logistic(5.0, 0.0, 1.5, -1.0, bias=-4.0)
    rows = pd.DataFrame({"x": [0.3], "job": "a"})
    problem = ncf.explain(model, rows, mixed, warmup=20, draws=8).chains.problem
    posterior, gaps = Posterior(problem, RowPrior.flat(1)), []
    for position, code in ((0.3, 0), (-1.2, 1), (2.0, 2)):
        sites = {"position": torch.tensor([position]), "codes": torch.tensor([code])}
        trace = poutine.trace(poutine.condition(row_model, sites)).get_trace(posterior)
        batched = posterior.given(sites["codes"][None, None])(sites["position"][None, None])
        gaps.append((trace.log_prob_sum() - batched).item())
    assert np.ptp(gaps) < 1e-5


def test_each_row_adapts_apart():
    """The first row is near a cliff in f, and the second far from it."""
    rows = pd.DataFrame({"x": [0.49, 0.0]})
    settings = {"prior_scale": 0.01, "variance_shape": None, "leapfrog_steps": 1, "threshold": 0.9}
    advice = ncf.explain(logistic(30.0, bias=-15.0), rows, pd.DataFrame({"x": GRID}), **settings)
    assert advice.diagnostics["step_size"].nunique() == 2
    assert advice.diagnostics["acceptance"].between(0.6, 0.95).all()


def test_the_diagnostics_are_those_of_arviz():
    draws = np.random.default_rng(0).standard_t(2, (4, 51, 5)).cumsum(axis=1).round()
    r_hat, ess = convergence(np.concatenate([draws, np.ones((4, 51, 1))], axis=-1))
    assert r_hat == pytest.approx(array_stats.rhat(draws, 0, 1).max())
    assert ess == pytest.approx(array_stats.ess(draws, 0, 1).min())
    stuck = np.arange(4.0)[:, None, None].repeat(20, axis=1)
    assert convergence(stuck)[0] > 10
