"""A worker's job: decode some images into one file, which a later try can use again."""

import zlib
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from lightning_ncf.files import replacing
from lightning_ncf.imaging.decoding import ImageError, Size, TooLargeError, decode, resized
from lightning_ncf.imaging.tones import peak_of, with_channels

LONGEST_SIDE = 256


class Survey(NamedTuple):
    """What decoding found, for each image."""

    # [images, (height, width, channels)]; zeros where unknown.
    shapes: np.ndarray
    peaks: np.ndarray
    checksums: np.ndarray
    # Empty where there is none.
    problems: np.ndarray


def write_shard(path: Path, sources: list[Any], size: Size | None) -> Path:
    count = len(sources)
    shapes, problems, images = np.zeros((count, 3), np.int32), [""] * count, []
    peaks, checksums = np.zeros(count, np.uint16), np.zeros(count, np.uint32)
    for i, source in enumerate(sources):
        try:
            pixels = decode(source, LONGEST_SIDE if size is None else None)
        except TooLargeError as error:
            shapes[i, :2] = error.size
        except ImageError as error:
            problems[i] = str(error)
        else:
            peaks[i] = peak_of(pixels)
            pixels = resized(pixels, size)
            shapes[i], checksums[i] = pixels.shape, zlib.crc32(pixels.tobytes())
            images.append(pixels.transpose(2, 0, 1))
    arrays: dict[str, Any] = Survey(shapes, peaks, checksums, np.array(problems))._asdict()
    # With a fault, packing stops before it asks for the pixels.
    if len(images) == count and (shapes[:, :2] == shapes[0, :2]).all():
        arrays["pixels"] = np.stack([with_channels(x, shapes[:, 2].max(), 0) for x in images])
    with replacing(path) as staged, staged.open("wb") as file:
        np.savez(file, **arrays)
    return path


def read_survey(path: Path) -> Survey:
    with np.load(path) as shard:
        return Survey(*(shard[name] for name in Survey._fields))


def read_pixels(path: Path) -> np.ndarray:
    """[images, channels, height, width]"""
    with np.load(path) as shard:
        return shard["pixels"]
