"""The conditional flow: the mechanism of every ordered variable."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import torch
from torch import Tensor, nn

from lightning_ncf.config.base import Section
from lightning_ncf.config.variables import MechanismConfig
from lightning_ncf.scm import flow_fitting
from lightning_ncf.scm.conditionals import Ordered
from lightning_ncf.scm.learned import PrunedNetwork, zero_linear
from lightning_ncf.scm.polynomials import Polynomial
from lightning_ncf.scm.splines import Spline
from lightning_ncf.scm.variables import Range, Values, Variable
from lightning_ncf.scm.warps import Thresholds, Warp

# The parents may change the noise's scale by up to e^5 each way.
_LOG_SCALE_REACH = 5.0


class FlowStructure(Section):
    warp: Warp | Thresholds = Warp()
    # The mean and the deviation of the warped variable, which parameters are relative to.
    centre: float = 0.0
    unit: float = 1.0
    polynomial: Polynomial = Polynomial()
    curved: bool = False
    heteroscedastic: bool = False
    shape: Literal["gaussian", "shared", "conditional"] = "gaussian"
    gaps: tuple[Range, ...] = ()


class Flow(PrunedNetwork):
    """warp(v) = loc(pa) + scale(pa) · spline⁻¹(u; pa), a monotone map from u ~ N(0, 1).

    loc is a line plus a polynomial or a small network (Pawlowski et al., 2020, use flows in the
    same role). Whole-number and ordinal variables round the result.
    """

    def __init__(
        self, variable: Variable, parents: Sequence[Variable], config: MechanismConfig
    ) -> None:
        super().__init__(variable, parents, config)
        self.structure = FlowStructure()
        self.use_every_part()
        self.bias = nn.Parameter(torch.zeros(()))
        self.log_scale = nn.Parameter(torch.zeros(()))
        self.spline = Spline(config.bins)
        if parents:
            self.line = nn.Parameter(torch.zeros(self.feature_count))
            self.curve = nn.Parameter(torch.zeros(config.hidden))
            self.spread = nn.Parameter(torch.zeros(config.hidden))
            self.reshape = zero_linear(config.hidden, len(self.spline.knots), bias=False)
        self.double()

    def use_every_part(self) -> None:
        has_parents = bool(self.parents)
        shape = "conditional" if has_parents else "shared"
        self.restructure(curved=has_parents, heteroscedastic=has_parents, shape=shape)

    def forward(self, values: Values) -> Ordered:
        parts = self.structure
        loc: Tensor = self.bias
        log_scale: Tensor = self.log_scale
        offset = None
        if self.parents:
            features = self.features(values)
            loc = loc + features @ self.line
            if parts.polynomial.terms:
                loc = loc + parts.polynomial(features)
            if parts.curved or parts.heteroscedastic or parts.shape == "conditional":
                hidden = self.trunk(features)
            if parts.curved:
                loc = loc + hidden @ self.curve
            if parts.heteroscedastic:
                spread = (hidden @ self.spread / _LOG_SCALE_REACH).tanh()
                log_scale = log_scale + _LOG_SCALE_REACH * spread
            if parts.shape == "conditional":
                offset = self.reshape(hidden.detach().tanh())
        return Ordered(
            self.variable,
            parts.centre + parts.unit * loc,
            parts.unit * log_scale.exp(),
            parts.warp,
            None if parts.shape == "gaussian" else self.spline(offset),
            parts.gaps,
        )

    def loss(self, values: Values) -> Tensor:
        # Location and scale learn from a Gaussian, and the spline from what they leave. Each part
        # then has a meaning of its own, so `settle` can drop one without retraining the others.
        value = values[self.variable.name]
        full = self(values)
        affine = replace(full, shape=None)
        shaped = replace(full, loc=full.loc.detach(), scale=full.scale.detach())
        return -(affine.log_prob(value) + shaped.log_prob(value)) / 2

    @torch.no_grad()
    def initialise(self, train: Values) -> None:
        flow_fitting.initialise(self, train)

    @torch.no_grad()
    def settle(self, train: Values, held_out: Values) -> None:
        flow_fitting.settle(self, train, held_out)

    @torch.no_grad()
    def shift_location(self, step: Tensor) -> None:
        """Add to the bias and to the weights of the line, polynomial and curve, in that order."""
        self.bias.add_(step[0])
        if not self.parents:
            return
        polynomial = self.structure.polynomial
        ends = [1, 1 + self.feature_count, 1 + self.feature_count + len(polynomial.terms)]
        _, line, products, curve = step.tensor_split(ends)
        self.line.add_(line)
        weights = tuple((products + products.new_tensor(polynomial.weights)).tolist())
        self.restructure(polynomial=polynomial.model_copy(update={"weights": weights}))
        if self.structure.curved:
            self.curve.add_(curve)

    def describe(self) -> str:
        parts = self.structure
        mean = "nonlinear" if parts.curved else "polynomial" if parts.polynomial.terms else "linear"
        words = {
            mean: self.parents,
            "thresholds" if isinstance(parts.warp, Thresholds) else "warped": parts.warp != Warp(),
            "varying scale": parts.heteroscedastic,
            "Gaussian noise": parts.shape == "gaussian",
            f"{parts.shape} spline noise": parts.shape != "gaussian",
            f"{len(parts.gaps) + 1} separate peaks": parts.gaps,
        }
        return ", ".join(word for word, applies in words.items() if applies)
