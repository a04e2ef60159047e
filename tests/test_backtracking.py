"""Prior-based backtracking against the closed forms of a linear Gaussian SCM."""

import pytest
import torch

from benchmarks.models import query_for, row_random
from lightning_ncf.config.queries import SolverSettings
from lightning_ncf.counterfactuals.methods import solve
from lightning_ncf.counterfactuals.query import Status
from lightning_ncf.scm.attributes import AttributeSCM
from lightning_ncf.scm.mechanism import Equation
from lightning_ncf.scm.variables import Variable

A, B = Variable(name="a"), Variable(name="b")
SLOPES = torch.tensor([2.0, 1.0, 0.5], dtype=torch.float64)


def noise_moves(mean, rows, **settings):
    """Ask for c + 2, where c = mean(a, b) + 0.5·u, and return how each noise moved."""
    scm = AttributeSCM([Equation(A), Equation(B), Equation(Variable(name="c"), [A, B], mean, 0.5)])
    factual = scm.sample(row_random(rows, 0))
    query = query_for(scm, factual, {"c": factual["c"] + 2}, 1e-3)
    solution = solve(query, "backtracking", SolverSettings(**settings))
    assert (solution.status == Status.backtracked).all()
    assert torch.equal(solution.values["c"], query.held["c"])
    after = scm.abduct(solution.values, query.random)
    return torch.stack([after[name] - query.noise[name] for name in "abc"], dim=1), query


def linear(a, b):
    return 2 * a + b


@pytest.mark.parametrize("weight", [1.0, 4.0])
def test_the_mode_is_the_weighted_least_norm_move(weight):
    moves, _ = noise_moves(linear, 20, weights={"a": weight})
    direction = SLOPES / torch.tensor([weight, 1, 1])
    assert torch.allclose(moves, 2 * direction / (SLOPES @ direction), atol=5e-3)


def test_the_sparse_form_keeps_the_largest_move():
    moves, _ = noise_moves(linear, 20, backtracking="sparse", moves=1)
    assert torch.allclose(moves, torch.tensor([1.0, 0, 0]).double(), atol=5e-3)


def test_samples_have_the_posterior_mean_and_covariance():
    moves, _ = noise_moves(linear, 3000, backtracking="samples")
    along = torch.outer(SLOPES, SLOPES) / (SLOPES @ SLOPES)
    assert torch.allclose(moves.mean(dim=0), 2 * SLOPES / (SLOPES @ SLOPES), atol=0.04)
    assert torch.allclose(moves.T.cov(), (torch.eye(3) - along) / 2, atol=0.04)


def test_the_mode_of_a_curved_mechanism_is_stationary():
    moves, query = noise_moves(lambda a, b: a + 0.3 * a**3 + b, 200)
    a = query.noise["a"] + moves[:, 0]
    # At the optimum the move is parallel to the mechanism's gradient.
    aligned = torch.isclose(moves[:, 0], moves[:, 1] * (1 + 0.9 * a**2), atol=0.01)
    assert aligned.all()
