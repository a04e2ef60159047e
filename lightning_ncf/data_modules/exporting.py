"""Packing a whole data set, images and tables, into a file that the user names."""

import hashlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import pandas as pd

from lightning_ncf.config.data import DataConfig
from lightning_ncf.data_modules.ident import open_ident, root_of
from lightning_ncf.data_modules.morphomnist import files
from lightning_ncf.data_modules.table_source import numbered
from lightning_ncf.errors import InputError
from lightning_ncf.imaging.cache import bears, lock_for, sole_packer
from lightning_ncf.imaging.image_sets import ImageSet, Part, signature, table_part
from lightning_ncf.imaging.pack import SUFFIXES, TABLES, Pack, is_pack
from lightning_ncf.imaging.packing import pack_images
from lightning_ncf.tables import read_table


def export_pack(data: DataConfig, out: Path, workers: int | None = None) -> Pack:
    """An existing file is never replaced, since it may be the only copy of its images."""
    if not is_pack(out):
        raise InputError(f"A pack's name ends in {' or '.join(SUFFIXES)}. Rename {out}.")
    for path in (data.table, data.test_table, data.root):
        if path is not None and is_pack(path):
            raise InputError(f"{path} is a pack already. Name the images that it was made from.")
    with _image_set(data) as image_set:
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


@contextmanager
def _image_set(data: DataConfig) -> Iterator[ImageSet]:
    column = data.image_column
    if column is None:
        raise InputError("There are no images to pack. Set data.image_column.")
    if data.source == "3dident":
        with open_ident(root_of(data), data.subset) as image_set:
            yield image_set
    elif data.source == "morphomnist":
        yield ImageSet(dict(zip(TABLES, _digit_parts(data, column), strict=True)), column)
    else:
        paths = {name: Path(path) for name in TABLES if (path := getattr(data, name))}
        if not paths:
            raise InputError("No table is named. Set data.table.")
        parts = {n: table_part(p, _whole_table(p, column), column) for n, p in paths.items()}
        yield ImageSet(parts, column)


def _whole_table(path: Path, column: str) -> pd.DataFrame:
    """Every column with its type, since any graph may be used with the pack."""
    named, typed = read_table(path, [column]), read_table(path)
    if typed.shape != named.shape:
        raise InputError(f"{path} has lines above its header. Take them out.")
    return numbered(typed.set_axis(named.columns, axis=1))


def _digit_parts(data: DataConfig, column: str) -> Iterator[Part]:
    if data.root is None:
        raise InputError(f"Set data.root to the MorphoMNIST folder. {files.HOW_TO_GET}")
    for split in files.SPLITS:
        images, table = files.read_split(data.root, split)
        table[column] = f"{split}/" + table.index.astype(str)
        yield Part(f"the {split} split of {data.root}", table, list(images))
