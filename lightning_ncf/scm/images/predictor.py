"""A network that reads an image's parents from the image alone."""

from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_ncf.config.images import PredictorConfig
from lightning_ncf.scm.images.architecture import Shape, default_patch, pyramid, shrink
from lightning_ncf.scm.images.layers import convolution, initialised, to_patches
from lightning_ncf.scm.images.tone import TONE_FEATURES, tone

_CLASS_WEIGHT = 0.5


class Residual(nn.Module):
    """h + conv(act(conv(act(h))))."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.branch = nn.Sequential(
            nn.SiLU(),
            initialised(convolution(width, width, 3), 1.4),
            nn.SiLU(),
            initialised(convolution(width, width, 1), 0.5),
        )

    def forward(self, features: Tensor) -> Tensor:
        return features + self.branch(features)


def _trunk(architecture: str, channels: int, widths: list[int]) -> nn.Sequential:
    residual = architecture == "residual"
    activation = nn.SiLU if residual else nn.ReLU
    layers: list[nn.Module] = [initialised(convolution(channels, widths[0], 3), 2.0)]
    for inputs, outputs in pairwise(widths):
        if residual:
            layers.append(Residual(inputs))
        halve = nn.Conv2d(inputs, outputs, 3, stride=2, padding=1)
        layers += [activation(), initialised(halve, 1.4)]
    return nn.Sequential(*layers, activation())


class Predictor(nn.Module):
    """Reads parents from images, as the judge of counterfactuals or as their guide.

    Convolutions see the image divided by its brightest level, so what they learn about shape
    holds at any brightness; order statistics of the grey levels carry what the division removes.
    No layer looks across the batch.

    `layout` has one number per parent: 0 if it is continuous, K if it has K classes. Images are
    grey levels [B, C, H, W], uint8 or float. The result is [B, F] in the context's layout:
    standardised values and logits.
    """

    continuous: Tensor

    def __init__(self, config: PredictorConfig, shape: Shape, layout: tuple[int, ...]) -> None:
        super().__init__()
        self.config = config
        self.layout = layout
        self.sizes = [max(classes, 1) for classes in layout]
        continuous = [classes == 0 for classes in layout for _ in range(max(classes, 1))]
        self.register_buffer("continuous", torch.tensor(continuous), persistent=False)

        self.patch = default_patch(shape[1:])
        grids = pyramid(shrink(shape[1:], self.patch))
        self.padded_size = (grids[0][0] * self.patch, grids[0][1] * self.patch)
        widths = [config.width * (depth + 1) for depth in range(len(grids))]
        self.trunk = _trunk(config.architecture, shape[0] * self.patch**2, widths)
        flattened = widths[-1] * grids[-1][0] * grids[-1][1]
        tones = shape[0] * TONE_FEATURES
        self.from_shape = initialised(nn.Linear(flattened, config.hidden))
        self.from_tone = initialised(nn.Linear(tones, config.hidden), 0.3)
        self.head = nn.Sequential(
            nn.SiLU(),
            initialised(nn.Linear(config.hidden, config.hidden), 1.4),
            nn.SiLU(),
            initialised(nn.Linear(config.hidden, len(continuous)), 0.1),
        )
        self.tone_shortcut = initialised(nn.Linear(tones, len(continuous), bias=False), 0.0)
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        levels = images.float()
        relative = levels / levels.amax(dim=(1, 2, 3), keepdim=True).clamp(min=1)
        features = self.trunk(to_patches(relative, self.patch, self.padded_size))
        shape = self.from_shape(features.permute(0, 2, 3, 1).flatten(1))
        # bfloat16 would round the readings to a hundredth of a standard deviation.
        with torch.autocast(images.device.type, enabled=False):
            tones = tone(images)
            return self.head(shape.float() + self.from_tone(tones)) + 4 * self.tone_shortcut(tones)

    def loss(self, images: Tensor, context: Tensor) -> Tensor:
        """Absolute error or cross-entropy, averaged over rows and parents.

        An error at z standard deviations from the mean weighs 1 + z²/2: queries reach into the
        tails much more often than the data does.
        """
        readings = self(images).split(self.sizes, dim=1)
        terms = []
        for classes, reading, truth in zip(
            self.layout, readings, context.split(self.sizes, dim=1), strict=True
        ):
            if classes:
                terms.append(_CLASS_WEIGHT * F.cross_entropy(reading, truth, label_smoothing=0.02))
            else:
                weight = (1 + truth.square() / 2).clamp(max=10)
                terms.append((weight * (reading - truth).abs()).mean())
        return torch.stack(terms).mean()

    def shortfall(self, images: Tensor, context: Tensor) -> Tensor:
        """The context minus the reading, for continuous parents; zero for classes."""
        return torch.where(self.continuous, context - self(images), 0.0)
