"""The default solver against closed forms, grids and SLSQP."""

import math
from dataclasses import replace

import numpy as np
import pytest
import torch
from scipy.optimize import linprog
from torch.special import ndtr

from benchmarks.graphs import KINDS, hard_query
from benchmarks.models import basins, columns, query_for, row_random, solve, uniform_targets
from benchmarks.references import dense_grid, enumerated, slsqp
from lightning_ncf.counterfactuals.natural import intervene
from lightning_ncf.counterfactuals.naturalness import Naturalness
from lightning_ncf.counterfactuals.query import Status
from lightning_ncf.counterfactuals.simplex import minimise
from lightning_ncf.data_modules.toys import toy_scm
from lightning_ncf.scm.attributes import AttributeSCM
from lightning_ncf.scm.mechanism import Equation
from lightning_ncf.scm.variables import Variable

EPS = 1e-3
EDGES = {
    "noise": Naturalness(EPS).bound,
    "cdf": Naturalness(EPS).bound,
    "entropy": math.sqrt(1 - 2 * math.log(EPS)),
    "density": math.sqrt(math.log(2) - 2 * math.log(EPS)),
}
BOUND = EDGES["noise"]


def weighted_sum(*slopes, scale=0.1, **variable):
    """y = Σ slope · x + scale · u, over standard normal roots x0, x1, ..."""
    roots = [Variable(name=f"x{i}", **variable) for i in range(len(slopes))]

    def loc(*causes):
        return sum(slope * cause for slope, cause in zip(slopes, causes, strict=True))

    return AttributeSCM([*map(Equation, roots), Equation(Variable(name="y"), roots, loc, scale)])


def from_zero(scm, target, rows=1, **options):
    factual = columns(rows, **dict.fromkeys(scm.graph.nodes, 0))
    return query_for(scm, factual, columns(rows, y=target), EPS, **options)


def unnatural_rows(scm, changed, rows, **options):
    factual = scm.sample(row_random(rows, seed=3))
    query = query_for(scm, factual, {changed: uniform_targets(factual[changed])}, EPS, **options)
    return query[intervene(query).status == Status.unnatural]


def found_distance(query):
    solution = solve(query)
    return solution.distance.where(solution.status != Status.infeasible, torch.inf)


def test_the_target_regains_its_noise_where_that_is_cheapest():
    solution = solve(from_zero(weighted_sum(1), 1.5))
    assert solution.values["x0"].item() == pytest.approx(1.5, abs=1e-7)
    assert solution.distance.item() == pytest.approx(2 * (ndtr(torch.tensor(1.5)).item() - 0.5))


@pytest.mark.parametrize("measure", EDGES)
@pytest.mark.parametrize("slopes", [(1,), (1, 0.5), (0.2, 1, 0.5, -0.7, 0.1)])
def test_perception_moves_the_strongest_cause_just_far_enough(measure, slopes):
    solution = solve(from_zero(weighted_sum(*slopes), 2, measure=measure, distance="perception"))
    least = 2 - 0.1 * EDGES[measure]
    assert solution.status.item() == Status.backtracked
    assert solution.distance.item() == pytest.approx(2 + least, abs=1e-3)
    for i, slope in enumerate(slopes):
        moved = solution.values[f"x{i}"].item()
        assert moved == (pytest.approx(least, abs=1e-3) if slope == 1 else 0)


@pytest.mark.parametrize("measure", EDGES)
@pytest.mark.parametrize("causes", [1, 2, 5])
def test_the_farthest_feasible_change_puts_every_noise_on_its_edge(measure, causes):
    scm, farthest = weighted_sum(*[1] * causes), (causes + 0.1) * EDGES[measure]
    for change, status in ((-0.01, Status.backtracked), (0.01, Status.infeasible)):
        assert solve(from_zero(scm, farthest + change, measure=measure)).status.item() == status


@pytest.mark.parametrize(
    ("slopes", "target", "moves"),
    [((1,), 2, 1), ((1, 0.1), 2, 1), ((1, 1, 0.1, 1, 0.2), 2, 1), ((1, 1, 0.1, 0.1), 5, 2)],
)
def test_the_sparse_distance_moves_the_fewest_mechanisms(slopes, target, moves):
    solution = solve(from_zero(weighted_sum(*slopes), target, distance="sparse"))
    assert sum(solution.values[f"x{i}"].item() != 0 for i in range(len(slopes))) == moves
    assert solution.distance.item() == 2 * moves


@pytest.mark.parametrize(
    ("scm", "changed", "rows", "points"),
    [
        (toy_scm("toy1"), "n2", 500, 4001),
        (basins(), "y", 500, 4001),
        (basins(frequency=8), "y", 500, 4001),
        (toy_scm("toy4"), "n3", 100, 201),
    ],
)
def test_no_point_of_a_dense_grid_is_better(scm, changed, rows, points):
    query = unnatural_rows(scm, changed, rows)
    assert (found_distance(query) <= dense_grid(query, points) + 1e-3).all()


