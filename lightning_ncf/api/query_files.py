"""`ncf query`: a file of rows to answers.csv and, for an image model, a folder of images."""

from pathlib import Path

import numpy as np
import pandas as pd

from lightning_ncf.api.changes import FromColumn, parse_change
from lightning_ncf.api.model import load
from lightning_ncf.config.loading import parse_overrides
from lightning_ncf.config.queries import QuerySettings
from lightning_ncf.errors import InputError
from lightning_ncf.tables import read_table, write_csv


def answer_file(
    model_path: Path, path: Path, changes: list[str], out: Path, settings: list[str]
) -> None:
    answers = out / "answers.csv"
    if answers.exists() or (out / "images").exists():
        raise InputError(f"{out} already holds answers. Choose another --out.")
    options = QuerySettings.parse(parse_overrides(settings), "the query")
    model = load(model_path)
    change = dict(parse_change(text, model.variables) for text in changes)
    if len(change) < len(changes):
        raise InputError("--change names one variable twice. Give each one change.")
    sources = [wanted.name for wanted in change.values() if isinstance(wanted, FromColumn)]
    table = read_table(path, dict.fromkeys([*model.graph.nodes, *sources]))
    # Numbered from 1, as messages and people count rows.
    rows = table.set_axis(table.index + 1)
    image = None if model.image is None else model.image.name
    if image is not None:
        rows[image] = rows[image].map(lambda cell: path.parent / str(cell), na_action="ignore")
    try:
        answer = model.counterfactual(rows, change, **options.model_dump())
    except InputError as error:
        raise InputError(f"{path}: {error}" if "Row " in str(error) else str(error)) from None

    frame = answer.to_frame()
    if answer.images is not None:
        frame[image] = _write_images(answer.images, answer.status != "infeasible", out)
    write_csv(frame, answers)
    print(f"{answer.headline()}\nWrote {answers}")


def _write_images(images: np.ndarray, answered: pd.Series, out: Path) -> list[str | None]:
    from PIL import Image

    (out / "images").mkdir(parents=True)
    names: list[str | None] = [
        f"images/{row:06}.png" if ok else None for row, ok in answered.items()
    ]
    for name, image in zip(names, images, strict=True):
        if name is not None:
            Image.fromarray(image[..., 0] if image.shape[-1] == 1 else image).save(out / name)
    return names
