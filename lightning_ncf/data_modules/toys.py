"""The four simulated tables of Hao et al. (2024), as SCMs whose equations are known."""

import math
from typing import Any

import torch
from torch import Tensor

from lightning_ncf.data_modules.splits import Source, Split, TestSet, hold_out
from lightning_ncf.metrics.judges import TrueEquations
from lightning_ncf.scm.attributes import AttributeSCM
from lightning_ncf.scm.encoding import decode
from lightning_ncf.scm.mechanism import Equation
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.variables import Variable


def _wave(frequency: float, x: Tensor) -> Tensor:
    return torch.sin(frequency * math.pi * x)


# Each node's parents, its mean given them, and its noise scale. Every toy also has n1 ~ N(0, 1).
_MIRROR = (("n1",), torch.neg, 1 / 3)
_TOYS: dict[str, dict[str, tuple[tuple[str, ...], Any, float]]] = {
    "toy1": {"n2": _MIRROR, "n3": (("n1", "n2"), lambda a, b: _wave(0.25, 0.5 * b + a), 0.2)},
    "toy2": {"n2": (("n1",), lambda a: _wave(0.2, a + 2.5), 0.2)},
    "toy3": {
        "n2": _MIRROR,
        "n3": (("n2",), lambda b: _wave(0.1, b + 2), 0.2),
        "n4": (("n1", "n3"), lambda a, c: _wave(0.25, c - a + 2), 0.2),
    },
    "toy4": {"n2": _MIRROR, "n3": (("n2",), lambda b: _wave(0.3, b + 2), 0.2)},
}


def toy_scm(name: str) -> AttributeSCM:
    equations = [
        Equation(Variable(name=node), [Variable(name=parent) for parent in parents], mean, scale)
        for node, (parents, mean, scale) in _TOYS[name].items()
    ]
    return AttributeSCM([Equation(Variable(name="n1")), *equations])


class ToySource(Source):
    """10,000 training and 10,000 test rows, drawn from a toy's equations."""

    ROWS = 10_000

    def _draw(self, split: str) -> Split:
        truth = toy_scm(self.data.source)
        random = RowRandom.of(torch.arange(self.ROWS), self.data.seed).fork(split)
        return Split(decode(truth.variables, truth.sample(random)))

    def training(self) -> tuple[Split, Split]:
        return hold_out(self._draw("train"), self.data.validation_share, None)

    def test(self) -> TestSet:
        return TestSet(self._draw("test"), [TrueEquations(toy_scm(self.data.source))])
