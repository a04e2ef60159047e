"""Several models, or several seeds, asked the same queries about the same rows."""

import hashlib
import logging
import os
from collections.abc import Sequence
from pathlib import Path

from pytorch_lightning.utilities import rank_zero_only

from lightning_ncf.api.model import Model
from lightning_ncf.api.scoring import rows_used, score, write_results
from lightning_ncf.checkpoint import MODEL_FILE
from lightning_ncf.data_modules.rows import Rows, fingerprint
from lightning_ncf.errors import InputError
from lightning_ncf.files import replacing
from lightning_ncf.metrics.comparison import Comparison, compare
from lightning_ncf.metrics.judges import Judge
from lightning_ncf.report.comparison import comparison_text, render_comparison
from lightning_ncf.tables import write_csv

log = logging.getLogger(__name__)

TABLE_FILE = "comparison.csv"
_IMAGES_AT_ONCE = 256


def model_names(files: Sequence[Path]) -> list[str]:
    """What tells the files apart: their paths below the folder that holds them all."""
    whole = [Path(os.path.normpath(file.absolute())) for file in files]
    places = [file.parent if file.name == MODEL_FILE else file for file in whole]
    if len(set(places)) < len(places):
        raise InputError(f"{max(places, key=places.count)} is given twice. Name each model once.")
    shared = os.path.commonpath([place.parent for place in places])
    return [place.relative_to(shared).as_posix() for place in places]


def check_same_variables(models: dict[str, Model]) -> None:
    def kinds(model: Model) -> dict[str, object]:
        found: dict[str, object] = {
            name: (v.is_nominal, v.is_stepped, v.levels) for name, v in model.variables.items()
        }
        if (image := model.image) is not None:
            found[image.name] = (tuple(image.shape), {parent.name for parent in image.parents})
        return found

    (first, expected), *others = ((name, kinds(model)) for name, model in models.items())
    for name, found in others:
        for variable in expected | found:
            if expected.get(variable) != found.get(variable):
                raise InputError(
                    f"{first} and {name} cannot be compared: {variable!r} is missing from one, or "
                    "has another type, other levels, or as an image another size or other causes. "
                    "Evaluate each alone."
                )


def rows_digest(model: Model, test: Rows) -> str:
    """Of what the model would see, wherever it is stored."""
    rows = rows_used(model, test)
    digest = hashlib.sha256(fingerprint(Rows(rows.index, rows.values)).encode())
    for start in range(0, len(rows), _IMAGES_AT_ONCE) if rows.images is not None else ():
        digest.update(rows[start : start + _IMAGES_AT_ONCE].to("cpu").images.numpy().tobytes())
    return digest.hexdigest()


def run_comparison(
    models: dict[str, Model], seeds: Sequence[int], test: Rows, judges: list[Judge], folder: Path
) -> Comparison:
    first, results, pages = next(iter(models.values())), {}, {}
    for number, (name, model) in enumerate(models.items(), start=1):
        for seed in seeds:
            log.info("Evaluating %s with seed %d.", name, seed)
            model.config = model.config.model_copy(update={"seed": seed})
            results[name, seed] = score(model, test, judges, judged_by=first)
            place = f"model-{number}/seed-{seed}"
            write_results(results[name, seed], folder / place)
            pages[name, seed] = f"{place}/report.html"
    comparison = compare(results)
    _write(comparison, pages, folder)
    return comparison


@rank_zero_only
def _write(comparison: Comparison, pages: dict[tuple[str, int], str], folder: Path) -> None:
    write_csv(comparison.table, folder / TABLE_FILE)
    with replacing(folder / "report.html") as staged:
        staged.write_text(render_comparison(comparison, pages), encoding="utf-8")
    log.info("\n%s\n\nReport: %s", comparison_text(comparison), folder / "report.html")
