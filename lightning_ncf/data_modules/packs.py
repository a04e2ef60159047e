"""A pack's tables and images as splits."""

from collections.abc import Sequence

from lightning_ncf.data_modules.packed import PackedImages
from lightning_ncf.data_modules.splits import Split
from lightning_ncf.errors import InputError
from lightning_ncf.imaging.decoding import Size, size_text
from lightning_ncf.imaging.pack import Pack
from lightning_ncf.tables.header import match_names


def pack_splits(
    pack: Pack,
    columns: Sequence[str] = (),
    size: Size | None = None,
    split_column: str | None = None,
) -> dict[str, Split]:
    """By the names of the pack's tables. They must have `columns`, and the images `size`.

    A test table is on one side as a whole, so it needs no `split_column`.
    """
    if size is not None and pack.shape[2:] != size:
        raise InputError(
            f"The images in {pack.path} are {size_text(pack.shape[2:])}, but data.image_size is "
            f"{list(size)}. Set it to {list(pack.shape[2:])}, or pack the images again."
        )
    images, splits, start = PackedImages.of(pack), {}, 0
    for name, table in pack.tables().items():
        needed = [each for each in columns if name == "table" or each != split_column]
        table.columns = match_names(list(table.columns), needed, pack.path)
        splits[name] = Split(table, images[start : start + len(table)])
        start += len(table)
    return splits
