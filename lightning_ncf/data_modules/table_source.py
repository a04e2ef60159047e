"""A user's table, with or without a column of images, from a file or from a pack."""

from contextlib import AbstractContextManager, nullcontext
from functools import cached_property
from pathlib import Path

import pandas as pd

from lightning_ncf.config.data import DataConfig
from lightning_ncf.config.variables import LEVELLED_TYPES
from lightning_ncf.data_modules.packed import PackedImages
from lightning_ncf.data_modules.packs import pack_splits
from lightning_ncf.data_modules.splits import (
    Source,
    Split,
    TestSet,
    check_groups_apart,
    divide,
    novel_rows,
)
from lightning_ncf.errors import InputError
from lightning_ncf.graph import as_graph
from lightning_ncf.imaging.cache import cached_pack
from lightning_ncf.imaging.faults import BadImagesError
from lightning_ncf.imaging.image_sets import ImageSet, signature, table_part
from lightning_ncf.imaging.pack import TABLES, Pack, is_pack
from lightning_ncf.imaging.packing import pack_images
from lightning_ncf.tables import read_table, rows_of


class TableSource(Source):
    """The test rows are the test table, or those marked so, or else a seeded share."""

    takes = ("image_column", "image_size", "white_level", "split_column", "group_column")

    @classmethod
    def image_set(cls, data: DataConfig, column: str) -> AbstractContextManager[ImageSet]:
        paths = {name: Path(path) for name in TABLES if (path := getattr(data, name))}
        if not paths:
            raise InputError("No table is named. Set data.table.")
        parts = {n: table_part(p, _whole_table(p, column), column) for n, p in paths.items()}
        return nullcontext(ImageSet(parts, column))

    @cached_property
    def _nodes(self) -> tuple[str, ...]:
        return as_graph(self.config.graph).nodes

    def training(self) -> tuple[Split, Split]:
        sides = self._sides
        if self.data.test_table and self.data.group_column:
            apart = {side: sides[side] for side in ("train", "validation")}
            apart["test"] = self._test_table
            with rows_of(self.data.test_table):
                check_groups_apart(apart, self.data.group_column)
        return sides["train"], sides["validation"]

    def test(self) -> TestSet:
        return TestSet(self._test_table if self.data.test_table else self._sides["test"])

    @cached_property
    def _sides(self) -> dict[str, Split]:
        data = self.data
        if data.table is None:
            raise InputError("No table is named. Set data.table, or data.test_table to evaluate.")
        try:
            tables = self._read(Path(data.table), data.splitting_columns)
        except BadImagesError as error:
            raise BadImagesError(f"{error}{self._bad_test_images()}") from None
        if "table" not in tables:
            raise InputError(f"{data.table} holds only test rows. Name it as data.test_table.")
        hold_test = not data.test_table and "test_table" not in tables
        with rows_of(data.table):
            sides = divide(tables["table"], data, hold_test, self._novel)
        if "test_table" in tables:
            sides["test"] = tables["test_table"]
            check_groups_apart(sides, data.group_column)
        return sides

    def _novel(self, kept: pd.DataFrame, held: pd.DataFrame) -> pd.Series:
        declared = self.config.variables
        levelled = [n for n, d in declared.items() if d.type in LEVELLED_TYPES and not d.levels]
        inferred = set(self._nodes) - {self.data.image_column, *declared}
        return novel_rows(kept, held, [*inferred, *levelled], levelled)

    @cached_property
    def _test_table(self) -> Split:
        assert self.data.test_table is not None
        groups = [self.data.group_column] if self.data.group_column else []
        tables = self._read(Path(self.data.test_table), groups)
        return tables.get("test_table") or tables["table"]

    def _bad_test_images(self) -> str:
        try:
            if self.data.test_table:
                self.test()
        except BadImagesError as error:
            return f"\n{error}"
        return ""

    def _read(self, path: Path, others: list[str]) -> dict[str, Split]:
        columns = list(dict.fromkeys([*self._nodes, *others]))
        if is_pack(path):
            return self._read_pack(Pack(path), columns)
        table = numbered(read_table(path, columns))
        return {"table": Split(table, self._images(path, table))}

    def _read_pack(self, pack: Pack, columns: list[str]) -> dict[str, Split]:
        named = self.data.image_column
        if named != pack.image_column and (named or pack.image_column in self._nodes):
            raise InputError(
                f"{pack.path} holds the images of column {pack.image_column!r}. "
                "Set data.image_column to that, and use it in the graph."
            )
        splits = pack_splits(pack, columns, self.data.size, self.data.split_column)
        return splits if named else {name: Split(each.table) for name, each in splits.items()}

    def _images(self, path: Path, table: pd.DataFrame) -> PackedImages | None:
        column, size = self.data.image_column, self.data.size
        if column is None:
            return None
        # Only the image column, so that a change in another one needs no new pack.
        part = table_part(path, table[[column]], column)
        signed = signature(part.images, size)

        def write(out: Path) -> None:
            images = ImageSet({"table": part}, column)
            pack_images(images, out, size, signed, None, self.config.trainer.progress)

        return PackedImages.of(cached_pack(self.data.cache, (path, column, size), signed, write))


def _whole_table(path: Path, column: str) -> pd.DataFrame:
    """Every column with its type, since any graph may be used with the pack."""
    named, typed = read_table(path, [column]), read_table(path)
    if typed.shape != named.shape:
        raise InputError(f"{path} has lines above its header. Take them out.")
    return numbered(typed.set_axis(named.columns, axis=1))


def numbered(table: pd.DataFrame) -> pd.DataFrame:
    """From 1, as messages and people count rows."""
    return table.set_axis(table.index + 1)
