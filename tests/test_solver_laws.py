"""What holds for every answer, whatever the graph and the solver."""

from dataclasses import replace

import pytest
import torch

from benchmarks.graphs import KINDS, changed_variables
from benchmarks.models import (
    Logits,
    categorical,
    categorical_root,
    columns,
    planted_query,
    query_for,
    random_scm,
    row_random,
    solve,
    uniform_targets,
)
from lightning_ncf.counterfactuals.distances import DISTANCES
from lightning_ncf.counterfactuals.natural import intervene
from lightning_ncf.counterfactuals.query import Solution, Status
from lightning_ncf.data_modules.toys import toy_scm
from lightning_ncf.errors import InputError
from lightning_ncf.scm.attributes import AttributeSCM
from lightning_ncf.scm.mechanism import Equation
from lightning_ncf.scm.variables import Variable

EPS = 1e-3
LAGRANGIAN = {"solver": "lagrangian", "lagrangian_steps": 30}
both_solvers = pytest.mark.parametrize("settings", [{}, LAGRANGIAN], ids=["default", "lagrangian"])


def follows(name, *parents):
    causes = [Variable(name=parent) for parent in parents]
    return Equation(Variable(name=name), causes, lambda *values: sum(values), 0.1)


def roots(*names):
    return [Equation(Variable(name=name)) for name in names]


def uniform_query(scm, changed, rows, **options):
    factual = scm.sample(row_random(rows, seed=5))
    return query_for(scm, factual, {changed: uniform_targets(factual[changed])}, EPS, **options)


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("kind", KINDS)
def test_answers_on_random_graphs_obey_the_definition(kind, distance):
    scm = random_scm(9, seed=KINDS.index(kind))
    query = planted_query(scm, changed_variables(scm.graph, kind), 60, EPS, seed=0)
    query = replace(query, distance=DISTANCES[distance])
    solution, plain = solve(query), intervene(query)
    direct = plain.status == Status.direct

    assert 0 < direct.sum() < len(query)
    assert torch.equal(solution.status, torch.where(direct, Status.direct, Status.backtracked))
    assert query.is_allowed(solution.values).all()
    noise = scm.abduct(solution.values, query.random)
    for name, value in solution.values.items():
        assert torch.equal(value[direct], plain.values[name][direct])
        if name in query.held:
            assert torch.equal(value, query.held[name])
        elif name not in query.nodes:
            torch.testing.assert_close(noise[name], query.noise[name])


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize(
    "mechanisms",
    [
        [*roots("a"), follows("y", "a")],
        [*roots("a", "b"), follows("c", "a", "b"), follows("y", "a", "c")],
        [*roots("a"), categorical_root("b", [1, 2, 3]), follows("y", "a", "b")],
    ],
    ids=["one", "many", "mixed"],
)
def test_an_answer_does_not_depend_on_its_batch(mechanisms, distance, monkeypatch):
    query = uniform_query(AttributeSCM(mechanisms), "y", 24, distance=distance)
    together = solve(query)
    order = torch.randperm(len(query), generator=torch.Generator().manual_seed(0))
    monkeypatch.setattr("lightning_ncf.counterfactuals.scan._BLOCK", 600)
    apart = Solution.join([solve(query[rows]) for rows in order.split([1, 8, 15])])
    assert torch.equal(apart.status, together.status[order])
    torch.testing.assert_close(apart.values, together[order].values, atol=1e-6, rtol=0)


@both_solvers
def test_a_null_change_returns_even_an_unusual_row(settings):
    factual = columns(n1=[0.1, 9], n2=[40, -9], n3=[0.3, 70])
    query = query_for(toy_scm("toy1"), factual, {"n3": factual["n3"].clone()}, EPS)
    solution = solve(query, **settings)
    assert (solution.status == Status.direct).all()
    assert (solution.distance == 0).all()
    torch.testing.assert_close(solution.values, factual, atol=0, rtol=0)


@both_solvers
def test_a_fixed_ancestor_keeps_its_bits(settings):
    scm = AttributeSCM([*roots("a", "b"), follows("m", "a"), follows("y", "a", "b", "m")])
    factual = columns(a=0.1, b=0.2, m=0.123456789, y=0.4)
    solution = solve(query_for(scm, factual, columns(y=2, m=0.123456789), EPS), **settings)
    assert solution.values["m"].item() == 0.123456789
    assert solution.values["b"].item() != 0.2


