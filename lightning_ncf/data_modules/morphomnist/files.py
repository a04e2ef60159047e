"""The published MorphoMNIST files: for each split, images and labels in IDX and values in CSV."""

from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd

from lightning_ncf.data_modules.idx import read_idx, write_idx
from lightning_ncf.data_modules.morphomnist.resampling import SIDE
from lightning_ncf.errors import InputError
from lightning_ncf.tables import read_table, write_csv

SPLITS = ("train", "t10k")
VALUE_COLUMNS = ["thickness", "intensity"]
IMAGES_FILE = "{}-images-idx3-ubyte.gz"
LABELS_FILE = "{}-labels-idx1-ubyte.gz"
VALUES_FILE = "{}-morpho.csv"
FILES = (IMAGES_FILE, LABELS_FILE, VALUES_FILE)
HOW_TO_GET = (
    "Get the published files from the biomedia-mira/causal-gen repository on GitHub, "
    "or draw them from MNIST with `ncf data morphomnist`."
)


def read_split(root: str | Path, split: str) -> tuple[np.ndarray, pd.DataFrame]:
    """Return a split's uint8 [N, 28, 28] images and their thickness, intensity and digit."""
    check_split(split)
    root = Path(root)
    images, labels = read_digits(root, split, HOW_TO_GET)
    values_path = _find(root / VALUES_FILE.format(split), HOW_TO_GET)
    values = read_values(values_path)
    check_row_count(values, values_path, len(images), split)
    return images, values.assign(digit=labels.astype(np.int64))


def write_split(root: str | Path, split: str, images: np.ndarray, table: pd.DataFrame) -> None:
    """Write what `read_split` returns. No file is overwritten, and none appears half written."""
    root = Path(root)
    if images.dtype != np.uint8 or images.shape != (len(table), SIDE, SIDE):
        raise InputError(
            f"A table of {len(table)} rows needs uint8 images of shape {(len(table), SIDE, SIDE)}, "
            f"not {images.dtype} of shape {images.shape}."
        )
    check_writable(root, split)
    root.mkdir(parents=True, exist_ok=True)
    values = table[VALUE_COLUMNS].reset_index(drop=True).reset_index()
    with TemporaryDirectory(dir=root, prefix=".writing-") as staging:
        write_idx(images, Path(staging, IMAGES_FILE.format(split)))
        write_idx(table["digit"].to_numpy(np.uint8), Path(staging, LABELS_FILE.format(split)))
        write_csv(values, Path(staging, VALUES_FILE.format(split)))
        for name in FILES:
            Path(staging, name.format(split)).rename(root / name.format(split))


def read_digits(folder: Path, split: str, how_to_get: str) -> tuple[np.ndarray, np.ndarray]:
    """Read images and labels, which MNIST and MorphoMNIST store alike."""
    images_path = _find(folder / IMAGES_FILE.format(split), how_to_get)
    labels_path = _find(folder / LABELS_FILE.format(split), how_to_get)
    images, labels = read_idx(images_path), read_idx(labels_path)
    if images.dtype != np.uint8 or images.shape[1:] != (SIDE, SIDE):
        raise InputError(
            f"{images_path} holds {images.dtype} of shape {images.shape}, "
            f"not uint8 images of {SIDE} × {SIDE}. {how_to_get}"
        )
    if labels.ndim != 1 or not np.isin(labels, range(10)).all():
        raise InputError(f"{labels_path} is not a list of the digits 0 to 9. {how_to_get}")
    if len(labels) != len(images):
        raise InputError(
            f"{labels_path} has {len(labels):,} labels, but {images_path.name} has "
            f"{len(images):,} images. Use files from the same set."
        )
    return images, labels


def read_values(path: Path) -> pd.DataFrame:
    """Read the thickness and intensity of each image, in the order of any `index` column."""
    table = read_table(path, VALUE_COLUMNS)
    values = table[VALUE_COLUMNS].apply(pd.to_numeric, errors="coerce").astype(float)
    for row, place in np.argwhere(~np.isfinite(values.to_numpy()))[:1]:
        name = VALUE_COLUMNS[place]
        cell = table[name].iloc[row]
        found = "empty" if pd.isna(cell) else f"'{cell}'"
        raise InputError(f"{path}, row {row + 1}: {name} is {found}. Give a finite number.")
    if "index" in table:
        # A file that was sorted in a spreadsheet still says which image each row belongs to.
        order = pd.to_numeric(table["index"], errors="coerce").to_numpy().argsort(kind="stable")
        values = values.iloc[order].reset_index(drop=True)
    return values


def check_row_count(values: pd.DataFrame, path: Path, images: int, split: str) -> None:
    if len(values) != images:
        raise InputError(
            f"{path} has {len(values):,} rows, but the {split} split has {images:,} images. "
            "It needs one row for each: check that it is whole and belongs to this split."
        )


def check_split(split: str) -> None:
    if split not in SPLITS:
        raise InputError(f"Unknown split {split!r}. Choose 'train' or 't10k' (the test split).")


def check_writable(root: Path, split: str) -> None:
    """Refuse a place that is no folder or already holds a file of this split."""
    check_split(split)
    for name in FILES:
        if existing := _existing(root / name.format(split)):
            raise InputError(f"{existing} already exists. Remove it, or choose another folder.")
    nearest = next(folder for folder in (root, *root.absolute().parents) if folder.exists())
    try:
        TemporaryDirectory(dir=nearest, prefix=".writing-").cleanup()
    except OSError as error:
        raise InputError(
            f"Cannot write in {nearest}: {error.strerror}. Choose another folder."
        ) from None


def _existing(path: Path) -> Path | None:
    unpacked = path.with_name(path.name.removesuffix(".gz"))
    return next((candidate for candidate in (path, unpacked) if candidate.exists()), None)


def _find(path: Path, how_to_get: str) -> Path:
    if found := _existing(path):
        return found
    raise InputError(f"{path} is missing. {how_to_get}")
