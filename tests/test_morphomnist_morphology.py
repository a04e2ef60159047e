import subprocess
import sys

import cv2
import numpy as np
import pytest
from scipy import ndimage
from skimage import morphology as reference
from skimage import transform

from lightning_ncf.data_modules.morphomnist.files import read_split
from lightning_ncf.data_modules.morphomnist.medial_axis import medial_axis
from lightning_ncf.data_modules.morphomnist.morphology import draw, draw_all, measure, measure_all
from lightning_ncf.data_modules.morphomnist.resampling import downscale, upscale
from lightning_ncf.data_modules.morphomnist.sources import load_mnist
from lightning_ncf.errors import InputError


def ring(width=3.0, level=255):
    """A zero whose stroke is `width` pixels wide."""
    rows, columns = np.ogrid[:448, :448]
    ink = np.abs(np.hypot(rows - 220, columns - 229) - 128) <= 8 * width
    return np.rint(level * ink.reshape(28, 16, 28, 16).mean(axis=(1, 3))).astype(np.uint8)


def test_resampling_equals_scikit_image():
    image = np.random.default_rng(0).uniform(0.4, 0.6, (28, 28))
    image[0, 0], image[-1, -1] = 0, 1
    canvas = transform.pyramid_expand(image, 16, order=3)
    np.testing.assert_allclose(upscale(image)[48:-48], canvas[48:-48], atol=1e-5)
    shrunk = downscale(canvas, slice(None), slice(None))
    np.testing.assert_allclose(shrunk, transform.pyramid_reduce(canvas, 16, order=3), atol=1e-5)


@pytest.mark.parametrize("seed", range(3))
def test_medial_axis_equals_scikit_image_up_to_ties(seed):
    noise = np.random.default_rng(seed).standard_normal((150, 120))
    shape = np.pad(ndimage.gaussian_filter(noise, 8) > 0, 1)
    expected, depth = reference.medial_axis(shape, return_distance=True, rng=0)
    found = np.zeros_like(shape)
    found.flat[medial_axis(np.rint(depth**2).astype(np.int32))] = True
    other_ties = reference.medial_axis(shape, rng=1)
    assert (found ^ expected).sum() < 2 * (other_ties ^ expected).sum()
    assert depth[found].mean() == pytest.approx(depth[expected].mean(), rel=0.02)
    parts = [cv2.connectedComponents(mask.view(np.uint8))[0] for mask in (found, shape)]
    assert parts[0] == parts[1]


@pytest.mark.parametrize("width", [2, 3, 5])
def test_measure_finds_a_known_stroke(width):
    thickness, intensity = measure(ring(width, level=180))
    assert thickness == pytest.approx(width, abs=0.2)
    assert intensity == pytest.approx(180, rel=0.06)


@pytest.mark.parametrize(("thickness", "intensity"), [(1.8, 90), (3, 160), (5.5, 250)])
def test_drawing_has_the_values_asked_for(thickness, intensity):
    image = draw(ring(), thickness, intensity)
    assert image.dtype == np.uint8
    assert measure(image)[0] == pytest.approx(thickness, abs=0.35)
    assert measure(image)[1] == pytest.approx(intensity, abs=1)


def test_thinning_never_erases_the_digit():
    assert measure(draw(ring(6), 0.01, 200))[1] == pytest.approx(200, abs=1)


@pytest.mark.parametrize("level", [0, 90])
def test_flat_image_has_no_stroke(level):
    flat = np.full((28, 28), level, np.uint8)
    assert measure(flat) == (0, level)
    assert not draw(flat, 2, 100).any()


def test_noise_specks_and_ink_at_the_border_can_be_measured():
    noise = np.random.default_rng(0).integers(256, size=(28, 28), dtype=np.uint8)
    speck = np.zeros_like(noise)
    speck[0, 0] = 1
    assert np.isfinite(measure_all(np.stack([noise, speck, 255 - speck, 255 - ring()]))).all()


def test_batches_equal_single_images():
    digits = np.stack([ring(2), ring(4)])
    drawn = draw_all(digits, [3, 2], 120)
    np.testing.assert_array_equal(drawn, [draw(digits[0], 3, 120), draw(digits[1], 2, 120)])
    np.testing.assert_array_equal(np.transpose(measure_all(drawn)), [measure(i) for i in drawn])
    assert draw_all(digits[:0], [], []).shape == (0, 28, 28)
    assert measure_all(digits[:0])[0].shape == (0,)


def test_workers_agree_in_a_script_without_a_main_guard(tmp_path):
    np.save(tmp_path / "digits.npy", np.stack([ring(width) for width in (2, 3, 4, 5)]))
    (tmp_path / "script.py").write_text(
        "import sys, numpy as np\n"
        "from lightning_ncf.data_modules.morphomnist import generate, morphology\n"
        "morphology.IMAGES_PER_TASK = morphology.IMAGES_PER_WORKER = 1\n"
        "digits = np.load('digits.npy')\n"
        "one, two = (morphology.draw_all(digits, [4, 3, 2, 1], 99, n) for n in (1, 2))\n"
        "print((one == two).all(), 'torch' in sys.modules)\n"
    )
    output = subprocess.check_output([sys.executable, "script.py"], cwd=tmp_path, text=True)
    assert output == "True False\n"


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (([2, np.nan], 100), "Row 2: thickness"),
        ((2, [300, 100]), "Row 1: intensity"),
        (([1, 2, 3], 100), "each of 2"),
        ((2, 100, 0), "workers"),
    ],
)
def test_bad_arguments_are_refused(arguments, cause):
    with pytest.raises(InputError, match=cause):
        draw_all(np.stack([ring(), ring()]), *arguments)


def test_float_image_is_refused():
    with pytest.raises(InputError, match="uint8"):
        measure(ring() / 255)


def test_redraws_the_published_test_images(real_data):
    published, table = read_split(real_data / "morphomnist", "t10k")
    digits, labels = load_mnist(real_data / "mnist", ["t10k"])["t10k"]
    np.testing.assert_array_equal(table.digit, labels)
    drawn = draw_all(digits[-300:], table.thickness[-300:], table.intensity[-300:])
    assert np.abs(drawn.astype(int) - published[-300:]).mean() < 0.6