def test_a_change_with_every_ancestor_fixed_is_direct_or_infeasible():
    scm = AttributeSCM([*roots("a"), follows("y", "a")])
    query = query_for(scm, columns(2, a=0, y=0), columns(a=0, y=[0.1, 2]), EPS)
    assert solve(query).status.tolist() == [Status.direct, Status.infeasible]


def test_a_part_for_which_do_is_natural_is_left_alone():
    scm = AttributeSCM([*roots("a", "b"), follows("y", "a"), follows("z", "b")])
    factual = columns(2, a=0.1, b=0.1, y=0.1, z=0.1)
    solution = solve(query_for(scm, factual, columns(y=[2, 0.3], z=[0.3, 2]), EPS))
    assert solution.values["a"].tolist() == [pytest.approx(2), 0.1]
    assert solution.values["b"].tolist() == [0.1, pytest.approx(2)]


@pytest.mark.parametrize("distance", DISTANCES)
@pytest.mark.parametrize("causes", ["a", "ab", "abcde"])
def test_hopeless_rows_get_a_status_and_spare_the_rest(causes, distance):
    scm = AttributeSCM([*roots(*causes), follows("y", *causes)])
    factual = columns(4, **dict.fromkeys(scm.graph.nodes, 0))
    query = query_for(scm, factual, columns(y=[2, 100, -1e200, 0.1]), EPS, distance=distance)
    solution = solve(query)
    assert [Status(each).name for each in solution.status.tolist()] == [
        "backtracked",
        "infeasible",
        "infeasible",
        "direct",
    ]
    assert all(value.isfinite().all() for value in solution.values.values())
    assert solution.values["a"][1].item() == pytest.approx(query.naturalness.bound, abs=1e-3)


@pytest.mark.parametrize("causes", ["a", "abcd"])
def test_a_mechanism_that_is_undefined_in_places_is_searched_elsewhere(causes):
    parents = [Variable(name=name) for name in causes]
    y = Equation(Variable(name="y"), parents, lambda *values: (sum(values) + 1).sqrt(), 0.05)
    scm = AttributeSCM([*roots(*causes), y])
    query = query_for(scm, columns(y=1, **dict.fromkeys(causes, 0)), columns(y=0.5), EPS)
    assert solve(query).status.item() == Status.backtracked


@both_solvers
def test_no_rows_give_no_answers(settings):
    solution = solve(uniform_query(toy_scm("toy3"), "n4", 5)[:0], **settings)
    assert solution.status.shape == solution.distance.shape == solution.values["n1"].shape == (0,)


@both_solvers
def test_solvers_work_in_inference_mode_with_a_categorical_child(settings):
    base = random_scm(4, seed=1)
    changed = changed_variables(base.graph, "one")[0]
    child = Logits(
        categorical("label", 2), [base.variables[changed]], lambda v: torch.stack([v, -v], dim=-1)
    )
    scm = AttributeSCM([*base.mechanisms, child])
    expected = solve(uniform_query(scm, changed, 20), **settings)
    with torch.inference_mode():
        solution = solve(uniform_query(scm, changed, 20), **settings)
    assert (solution.status == Status.backtracked).any()
    torch.testing.assert_close(solution.values, expected.values)


def test_lagrangian_descends_to_the_closed_form():
    scm = AttributeSCM([*roots("a"), follows("y", "a")])
    query = query_for(scm, columns(a=-1, y=-1), columns(y=0.1), EPS)
    solution = solve(query, solver="lagrangian", lagrangian_steps=500)
    assert solution.values["a"].item() == pytest.approx(0.1, abs=0.005)


def test_lagrangian_refuses_what_has_no_gradient():
    scm = AttributeSCM([categorical_root("c", [1, 1]), follows("y", "c")])
    with pytest.raises(InputError, match="continuous"):
        solve(uniform_query(scm, "y", 5), **LAGRANGIAN)
    with pytest.raises(InputError, match="gradient"):
        solve(uniform_query(toy_scm("toy1"), "n2", 5, distance="sparse"), **LAGRANGIAN)
