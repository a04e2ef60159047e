import numpy as np
import pytest
import torch
from torch.nn import functional as F

from lightning_ncf.config.images import (
    FineTuningConfig,
    ImageModelConfig,
    LevelConfig,
    PredictorConfig,
)
from lightning_ncf.scm.images.correction import corrected
from lightning_ncf.scm.images.fine_tuning import FineTuning
from lightning_ncf.scm.images.mechanism import ImageMechanism
from lightning_ncf.scm.images.parents import ANGLE, NUMBER, RADIUS
from lightning_ncf.scm.images.predictor import Predictor
from lightning_ncf.scm.images.tone import tone
from lightning_ncf.scm.randomness import RowRandom

SHAPE, LAYOUT = (1, 8, 8), (0, 0, 2)
LEVELS = (LevelConfig(width=16), LevelConfig(width=32, latent_blocks=1, latent_channels=2))


def bars(width, brightness, upright):
    """Bars whose width and brightness are given in standard units, and their context."""
    coverage = (1.8 + 0.5 * width[:, None] - (torch.arange(8) - 3.5).abs() + 0.5).clamp(0, 1)
    images = (coverage * (160 + 40 * brightness[:, None]))[:, None, None].expand(-1, *SHAPE)
    images = torch.where(upright[:, None, None, None] == 1, images, images.mT)
    context = torch.cat([width[:, None], brightness[:, None], F.one_hot(upright, 2)], dim=1)
    return images.round().to(torch.uint8), context


def random_bars(rows, correlation=0.0):
    width, other = 3 * torch.rand(2, rows) - 1.5
    return bars(width, correlation * width + (1 - correlation) * other, torch.randint(2, (rows,)))


def minimise(parameters, loss, steps, rate):
    optimiser = torch.optim.Adam(parameters, rate, betas=(0.9, 0.99))
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, steps)
    for _ in range(steps):
        optimiser.zero_grad()
        loss().backward()
        optimiser.step()
        schedule.step()


@pytest.fixture(scope="module")
def guide():
    torch.manual_seed(0)
    predictor = Predictor(PredictorConfig(architecture="plain", width=8, hidden=32), SHAPE, LAYOUT)
    minimise(predictor.parameters(), lambda: predictor.loss(*random_bars(32, 0.8)), 400, 1e-2)
    return predictor.eval().requires_grad_(False)


def test_tone_starts_with_the_median_of_the_bright_pixels():
    torch.manual_seed(0)
    images = torch.randint(20, 230, (6, 1, 7, 9), dtype=torch.uint8)
    expected = [np.median(x[x >= (x.min() + x.max()) / 2]) for x in images.float().numpy()]
    np.testing.assert_allclose(64 * tone(images)[:, 0] + 128, expected, atol=1e-3)
    assert torch.equal(tone(images.float().requires_grad_()), tone(images))


@pytest.mark.parametrize("pooling", ["flatten", "attention"])
@pytest.mark.parametrize("architecture", ["residual", "plain"])
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 70, 45), (1, 1, 1)])
def test_a_predictor_takes_any_shape_and_trains_every_parameter(architecture, pooling, shape):
    torch.manual_seed(0)
    config = PredictorConfig(architecture=architecture, pooling=pooling, width=4)
    predictor = Predictor(config, shape, LAYOUT)
    images = torch.randint(256, (3, *shape), dtype=torch.uint8)
    images[0] = 0
    assert predictor.features(images).shape == (3, predictor.config.hidden)
    torch.testing.assert_close(predictor(images)[1:2], predictor(images[1:2]))
    predictor.loss(images, random_bars(3)[1]).backward()
    for name, parameter in predictor.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), name


def test_a_predictor_reads_parents_whose_correlation_is_broken(guide):
    torch.manual_seed(1)
    images, context = random_bars(200)
    reading = guide(images)
    assert (reading - context)[:, :2].abs().mean(dim=0).max() < 0.1
    assert torch.equal(reading[:, 2:].argmax(dim=1), context[:, 2:].argmax(dim=1))


def test_only_a_class_that_was_changed_and_did_not_take_is_steered(guide):
    zeros = torch.zeros(3)
    images, _ = bars(zeros, zeros, torch.tensor([0, 1, 1]))
    _, factual = bars(zeros, zeros, torch.tensor([0, 0, 0]))
    _, target = bars(zeros, zeros, torch.tensor([1, 1, 0]))
    steering = guide.shortfall(images, factual, target)[:, 2:]
    assert steering.sign().tolist() == [[-1, 1], [0, 0], [0, 0]]


