"""A fitted SCM as a Pyro model, for Pyro's own handlers and inference."""

from collections.abc import Callable
from contextlib import nullcontext
from typing import Any, ClassVar

import pyro
import pyro.distributions as dist
import torch
from torch import Tensor
from torch.distributions import constraints

from lightning_ncf.scm.attributes import AttributeSCM
from lightning_ncf.scm.conditionals import Nominal, Ordered
from lightning_ncf.scm.variables import Values


class _OrderedDistribution(dist.TorchDistribution):
    arg_constraints: ClassVar[dict[str, Any]] = {}  # type: ignore[misc]

    def __init__(self, conditional: Ordered, batch_shape: torch.Size) -> None:
        self._conditional = conditional
        self.has_rsample = not conditional.variable.has_cells
        super().__init__(batch_shape, validate_args=False)

    @property
    def support(self) -> constraints.Constraint:
        variable = self._conditional.variable
        low, high = variable.limits
        if variable.is_stepped:
            return constraints.integer_interval(low, high)
        if low == -torch.inf:
            return constraints.real if high == torch.inf else constraints.less_than(high)
        return (
            constraints.greater_than_eq(low)
            if high == torch.inf
            else constraints.interval(low, high)
        )

    def expand(self, batch_shape: Any, _instance: Any = None) -> Any:
        return _OrderedDistribution(self._conditional, torch.Size(batch_shape))

    def rsample(self, sample_shape: Any = ()) -> Tensor:
        like = self._conditional.loc
        noise = torch.randn(self.shape(sample_shape), dtype=like.dtype, device=like.device)
        return self._conditional.value(noise)

    def log_prob(self, value: Tensor) -> Tensor:
        shape = torch.broadcast_shapes(value.shape, self.batch_shape)
        return self._conditional.log_prob(value.double().expand(shape))


def as_pyro_model(scm: AttributeSCM) -> Callable[..., Values]:
    """`model(rows=None)` samples each variable in the user's units; levels are positions."""

    def model(rows: int | None = None) -> Values:
        values: Values = {}
        plate = "rows" + "_" * sum(name.startswith("rows") * len(name) for name in scm.variables)
        with nullcontext() if rows is None else pyro.plate(plate, rows):
            for name in scm.graph.nodes:
                conditional = scm[name](values)
                law: Any
                if isinstance(conditional, Nominal):
                    law = dist.Categorical(logits=conditional.log_probs)
                else:
                    shape = torch.broadcast_shapes(conditional.loc.shape, conditional.scale.shape)
                    law = _OrderedDistribution(conditional, shape)
                values[name] = torch.as_tensor(pyro.sample(name, law), dtype=torch.float64)
        return values

    return model
