"""The spline that turns a standardised residual into standard normal noise."""

import math

import numpy as np
import torch
from torch import Tensor, nn
from zuko.transforms import MonotonicRQSTransform

# Past the widest bound of naturalness in use (4.9 at ε = 1e-6).
_BOUND = 6.0
# Far below zuko's default, since the valley between two peaks is very steep.
_MIN_SLOPE = 1e-12


class Shape:
    """u = RQS((r - centre) / stretch), a rational-quadratic spline (Durkan et al., 2019)."""

    def __init__(self, knots: Tensor, centre: Tensor, stretch: Tensor) -> None:
        bins = (knots.shape[-1] + 1) // 3
        widths, heights, slopes = knots.split([bins, bins, bins - 1], dim=-1)
        self._spline = MonotonicRQSTransform(widths, heights, slopes, _BOUND, _MIN_SLOPE)
        self._centre, self._stretch = centre, stretch

    def __call__(self, residual: Tensor) -> Tensor:
        return self._spline((residual - self._centre) / self._stretch)

    def inverse(self, noise: Tensor) -> Tensor:
        return self._spline.inv(noise) * self._stretch + self._centre

    def with_log_slope(self, residual: Tensor) -> tuple[Tensor, Tensor]:
        noise, log_slope = self._spline.call_and_ladj((residual - self._centre) / self._stretch)
        return noise, log_slope - self._stretch.log()


class Spline(nn.Module):
    """Holds a spline's knots. Called with an offset to them, or none, it returns a `Shape`."""

    centre: Tensor
    stretch: Tensor

    def __init__(self, bins: int) -> None:
        super().__init__()
        self.bins = bins
        self.knots = nn.Parameter(torch.zeros(3 * bins - 1))
        self.register_buffer("centre", torch.zeros(()))
        self.register_buffer("stretch", torch.ones(()))

    def forward(self, offset: Tensor | None = None) -> Shape:
        knots = self.knots if offset is None else self.knots + offset
        return Shape(knots, self.centre, self.stretch)

    @torch.no_grad()
    def match(self, residuals: Tensor) -> None:
        """Put the knots on the residuals' normal quantile plot."""
        residual, noise = _quantile_knots(residuals.cpu().numpy(), self.bins)
        stretch = (residual[-1] - residual[0]) / (2 * _BOUND)
        widths, heights = np.diff(residual) / stretch, np.diff(noise)
        secants = heights / widths
        slopes = 2 / (1 / secants[1:] + 1 / secants[:-1])
        log_widths, log_heights = np.log(widths), np.log(heights)
        knots = [
            _unclip(log_widths - (log_widths.max() + log_widths.min()) / 2, 2),
            _unclip(log_heights - log_heights.mean(), 2),
            _unclip(np.log(slopes), 1),
        ]
        self.knots.copy_(torch.from_numpy(np.concatenate(knots)))
        self.centre.fill_((residual[0] + residual[-1]) / 2)
        self.stretch.fill_(stretch)


def _unclip(target: np.ndarray, factor: int) -> np.ndarray:
    """Undo the soft clipping that zuko applies to spline parameters."""
    return target / np.maximum(1 - np.abs(factor * target / math.log(_MIN_SLOPE)), 0.05)


def _quantile_knots(residuals: np.ndarray, bins: int) -> tuple[np.ndarray, np.ndarray]:
    ordered = np.sort(residuals)
    count = len(ordered)
    scores = torch.special.ndtri((torch.arange(count, dtype=torch.float64) + 0.5) / count).numpy()
    ordered = ordered + 1e-4 * scores  # tied rows would make a bin of no width
    # Knots are even along the curve, so a valley gets some; the last rows are too few to trust.
    length = np.r_[0, np.hypot(np.diff(np.arcsinh(ordered)), np.diff(scores) / 2).cumsum()]
    trim = min(3, count // 50)
    stops = np.linspace(length[trim], length[-1 - trim], bins - 1)
    residual, noise = np.interp(stops, length, ordered), np.interp(stops, length, scores)
    below = (residual[2] - residual[0]) / (noise[2] - noise[0]) * (_BOUND + noise[0])
    above = (residual[-1] - residual[-3]) / (noise[-1] - noise[-3]) * (_BOUND - noise[-1])
    return np.r_[residual[0] - below, residual, residual[-1] + above], np.r_[-_BOUND, noise, _BOUND]
