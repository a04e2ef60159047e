"""The four simulated tables of Hao et al. (2024), as SCMs whose equations are known."""

import math
from typing import Any

import torch
from torch import Tensor

from lightning_ncf.scm.attributes import AttributeSCM
from lightning_ncf.scm.mechanism import Equation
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
