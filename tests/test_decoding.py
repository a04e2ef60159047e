"""Each kind of image file decodes to the pixels that a viewer shows."""

import io
import struct
import zlib

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image

from lightning_ncf.imaging.decoding import ImageError, TooLargeError, decode, locate, resized
from lightning_ncf.imaging.tones import to_8_bits, white_level_for, with_channels

RGB = np.random.default_rng(0).integers(0, 256, (10, 14, 3), np.uint8)
GREY = RGB[..., :1]


def saved(image, kind="PNG", **options):
    image = Image.fromarray(image) if isinstance(image, np.ndarray) else image
    image.save(file := io.BytesIO(), kind, **options)
    return file.getvalue()


def header_only(height, width):
    """A PNG that claims a size and holds no pixels."""

    def chunk(body):
        return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))

    header = b"IHDR" + struct.pack(">IIBBBBB", width, height, 8, 2, 0, 0, 0)
    return b"\x89PNG\r\n\x1a\n" + chunk(header) + chunk(b"IDAT") + chunk(b"IEND")


def test_lossless_modes_keep_their_pixels():
    palette = Image.fromarray(RGB).quantize(16)
    colours = np.reshape(palette.getpalette(), (-1, 3))[np.asarray(palette)]
    deep = GREY.astype(np.uint16) * 16
    cases = [
        (saved(RGB), RGB),
        (saved(GREY[..., 0]), GREY),
        (saved(np.dstack([RGB, np.full_like(GREY, 255)])), RGB),
        (saved(palette), colours),
        (saved(GREY[..., 0] > 127), 255 * (GREY > 127)),
        (saved(deep[..., 0]), deep),
        (saved(deep[..., 0].astype(">u2"), "TIFF"), deep),
        *((saved(RGB, kind, lossless=True), RGB) for kind in ("BMP", "WEBP", "TIFF", "PPM")),
    ]
    for content, expected in cases:
        assert np.array_equal(decode(content), expected)
        assert np.array_equal(decode(Image.open(io.BytesIO(content))), expected)


@pytest.mark.parametrize("mode", ["RGB", "CMYK"])
def test_a_jpeg_keeps_its_colour(mode):
    image = Image.new("RGB", (16, 8), (200, 40, 90)).convert(mode)
    assert np.abs(decode(saved(image, "JPEG", quality=95)) - np.array([200, 40, 90])).max() <= 3


def test_transparency_shows_mid_grey_whatever_colour_it_hides():
    pixels = np.array([[[9, 200, 7, 0], [0, 0, 0, 255], [255] * 4, [0, 0, 0, 128]]], np.uint8)
    assert decode(saved(pixels))[0].tolist() == [[128] * 3, [0] * 3, [255] * 3, [64] * 3]
    assert decode(saved(pixels[..., 2:].copy()))[0].tolist() == [[128], [0], [255], [64]]
    palette = Image.fromarray(np.array([[0, 1]], np.uint8)).convert("P")
    assert decode(saved(palette, transparency=0))[0].tolist() == [[128] * 3, [1] * 3]
    assert decode(saved(pixels[..., :3].copy(), transparency=(0, 0, 0)))[0, 1, 0] == 128


@pytest.mark.parametrize("kind", ["PNG", "JPEG"])
@pytest.mark.parametrize(("orientation", "turns"), [(3, 2), (6, 1), (8, 3)])
def test_exif_turns_an_image_upright(kind, orientation, turns):
    upright = np.zeros((16, 24, 3), np.uint8)
    upright[:8, :8] = 255
    exif = Image.Exif()
    exif[0x0112] = orientation
    content = saved(np.rot90(upright, turns), kind, exif=exif, quality=100)
    assert np.abs(decode(content).astype(int) - upright).max() <= 2


def test_a_png_with_a_flipped_bit_or_cut_short_never_gives_other_pixels():
    content = saved(RGB, compress_level=0)
    flipped = [content[:i] + bytes([content[i] ^ 4]) + content[i + 1 :] for i in range(8, 480, 7)]
    for damaged in [*flipped, content[:200], b"", b"<html>"]:
        with pytest.raises(ImageError):
            decode(damaged)


def test_size_is_refused_from_the_header():
    for side in (9000, 60_000):
        with pytest.raises(ImageError, match="more than 67,108,864 pixels"):
            decode(header_only(side, side))
    with pytest.raises(TooLargeError, match="100 px high and 257 px wide"):
        decode(header_only(100, 257), longest_side=256)


def test_what_is_no_image_is_refused(tmp_path):
    for source in (RGB / 255, RGB.astype(int) + 1000, np.zeros((3, 8, 8), np.uint8), 7, tmp_path):
        with pytest.raises(ImageError):
            decode(source)
    with pytest.raises(ImageError, match="not whole numbers"):
        decode(saved(np.ones((4, 4), np.float32), "TIFF"))
    with pytest.raises(ImageError, match="none of PNG"):
        decode(saved(RGB, "EPS"))


def test_windows_paths_are_found(tmp_path):
    (tmp_path / "a").mkdir()
    Image.fromarray(RGB).save(tmp_path / "a" / "b.png")
    assert np.array_equal(decode(locate(".\\a\\b.png", tmp_path)), RGB)


@settings(max_examples=50, derandomize=True, deadline=None)
@given(st.integers(128, 65535))
def test_a_white_level_never_clips_and_keeps_half_the_contrast(peak):
    white = white_level_for(peak)
    ramp = to_8_bits(np.arange(peak + 1, dtype=np.uint16), white).astype(int)
    assert white >= peak and ramp[-1] >= 127
    assert np.abs(ramp - np.arange(peak + 1) * 255 / white).max() <= 0.501


def test_resizing_and_grey_agree_with_references():
    assert np.array_equal(with_channels(RGB, 1)[..., 0], Image.fromarray(RGB).convert("L"))
    stripes = np.tile(np.array([0, 60_000], np.uint16), (32, 16))[..., None]
    small = resized(stripes, (4, 8))
    assert small.shape == (4, 8, 1) and small.dtype == np.uint16
    assert (small[:, 1:-1] == 30_000).all()
