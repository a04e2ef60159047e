"""The paper's optimiser (Hao et al., 2024, Equation 7), kept as the baseline."""

import torch
from torch import Tensor
from torch.special import ndtr

from lightning_ncf.counterfactuals.distances import Distance
from lightning_ncf.counterfactuals.naturalness import Naturalness
from lightning_ncf.counterfactuals.problem import Problem
from lightning_ncf.errors import InputError
from lightning_ncf.scm.variables import Variable

_PENALTY = 1e4
_RATE = 5.0
_STEPS_PER_RATE = 10_000
# The paper averages the loss over a batch of this size. Fixing it keeps rows independent.
BATCH = 10_000


def check_applies(variables: list[Variable], naturalness: Naturalness, distance: Distance) -> None:
    if any(variable.is_stepped or variable.is_nominal for variable in variables):
        raise InputError("The lagrangian solver needs continuous variables. Use the default one.")
    if not naturalness.limits_noise or distance.has_plateaus:
        raise InputError(
            "The lagrangian solver needs the measure noise or cdf and a distance with a gradient."
        )


def lagrangian(problem: Problem, steps: int) -> Tensor:
    """Gradient descent on the distance plus a penalty for each Φ(u) outside (ε/2, 1 - ε/2)."""
    query = problem.query
    check_applies([query.scm.variables[n] for n in problem.part], query.naturalness, query.distance)
    tail = query.naturalness.eps / 2
    # Lightning tests in inference mode, whose tensors autograd refuses until they are copied.
    with torch.inference_mode(False), torch.enable_grad():
        problem = Problem(query[problem.rows.clone()], problem.part)
        natural = query.is_natural(query.do_within_nodes(), problem.part)
        noise = (problem.start() * natural)[:, None].clone().requires_grad_()
        for step in range(steps):
            reading = problem.read(problem.rows, noise)
            loss = reading.distance.sum()
            for node in reading.nodes.values():
                if node.noise is not None:
                    outside = ((ndtr(node.noise) - 0.5).abs() - 0.5 + tail).relu()
                    loss = loss + _PENALTY * outside.sum()
            (gradient,) = torch.autograd.grad(loss / BATCH, noise)
            with torch.no_grad():
                noise.sub_(gradient, alpha=_RATE * 0.1 ** (step // _STEPS_PER_RATE))
                noise.clamp_(-problem.bound, problem.bound)
    return noise.detach()[:, 0]
