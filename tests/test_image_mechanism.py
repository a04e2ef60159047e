import pytest
import torch
from pydantic import ValidationError
from torch.distributions import Normal, kl_divergence

from lightning_ncf.config.images import ImageModelConfig, LevelConfig
from lightning_ncf.scm.images.effects import effects
from lightning_ncf.scm.images.gaussian import Gaussian
from lightning_ncf.scm.images.mechanism import ImageMechanism
from lightning_ncf.scm.images.uncertainty import uncertainty_map
from lightning_ncf.scm.randomness import RowRandom

ROWS, PARENTS = 4, 3
LEVELS = (
    LevelConfig(width=8, encoder_blocks=1, decoder_blocks=1),
    LevelConfig(width=8, latent_blocks=2, latent_channels=2),
    LevelConfig(width=16, latent_blocks=1, latent_channels=4),
)
VARIANTS = {
    "hvae": {},
    "vae": {"kind": "vae"},
    "mediator": {"levels": LEVELS, "latents": "mediator"},
    "exogenous": {"levels": LEVELS, "latents": "exogenous"},
    "sprites": {"sprites": 2, "harmonics": 2, "likelihood": "density", "pixel_noise": "in_place"},
    "pooled": {
        "levels": LEVELS,
        "latents": "exogenous",
        "patch": 1,
        "pad_multiple": 16,
        "kernels": (1, 3, 3, 1),
        "bottleneck": 0.25,
        "resampling": "pool",
        "conditioning": "concatenate",
    },
}
every_variant = pytest.mark.parametrize("settings", VARIANTS.values(), ids=VARIANTS)


def build(shape=(1, 11, 14), **settings):
    torch.manual_seed(0)
    mechanism = ImageMechanism(ImageModelConfig(**settings), shape, PARENTS)
    images = torch.randint(256, (ROWS, *shape), dtype=torch.uint8)
    return mechanism, images, torch.randn(ROWS, PARENTS), RowRandom.of(torch.arange(ROWS), 0)


@pytest.mark.parametrize("mean", [-300.0, 0.0, 100.3, 254.0, 400.0])
@pytest.mark.parametrize("scale", [0.05, 3.0, 200.0])
def test_grey_level_probabilities_sum_to_one_and_have_finite_gradients(mean, scale):
    parameters = torch.tensor([mean, scale], requires_grad=True)
    log_probabilities = Gaussian(*parameters).grey_log_probability(torch.arange(256.0))
    assert log_probabilities.exp().sum().item() == pytest.approx(1, abs=1e-4)
    log_probabilities.sum().backward()
    assert log_probabilities.isfinite().all() and parameters.grad.isfinite().all()


def test_a_grey_level_has_the_mass_of_its_bin():
    levels = torch.tensor([90.0, 100.0, 117.0])
    law = Normal(torch.tensor(101.0).double(), 6.0)
    found = Gaussian(torch.tensor(101.0), torch.tensor(6.0)).grey_log_probability(levels).exp()
    expected = law.cdf(levels.double() + 0.5) - law.cdf(levels.double() - 0.5)
    torch.testing.assert_close(found, expected.float())


def test_a_clipped_pixel_has_noise_only_when_its_mean_is_on_the_other_side():
    law = Gaussian(torch.tensor([-50.0, 4.0, 300.0, 251.0, -4.0]), torch.tensor(2.0))
    assert law.grey_score(torch.tensor([0, 0, 255, 255, 2])).tolist() == [0, -2, 0, 2, 3]


def test_kl_matches_the_closed_form():
    torch.manual_seed(0)
    first, second = Gaussian.of(torch.randn(5, 8)), Gaussian.of(torch.randn(5, 8))
    torch.testing.assert_close(first.kl(second), kl_divergence(Normal(*first), Normal(*second)))


@every_variant
@pytest.mark.parametrize("autocast", [False, True])
def test_every_parameter_gets_a_finite_gradient(settings, autocast):
    mechanism, images, context, _ = build(kl_weight=2.5, **settings)
    with torch.autocast("cpu", torch.bfloat16, enabled=autocast):
        record = mechanism.loss(images, context)
    torch.testing.assert_close(record.loss, record.reconstruction + 2.5 * record.kl)
    record.loss.backward()
    for name, parameter in mechanism.named_parameters():
        assert parameter.grad is not None and parameter.grad.isfinite().all(), name


