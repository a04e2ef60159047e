"""Queries on a pretended GPU, which computes on the CPU but refuses what CUDA refuses."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves, tree_map

import lightning_ncf as ncf
from lightning_ncf.callbacks import Evaluation
from lightning_ncf.data_modules.rows import Rows
from lightning_ncf.data_modules.toys import toy_scm
from lightning_ncf.metrics.judges import Outcome, TrueEquations
from lightning_ncf.scm.deep import seeded
from lightning_ncf.scm.randomness import RowRandom

V1 = Path(__file__).parent / "stored" / "v1"
GPU = torch.device("cuda", 0)
MIXING = {"to", "copy_", "expand_as", "view_as", "_has_compatible_shallow_copy_type", "grad"}
# These take no CPU tensor at all, where most operations take one with no dimensions.
STRICT = {"addcmul", "addcmul_", "cat", "stack"}


def is_on_gpu(tensor):
    return getattr(tensor, "on_gpu", False)


def tensors_in(*trees):
    return [each for each in tree_leaves(trees) if isinstance(each, Tensor)]


def is_device(value):
    return isinstance(value, torch.device) or (isinstance(value, str) and value in ("cpu", "cuda"))


class PretendGpu(TorchFunctionMode):
    def __torch_function__(self, func, types, args=(), kwargs=None):
        name, kwargs = func.__name__, kwargs or {}
        if name in ("__get__", "__set__"):
            name = f"{func.__self__.__name__}{'=' * (name == '__set__')}"
        if name in ("device", "is_cpu") and is_on_gpu(args[0]):
            return GPU if name == "device" else False
        if func is torch.device or name == "_parse_to":
            return func(*args, **kwargs)
        given = tensors_in(args, kwargs)
        on_gpu = self._destination(name, args, kwargs, given)
        args, kwargs = tree_map(lambda x: "cpu" if is_device(x) else x, (args, kwargs))
        result = func(*args, **kwargs)
        if name == "data=":
            args[0].on_gpu = is_on_gpu(args[1])
        elif name in ("to", "cpu") and result is args[0] and is_on_gpu(result) != on_gpu:
            result = result.clone()
        for tensor in tensors_in(result):
            if not any(tensor is each for each in given):
                tensor.on_gpu = on_gpu
        return result

    def _destination(self, name, args, kwargs, given):
        if named := [each for each in (*args, *kwargs.values()) if is_device(each)]:
            return torch.device(named[0]).type == "cuda"
        if name == "cpu" or not any(map(is_on_gpu, given)):
            return False
        if name in ("to", "grad"):
            return is_on_gpu(given[-1])
        assert name not in ("numpy", "__array__"), "a CUDA tensor is no NumPy array"
        if name in ("__getitem__", "__setitem__"):
            if name == "__getitem__" or tensors_in(args[1]):
                assert is_on_gpu(args[0]) and (name == "__getitem__" or self._fits(args[2])), name
        elif name not in MIXING and name != "data=":
            assert all(is_on_gpu(t) or not (t.dim() or name in STRICT) for t in given), name
        return is_on_gpu(given[0]) if name in MIXING else True

    def _fits(self, value):
        return not isinstance(value, Tensor) or is_on_gpu(value) or not value.dim()


@pytest.fixture
def gpu(monkeypatch):
    generator = torch.Generator()
    monkeypatch.setattr(torch.cuda, "default_generators", (generator,))
    monkeypatch.setattr(torch.cuda, "get_rng_state", lambda _: generator.get_state())
    monkeypatch.setattr(torch.cuda, "set_rng_state", lambda state, _: generator.set_state(state))
    with PretendGpu():
        yield GPU


@pytest.fixture
def rows():
    table = pd.read_csv(V1 / "rows.csv")
    return table.assign(image=[(50 * np.eye(8)).astype(np.uint8)] * len(table))


def test_the_pretence_refuses_mixed_devices(gpu):
    there = torch.ones(2, device=gpu)
    for mixed in (there.numpy, lambda: there + torch.ones(2), lambda: torch.ones(2)[there.long()]):
        with pytest.raises(AssertionError):
            mixed()


def test_a_gpu_is_seeded_and_left_as_it_was(gpu):
    (generator,), draws = torch.cuda.default_generators, []
    for own_seed in (1, 2):
        generator.manual_seed(own_seed)
        with seeded(0, "test", gpu):
            draws.append(torch.rand((), generator=generator))
        assert generator.initial_seed() == own_seed
    assert draws[0] == draws[1]


def test_true_equations_judge_rows_on_a_gpu(gpu):
    truth, random = toy_scm("toy1"), RowRandom.of(np.arange(4), 0)
    factual = {name: value.to(gpu) for name, value in truth.sample(random).items()}
    changed = factual | {"n2": factual["n2"] + 1}
    outcome = Outcome(torch.arange(4, device=gpu), random, factual, changed, ("n2",))
    assert TrueEquations(truth)(outcome)["error/truth/n3"].device == gpu


def test_images_and_their_verdict_come_from_a_gpu(gpu, rows):
    model = ncf.load(V1 / "mixed.ckpt").to(gpu)
    answer = model.counterfactual(rows, {"size": [1.0, 2, 5, 9, 0.2, 1e4]})
    assert model.device == gpu and len(answer.to_frame()) == len(answer.images) == len(rows)
    assert answer.image_effects() and answer.image_uncertainty(2).size


def test_a_model_on_a_gpu_is_checked_and_evaluated(gpu, rows):
    model = ncf.load(V1 / "mixed.ckpt")
    test = Rows.of(model.variables, rows, torch.zeros(len(rows), *model.image.shape).byte())
    with torch.inference_mode():
        evaluate = Evaluation(model, change=["size"])._evaluator(test, gpu)
    assert not any(weight.is_inference() for weight in model.parameters())
    assert len(evaluate(test.to(gpu))) and len(model.check(rows)) and len(model.noise(rows))
    assert len(model.sample(3)) == 3


def test_a_module_on_a_gpu_is_explained(gpu):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"a": rng.normal(size=200), "b": rng.choice(list("xyz"), 200)})
    module = nn.Sequential(nn.Linear(4, 1), nn.Sigmoid())
    module[0].weight.data, module[0].bias.data = torch.tensor([[3.0, 0, 0, 0]]), torch.zeros(1)
    settings = {"warmup": 20, "draws": 20, "rules": ["a <= 2"]}
    advice = ncf.explain(module.to(gpu), data[data["a"] < 0].head(2), data, **settings)
    assert (advice.status == "found").all()
