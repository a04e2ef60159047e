"""Laws that every table mechanism obeys, whatever its weights."""

import numpy as np
import pytest
import torch

from lightning_ncf.config.variables import MechanismConfig
from lightning_ncf.scm.attributes import MECHANISMS
from lightning_ncf.scm.conditionals import Nominal, Ordered
from lightning_ncf.scm.flow import Flow
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Variable
from lightning_ncf.scm.warps import Thresholds, Warp

INF, ROWS = float("inf"), 400
KINDS = {
    "continuous": ({}, Warp()),
    "positive": ({"limits": (1e-9, INF)}, Warp(low=0, bends=(1e-9, INF))),
    "bounded": ({}, Warp(low=-1, high=2, bends=(-0.8, 1.8))),
    "censored": ({"limits": (0, INF), "censored": True}, Warp()),
    "whole": ({"type": "whole", "limits": (0, INF)}, Warp(low=-1, bends=(-0.5, INF))),
    "ordinal": ({"type": "ordinal", "limits": (0, 3)}, Thresholds(first=0, cuts=(-1, 0.5, 0.8))),
    "linear": ({"mean": 3.0, "std": 2.0}, None),
    "categorical": ({"type": "categorical", "levels": ("a", "b", "c")}, None),
}


def draws(rows):
    return RowRandom.of(np.arange(rows), seed=0)


@pytest.fixture(params=[(k, p) for k in KINDS for p in ("root", "child")], ids="-".join)
def case(request):
    kind, place = request.param
    fields, warp = KINDS[kind]
    torch.manual_seed(0)
    parents = [Variable(name="x")] if place == "child" else []
    build = MECHANISMS.get(kind, Flow)
    mechanism = build(Variable(name="v", **fields), parents, MechanismConfig(hidden=8))
    if warp:
        mechanism.restructure(warp=warp)
    with torch.no_grad():
        for parameter in mechanism.parameters():
            parameter += 0.1 * torch.randn_like(parameter)
        values = {"x": draws(ROWS).normal("x")}
        values["v"] = mechanism(values).quantile(draws(ROWS).normal("u"))
    return mechanism, values


def test_abducted_noise_gives_the_value_back(case):
    mechanism, values = case
    law = mechanism(values)
    torch.testing.assert_close(law.value(law.abduct(values["v"], draws(ROWS))), values["v"])


def test_log_slope_matches_autograd(case):
    mechanism, values = case
    law = mechanism(values)
    if isinstance(law, Ordered):
        latent = law.latent(draws(ROWS).normal("u")).detach().requires_grad_()
        noise, log_slope = law.noise_with_log_slope(latent)
        torch.testing.assert_close(log_slope, torch.autograd.grad(noise.sum(), latent)[0].log())


@torch.no_grad()
def test_probability_sums_to_one(case):
    mechanism, values = case
    law, variable = mechanism({"x": values["x"][:1]}), mechanism.variable
    if variable.is_nominal or variable.is_stepped:
        count = 3 if variable.is_nominal else int(min(variable.limits[1], 200)) + 1
        total = law.log_prob(torch.arange(count).double()).exp().sum()
    else:
        grid = law.value(torch.linspace(-5, 5, 20_001).double()).unique()
        mass = law.log_prob(grid).exp()
        heap = int(variable.censored)
        total = mass[:heap].sum() + torch.trapezoid(mass[heap:], grid[heap:])
    assert float(total) == pytest.approx(1, abs=1e-3)


def test_every_parameter_gets_a_gradient(case):
    mechanism, values = case
    mechanism.loss(values).mean().backward()
    for name, parameter in mechanism.named_parameters():
        assert parameter.grad.isfinite().all() and parameter.grad.any(), name


@pytest.mark.parametrize("kind", ["categorical", "ordinal", "censored"])
def test_discrete_abduction_matches_rejection_sampling(kind):
    fields, warp = KINDS[kind]
    variable, random = Variable(name="v", **fields), draws(100_000)
    if warp:
        law = Ordered(variable, torch.tensor(0.3).double(), torch.tensor(1.2).double(), warp)
        prior = random.normal("prior")
    else:
        law = Nominal(variable, torch.tensor([0.2, 0.5, 0.3]).double().log())
        prior = random.normal("prior", 3)
    seen = float(kind == "ordinal")
    accepted = prior[law.value(prior) == seen]
    posterior = law.abduct(torch.full((len(random),), seen).double(), random)
    shares = torch.linspace(0.1, 0.9, 9).double()
    summaries = [lambda u: u] + ([] if warp else [lambda u: u[:, 0] - u[:, 1]])
    for summary in summaries:
        exact, sampled = (summary(u).quantile(shares, dim=0) for u in (posterior, accepted))
        torch.testing.assert_close(exact, sampled, atol=0.04, rtol=0)
