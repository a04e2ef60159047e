from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import torch

from lightning_ncf.config.recourse import RecourseSettings
from lightning_ncf.metrics.recourse import compare, diversity, neighbourhood, quality
from lightning_ncf.metrics.recourse_baseline import point_estimates
from lightning_ncf.recourse.classifiers import as_classifier
from lightning_ncf.recourse.space import FeatureSpace

SETTINGS = RecourseSettings(module_input="scaled", module_output="logit", missing=[-9])


@pytest.fixture(scope="module")
def space():
    """x and y span 0 to 100 with a MAD of 25."""
    steps = np.arange(101)
    table = pd.DataFrame({"x": steps, "y": steps[::-1], "c": np.resize(["a", "b", "c"], 101)})
    return FeatureSpace.of(table, SETTINGS)


def tensor(rows):
    return torch.tensor(rows, dtype=torch.float64)


def test_the_measures_of_a_case_worked_by_hand(space):
    samples = tensor([[[15, 50, 0], [12, 100, 1], [12, 50, 0]]] * 2)
    valid = torch.tensor([[True, True, False], [False] * 3])
    lines = quality(space, tensor([[12, 50, 0]] * 2), samples, valid)
    expected = {"validity": 1, "sparsity": (1 + 1 / 3) / 2, "unchanged": 0.5, "proximity": 0.03}
    expected |= {"least_cost": 0.12, "mean_cost": 1.56, "diversity": 3.12}
    assert lines.loc[0].to_dict() == pytest.approx(expected)
    assert lines.loc[1].dropna().to_dict() == {"validity": 0}


def test_diversity_is_the_mean_over_pairs_of_valid_samples(space):
    random = torch.Generator().manual_seed(0)
    samples = (torch.rand(4, 30, 3, generator=random).double() * tensor([100, 100, 2])).round()
    valid = torch.rand(4, 30, generator=random) < 0.5
    for row, mask, figure in zip(samples, valid, diversity(space, samples, valid), strict=True):
        pairs = [space.cost(a, b) for a, b in combinations(row[mask], 2)]
        assert figure == pytest.approx(np.mean(pairs))


def test_methods_are_compared_on_the_rows_that_all_solved():
    weak = pd.DataFrame({"validity": [1.0, 0], "proximity": [2, np.nan], "diversity": 0.0})
    strong = pd.DataFrame({"validity": [1.0, 1], "proximity": [1, 9], "diversity": 0.0})
    table = compare({"weak": weak, "strong": strong})
    assert table["validity"].tolist() == [0.5, 1]
    assert table["proximity"].tolist() == [2, 1]


def test_neighbour_distance_is_cost_and_a_far_point_is_an_outlier(space):
    near = tensor([[x, y, 0] for x in range(40, 50) for y in range(40, 50)])
    points = tensor([[45, 45, 0], [95, 45, 1]])
    lines = neighbourhood(space, near, points, [5])
    nearest = space.cost(points[:, None], near).sort().values[:, :5].mean(dim=1)
    assert lines["neighbour_distance"].tolist() == pytest.approx(nearest.tolist())
    assert lines["outliers"].tolist() == [False, True]


def linear(space, weights, bias):
    module = torch.nn.Linear(space.width, 1)
    module.load_state_dict({"weight": torch.tensor([weights]), "bias": torch.tensor([bias])})
    return as_classifier(module, space, SETTINGS)


@pytest.mark.parametrize(("objective", "best"), [("cost", 50 / 25), ("distance", 0.4)])
def test_the_point_estimate_reaches_the_closed_form(space, objective, best):
    """The boundary is 4x + 3y = 270, which is 50 of x away from (10, 10), or 40 at right angles."""
    classifier, row = linear(space, [8.0, 6, 0, 0, 0], -5.399), tensor([[10, 10, 0]])
    points = point_estimates(classifier, row, 0.5, objective, 0.01, 2, 0)
    assert (classifier.probability(points) >= 0.5).all()
    assert getattr(space, objective)(row, points).min() == pytest.approx(best, rel=0.01)


def test_the_point_estimate_changes_a_category_keeps_a_code_and_can_fail(space):
    classifier, rows = linear(space, [1.0, 0, 0, 0, 3], -3.5), tensor([[60, -9, 0], [-9, 5, 0]])
    points = point_estimates(classifier, rows, 0.5, "cost", 0.03, 1, 0)[:, 0]
    assert points[0].tolist() == [60, -9, 2]
    assert points[1].isnan().all()
