"""The one decoder, for training and for queries. Pixels are [height, width, channels]: uint8 with
one or three channels, or uint16 with one."""

import io
import warnings
from os import PathLike
from pathlib import Path, PurePath
from typing import Any, BinaryIO

import numpy as np
from PIL import Image, ImageOps, UnidentifiedImageError

Size = tuple[int, int]

MOST_PIXELS = 8192 * 8192
MOST_FILE_BYTES = 256 * 2**20
# Pillow opens others too, but hands some of them, such as EPS, to outside programs.
_FORMATS = ("PNG", "JPEG", "TIFF", "BMP", "WEBP", "GIF", "PPM")
_GREY_MODES = ("1", "L", "LA", "La")
# Behind transparent pixels. On black or white, drawings of that colour would vanish.
_BACKGROUND = (128, 128, 128, 255)
_OVERSIZED = f"has more than {MOST_PIXELS:,} pixels, which is the limit"


class ImageError(Exception):
    """What is wrong with one image, worded to follow its name."""


class TooLargeError(ImageError):
    """A side is longer than the caller takes."""

    def __init__(self, size: Size) -> None:
        super().__init__(f"is {size_text(size)}")
        self.size = size


def size_text(size: Size) -> str:
    return f"{size[0]} px high and {size[1]} px wide"


def locate(cell: str | PathLike[str], folder: Path = Path()) -> str:
    """The path in a table's cell, which may have been written on Windows."""
    path = str(folder / cell)
    return path.replace("\\", "/") if "\\" in path and not Path(path).exists() else path


def decode(source: Any, longest_side: int | None = None) -> np.ndarray:
    """A path, a file's bytes, a PIL image or an array as upright, opaque pixels."""
    if source is None:
        raise ImageError("is not given: its cell is empty")
    if not isinstance(source, str | PurePath | bytes | Image.Image):
        source = _from_array(np.asarray(source))
    try:
        with warnings.catch_warnings(action="ignore"):
            if isinstance(source, Image.Image):
                _check_size(source, longest_side)
                return _pixels(ImageOps.exif_transpose(source))
            with io.BytesIO(source) if isinstance(source, bytes) else _open(source) as file:
                return _decode_file(file, longest_side)
    except ImageError:
        raise
    except Image.DecompressionBombError:
        raise ImageError(_OVERSIZED) from None
    except UnidentifiedImageError:
        raise ImageError(f"is damaged, or is none of {', '.join(_FORMATS)}") from None
    # A damaged file can raise nearly anything from Pillow's readers.
    except Exception as error:
        raise ImageError(f"is damaged ({error})") from None


def _open(path: str | PurePath) -> BinaryIO:
    file = Path(path)
    try:
        if not file.is_file():
            raise ImageError("is not a file" if file.exists() else "is missing")
        if file.stat().st_size > MOST_FILE_BYTES:
            raise ImageError(f"has more than {MOST_FILE_BYTES:,} bytes, which is the limit")
        return file.open("rb")
    except OSError as error:
        raise ImageError(f"cannot be read ({error.strerror})") from None


def _decode_file(file: BinaryIO, longest_side: int | None) -> np.ndarray:
    image = Image.open(file, formats=_FORMATS)
    _check_size(image, longest_side)
    if image.format == "PNG":
        # Decoding alone skips the checksums, and would return wrong pixels for a flipped bit.
        image.verify()
        image = Image.open(file, formats=["PNG"])
    ImageOps.exif_transpose(image, in_place=True)
    return _pixels(image)


def _check_size(image: Image.Image, longest_side: int | None) -> None:
    if image.height * image.width > MOST_PIXELS:
        raise ImageError(_OVERSIZED)
    if longest_side is not None and max(image.size) > longest_side:
        raise TooLargeError((image.height, image.width))


def _from_array(array: np.ndarray) -> Image.Image:
    if array.ndim == 3 and array.shape[2] == 1:
        array = array[..., 0]
    is_image = array.size and (array.ndim == 2 or (array.ndim == 3 and array.shape[2] <= 4))
    if is_image and array.dtype == np.uint16 and array.ndim == 2:
        return Image.fromarray(array)
    if is_image and array.dtype.kind in "ui" and 0 <= array.min() <= array.max() <= 255:
        return Image.fromarray(array.astype(np.uint8))
    raise ImageError(
        f"is {array.dtype} of shape {array.shape}, not a path, a PIL image, a uint8 array "
        "[height, width, channels] or a uint16 array [height, width]"
    )


def _pixels(image: Image.Image) -> np.ndarray:
    if image.mode.startswith(("I", "F")):
        values = np.asarray(image)
        if image.mode == "F" or not 0 <= values.min() <= values.max() <= 65535:
            raise ImageError("has pixels that are not whole numbers from 0 to 65,535")
        return values.astype(np.uint16)[..., None]
    mode = "L" if image.mode in _GREY_MODES else "RGB"
    if image.has_transparency_data:
        image = image.convert("RGBA")
        if image.getchannel("A").getextrema()[0] != 255:
            image = Image.alpha_composite(Image.new("RGBA", image.size, _BACKGROUND), image)
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def resized(pixels: np.ndarray, size: Size | None) -> np.ndarray:
    """Stretched to (height, width), with antialiasing."""
    if size is None or pixels.shape[:2] == size:
        return pixels
    plain = pixels[..., 0] if pixels.shape[2] == 1 else pixels
    image = Image.fromarray(plain if pixels.dtype == np.uint8 else plain.astype(np.int32))
    result = image.resize(size[::-1], Image.Resampling.BILINEAR)
    return np.atleast_3d(np.asarray(result, pixels.dtype))
