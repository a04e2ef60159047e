"""The data sources, by the name that `data.source` gives."""

import pkgutil

from lightning_ncf.config.data import DataConfig
from lightning_ncf.config.schema import Config
from lightning_ncf.data_modules.splits import Source
from lightning_ncf.errors import InputError, named

# As text, so that a run imports only its own source and that one's libraries.
SOURCES = {
    "table": "lightning_ncf.data_modules.table_source:TableSource",
    "morphomnist": "lightning_ncf.data_modules.morphomnist.source:MorphoMnistSource",
    "3dident": "lightning_ncf.data_modules.ident:IdentSource",
    **{f"toy{number}": "lightning_ncf.data_modules.toys:ToySource" for number in (1, 2, 3, 4)},
}
_OPTIONAL_KEYS = {
    *("image_column", "image_size", "white_level", "subset", "split_column", "group_column")
}


def source_kind(data: DataConfig) -> type[Source]:
    """A key that the source would ignore is refused."""
    kind = pkgutil.resolve_name(named(SOURCES, data.source, "data.source"))
    for key in sorted(_OPTIONAL_KEYS.intersection(data.model_dump(exclude_defaults=True))):
        if key not in kind.takes:
            raise InputError(f"The source {data.source} has no use for data.{key}. Leave it out.")
    return kind


def open_source(config: Config) -> Source:
    return source_kind(config.data)(config)
