"""From an image set to a pack: decode shards in parallel, check them all, then join them."""

import hashlib
import logging
import shutil
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import joblib
import numpy as np
from tqdm import tqdm

from lightning_ncf.errors import InputError
from lightning_ncf.imaging.archives import Member
from lightning_ncf.imaging.decoding import Size
from lightning_ncf.imaging.image_sets import ImageSet, check_survey, signature
from lightning_ncf.imaging.pack import write_pack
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
    if not images:
        raise InputError(f"{' and '.join(p.place for p in image_set.parts.values())} has no rows.")
    staging = staging_folder(path)
    shards = [
        (staging / f"{signature([images[row] for row in rows], size, rows[0])}.npz", rows)
        for rows in _shard_rows(images)
    ]
    for stale in {*staging.glob("*.npz")}.difference(shard for shard, _ in shards):
        stale.unlink()
    # The first alone, so that a set of large photographs is refused at once.
    if size is None and len(shards) > 1:
        _decode(shards[:1], images, size, 1, False)
        first = read_survey(shards[0][0])
        if first.shapes[:, :2].max(axis=1).min() > LONGEST_SIDE:
            check_survey(image_set, shards[0][1], first, "The later rows were not looked at.")
    _decode(shards, images, size, workers, progress)

    order = np.argsort(np.concatenate([rows for _, rows in shards]))
    columns = zip(*(read_survey(shard) for shard, _ in shards), strict=True)
    survey = Survey(*(np.concatenate(column)[order] for column in columns))
    try:
        check_survey(image_set, np.arange(len(images)), survey)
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