@pytest.mark.parametrize("measure", ["noise", "entropy", "density"])
@pytest.mark.parametrize("distance", ["mechanism", "perception", "sparse"])
def test_each_measure_and_distance_beats_brute_force(measure, distance):
    options = {"measure": measure, "distance": distance}
    query = unnatural_rows(basins(), "y", 25, **options)
    best = enumerated(query, {"x": torch.linspace(-4, 4, 801)})
    assert (found_distance(query) <= best + 1e-3).all()
    query = unnatural_rows(toy_scm("toy4"), "n3", 20, **options)
    best = enumerated(query, dict.fromkeys(["n1", "n2"], torch.linspace(-5, 5, 61)))
    assert (found_distance(query) <= best + 1e-2).all()


@pytest.mark.parametrize("kind", KINDS)
def test_planted_solutions_are_found_and_rival_slsqp(kind):
    query = hard_query(10, kind, rows=40)
    distance = found_distance(query)
    assert distance.isfinite().all()
    reference = torch.tensor([slsqp(query[row : row + 1]) for row in range(5)])
    assert (distance[:5] <= 1.02 * reference).sum() >= 4


@pytest.mark.parametrize("slopes", [(1,), (1, 0.3), (1, 0.1, 0.1, 0.1)])
def test_answers_stay_in_the_support(slopes):
    scm, farthest = weighted_sum(*slopes, support=(-1, 1)), sum(slopes) + 0.1 * BOUND
    solution = solve(from_zero(scm, farthest - 0.02))
    assert solution.status.item() == Status.backtracked
    assert all(abs(solution.values[f"x{i}"].item()) <= 1 for i in range(len(slopes)))
    assert solve(from_zero(scm, farthest + 0.02)).status.item() == Status.infeasible


class TwoPeaks(Equation):
    def forward(self, values):
        return replace(super().forward(values), gaps=((0.5, 2.0),))


@pytest.mark.parametrize("slopes", [(1,), (1, 0.001), (1, 0.001, 0.001, 0.001)])
def test_answers_keep_out_of_a_gap(slopes):
    plain = weighted_sum(*slopes)
    scm = AttributeSCM([TwoPeaks(plain.variables["x0"]), *plain.mechanisms[1:]])
    factual = columns(3, **dict.fromkeys(scm.graph.nodes, 0))
    solution = solve(query_for(scm, factual, columns(y=[0.7, 1.25, 1.8]), EPS))
    assert solution.status.tolist() == [Status.backtracked, Status.infeasible, Status.backtracked]
    assert solution.values["x0"][0] <= 0.5
    assert solution.values["x0"][2] >= 2


def parabola(centre):
    x = Variable(name="x")
    return AttributeSCM(
        [Equation(x), Equation(Variable(name="y"), [x], lambda x: (x - centre) ** 2, 0.1)]
    )


@pytest.mark.parametrize(("centre", "distance"), [(0, "mechanism"), (0.4, "perception")])
def test_tied_basins_are_drawn_in_proportion_to_their_density(centre, distance):
    factual, held = columns(3000, x=centre, y=0), columns(3000, y=2)
    x = solve(query_for(parabola(centre), factual, held, EPS, distance=distance)).values["x"]
    offset = (x - centre).abs()
    assert offset.std() < 1e-4
    # The normal density at centre + offset, against that at centre - offset.
    share = torch.sigmoid(-2 * centre * offset.mean()).item()
    assert (x > centre).double().mean().item() == pytest.approx(share, abs=0.03)


@pytest.mark.parametrize("equations", [1, 3, 8])
def test_the_simplex_method_agrees_with_scipy(equations):
    generator = torch.Generator().manual_seed(equations)
    shape = (20, equations, equations + 12)
    matrix = torch.randn(shape, generator=generator, dtype=torch.float64)
    matrix[..., :equations] = torch.eye(equations)
    cost, capacity, share = torch.rand(3, 20, shape[-1], generator=generator, dtype=torch.float64)
    target = (matrix * (share * capacity)[:, None]).sum(dim=-1)
    solution = minimise(cost, capacity, matrix, target)
    cost, capacity, matrix, target = (each.numpy() for each in (cost, capacity, matrix, target))
    for i in range(len(cost)):
        bounds = np.c_[np.zeros(shape[-1]), capacity[i]]
        expected = linprog(cost[i], A_eq=matrix[i], b_eq=target[i], bounds=bounds).x
        np.testing.assert_allclose(solution[i].numpy(), expected, atol=1e-7)