@pytest.mark.parametrize("variant", ["hvae", "vae", "exogenous", "sprites", "pooled"])
@pytest.mark.parametrize("shape", [(1, 28, 28), (3, 40, 56), (4, 67, 5), (1, 1, 1)])
def test_a_null_change_with_all_pixel_noise_returns_the_image(variant, shape):
    mechanism, images, context, random = build(shape, latent_temperature=1, **VARIANTS[variant])
    noise = mechanism.abduct(images, context, random)
    assert torch.equal(mechanism.generate(noise, context, pixel_temperature=1), images)


def test_pixel_temperature_scales_the_residual():
    mechanism, images, context, random = build(levels=LEVELS)
    noise = mechanism.abduct(images, context, random)
    mean, half = (mechanism.render(noise, context, temperature) for temperature in (0, 0.5))
    inside = (mean > 0) & (mean < 255)
    assert inside.any()
    torch.testing.assert_close(half[inside], ((mean + images) / 2)[inside], atol=1e-2, rtol=0)


@every_variant
def test_a_row_does_not_depend_on_its_batch(settings):
    mechanism, images, context, random = build(latent_temperature=1, **settings)
    rows = torch.tensor([3, 1])
    whole = mechanism.abduct(images, context, random)
    alone = mechanism.abduct(images[rows], context[rows], random[rows])
    expected = mechanism.render(whole, -context)[rows]
    for noise in (alone, whole[rows]):
        found = mechanism.render(noise, -context[rows])
        torch.testing.assert_close(found, expected, atol=1e-2, rtol=0)


def test_exogenous_latents_carry_no_indirect_effect():
    mechanism, images, context, random = build(**VARIANTS["exogenous"])
    found = effects(mechanism, mechanism.abduct(images, context, random), -context)
    assert found.direct.any() and not found.indirect.any()
    assert torch.equal(found.total, found.direct)


def test_a_mediator_splits_the_effect():
    mechanism, images, context, random = build(**VARIANTS["mediator"])
    noise = mechanism.abduct(images, context, random)
    found = effects(mechanism, noise, -context)
    factual = mechanism.render(noise, context, latents=noise.latents)
    assert found.indirect.any() and not torch.equal(found.total, found.direct)
    torch.testing.assert_close(factual + found.total, mechanism.render(noise, -context))
    assert not effects(mechanism, noise, context).direct.any()


def test_a_mediator_moves_from_the_posterior_to_the_prior_with_its_weight():
    def top_latents(weight):
        mechanism, images, context, random = build(mediator_weight=weight, **VARIANTS["mediator"])
        noise = mechanism.abduct(images, context, random)
        return noise.latents[0], mechanism.latents_under(noise, -context)[0]

    (abducted, posterior), (_, halfway), (_, prior) = map(top_latents, (1, 0.5, 0))
    torch.testing.assert_close(posterior, abducted)
    torch.testing.assert_close(halfway, (posterior + prior) / 2)


def test_the_differentiable_path_gives_the_same_image():
    mechanism, images, context, random = build(levels=LEVELS)
    image = mechanism.differentiable_counterfactual(images, context, -context)
    expected = mechanism.generate(mechanism.abduct(images, context, random), -context)
    assert image.requires_grad and (image - expected).abs().max() <= 0.501


def test_the_uncertainty_map_is_repeatable_and_vanishes_when_pixel_noise_restores_the_image():
    mechanism, images, context, random = build(levels=LEVELS, pixel_temperature=1)
    spread = uncertainty_map(mechanism, images, context, -context, random, samples=3)
    assert spread.shape == images.shape and spread.any()
    assert torch.equal(spread, uncertainty_map(mechanism, images, context, -context, random, 3))
    assert not uncertainty_map(mechanism, images, context, context, random, 3).any()


@pytest.mark.parametrize(
    "settings",
    [
        {"kind": "vae", "levels": LEVELS},
        {"levels": (LEVELS[1], LEVELS[0])},
        {"pixel_temperature": 1.5},
        {"min_scale": 0},
        {"kl_weight": float("nan")},
        {"widht": 3},
    ],
)
def test_bad_settings_are_refused(settings):
    with pytest.raises(ValidationError):
        ImageModelConfig(**settings)
