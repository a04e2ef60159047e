"""From decoded pixels to the 8 bits and the channels that a model takes."""

import numpy as np

FULL_WHITE = 65535
# ITU-R 601 luma in 16-bit fixed point, which gives the same grey as Pillow.
_LUMA = np.array([19595, 38470, 7471], np.uint32)


def peak_of(pixels: np.ndarray) -> int:
    """The brightest value of a 16-bit image, and 0 for an 8-bit one."""
    return 0 if pixels.dtype == np.uint8 else int(pixels.max())


def white_level_for(peak: int) -> int:
    """The top of the fewest bits that hold `peak`, which leaves room for brighter images."""
    return max(255, 2 ** peak.bit_length() - 1) if peak else FULL_WHITE


def brightest_taken(chosen: int | None, white_level: int) -> int:
    """Only a white level that the user chose may clip."""
    return white_level if chosen is None else FULL_WHITE


def too_bright(peak: int, white_level: int) -> str:
    return f"reaches {peak:,}, above the white level of {white_level:,}"


def to_8_bits(pixels: np.ndarray, white_level: int | np.ndarray) -> np.ndarray:
    if pixels.dtype == np.uint8:
        return pixels
    return np.rint(pixels * np.float32(255 / white_level)).clip(max=255).astype(np.uint8)


def with_channels(pixels: np.ndarray, channels: int, axis: int = -1) -> np.ndarray:
    """Grey as RGB, or 8-bit RGB as grey."""
    if pixels.shape[axis] == channels:
        return pixels
    if channels == 3:
        return pixels.repeat(3, axis)
    grey = (np.moveaxis(pixels, axis, -1) @ _LUMA + 2**15) >> 16
    return np.expand_dims(grey.astype(np.uint8), axis)
