"""Nominal, ordinal and whole-number variables, against enumeration."""

import pytest
import torch

from benchmarks.graphs import peak_megabytes
from benchmarks.models import (
    Logits,
    categorical,
    categorical_root,
    columns,
    query_for,
    row_random,
    solve,
    uniform_targets,
)
from benchmarks.references import enumerated
from lightning_ncf.counterfactuals.natural import intervene
from lightning_ncf.counterfactuals.query import Status
from lightning_ncf.scm.attributes import AttributeSCM
from lightning_ncf.scm.mechanism import Equation
from lightning_ncf.scm.variables import Variable

EPS = 1e-3
LEVELS = (0, 1, 2, 3, 4)
# Each root, and every value that it can naturally take.
ROOTS = {
    "class": (categorical_root("class", [5, 3, 1e-3, 1, 1]), torch.arange(5)),
    "kind": (categorical_root("kind", [1, 2, 1]), torch.arange(3)),
    "count": (
        Equation(Variable(name="count", type="whole", limits=(0, torch.inf)), loc=3.0, scale=2.0),
        torch.arange(12),
    ),
    "grade": (
        Equation(Variable(name="grade", type="ordinal", levels=LEVELS, limits=(0, 4)), loc=2.0),
        torch.arange(5),
    ),
    "x": (Equation(Variable(name="x")), torch.linspace(-3.29, 3.29, 81)),
}
TARGETS = {
    "continuous": lambda roots: Equation(Variable(name="y"), roots, total, 0.2),
    "whole": lambda roots: Equation(Variable(name="y", type="whole"), roots, total, 0.3),
    "nominal": lambda roots: Logits(categorical("y", 5), roots, peaked_at_total),
}


def total(*causes):
    return sum(causes)


def peaked_at_total(*causes):
    return -3 * (total(*causes)[..., None] - torch.arange(5)).square()


def with_sum(roots, scale=0.1):
    target = Equation(Variable(name="y"), [root.variable for root in roots], total, scale)
    return AttributeSCM([*roots, target])


@pytest.mark.parametrize("target", TARGETS)
@pytest.mark.parametrize(
    "names",
    ["class", "count", "grade", "x", "class kind", "kind x", "count grade", "kind grade x"],
)
def test_answers_match_enumeration(names, target):
    roots = [ROOTS[name][0] for name in names.split()]
    scm = AttributeSCM([*roots, TARGETS[target]([root.variable for root in roots])])
    factual = scm.sample(row_random(80, seed=1))
    change = scm.variables["y"].snap(uniform_targets(factual["y"]))
    query = query_for(scm, factual, {"y": change.round() if target == "nominal" else change}, EPS)
    query = query[intervene(query).status == Status.unnatural]
    best = enumerated(query, {name: ROOTS[name][1] for name in names.split()})
    solution = solve(query)
    solved = solution.status == Status.backtracked

    assert best.isfinite().sum() >= 5
    assert solved[best.isfinite()].all()
    near = solution.distance[solved] <= best[solved] + 1e-3
    ordered = set(names.split()) - {"class", "kind"}
    # With several ordered ancestors the search is local.
    assert near.double().mean() >= (1 if len(ordered) < 2 else 0.95)
    for name in set(names.split()) - {"x"}:
        assert torch.isin(solution.values[name][solved], ROOTS[name][1].double()).all()


def test_tied_classes_are_drawn_in_proportion_to_their_probability():
    root = categorical_root("c", [4, 1, 3, 2])
    y = Equation(Variable(name="y"), [root.variable], lambda c: 5 * c.clamp(max=1))
    query = query_for(AttributeSCM([root, y]), columns(3000, c=0, y=0), columns(3000, y=5), EPS)
    shares = solve(query).values["c"].long().bincount() / len(query)
    assert shares.tolist() == pytest.approx([0, 1 / 6, 3 / 6, 2 / 6], abs=0.03)


def test_a_class_stays_natural_given_its_own_parent():
    x = Variable(name="x")
    sign = Logits(categorical("c", 2), [x], lambda x: torch.stack([0 * x, 10 * x], dim=-1))
    y = Equation(Variable(name="y"), [sign.variable], lambda c: 5 * c)
    query = query_for(
        AttributeSCM([Equation(x), sign, y]), columns(x=-2, c=0, y=0), columns(y=5), EPS
    )
    values = solve(query).values
    assert values["c"].item() == 1
    assert torch.sigmoid(10 * values["x"]).item() == pytest.approx(EPS, rel=1e-4)


@pytest.mark.parametrize("others", [[], ["x"], ["x", "grade"]])
def test_many_nominal_ancestors_switch_as_few_as_needed(others):
    flags = [categorical_root(f"f{i:02}", [1, 1]) for i in range(24)]
    roots = flags + [ROOTS[name][0] for name in others]
    y = Equation(
        Variable(name="y"),
        [root.variable for root in roots],
        lambda *causes: 100 * total(*causes[:24]) + sum(causes[24:]),
    )
    scm = AttributeSCM([*roots, y])
    factual = columns(2, **dict.fromkeys(scm.graph.nodes, 0))
    solution = solve(query_for(scm, factual, columns(y=[200, 250]), EPS))
    assert solution.status.tolist() == [Status.backtracked, Status.infeasible]
    assert sum(solution.values[flag.variable.name][0] for flag in flags) == 2


def test_memory_is_flat_with_many_categories():
    scm = with_sum([categorical_root("c", [1] * 500)])

    def query(rows):
        return query_for(scm, columns(rows, c=0, y=0), columns(rows, y=499), EPS)

    small, large = query(100), query(400)
    assert (solve(small).values["c"] == 499).all()
    assert peak_megabytes(lambda: solve(large)) < 1.5 * peak_megabytes(lambda: solve(small))
