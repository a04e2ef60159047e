"""3DIdentBOX in its published layout, from a folder, archives or a pack."""

import io
import re
from collections.abc import Iterator
from contextlib import AbstractContextManager, ExitStack, closing, contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from lightning_ncf.config.data import DataConfig
from lightning_ncf.data_modules.packs import pack_splits
from lightning_ncf.data_modules.splits import Source, Split, TestSet, hold_out
from lightning_ncf.errors import InputError, listing
from lightning_ncf.imaging.archives import Archive, Member
from lightning_ncf.imaging.cache import cached_pack
from lightning_ncf.imaging.image_sets import ImageSet, Part, signature
from lightning_ncf.imaging.pack import Pack, is_pack
from lightning_ncf.imaging.packing import pack_images

# Each factor's column in raw_latents.npy.
FACTORS = {"d": 0, "h": 1, "v": 2, "alpha": 3, "gamma": 5, "beta": 6, "b": 9}
EDGES = (("h", "d"), ("alpha", "gamma"), ("v", "beta"))
SPLITS = {"table": "train", "test_table": "test"}
_STRONG_GAP = 0.5
_LATENTS, _SAMPLES = "factors/m1/raw_latents.npy", "samples/m1"
_ARCHIVES = (".tar", ".tar.gz", ".tgz", ".zip")
_LAYOUT = f"{{train,test}}/{_SAMPLES}/*.png and {{train,test}}/{_LATENTS}"


class IdentSource(Source):
    takes = ("image_column", "image_size", "white_level", "subset")

    @classmethod
    def image_set(cls, data: DataConfig, column: str) -> AbstractContextManager[ImageSet]:
        return open_ident(root_of(data), data.subset)

    @cached_property
    def _splits(self) -> dict[str, Split]:
        return ident_splits(self.data, self.config.trainer.progress)

    def _read(self, name: str) -> Split:
        if name not in self._splits:
            raise InputError(f"{self.data.root} has no {name} split. It needs {_LAYOUT}.")
        return self._splits[name]

    def training(self) -> tuple[Split, Split]:
        return hold_out(self._read("train"), self.data.validation_share, self.data.seed)

    def test(self) -> TestSet:
        return TestSet(self._read("test"))


def ident_splits(
    data: DataConfig, progress: bool = True, workers: int | None = None
) -> dict[str, Split]:
    """The subset's rows, by the published names of the splits."""
    root, size = root_of(data), data.size

    def write(path: Path) -> None:
        with open_ident(root) as images:
            pack_images(images, path, size, signed, workers, progress)

    if is_pack(root):
        packed = pack_splits(Pack(root), list(FACTORS), size)
    else:
        signed = signature(source_files(root), size)
        packed = pack_splits(cached_pack(data.cache, (root, size), signed, write))
    return {
        SPLITS[name]: split.take(subset_rows(split.table, data.subset))
        for name, split in packed.items()
    }


def root_of(data: DataConfig) -> Path:
    if data.root is None:
        raise InputError(f"Set data.root to a 3DIdentBOX folder or archive, with {_LAYOUT}.")
    return Path(data.root)


def subset_rows(table: pd.DataFrame, subset: str) -> np.ndarray:
    """Strong is the rows in which each of the three children is near its parent."""
    near = [(table[child] - table[parent]).abs() < _STRONG_GAP for parent, child in EDGES]
    return np.flatnonzero(np.all(near, axis=0)) if subset == "strong" else np.arange(len(table))


def source_files(root: Path) -> list[Path]:
    """The layout's files in `root` or one level down, or else the archives that hold them."""
    if not root.exists():
        raise InputError(f"{root} does not exist. Name a 3DIdentBOX folder or archive.")
    if root.is_file():
        return [root]
    files: list[Path] = []
    for split in SPLITS.values():
        found = [*root.glob(f"{split}/{_LATENTS}")] or [*root.glob(f"*/{split}/{_LATENTS}")]
        for latents in sorted(found):
            files += [latents, *sorted((latents.parents[2] / _SAMPLES).glob("*.png"))]
        if not found:
            archives = (root / f"{split}{suffix}" for suffix in _ARCHIVES)
            files += [archive for archive in archives if archive.is_file()][:1]
    return files


@contextmanager
def open_ident(root: Path, subset: str = "all") -> Iterator[ImageSet]:
    with ExitStack() as stack:
        files: dict[str, Any] = {}
        for path in source_files(root):
            if path != root and path.suffix in (".png", ".npy"):
                files[path.relative_to(root).as_posix()] = str(path)
            else:
                files |= stack.enter_context(closing(Archive(path))).members
        found = {name: _part(root, split, files, subset) for name, split in SPLITS.items()}
        parts = {name: part for name, part in found.items() if part is not None}
        if not any(len(part.table) for part in parts.values()):
            raise InputError(f"{root} holds no 3DIdentBOX rows to use. It needs {_LAYOUT}.")
        yield ImageSet(parts, "image")


def _part(root: Path, split: str, files: dict[str, Any], subset: str) -> Part | None:
    found = [name for name in files if f"/{name}".endswith(f"/{split}/{_LATENTS}")]
    if not found:
        return None
    if len(found) > 1:
        raise InputError(f"{root} holds several data sets: {listing(found)}. Name one's folder.")
    table = _factors(files[found[0]], f"{root}: {found[0]}")
    folder = found[0].removesuffix(_LATENTS) + _SAMPLES
    # Not the "._" files that macOS adds.
    pattern = re.compile(rf"{re.escape(folder)}/[^./][^/]*\.png")
    names = _image_names(sorted(filter(pattern.fullmatch, files)), len(table), root, folder)
    table = table.assign(image=names).iloc[subset_rows(table, subset)]
    images = [files.get(name) or str(root / name) for name in table["image"]]
    return Part(f"the {split} split of {root}", table, images)


def _factors(file: str | Member, place: str) -> pd.DataFrame:
    content = file.archive.read(file) if isinstance(file, Member) else Path(file).read_bytes()
    try:
        latents = np.load(io.BytesIO(content)).astype(np.float64)
        return pd.DataFrame(latents[:, list(FACTORS.values())], columns=list(FACTORS))
    except (ValueError, IndexError, EOFError, AttributeError, MemoryError):
        raise InputError(f"{place} is not an array with 10 factors a row. Copy it again.") from None


def _image_names(names: list[str], rows: int, root: Path, folder: str) -> list[str]:
    """Image k belongs to row k. Going by number, a missing file cannot shift the later ones."""
    stems = [name[len(folder) + 1 : -len(".png")] for name in names]
    numbered = {int(s): name for s, name in zip(stems, names, strict=True) if s.isdecimal()}
    if len(numbered) == len(names) and max(numbered, default=0) < rows:
        digits = len(stems[0]) if stems else 6
        return [numbered.get(row, f"{folder}/{row:0{digits}}.png") for row in range(rows)]
    if len(names) != rows:
        raise InputError(
            f"{root}: {folder} has {len(names):,} images for {rows:,} rows of factors. "
            "Keep one image for each row, numbered from 0."
        )
    return [numbered[k] for k in sorted(numbered)] if len(numbered) == rows else names
