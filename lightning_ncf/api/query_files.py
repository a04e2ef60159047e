"""`ncf query`: a file of rows to answers.csv and, for an image model, images and a gallery."""

from pathlib import Path

from lightning_ncf.api.answer import Answer
from lightning_ncf.api.changes import FromColumn, parse_change
from lightning_ncf.api.model import load
from lightning_ncf.config.loading import parse_overrides
from lightning_ncf.config.queries import QuerySettings
from lightning_ncf.errors import InputError
from lightning_ncf.imaging.faults import BadImagesError
from lightning_ncf.tables import read_table, rows_of, write_csv

_IMAGES, _DIFFERENCES, _GALLERY = "images", "differences", "gallery.html"


def answer_file(
    model_path: Path, path: Path, changes: list[str], out: Path, settings: list[str]
) -> None:
    answers = out / "answers.csv"
    if any((out / name).exists() for name in (answers.name, _IMAGES, _DIFFERENCES, _GALLERY)):
        raise InputError(f"{out} already holds answers. Choose another --out.")
    options = QuerySettings.parse(parse_overrides(settings), "the query")
    model = load(model_path)
    change = dict(parse_change(text, model.variables) for text in changes)
    if len(change) < len(changes):
        raise InputError("--change names one variable twice. Give each one change.")
    sources = [wanted.name for wanted in change.values() if isinstance(wanted, FromColumn)]
    table = read_table(path, [*model.graph.nodes, *sources])
    # Numbered from 1, as messages and people count rows.
    rows = table.set_axis(table.index + 1)
    image = None if model.image is None else model.image.name
    if image is not None:
        rows[image] = rows[image].map(lambda cell: path.parent / str(cell), na_action="ignore")
    with rows_of(path, BadImagesError):
        answer = model.counterfactual(rows, change, **options.model_dump())

    frame, written = answer.to_frame(), [answers]
    if answer.images is not None:
        frame[image] = _write_images(answer, out)
        answer.gallery(out / _GALLERY)
        written.append(out / _GALLERY)
    write_csv(frame, answers)
    print(f"{answer.headline()}\nWrote {' and '.join(map(str, written))}")


def _write_images(answer: Answer, out: Path) -> list[str | None]:
    """Write each answered row's image and difference map, and return the images' names."""
    from lightning_ncf.report.pictures import difference_map, png

    assert answer.images is not None
    for folder in (_IMAGES, _DIFFERENCES):
        (out / folder).mkdir(parents=True)
    names: list[str | None] = []
    for (row, status), image, difference in zip(
        answer.status.items(), answer.images, answer.differences, strict=True
    ):
        names.append(None if status == "infeasible" else f"{_IMAGES}/{row:06}.png")
        if status != "infeasible":
            (out / _IMAGES / f"{row:06}.png").write_bytes(png(image))
            (out / _DIFFERENCES / f"{row:06}.png").write_bytes(png(difference_map(difference)))
    return names