class Identity:
    """Reads an "image" whose pixels are its parents."""

    def on_circles(self, context):
        return context

    def shortfall(self, images, factual, target):
        return target - images.flatten(1)


def leaky(factual, gain):
    return lambda context: (factual + gain * (context - factual) + 0.05)[:, :, None, None]


def test_correction_closes_the_gap_of_a_generator_that_takes_part_of_a_change():
    factual, target = torch.zeros(1, 2), torch.tensor([[1.0, -2.0]])
    image = corrected(leaky(factual, 0.7), Identity(), factual, target, steps=6)
    torch.testing.assert_close(image.flatten(1), target, atol=1e-3, rtol=0)


def test_correction_leaves_a_null_change_alone():
    factual = torch.ones(1, 2)
    generate = leaky(factual, 0.7)
    assert torch.equal(corrected(generate, Identity(), factual, factual, 4), generate(factual))


def test_correction_never_returns_a_worse_image():
    factual, target = torch.zeros(1, 2), torch.ones(1, 2)
    contrary = leaky(factual, -1.0)
    assert torch.equal(corrected(contrary, Identity(), factual, target, 4), contrary(target))


def small_mechanism():
    torch.manual_seed(0)
    return ImageMechanism(ImageModelConfig(levels=LEVELS, pixel_temperature=0), SHAPE, 4)


@pytest.mark.parametrize("slack", [-1.0, 1.0])
def test_the_multiplier_rises_only_while_the_constraint_is_broken(guide, slack):
    mechanism, tuning = small_mechanism(), FineTuning(FineTuningConfig())
    images, context = random_bars(8)
    tuning.calibrate(mechanism, [(images, context)])
    tuning.bound += slack * tuning.bound
    before = tuning.multiplier
    minimise(
        tuning.parameters(),
        lambda: tuning(mechanism, guide, images, context, context).loss,
        1,
        0.01,
    )
    assert (tuning.multiplier > before) == (slack < 0)


def test_fine_tuning_needs_its_bound(guide):
    images, context = random_bars(2)
    with pytest.raises(RuntimeError, match="calibrate"):
        FineTuning(FineTuningConfig())(small_mechanism(), guide, images, context, context)


def trained(steps):
    mechanism = small_mechanism()
    minimise(mechanism.parameters(), lambda: mechanism.loss(*random_bars(32)).loss, steps, 5e-3)
    return mechanism


def counterfactuals(mechanism, images, context, changed, guide=None):
    noise = mechanism.abduct(images, context, RowRandom.of(torch.arange(len(images)), 0))
    return mechanism.generate(noise, changed, guide)


def test_a_trained_mechanism_gives_the_true_counterfactual(guide):
    mechanism = trained(150)
    (images, context), (truth, changed) = random_bars(64), random_bars(64)
    plain = counterfactuals(mechanism, images, context, changed)
    guided = counterfactuals(mechanism, images, context, changed, guide)
    for found in (plain, guided):
        assert (found.float() - truth).abs().mean() < (images.float() - truth).abs().mean() / 4
    assert guide.miss(guided, changed) < guide.miss(plain, changed)


def test_fine_tuning_helps_the_guide_and_keeps_the_elbo(guide):
    mechanism, tuning = trained(30), FineTuning(FineTuningConfig())
    (images, context), (_, changed) = random_bars(64), random_bars(64)

    def miss():
        return guide.miss(counterfactuals(mechanism, images, context, changed), changed)

    def tuning_loss():
        return tuning(mechanism, guide, *random_bars(32), random_bars(32)[1]).loss

    before = miss()
    tuning.calibrate(mechanism, [random_bars(512)])
    minimise([*mechanism.parameters(), *tuning.parameters()], tuning_loss, 60, 1e-3)
    assert miss() < 0.8 * before
    assert mechanism.loss(*random_bars(512)).loss < 1.02 * tuning.bound


def test_correction_never_asks_the_decoder_for_a_point_off_an_angles_circle():
    torch.manual_seed(0)
    guide, asked = Predictor(PredictorConfig(), SHAPE, (NUMBER, ANGLE)), []
    factual, target = torch.tensor([[[0, RADIUS, 0]], [[2, 0, RADIUS]]])

    def generate(context):
        asked.append(context)
        return torch.randint(256, (1, *SHAPE))

    corrected(generate, guide, factual, target, steps=3)
    assert not torch.allclose(asked[-1], target)
    assert torch.cat(asked)[:, 1:].norm(dim=1).tolist() == pytest.approx([RADIUS] * 4)
