"""What gets packed: tables with an image for each row, and how to tell that those are sound."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from lightning_ncf.imaging.archives import Member, stamp
from lightning_ncf.imaging.decoding import locate, size_text
from lightning_ncf.imaging.faults import Fault, refuse
from lightning_ncf.imaging.pack import VERSION
from lightning_ncf.imaging.shards import LONGEST_SIDE, Survey

_RESIZE = f"Set data.image_size (at most {LONGEST_SIDE}) to bring all images to one size."


class Part(NamedTuple):
    """A table, and each row's image: a path, a member of an archive, an array, or None."""

    place: str
    table: pd.DataFrame
    images: Sequence[Any]


@dataclass(frozen=True)
class ImageSet:
    # By the names in `pack.TABLES`, in that order.
    parts: Mapping[str, Part]
    image_column: str


def signature(images: Sequence[Any], *settings: object) -> str:
    """Changes when any of the images may have, without reading their files."""
    digest = hashlib.sha256(repr((VERSION, settings)).encode())
    for image in images:
        if isinstance(image, np.ndarray):
            digest.update(image.tobytes())
        elif isinstance(image, Member):
            digest.update(ascii((image.name, image.archive.path, image.archive.stamp)).encode())
        else:
            digest.update(ascii((str(image), image and stamp(image))).encode())
    return digest.hexdigest()[:32]


def table_part(path: Path, table: pd.DataFrame, column: str) -> Part:
    """The cells of `column` are paths, relative to the table's file."""
    folder, cells = path.parent, zip(table[column], table[column].isna(), strict=True)
    images = [None if is_empty else locate(str(cell), folder) for cell, is_empty in cells]
    return Part(f"{path}, column {column!r}", table, images)


def check_survey(image_set: ImageSet, rows: np.ndarray, survey: Survey, *notes: str) -> None:
    """Refuse the images that could not be decoded, are too large, or are not of the usual size."""
    sizes, is_read = survey.shapes[:, :2], survey.problems == ""
    fits = is_read & (sizes.max(axis=1) <= LONGEST_SIDE)
    problems = dict(zip(rows[~is_read], survey.problems[~is_read], strict=True))
    for row, size in zip(rows[is_read & ~fits], sizes[is_read & ~fits], strict=True):
        problems[row] = f"is {size_text(size)}; the limit is {LONGEST_SIDE} px a side"
    if fits.any():
        kinds, counts = np.unique(sizes[fits], axis=0, return_counts=True)
        usual = kinds[counts.argmax()]
        odd = fits & (sizes != usual).any(axis=1)
        for row, size in zip(rows[odd], sizes[odd], strict=True):
            problems[row] = f"is {size_text(size)}, but most are {size_text(usual)}"
    fixes = ["Mend the files, or take their rows out."] if not is_read.all() else []
    if len(problems) > (~is_read).sum():
        fixes.append(_RESIZE)
    faults, start = [], 0
    for place, table, _ in image_set.parts.values():
        mine = sorted(row for row in problems if 0 <= row - start < len(table))
        names = table[image_set.image_column].iloc[[row - start for row in mine]]
        for row, label, name in zip(mine, names.index.tolist(), names, strict=True):
            faults.append(Fault(place, label, None if pd.isna(name) else str(name), problems[row]))
        start += len(table)
    refuse(faults, " ".join([*fixes, *notes]))
