"""MorphoMNIST as a data source, with two judges that no image can fool."""

from contextlib import AbstractContextManager, nullcontext
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from lightning_ncf.config.data import DataConfig
from lightning_ncf.config.schema import Config
from lightning_ncf.data_modules.morphomnist import files, morphology, sources
from lightning_ncf.data_modules.packs import pack_splits
from lightning_ncf.data_modules.splits import Source, Split, TestSet, hold_out
from lightning_ncf.errors import InputError
from lightning_ncf.imaging.image_sets import ImageSet, Part
from lightning_ncf.imaging.pack import TABLES, Pack, is_pack
from lightning_ncf.metrics.judges import Judge, Outcome, pixel_error

_PACK_TABLES = dict(zip(files.SPLITS, TABLES, strict=True))


def _root_of(data: DataConfig) -> str:
    if data.root is None:
        raise InputError(f"Set data.root to the MorphoMNIST folder. {files.HOW_TO_GET}")
    return data.root


class MorphoMnistSource(Source):
    takes = ("image_column",)

    def __init__(self, config: Config) -> None:
        super().__init__(config)
        self._root = _root_of(config.data)

    @classmethod
    def image_set(cls, data: DataConfig, column: str) -> AbstractContextManager[ImageSet]:
        root, parts = _root_of(data), {}
        for split, name in _PACK_TABLES.items():
            images, table = files.read_split(root, split)
            table[column] = f"{split}/" + table.index.astype(str)
            parts[name] = Part(f"the {split} split of {root}", table, list(images))
        return nullcontext(ImageSet(parts, column))

    def _read(self, split: str) -> Split:
        if is_pack(self._root):
            packed = pack_splits(Pack(Path(self._root)), [*files.VALUE_COLUMNS, "digit"])
            if _PACK_TABLES[split] not in packed:
                raise InputError(f"{self._root} has no {split} split. Pack a whole folder.")
            return packed[_PACK_TABLES[split]]
        images, table = files.read_split(self._root, split)
        return Split(table, torch.tensor(images)[:, None])

    def training(self) -> tuple[Split, Split]:
        # From the end of the file, because redrawings of one digit are adjacent.
        return hold_out(self._read("train"), self.data.validation_share, None)

    def test(self) -> TestSet:
        split = self._read("t10k")
        judges: list[Judge] = [Measured()]
        if self.data.mnist is not None:
            digits, labels = sources.load_mnist(self.data.mnist, ["t10k"])["t10k"]
            if not np.array_equal(labels, split.table["digit"]):
                raise InputError(
                    f"The test images in {self._root} were not drawn from the digits in "
                    f"{self.data.mnist}. Leave out data.mnist."
                )
            judges.append(TrueImage(digits))
        return TestSet(split, judges)


class Measured(Judge):
    """Thickness and intensity, measured from the pixels."""

    costly = True

    def __call__(self, outcome: Outcome) -> dict[str, Tensor]:
        assert outcome.images is not None
        measured = np.array(
            [morphology.measure(image) for image in outcome.images[:, 0].cpu().numpy()]
        )
        return {
            f"error/measured/{name}": (torch.from_numpy(column) - outcome.values[name].cpu()).abs()
            for name, column in zip(files.VALUE_COLUMNS, measured.T, strict=True)
            if name in outcome.values
        }


class TrueImage(Judge):
    """Pixel error against the source digit redrawn at the new values, and that of doing nothing."""

    costly = True

    def __init__(self, digits: np.ndarray) -> None:
        self._digits = digits

    def __call__(self, outcome: Outcome) -> dict[str, Tensor]:
        assert outcome.images is not None and outcome.factual_images is not None
        if not outcome.held or "digit" in outcome.held:
            return {}
        thickness = outcome.values["thickness"].clamp(0.01, morphology.MAX_THICKNESS).tolist()
        intensity = outcome.values["intensity"].clamp(1, 255).tolist()
        drawn = map(
            morphology.draw, self._digits[outcome.index.cpu().numpy()], thickness, intensity
        )
        truth = torch.from_numpy(np.stack(list(drawn)))[:, None]
        return {
            "error/truth/image": pixel_error(outcome.images.cpu(), truth),
            "error/unchanged/image": pixel_error(outcome.factual_images.cpu(), truth),
        }
