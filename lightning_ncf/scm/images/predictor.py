"""A network that reads an image's parents from the image alone."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from lightning_ncf.config.images import PredictorConfig
from lightning_ncf.scm.images.architecture import Shape, patch_for, pyramid, shrink
from lightning_ncf.scm.images.layers import initialised, to_patches
from lightning_ncf.scm.images.parents import ANGLE, RADIUS, Layout, widths_of
from lightning_ncf.scm.images.tone import tone, tone_size
from lightning_ncf.scm.images.trunks import AttentionPooling, trunk

_CLASS_WEIGHT = 0.5
_LABEL_SMOOTHING = 0.02
_CONFIDENT = 0.9
_ATTENDED_SIDE = 8
# The joint reading is used only where its error is under 1/1.5 of both others'.
_HANDICAPS = (0.0, 0.0, math.log(1.5))
# Lets the record of errors keep up with them at an ordinary learning rate.
_RECORD_SPEED = 10.0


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


def _grainy(levels: Tensor, strength: float) -> Tensor:
    """Each image's pixels scaled by noise whose spread is a random part of `strength`."""
    spread = strength * torch.rand(len(levels), 1, 1, 1, device=levels.device)
    return levels * (1 + spread * torch.randn_like(levels))


class Predictor(nn.Module):
    """Reads parents from images, as the judge of counterfactuals or as their guide.

    There are two views of an image. Its shape is what convolutions see once it is divided by its
    brightest level; its tone is order statistics of its grey levels. Three heads read the shape,
    the tone and both, and each parent takes the head that reads it best, preferring a single
    view. A head with both leans on correlations between parents, such as "bright strokes are
    thick", which are just what a counterfactual breaks.

    Images are grey levels [B, C, H, W], uint8 or float. The result is [B, F] in the context's
    layout: standard scores, logits, and for an angle a point near its circle.
    """

    owners: Tensor

    def __init__(self, config: PredictorConfig, shape: Shape, layout: Layout) -> None:
        super().__init__()
        self.config = config
        self.layout = layout
        self.sizes = widths_of(layout)
        owners = torch.repeat_interleave(torch.tensor(self.sizes))
        self.register_buffer("owners", owners, persistent=False)

        self.patch = patch_for(shape[1:], config.patch)
        grids = pyramid(shrink(shape[1:], self.patch))
        attends = config.pooling == "attention"
        if attends:
            grids = grids[:1] + [grid for grid in grids[1:] if max(grid) >= _ATTENDED_SIDE]
        self.padded_size = (grids[0][0] * self.patch, grids[0][1] * self.patch)
        widths = [config.width * (depth + 1) for depth in range(len(grids))]
        self.trunk = trunk(config.architecture, shape[0] * self.patch**2, widths)
        self.pooling = AttentionPooling(widths[-1], grids[-1]) if attends else None
        flattened = self.pooling.size if self.pooling else widths[-1] * math.prod(grids[-1])
        tones = tone_size(shape[0])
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
        pooled = self.pooling(maps) if self.pooling else maps.permute(0, 2, 3, 1).flatten(1)
        return F.silu(self.from_shape(pooled)).float()

    def loss(self, images: Tensor, context: Tensor) -> Tensor:
        """The training loss of all three heads.

        In training mode shapes are blurred at random, so that the soft edges of a generated image
        do not read as a change of shape. Grain does the same for its ripples and its tone.
        """
        if self.training and self.config.grain:
            images = _grainy(images.float(), self.config.grain)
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
            if classes == ANGLE:
                parts.append(after - RADIUS * F.normalize(reading, dim=1))
            elif classes:
                probability = (reading.softmax(dim=1) * after).sum(dim=1, keepdim=True)
                parts.append((after - before) * (_CONFIDENT - probability).relu() / 2)
            else:
                parts.append(after - reading)
        return torch.cat(parts, dim=1)

    def on_circles(self, context: Tensor) -> Tensor:
        """With each angle back on its circle: off it, a decoder draws what it has never seen."""
        parts = zip(self.layout, context.split(self.sizes, dim=1), strict=True)
        return torch.cat(
            [RADIUS * F.normalize(part, dim=1) if kind == ANGLE else part for kind, part in parts],
            dim=1,
        )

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
            if classes == ANGLE:
                error = (reading - truth).norm(dim=2, keepdim=True)
            elif classes:
                smoothed = (1 - _LABEL_SMOOTHING) * truth + _LABEL_SMOOTHING / classes
                error = -_CLASS_WEIGHT * smoothed * reading.log_softmax(dim=2)
            else:
                error = (1 + truth.square() / 2).clamp(max=10) * (reading - truth).abs()
            errors.append(error.sum(dim=2).mean(dim=1))
        return torch.stack(errors, dim=1)
