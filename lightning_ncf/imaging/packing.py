"""From an image set to a pack: decode shards in parallel, check them all, then join them."""

import hashlib
import logging
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import joblib
import numpy as np
import pandas as pd
from tqdm import tqdm

from lightning_ncf.imaging.archives import Member, stamp
from lightning_ncf.imaging.decoding import Size, size_text
from lightning_ncf.imaging.faults import Fault, refuse
from lightning_ncf.imaging.pack import VERSION, write_pack
from lightning_ncf.imaging.shards import (
    LONGEST_SIDE,
    Survey,
    read_pixels,
    read_survey,
    write_shard,
)
from lightning_ncf.imaging.tones import with_channels

log = logging.getLogger(__name__)

SHARD_IMAGES = 256
_SHARD_BYTES = 32 * 2**20
# Fewer shards are done before a worker process has started.
_SHARDS_PER_WORKER = 4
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


def staging_folder(path: Path) -> Path:
    return path.with_name(f".{path.name}.shards")


def pack_images(
    image_set: ImageSet,
    path: Path,
    size: Size | None = None,
    signed: str = "",
    workers: int | None = None,
    progress: bool = True,
) -> None:
    """Write the pack. Shards that an earlier try left are used, if their files are unchanged."""
    images = [image for part in image_set.parts.values() for image in part.images]
    staging = staging_folder(path)
    shards = [
        (staging / f"{signature([images[row] for row in rows], size)}.npz", rows)
        for rows in _shard_rows(images)
    ]
    # The first alone, so that a set of large photographs is refused at once.
    if size is None and len(shards) > 1:
        _decode(shards[:1], images, size, 1, False)
        if read_survey(shards[0][0]).shapes[:, :2].max(axis=1).min() > LONGEST_SIDE:
            _check(image_set, shards[0][1], read_survey(shards[0][0]))
    _decode(shards, images, size, workers, progress)

    order = np.argsort(np.concatenate([rows for _, rows in shards]))
    columns = zip(*(read_survey(shard) for shard, _ in shards), strict=True)
    survey = Survey(*(np.concatenate(column)[order] for column in columns))
    try:
        _check(image_set, np.arange(len(images)), survey)
    finally:
        # A fault may pass with no change to the file, as when a disk comes back.
        for shard, rows in shards:
            if (survey.problems[rows] != "").any():
                shard.unlink(missing_ok=True)
    height, width, channels = survey.shapes.max(axis=0).tolist()
    for leftover in path.parent.iterdir():
        if leftover.name.startswith(f".{path.name}.") and leftover.suffix == ".partial":
            leftover.unlink()
    write_pack(
        path,
        {name: part.table for name, part in image_set.parts.items()},
        (channels, height, width),
        survey.peaks,
        ((rows, with_channels(read_pixels(shard), channels, 1)) for shard, rows in shards),
        digest=hashlib.sha256(survey.checksums.astype("<u4").tobytes()).hexdigest()[:32],
        signature=signed,
        image_column=image_set.image_column,
    )
    shutil.rmtree(staging)


def _shard_rows(images: Sequence[Any]) -> Iterator[np.ndarray]:
    def position(row: int) -> tuple[str, int]:
        image = images[row]
        return (str(image.archive.path), image.offset) if isinstance(image, Member) else ("", row)

    rows, held = [], 0
    for row in sorted(range(len(images)), key=position):
        rows.append(row)
        held += images[row].size if isinstance(images[row], Member) else 0
        if len(rows) == SHARD_IMAGES or held > _SHARD_BYTES:
            yield np.array(rows)
            rows, held = [], 0
    if rows:
        yield np.array(rows)


def _decode(
    shards: list[tuple[Path, np.ndarray]],
    images: Sequence[Any],
    size: Size | None,
    workers: int | None,
    progress: bool,
) -> None:
    def sources(rows: np.ndarray) -> list[Any]:
        chosen = (images[row] for row in rows)
        return [each.archive.read(each) if isinstance(each, Member) else each for each in chosen]

    left = {shard: rows for shard, rows in shards if not shard.exists()}
    total = sum(len(rows) for _, rows in shards)
    done = total - sum(map(len, left.values()))
    if done > SHARD_IMAGES:
        log.info("Resuming from image %d of %d.", done, total)
    workers = workers or min(joblib.cpu_count(), max(1, len(left) // _SHARDS_PER_WORKER))
    jobs = (joblib.delayed(write_shard)(shard, sources(rows), size) for shard, rows in left.items())
    with tqdm(desc="Packing", total=total, initial=done, unit="image", disable=not progress) as bar:
        for shard in joblib.Parallel(workers, return_as="generator", batch_size=1)(jobs):
            bar.update(len(left[shard]))


def _check(image_set: ImageSet, rows: np.ndarray, survey: Survey) -> None:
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
    refuse(faults, " ".join(fixes))
