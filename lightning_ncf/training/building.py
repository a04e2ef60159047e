"""From tables to an untrained model."""

from dataclasses import replace
from typing import TypeVar

import pandas as pd

from lightning_ncf.config.schema import Config
from lightning_ncf.data_modules.packed import PackedImages
from lightning_ncf.data_modules.rows import Rows, fingerprint
from lightning_ncf.data_modules.splits import Split
from lightning_ncf.errors import InputError
from lightning_ncf.graph import as_graph
from lightning_ncf.imaging.decoding import size_text
from lightning_ncf.imaging.faults import Fault, refuse
from lightning_ncf.imaging.tones import brightest_taken, too_bright, white_level_for
from lightning_ncf.scm.deep import DeepSCM
from lightning_ncf.scm.inference import infer_variables
from lightning_ncf.tables import rows_of

Model = TypeVar("Model", bound=DeepSCM)


def build_model(
    kind: type[Model],
    config: Config,
    train: Split,
    validation: Split,
) -> tuple[Model, Rows, Rows]:
    """Infer the variables from the rows that are fitted on, and encode those rows."""
    names = as_graph(config.graph).without(config.data.image_column).nodes
    with rows_of(config.data.table):
        variables = infer_variables(
            pd.concat([train.table, validation.table]), names, config.variables
        )
    shape = None if train.images is None else (*train.images.shape[1:],)
    model = kind(config, variables, shape)  # type: ignore[arg-type]
    if isinstance(train.images, PackedImages):
        peak = max(int(split.images.peaks.max()) for split in (train, validation))
        model.white_level = config.data.white_level or white_level_for(peak)
    with rows_of(config.data.table):
        train_rows, validation_rows = (rows_for(model, split) for split in (train, validation))
    model.fitted_on = fingerprint(train_rows)
    return model, train_rows, validation_rows


def rows_for(model: DeepSCM, split: Split) -> Rows:
    """A split as the model takes it: encoded, in its channels and at its white level."""
    table, images = split
    if model.image is not None and isinstance(images, PackedImages):
        channels, height, width = model.image.shape
        if images.shape[2:] != (height, width):
            raise InputError(
                f"The test images are {size_text(images.pack.shape[2:])}, but the model's are "
                f"{size_text((height, width))}. Resize them, or train with data.image_size."
            )
        white, peaks, place = model.white_level, images.peaks, f"column {model.image.name!r}"
        over = peaks > brightest_taken(model.config.data.white_level, white)
        bright = zip(table.index[over].tolist(), peaks[over].tolist(), strict=True)
        refuse(
            [Fault(place, row, None, too_bright(peak, white)) for row, peak in bright],
            f"Train with data.white_level={white_level_for(int(peaks.max(initial=0)))}.",
        )
        images = replace(images, channels=channels, white_level=white)
    return Rows.of(model.variables, table, images)


def describe_data(model: DeepSCM, *splits: Rows) -> str:
    lines = [f"{sum(map(len, splits)):,} rows, {len(splits[-1]):,} of them held out for validation"]
    for name, variable in model.variables.items():
        empty = sum(int(rows.values[name].isnan().sum()) for rows in splits)
        note = f"; {empty:,} empty cells, left out for it and its children" if empty else ""
        lines.append(f"  {name}: {variable.describe()}{note}")
    return "\n".join(lines)
