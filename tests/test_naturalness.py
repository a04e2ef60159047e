import math

import pytest
import torch

from benchmarks.models import categorical
from lightning_ncf.counterfactuals.naturalness import Naturalness
from lightning_ncf.scm.conditionals import Nominal, Ordered
from lightning_ncf.scm.variables import Variable
from lightning_ncf.scm.warps import Warp

MEASURES = ["noise", "cdf", "entropy", "density"]


def tensor(numbers):
    return torch.tensor(numbers, dtype=torch.float64)


def gaussian(loc=0.0, scale=1.0, gaps=(), **variable):
    return Ordered(Variable(name="v", **variable), tensor(loc), tensor(scale), gaps=gaps)


@pytest.mark.parametrize(
    ("measure", "eps", "edge"),
    [
        ("noise", 1e-4, 3.8906),
        ("noise", 1e-3, 3.2905),
        ("noise", 1e-2, 2.5758),
        ("cdf", 1e-3, 3.2905),
        ("entropy", 1e-3, math.sqrt(1 - 2 * math.log(1e-3))),
        ("density", 1e-3, math.sqrt(math.log(2) - 2 * math.log(1e-3))),
        ("density", 1e-12, math.sqrt(math.log(2) - 2 * math.log(1e-12))),
    ],
)
def test_a_gaussian_is_natural_up_to_its_closed_form_edge(measure, eps, edge):
    noise = tensor([0, edge - 1e-4, 1e-4 - edge, edge + 1e-4, -edge - 1e-4, 50])
    verdict = Naturalness(eps, measure).holds(gaussian(5, 30), 5 + 30 * noise)
    assert verdict.tolist() == [True, True, True, False, False, False]


@pytest.mark.parametrize("measure", ["entropy", "density"])
def test_density_measures_match_integration_for_a_skewed_variable(measure):
    skewed = Ordered(Variable(name="v"), tensor(0.3), tensor(0.5), Warp(low=0.0))
    grid = torch.linspace(1e-4, 8, 40_001, dtype=torch.float64)
    log_p = skewed.log_prob(grid)
    if measure == "entropy":
        typical = torch.trapezoid(log_p.exp() * log_p, grid)
    else:
        typical = torch.trapezoid((2 * log_p).exp(), grid).log()
    values = tensor([0.3, 1, 2])
    score = Naturalness(1e-3, measure).log_score(skewed, values)
    torch.testing.assert_close(score, skewed.log_prob(values) - typical, atol=0.01, rtol=0)


def test_a_class_is_natural_when_it_and_all_rarer_ones_exceed_eps():
    classes = Nominal(categorical("c", 4), tensor([0.985, 0.004, 0.008, 0.003]).log())
    assert Naturalness(0.01).holds(classes, tensor([0, 1, 2, 3])).tolist() == [1, 0, 1, 0]


def test_many_levels_do_not_make_each_one_rare():
    counts = gaussian(0, 10_000, type="whole")
    assert Naturalness(1e-3).holds(counts, tensor([0, 32_000, 34_000])).tolist() == [1, 1, 0]


@pytest.mark.parametrize("measure", MEASURES)
def test_nothing_is_natural_beyond_the_support_or_in_a_gap(measure):
    conditional = gaussian(gaps=((-0.5, 0.5),), support=(-1, 2))
    values = tensor([-1.01, -1, -0.6, 0, 0.6, 2, 2.01])
    assert Naturalness(1e-3, measure).holds(conditional, values).tolist() == [0, 1, 1, 0, 1, 1, 0]


@pytest.mark.parametrize("measure", MEASURES)
def test_the_excess_and_the_bound_together_give_the_verdict(measure):
    naturalness = Naturalness(1e-2, measure)
    conditional = gaussian(gaps=((0.5, 1),), support=(-2, 9))
    values = torch.linspace(-8.03, 8, 500, dtype=torch.float64)
    inside = (naturalness.excess(conditional, values) <= 0) & (values.abs() <= naturalness.bound)
    assert torch.equal(inside, naturalness.holds(conditional, values))
