"""Packing a whole data set, images and tables, into a file that the user names."""

import hashlib
from pathlib import Path

from lightning_ncf.config.data import DataConfig
from lightning_ncf.data_modules.sources import source_kind
from lightning_ncf.errors import InputError
from lightning_ncf.imaging.cache import bears, lock_for, sole_packer
from lightning_ncf.imaging.image_sets import signature
from lightning_ncf.imaging.pack import SUFFIXES, Pack, is_pack
from lightning_ncf.imaging.packing import pack_images


def export_pack(data: DataConfig, out: Path, workers: int | None = None) -> Pack:
    """An existing file is never replaced, since it may be the only copy of its images."""
    if not is_pack(out):
        raise InputError(f"A pack's name ends in {' or '.join(SUFFIXES)}. Rename {out}.")
    for path in (data.table, data.test_table, data.root):
        if path is not None and is_pack(path):
            raise InputError(f"{path} is a pack already. Name the images that it was made from.")
    if data.image_column is None:
        raise InputError("There are no images to pack. Set data.image_column.")
    with source_kind(data).image_set(data, data.image_column) as image_set:
        parts = image_set.parts.values()
        tables = [hashlib.sha256(part.table.to_parquet()).hexdigest() for part in parts]
        signed = signature([image for part in parts for image in part.images], data.size, tables)
        out.parent.mkdir(parents=True, exist_ok=True)
        with sole_packer(out):
            if not out.exists():
                pack_images(image_set, out, data.size, signed, workers)
            elif not bears(out, signed):
                raise InputError(
                    f"{out} exists, and is not a pack of these files as they are now. "
                    "Choose another --out, or delete it."
                )
    # With the pack in place nobody writes any more, so the lock can go.
    Path(lock_for(out).lock_file).unlink(missing_ok=True)
    return Pack(out)
