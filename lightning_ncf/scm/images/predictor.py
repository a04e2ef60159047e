"""A network that reads an image's parents from the image alone."""

import math
from itertools import pairwise

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_ncf.config.images import PredictorConfig
from lightning_ncf.scm.images.architecture import Shape, patch_for, pyramid, shrink
from lightning_ncf.scm.images.layers import convolution, initialised, to_patches
from lightning_ncf.scm.images.tone import TONE_FEATURES, tone

_CLASS_WEIGHT = 0.5
_LABEL_SMOOTHING = 0.02
_CONFIDENT = 0.9
# The joint reading is used only where its error is under 1/1.5 of both others'.
_HANDICAPS = (0.0, 0.0, math.log(1.5))
# Lets the record of errors keep up with them at an ordinary learning rate.
_RECORD_SPEED = 10.0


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


def _head(inputs: int, hidden: int, outputs: int) -> nn.Sequential:
    return nn.Sequential(
        initialised(nn.Linear(inputs, hidden), 1.4),
        nn.SiLU(),
        initialised(nn.Linear(hidden, outputs), 0.1),
    )


def _blurred(levels: Tensor, strength: float) -> Tensor:
    """Each image moved a random part of the way to its 3 × 3 binomial blur."""
    smooth = F.pad(levels, (1, 1, 1, 1), mode="replicate")
    for _ in range(2):
        smooth = (smooth[..., 1:] + smooth[..., :-1]) / 2
        smooth = (smooth[..., 1:, :] + smooth[..., :-1, :]) / 2
    amount = strength * torch.rand(len(levels), 1, 1, 1, device=levels.device).square()
    return torch.lerp(levels, smooth, amount)


class Predictor(nn.Module):
    """Reads parents from images, as the judge of counterfactuals or as their guide.

    There are two views of an image. Its shape is what convolutions see once it is divided by its
    brightest level; its tone is order statistics of its grey levels. Three heads read the shape,
    the tone and both, and each parent takes the head that reads it best, preferring a single
    view. A head with both leans on correlations between parents, such as "bright strokes are
    thick", which are just what a counterfactual breaks.

    `layout` has one number per parent: 0 if it is continuous, K if it has K classes. Images are
    grey levels [B, C, H, W], uint8 or float. The result is [B, F] in the context's layout:
    standardised values and logits.
    """

    owners: Tensor

    def __init__(self, config: PredictorConfig, shape: Shape, layout: tuple[int, ...]) -> None:
        super().__init__()
        self.config = config
        self.layout = layout
        self.sizes = [max(classes, 1) for classes in layout]
        owners = torch.repeat_interleave(torch.tensor(self.sizes))
        self.register_buffer("owners", owners, persistent=False)

        self.patch = patch_for(shape[1:], 2)
        grids = pyramid(shrink(shape[1:], self.patch))
        self.padded_size = (grids[0][0] * self.patch, grids[0][1] * self.patch)
        widths = [config.width * (depth + 1) for depth in range(len(grids))]
        self.trunk = _trunk(config.architecture, shape[0] * self.patch**2, widths)
        flattened = widths[-1] * grids[-1][0] * grids[-1][1]
        tones = shape[0] * TONE_FEATURES
        self.from_shape = initialised(nn.Linear(flattened, config.hidden))
        columns = sum(self.sizes)
        self.shape_head = _head(config.hidden, config.hidden, columns)
        self.tone_head = _head(tones, config.hidden, columns)
        self.tone_shortcut = initialised(nn.Linear(tones, columns, bias=False), 0.0)
        self.joint_head = _head(config.hidden + tones, config.hidden, columns)
        # Learned, not counted, so that averaging over steps and devices needs no special case.
        self.error_record = nn.Parameter(torch.zeros(len(_HANDICAPS), len(layout)))
        self.to(memory_format=torch.channels_last)  # type: ignore[call-overload]

    def forward(self, images: Tensor) -> Tensor:
        handicaps = self.error_record.new_tensor(_HANDICAPS)[:, None]
        heads = (_RECORD_SPEED * self.error_record + handicaps).argmin(dim=0)[self.owners]
        return self._read(images).gather(0, heads.expand(1, len(images), -1))[0]

    def features(self, images: Tensor) -> Tensor:
        """What the convolutions make of each image's shape, float32 [B, hidden]."""
        levels = images.float()
        relative = levels / levels.amax(dim=(1, 2, 3), keepdim=True).clamp(min=1)
        maps = self.trunk(to_patches(relative, self.patch, self.padded_size))
        return F.silu(self.from_shape(maps.permute(0, 2, 3, 1).flatten(1))).float()

    def loss(self, images: Tensor, context: Tensor) -> Tensor:
        """The training loss of all three heads.

        In training mode shapes are blurred at random, so that the soft edges of a generated image
        do not read as a change of shape.
        """
        errors = self._errors(self._read(images, self.config.blur * self.training), context)
        stale = _RECORD_SPEED * self.error_record - errors.detach().clamp(min=1e-6).log()
        tracking = 1e-3 * stale.square().mean()
        return errors.mean() + (tracking - tracking.detach())

    def miss(self, images: Tensor, context: Tensor) -> Tensor:
        """The loss of the readings that `forward` gives."""
        return self._errors(self(images)[None], context).mean()

    def shortfall(self, images: Tensor, factual: Tensor, target: Tensor) -> Tensor:
        """How far to move the context for the images to read as `target`, [B, F].

        For a continuous parent it is the target minus the reading. A changed class is pushed
        further from the factual one for as long as its probability is low.
        """
        parts = []
        columns = (tensor.split(self.sizes, dim=1) for tensor in (self(images), factual, target))
        for classes, reading, before, after in zip(self.layout, *columns, strict=True):
            if classes:
                probability = (reading.softmax(dim=1) * after).sum(dim=1, keepdim=True)
                parts.append((after - before) * (_CONFIDENT - probability).relu() / 2)
            else:
                parts.append(after - reading)
        return torch.cat(parts, dim=1)

    def _read(self, images: Tensor, blur: float = 0.0) -> Tensor:
        """The readings from shape, from tone and from both: [3, B, F]."""
        shape = self.features(_blurred(images.float(), blur) if blur else images)
        # bfloat16 would round the readings to a hundredth of a standard deviation.
        with torch.autocast(images.device.type, enabled=False):
            tones = tone(images)
            by_tone = self.tone_head(tones) + 4 * self.tone_shortcut(tones)
            by_both = self.joint_head(torch.cat([shape, tones], dim=1))
            return torch.stack([self.shape_head(shape), by_tone, by_both])

    def _errors(self, readings: Tensor, context: Tensor) -> Tensor:
        """Mean absolute error or cross-entropy of readings [heads, B, F]: [heads, parents].

        An error at z standard deviations from the mean weighs 1 + z²/2: queries reach into the
        tails much more often than the data does.
        """
        errors = []
        parents = zip(readings.split(self.sizes, 2), context.split(self.sizes, 1), strict=True)
        for classes, (reading, truth) in zip(self.layout, parents, strict=True):
            if classes:
                smoothed = (1 - _LABEL_SMOOTHING) * truth + _LABEL_SMOOTHING / classes
                error = -_CLASS_WEIGHT * smoothed * reading.log_softmax(dim=2)
            else:
                error = (1 + truth.square() / 2).clamp(max=10) * (reading - truth).abs()
            errors.append(error.sum(dim=2).mean(dim=1))
        return torch.stack(errors, dim=1)
