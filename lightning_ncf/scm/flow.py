"""The conditional flow: the mechanism of every ordered variable."""

import copy
import math
from collections.abc import Sequence
from dataclasses import replace
from typing import Literal

import numpy as np
import torch
from torch import Tensor, nn

from lightning_ncf.config.base import Section
from lightning_ncf.config.variables import MechanismConfig
from lightning_ncf.scm.conditionals import Ordered
from lightning_ncf.scm.learned import LearnedMechanism, zero_linear
from lightning_ncf.scm.randomness import RowRandom
from lightning_ncf.scm.splines import Spline, find_gaps
from lightning_ncf.scm.variables import Range, Values, Variable
from lightning_ncf.scm.warps import Warp, candidate_warps

# The parents may change the noise's scale by up to e^5 each way.
_LOG_SCALE_REACH = 5.0
_MIN_SCALE = 1e-6


class FlowStructure(Section):
    warp: Warp = Warp()
    # The mean and the deviation of the warped variable, which parameters are relative to.
    centre: float = 0.0
    unit: float = 1.0
    curved: bool
    heteroscedastic: bool
    shape: Literal["gaussian", "shared", "conditional"]
    gaps: tuple[Range, ...] = ()


class Flow(LearnedMechanism):
    """warp(v) = loc(pa) + scale(pa) · spline⁻¹(u; pa), a monotone map from u ~ N(0, 1).

    loc is a line plus a small network (Pawlowski et al., 2020, use flows in the same role).
    Whole-number and ordinal variables round the result.
    """

    def __init__(
        self, variable: Variable, parents: Sequence[Variable], config: MechanismConfig
    ) -> None:
        super().__init__(variable, parents, config)
        has_parents = bool(parents)
        self.structure = FlowStructure(
            curved=has_parents,
            heteroscedastic=has_parents,
            shape="conditional" if has_parents else "shared",
        )
        self.bias = nn.Parameter(torch.zeros(()))
        self.log_scale = nn.Parameter(torch.zeros(()))
        self.spline = Spline(config.bins)
        if parents:
            self.line = nn.Parameter(torch.zeros(self.feature_count))
            self.curve = nn.Parameter(torch.zeros(config.hidden))
            self.spread = nn.Parameter(torch.zeros(config.hidden))
            self.reshape = zero_linear(config.hidden, len(self.spline.knots), bias=False)
        self.double()

    def forward(self, values: Values) -> Ordered:
        parts = self.structure
        loc: Tensor = self.bias
        log_scale: Tensor = self.log_scale
        offset = None
        if self.parents:
            features = self.features(values)
            loc = loc + features @ self.line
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
        latent = train[self.variable.name]
        if self.variable.is_stepped:
            latent = latent + _random(len(latent)).uniform("jitter").to(latent.device) - 0.5
        warp = self._choose_warp(train, latent)
        warped = warp(latent)
        self.restructure(warp=warp, centre=float(warped.mean()), unit=float(warped.std()))
        if self.parents:
            for layer in self.trunk[::2]:
                # Larger than torch's default, so the untrained network already spans many curves.
                layer.weight.mul_(2)
        self._refit(train, latent)
        if not self.parents and not self.variable.censored:
            self.spline.match(self(train).residual(latent))

    def _choose_warp(self, train: Values, latent: Tensor) -> Warp:
        """The warp under which a flexible regression leaves the likeliest Gaussian residuals."""
        warps = candidate_warps(self.variable, len(latent))
        if len(warps) == 1 or (self.variable.censored and not self.variable.is_stepped):
            return warps[0]
        design = self._design(train, curved=True)
        penalty = torch.full_like(design[0], 1e-4)
        scores = []
        for warp in warps:
            warped = warp(latent)
            residual = warped - design @ _ridge(design, warped - warped.mean(), penalty)
            spread = residual.std().clamp(min=_MIN_SCALE * warped.std())
            scores.append(float(warp.log_slope(warped).sum() - len(latent) * spread.log()))
        scores[0] += math.log(len(latent))
        return warps[int(np.argmax(scores))]

    def _design(self, rows: Values, curved: bool) -> Tensor:
        columns = [torch.ones_like(rows[self.variable.name])[:, None]]
        if self.parents:
            columns.append(self.features(rows))
            if curved:
                columns.append(self.trunk(columns[-1]))
        return torch.cat(columns, dim=-1)

    def _refit(self, rows: Values, latent: Tensor) -> None:
        """Solve for the last layer of the location and for the scale's level, in closed form."""
        parts = self.structure
        if self.parents and not parts.curved:
            self.curve.zero_()
        for _ in range(2):  # the first pass finds the scale that the ridge is relative to
            current = self(rows)
            design = self._design(rows, parts.curved) * (parts.unit / current.scale)[..., None]
            penalty = torch.full_like(design[0], 1e-6)
            penalty[1 + self.feature_count :] = 10.0
            step = _ridge(design, current.residual(latent), penalty)
            self.bias += step[0]
            if self.parents:
                self.line += step[1 : 1 + self.feature_count]
            if parts.curved:
                self.curve += step[1 + self.feature_count :]
            self.log_scale += self(rows).residual(latent).square().mean().log() / 2
            self.log_scale.clamp_(min=math.log(_MIN_SCALE))

    @torch.no_grad()
    def settle(self, train: Values, held_out: Values) -> None:
        rows = {name: torch.cat([train[name], held_out[name]]) for name in train}
        latent = self._draw_latent(rows)
        train_latent = latent[: len(train[self.variable.name])]
        trained = copy.deepcopy(self.state_dict())
        trained_shape = self.structure.shape

        def attempt(curved: bool, heteroscedastic: bool) -> Tensor:
            self.load_state_dict(trained)
            self.restructure(curved=curved, heteroscedastic=heteroscedastic, shape="gaussian")
            self._refit(train, train_latent)
            return self.evidence(train, held_out)

        curved = heteroscedastic = False
        if self.parents:
            full = attempt(True, True)
            heteroscedastic = self.earns_its_place(full, attempt(True, False), train)
            curved = self.earns_its_place(
                attempt(True, heteroscedastic), attempt(False, heteroscedastic), train
            )
        best = attempt(curved, heteroscedastic)

        self.restructure(shape=trained_shape)
        with_trained_spline = self.evidence(train, held_out)
        self.restructure(shape="shared")
        self.spline.match(self(train).residual(train_latent))
        matched = self.evidence(train, held_out)
        shape = "gaussian"
        if self.earns_its_place(matched, best, train):
            shape, best = "shared", matched
        keep_trained = self.earns_its_place(with_trained_spline, best, train)

        attempt(curved, heteroscedastic)
        self._refit(rows, latent)
        residual = self(rows).residual(latent)
        if not keep_trained:
            self.spline.match(residual)
        gaps = () if self.variable.has_cells else find_gaps(residual)
        self.restructure(shape=trained_shape if keep_trained else shape, gaps=gaps)

    def _draw_latent(self, rows: Values) -> Tensor:
        value = rows[self.variable.name]
        if not self.variable.has_cells:
            return value
        conditional = self(rows)
        return conditional.latent(conditional.abduct(value, _random(len(value))))

    def describe(self) -> str:
        parts = self.structure
        words = [
            *(["nonlinear" if parts.curved else "linear"] if self.parents else []),
            *(["warped"] if parts.warp != Warp() else []),
            *(["varying scale"] if parts.heteroscedastic else []),
            "Gaussian noise" if parts.shape == "gaussian" else f"{parts.shape} spline noise",
            *([f"{len(parts.gaps) + 1} separate peaks"] if parts.gaps else []),
        ]
        return ", ".join(words)


def _random(rows: int) -> RowRandom:
    return RowRandom.of(np.arange(rows), seed=0)


def _ridge(design: Tensor, target: Tensor, penalty: Tensor) -> Tensor:
    gram = design.T @ design
    # The relative term keeps one-hot and repeated columns solvable at any scale.
    return torch.linalg.solve(gram + (penalty + 1e-12 * gram.diag()).diag(), design.T @ target)
