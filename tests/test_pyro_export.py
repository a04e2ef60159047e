import numpy as np
import pandas as pd
import pyro
import pytest
import torch

import lightning_ncf as ncf


@pytest.fixture(scope="module")
def model():
    x, u, v, w = np.random.default_rng(0).normal(size=(4, 3000))
    table = pd.DataFrame({"x": x, "y": 2 * x + u, "flag": x + v > 0, "n": (3 * x + w).round()})
    pyro.set_rng_seed(0)
    return ncf.fit(table, ["x -> y", "x -> flag", "x -> n"], verbose=False).to_pyro()


def test_samples_follow_the_data(model):
    values = model(20_000)
    assert values["y"].std().item() == pytest.approx(5**0.5, rel=0.05)
    assert values["flag"].mean().item() == pytest.approx(0.5, abs=0.03)
    assert (values["n"] % 1 == 0).all()


def test_do_moves_effects_only(model):
    assert pyro.do(model, {"x": torch.tensor(1.0)})(5000)["y"].mean().item() == pytest.approx(
        2, 0.05
    )
    assert pyro.do(model, {"y": torch.tensor(4.0)})(5000)["x"].mean().abs() < 0.1


def test_conditioning_gives_the_gaussian_posterior(model):
    trace = pyro.poutine.trace(pyro.condition(model, {"y": torch.tensor(2.5)})).get_trace(20_000)
    trace.compute_log_prob()
    weights = trace.nodes["y"]["log_prob"].softmax(dim=0)
    assert (weights @ trace.nodes["x"]["value"]).item() == pytest.approx(1.0, abs=0.05)
