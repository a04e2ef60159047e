"""The pack: one HDF5 file of images and their tables. docs/own-images.md gives its format."""

import io
import os
import threading
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import pandas as pd

from lightning_ncf.errors import InputError, readable_version
from lightning_ncf.files import replacing

FORMAT, VERSION = "lightning-ncf pack", 1
SUFFIXES = (".h5", ".hdf5")
# In the order of their images.
TABLES = ("table", "test_table")


def is_pack(path: str | Path) -> bool:
    return Path(path).suffix.lower() in SUFFIXES


def write_pack(
    path: Path,
    tables: Mapping[str, pd.DataFrame],
    shape: tuple[int, ...],
    peaks: np.ndarray,
    blocks: Iterable[tuple[np.ndarray, np.ndarray]],
    **attributes: str,
) -> None:
    """`blocks` are (rows, their pixels). The file gets its name and its format mark once whole."""
    # Through a Python file, so that HDF5 takes no locks: many cluster file systems have none.
    with replacing(path) as staged, staged.open("w+b") as raw, h5py.File(raw, "w") as file:
        dtype = "<u2" if peaks.any() else "u1"
        images = file.create_dataset("images", (len(peaks), *shape), dtype, fill_time="never")
        for rows, pixels in blocks:
            breaks = np.flatnonzero(np.diff(rows) != 1) + 1
            for run, part in zip(np.split(rows, breaks), np.split(pixels, breaks), strict=True):
                images[run[0] : run[-1] + 1] = part
        file["peaks"] = peaks
        for name, table in tables.items():
            file[name] = np.frombuffer(table.to_parquet(), np.uint8)
        file.attrs.update(attributes, version=VERSION, format=FORMAT)


class Pack:
    """Reads rows straight from the file. A memory map would grow the process by each page that it
    touched. Each process opens the file for itself, so a pack can be pickled or forked."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            self._open()
        except InputError:
            raise
        except (FileNotFoundError, PermissionError, IsADirectoryError) as error:
            raise InputError(f"Cannot read {path}: {error.strerror}. Check the path.") from None
        except (OSError, KeyError, ValueError, TypeError):
            raise self._damaged() from None

    def _open(self) -> None:
        self._file = self.path.open("rb", buffering=0)
        self._process, self._lock = os.getpid(), threading.Lock()
        with h5py.File(self._file, "r") as file:
            if file.attrs["format"] != FORMAT:
                raise self._damaged()
            readable_version(self.path, int(file.attrs["version"]), VERSION)
            self.digest, self.signature = str(file.attrs["digest"]), str(file.attrs["signature"])
            self.image_column = str(file.attrs["image_column"])
            images, self.peaks = self._dataset(file, "images"), self._dataset(file, "peaks")[:]
            self._start, self.shape, self.dtype = images.id.get_offset(), images.shape, images.dtype
            stored = {name: self._dataset(file, name) for name in TABLES if name in file}
            self._tables = {
                name: (each.id.get_offset(), each.size) for name, each in stored.items()
            }
        count, channels, _, _ = self.shape
        if self.dtype not in ("u1", "<u2") or channels not in (1, 3) or count != len(self.peaks):
            raise self._damaged()

    def _dataset(self, file: h5py.File, name: str) -> h5py.Dataset:
        """Only what lies whole in this file: HDF5 can also point into other files."""
        is_here = isinstance(file.get(name, getlink=True), h5py.HardLink)
        if not is_here or not isinstance(file[name], h5py.Dataset):
            raise self._damaged()
        if file[name].id.get_offset() is None:
            raise self._damaged()
        return file[name]

    def _damaged(self) -> InputError:
        return InputError(
            f"{self.path} is cut short, damaged, or not a pack. Make one with `ncf data pack`."
        )

    def tables(self) -> dict[str, pd.DataFrame]:
        tables = {}
        for name, (start, length) in self._tables.items():
            content = np.empty((1, length), np.uint8)
            self._fill(content, [start])
            try:
                tables[name] = pd.read_parquet(io.BytesIO(content.data))
            except (OSError, ValueError):
                raise self._damaged() from None
        if sum(map(len, tables.values())) != self.shape[0]:
            raise self._damaged()
        return tables

    def read(self, rows: np.ndarray) -> np.ndarray:
        """[rows, channels, height, width], as stored."""
        pixels = np.empty((len(rows), *self.shape[1:]), self.dtype)
        self._fill(pixels, (self._start + rows * pixels[:1].nbytes).tolist())
        return pixels

    def _fill(self, arrays: np.ndarray, starts: list[int]) -> None:
        if self._process != os.getpid():
            again = Pack(self.path)
            if again.digest != self.digest:
                raise InputError(f"The images in {self.path} changed while in use. Start again.")
            vars(self).update(vars(again))
        with self._lock:
            for array, start in zip(arrays, starts, strict=True):
                self._file.seek(start)
                if self._file.readinto(array) != array.nbytes:
                    raise self._damaged()

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_file": None, "_lock": None, "_process": None}
