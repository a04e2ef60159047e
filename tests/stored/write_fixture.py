"""Write the fixture of the model format's newest version. Never run it for a released version.

python tests/stored/write_fixture.py
"""

import shutil
import tempfile
from contextlib import suppress
from pathlib import Path
from unittest.mock import patch

import lightning_ncf as ncf
from lightning_ncf.api.info import export
from lightning_ncf.checkpoint import VERSION
from lightning_ncf.data_modules.morphomnist.files import read_split
from lightning_ncf.training.attributes import AttributesPlan

HERE = Path(__file__).parent
SOURCE = HERE / "v1" / "half_finished"
TOY = ["wandb.mode=disabled", "trainer.progress=false", "mechanisms.hidden=4", "mechanisms.bins=4"]
TOY += ["trainer.max_steps=40", "trainer.checkpoint_every=25", "evaluation.max_rows=50"]


def write_model(folder: Path) -> None:
    """A tiny image model, its answers, and its evaluation's figures."""
    with tempfile.TemporaryDirectory() as run:
        ncf.train(SOURCE / "tiny.yaml", run)
        export(run, folder / "model.ckpt")
        shutil.copy(Path(run, "evaluation", "metrics.json"), folder)
    images, table = read_split(SOURCE / "data", "t10k")
    rows = table.assign(image=list(images))
    answer = ncf.load(folder / "model.ckpt").counterfactual(rows, {"thickness": 3.0}, "do")
    answers = answer.values[table.columns].assign(brightness=answer.images.mean(axis=(1, 2, 3)))
    answers.to_csv(folder / "answers.csv", index=False)


def write_stopped_run(folder: Path) -> None:
    """A toy has no paths, so the folder says nothing of the machine that wrote it."""
    step = AttributesPlan.training_step

    def failing(plan, *arguments):
        if plan.global_step == 30:
            raise MemoryError
        return step(plan, *arguments)

    with patch.object(AttributesPlan, "training_step", failing), suppress(MemoryError):
        ncf.train("toy2", folder, TOY)
    shutil.rmtree(folder / "checkpoints" / "locks")
    (folder / "logs" / "lock").unlink(missing_ok=True)


if __name__ == "__main__":
    (target := HERE / f"v{VERSION}").mkdir()
    write_model(target)
    write_stopped_run(target / "run")
